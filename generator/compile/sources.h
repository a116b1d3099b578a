#ifndef KILN_GENERATOR_COMPILE_SOURCES_H_
#define KILN_GENERATOR_COMPILE_SOURCES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/onnx/interface.h"
#include "ir/graph.h"

namespace kiln {

struct Sources {
  std::vector<std::string> paths;         // .kiln and .onnx
  std::vector<std::string> weights = {};  // .safetensors, .npy and .onnx
  std::map<std::string, std::string> params = {};
  // For the models among `paths`, by the end of their path.
  std::map<std::string, OnnxInterface> interfaces = {};
  Bindings::Options options = {};
};

// The functions of every source, in order; at least one. Two with one name, and
// a param, an interface or a weights file that nothing uses, are errors.
absl::StatusOr<std::vector<Function>> ReadSources(const Sources& sources);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_SOURCES_H_
