#ifndef KILN_GENERATOR_EMIT_RUNTIME_FILES_H_
#define KILN_GENERATOR_EMIT_RUNTIME_FILES_H_

#include <string_view>
#include <vector>

namespace kiln {

struct RuntimeFile {
  std::string_view path;  // relative to --out; it may name a subfolder
  std::string_view contents;
};

// What `kiln compile --runtime` adds, so that `-I DIR DIR/*.cc` builds the
// runtime. The CUDA launcher is included only if `cuda` is set.
std::vector<RuntimeFile> RuntimeFiles(bool cuda);

}  // namespace kiln

#endif  // KILN_GENERATOR_EMIT_RUNTIME_FILES_H_
