#ifndef KILN_GENERATOR_EMIT_MANIFEST_H_
#define KILN_GENERATOR_EMIT_MANIFEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "generator/emit/library.h"

namespace kiln {

// The text of N.json. Bytes of a name that are not UTF-8 become U+FFFD.
std::string EmitManifest(const LibraryInfo& library);

// The layout hash that a manifest states; nullopt if `manifest` is none, or is
// of a library that embeds its weights.
std::optional<uint64_t> WeightsLayoutIn(std::string_view manifest);

}  // namespace kiln

#endif  // KILN_GENERATOR_EMIT_MANIFEST_H_
