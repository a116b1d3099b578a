#ifndef KILN_GENERATOR_FRONTEND_ONNX_INTERFACE_H_
#define KILN_GENERATOR_FRONTEND_ONNX_INTERFACE_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

// How a model's function differs from its graph. Names are the model's own.
struct OnnxInterface {
  std::string name = {};  // of the function; the file's stem if empty
  // Tensors that become the first arguments, instead of being computed.
  std::vector<std::string> inputs = {};
  // Tensors that become the results, in place of the graph's outputs.
  std::vector<std::string> outputs = {};
  // An input and an output, which become one `inout` argument.
  std::vector<std::pair<std::string, std::string>> inouts = {};

  bool cuts() const { return !inputs.empty() || !outputs.empty(); }
};

// Gives `function`, which has the graph's inputs and the cut ones in any order,
// the signature that `interface` asks for. A cut drops the other inputs and the
// sizes that nothing needs any more. The error has no place.
absl::StatusOr<Function> WithInterface(Function function,
                                       const OnnxInterface& interface);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_INTERFACE_H_
