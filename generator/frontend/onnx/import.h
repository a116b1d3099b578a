#ifndef KILN_GENERATOR_FRONTEND_ONNX_IMPORT_H_
#define KILN_GENERATOR_FRONTEND_ONNX_IMPORT_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/onnx/interface.h"
#include "ir/array.h"
#include "ir/graph.h"

namespace kiln {

struct OnnxOptions {
  // Symbolic sizes by name: "8" fixes one, and "<=256" leaves it to run time.
  // An input's axis that has neither a size nor a name is called "<input>:<n>".
  std::map<std::string, std::string> params = {};
  // If set, gains the keys of `params` that the model uses.
  std::set<std::string>* used_params = nullptr;
  // Inputs, by name, that become constants and leave the signature.
  std::map<std::string, Array> constant_inputs = {};
  // If set, gains the inputs whose values the model needs at build time, as for
  // a shape. The import fails unless they are among `constant_inputs`.
  std::set<std::string>* needed_inputs = nullptr;
  // If set, gains the name of each input in order, even if the import fails.
  std::vector<std::string>* input_names = nullptr;
  OnnxInterface interface = {};
  // If set, its weights override the initializers of the same names, and it
  // says whether initializers are replaceable.
  Bindings* bindings = nullptr;
};

// Reads a model, with external data from its folder, as a function named after
// the file. An error is a line "<path>: error: ..." for each problem, and lists
// every unsupported node and unbound size. Its code is kUnimplemented if some
// part of the model is beyond kiln.
absl::StatusOr<Function> ImportOnnx(const std::string& path,
                                    const OnnxOptions& options = {});

// The initializers of the model at `path`, to serve as weights.
absl::StatusOr<std::map<std::string, Array>> ReadOnnxWeights(
    const std::string& path);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_IMPORT_H_
