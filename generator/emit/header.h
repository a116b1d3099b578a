#ifndef KILN_GENERATOR_EMIT_HEADER_H_
#define KILN_GENERATOR_EMIT_HEADER_H_

#include <string>

#include "generator/emit/library.h"

namespace kiln {

// The text of N.h: the C entry points for C99 and, for C++17, wrappers that
// check their arguments. It includes the runtime as "runtime/kiln_*.h".
std::string EmitHeader(const LibraryInfo& library);

}  // namespace kiln

#endif  // KILN_GENERATOR_EMIT_HEADER_H_
