#ifndef KILN_GENERATOR_COMPILE_SOURCES_H_
#define KILN_GENERATOR_COMPILE_SOURCES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

struct Sources {
  std::vector<std::string> paths;         // .kiln and .onnx
  std::vector<std::string> weights = {};  // .safetensors and .npy
  std::map<std::string, std::string> params = {};
};

// The functions of every source, in order; at least one. Two with one name, and
// a param or a weights file that nothing uses, are errors.
absl::StatusOr<std::vector<Function>> ReadSources(const Sources& sources);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_SOURCES_H_
