#include "generator/frontend/onnx/node.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/known.h"
#include "generator/ops/op.h"
#include "generator/ops/registry.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// Indexed by TensorProto::DataType, with kiln's names for the types that it
// has.
constexpr std::string_view kTypeNames[] = {"undefined",
                                           "f32",
                                           "u8",
                                           "i8",
                                           "u16",
                                           "i16",
                                           "i32",
                                           "i64",
                                           "string",
                                           "bool",
                                           "f16",
                                           "f64",
                                           "u32",
                                           "u64",
                                           "complex64",
                                           "complex128",
                                           "bf16",
                                           "float8e4m3fn",
                                           "float8e4m3fnuz",
                                           "float8e5m2",
                                           "float8e5m2fnuz",
                                           "uint4",
                                           "int4",
                                           "float4e2m1",
                                           "float8e8m0",
                                           "uint2",
                                           "int2"};

}  // namespace

Value OnnxNode::Input(size_t i) const {
  return i < inputs.size() ? inputs[i] : Value();
}

Value OnnxNode::Take(std::string_view attribute) {
  const auto it = attributes.find(attribute);
  if (it == attributes.end()) return {};
  return std::move(attributes.extract(it).mapped());
}

bool OnnxNode::Wants(size_t output) const {
  return output < outputs.size() && outputs[output];
}

absl::StatusOr<Value> OnnxNode::Call(std::string_view op,
                                     OpArguments arguments) const {
  const OpDef* definition = FindOp(op);
  CHECK(definition != nullptr) << "no op " << op;
  return BuildOp(b, *definition, std::move(arguments));
}

absl::StatusOr<Value> OnnxNode::Forward(std::string_view op,
                                        OpArguments arguments) const {
  absl::c_copy(attributes, std::back_inserter(arguments.keywords));
  return Call(op, std::move(arguments));
}

Converter As(std::string_view op, std::vector<std::string_view> ignored) {
  return [op, ignored = std::move(ignored)](OnnxNode& node) {
    for (const std::string_view attribute : ignored) node.Take(attribute);
    return node.Forward(op, {node.inputs});
  };
}

absl::StatusOr<DType> FromOnnxType(int64_t code) {
  if (code < 0 || code >= std::ssize(kTypeNames)) {
    return Unsupported("has the unknown type number ", code);
  }
  if (const std::optional<DType> type = ParseDType(kTypeNames[code])) {
    return *type;
  }
  return Unsupported("has the type ", kTypeNames[code], ", which kiln lacks");
}

int ToOnnxType(DType type) {
  return static_cast<int>(absl::c_find(kTypeNames, Name(type)) - kTypeNames);
}

Tensor AddConstant(Builder& b, const Array& values) {
  if (values.size() != 1 || values.replaceable()) return b.Constant(values);
  return b.Literal(ElementOf(values, 0), ToShape(values.shape()));
}

}  // namespace kiln
