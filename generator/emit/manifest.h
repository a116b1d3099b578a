#ifndef KILN_GENERATOR_EMIT_MANIFEST_H_
#define KILN_GENERATOR_EMIT_MANIFEST_H_

#include <string>

#include "generator/emit/library.h"

namespace kiln {

// The text of N.json. Bytes of a name that are not UTF-8 become U+FFFD.
std::string EmitManifest(const LibraryInfo& library);

}  // namespace kiln

#endif  // KILN_GENERATOR_EMIT_MANIFEST_H_
