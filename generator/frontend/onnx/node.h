#ifndef KILN_GENERATOR_FRONTEND_ONNX_NODE_H_
#define KILN_GENERATOR_FRONTEND_ONNX_NODE_H_

// An ONNX node as converters see it, free of protobuf. An error's message
// continues a sentence that begins with the node's op.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/stage.h"

namespace kiln {

// Builds a graph attribute on the given inputs, and returns its outputs.
using Subgraph = std::function<absl::StatusOr<Tensors>(const Tensors& inputs)>;

// Where the op has a schema, the node has been checked against that: it has
// the inputs and attributes that it must, and defaults are filled in.
struct OnnxNode {
  Builder& b;
  int version = 0;            // the opset in which its op last changed
  std::vector<Value> inputs;  // tensors, or none where one is left out
  std::vector<bool> outputs;  // whether each is wanted
  std::map<std::string, Value, std::less<>> attributes = {};
  std::map<std::string, Subgraph, std::less<>> graphs = {};

  // None if it is absent.
  Value Input(size_t i) const;
  // Removes the attribute, so that Forward leaves it out. None if it is absent.
  Value Take(std::string_view attribute);
  bool Wants(size_t output) const;

  // `value` as a type that Convert knows.
  template <typename T>
  absl::StatusOr<T> Get(const Value& value) const {
    T converted = {};
    ABSL_RETURN_IF_ERROR(Convert(b, value, converted));
    return converted;
  }

  // Builds the library's `op`.
  absl::StatusOr<Value> Call(std::string_view op, OpArguments arguments) const;
  // Likewise, adding each attribute that is left as a keyword argument.
  absl::StatusOr<Value> Forward(std::string_view op,
                                OpArguments arguments) const;
};

// Gives a tensor, or a list of them for a node with several outputs.
using Converter = std::function<absl::StatusOr<Value>(OnnxNode& node)>;

// Forwards a node to `op` with its inputs in order, and without the `ignored`
// attributes.
Converter As(std::string_view op, std::vector<std::string_view> ignored = {});

// The type that ONNX numbers `code`; an error names one that kiln lacks.
absl::StatusOr<DType> FromOnnxType(int64_t code);
int ToOnnxType(DType type);

// A constant, or a literal if it has one element.
Tensor AddConstant(Builder& b, const Array& values);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_NODE_H_
