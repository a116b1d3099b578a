#ifndef KILN_GENERATOR_FRONTEND_ONNX_INITIALIZERS_H_
#define KILN_GENERATOR_FRONTEND_ONNX_INITIALIZERS_H_

// The values of a graph's initializers, and which of them are weights.

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/bindings.h"
#include "ir/array.h"

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kiln {

struct Initializer {
  std::string name;
  // An error's message continues a sentence that begins with the name.
  absl::StatusOr<Array> values;
};

// In the graph's order. `path` is the model's.
std::vector<Initializer> ReadInitializers(const onnx::GraphProto& graph,
                                          const std::string& path);

// Gives each initializer the values of the weight of its name, if there is one.
void Override(std::vector<Initializer>& initializers, Bindings& bindings);

// Makes the initializers replaceable, but for those that shape the code: lists
// of i64, masks, exponents and those in `needed`. Their values and the nodes'
// attributes go into the origin of the others, so weights that were packed
// beside other such values fit no object. `model` tells a library's models
// apart.
void MakeReplaceable(std::vector<Initializer>& initializers,
                     const onnx::GraphProto& graph, int model,
                     std::set<std::string> needed);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_INITIALIZERS_H_
