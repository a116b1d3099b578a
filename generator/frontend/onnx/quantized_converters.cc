// ONNX's quantized ops, and those that ONNX Runtime's quantizer writes in the
// com.microsoft domain. The latter have no schema, so nothing is filled in.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Result = absl::StatusOr<Value>;
using List = std::vector<Value>;

// The type that an attribute numbers; none if it is absent or 0.
Result TakeType(OnnxNode& n, std::string_view attribute) {
  ABSL_ASSIGN_OR_RETURN(const auto code,
                        n.Get<std::optional<int64_t>>(n.Take(attribute)));
  if (code.value_or(0) == 0) return Value();
  return FromOnnxType(*code);
}

absl::StatusOr<bool> TakeFlag(OnnxNode& n, std::string_view attribute) {
  ABSL_ASSIGN_OR_RETURN(const auto flag,
                        n.Get<std::optional<bool>>(n.Take(attribute)));
  return flag.value_or(false);
}

Converter Linear(std::string_view op) {
  return [op](OnnxNode& n) -> Result {
    n.Take("saturate");  // concerns only 8-bit floats
    ABSL_ASSIGN_OR_RETURN(const Value type, TakeType(n, "output_dtype"));
    // The division is done in the scale's type.
    ABSL_ASSIGN_OR_RETURN(const Value precision, TakeType(n, "precision"));
    Value scale = n.Input(1);
    if (!precision.IsNone()) {
      ABSL_ASSIGN_OR_RETURN(scale, n.Call("cast", {{scale, precision}}));
    }
    return n.Forward(op, {{n.Input(0), scale, n.Input(2)}, {{"type", type}}});
  };
}

// Its inputs are the result's scale and zero point, then each part with its.
Result JoinParts(OnnxNode& n) {
  List lists[3];
  for (size_t i = 2; i < n.inputs.size(); ++i) {
    lists[(i - 2) % 3].push_back(n.inputs[i]);
  }
  return n.Forward("qlinear_concat",
                   {{lists[0], lists[1], lists[2], n.Input(0), n.Input(1)}});
}

Converter Pool(std::string_view op) {
  return [op](OnnxNode& n) -> Result {
    ABSL_ASSIGN_OR_RETURN(const bool last, TakeFlag(n, "channels_last"));
    if (!last) return n.Forward(op, {n.inputs});
    ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
    ABSL_RETURN_IF_ERROR(CheckRank(n.b, x, 3));
    std::vector<int> order = AxisRange(0, x.rank() - 1);
    order.insert(order.begin() + 1, x.rank() - 1);
    n.inputs[0] = Permuted(n.b, x, order);
    ABSL_ASSIGN_OR_RETURN(const Value y, n.Forward(op, {n.inputs}));
    order = AxisRange(1, x.rank());
    order[0] = 0;
    order.push_back(1);
    return Permuted(n.b, *y.As<Tensor>(), order);
  };
}

// The float op `type` between a dequantize and a quantize. Its inputs are x,
// its scale and zero point, and those of the result.
Converter InFloats(std::string_view type) {
  return [type](OnnxNode& n) -> Result {
    ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
    ABSL_ASSIGN_OR_RETURN(const auto opset,
                          n.Get<std::optional<int64_t>>(n.Take("opset")));
    OnnxNode inner = n;
    inner.version = opset.value_or(13) < 13 ? 11 : 13;
    if (type == "Softmax") inner.attributes.emplace("axis", IntegerValue(-1));
    inner.inputs.resize(1);
    ABSL_ASSIGN_OR_RETURN(inner.inputs[0],
                          n.Call("dequantize", {{x, n.Input(1), n.Input(2)}}));
    ABSL_ASSIGN_OR_RETURN(const Value y, AllConverters().at(type)(inner));
    return n.Call("quantize",
                  {{y, n.Input(3), n.Input(4)}, {{"type", x.type}}});
  };
}

Result Gemm(OnnxNode& n) {
  List operands = {n.Input(0), n.Input(1), n.Input(2), n.Input(3), n.Input(4),
                   n.Input(5), n.Input(7), n.Input(8), n.Input(6)};
  for (const auto& [flag, input] : {std::pair("transA", 0), {"transB", 3}}) {
    ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(operands[input]));
    ABSL_RETURN_IF_ERROR(CheckRank(n.b, x, 2, 2));
    ABSL_ASSIGN_OR_RETURN(const bool transposed, TakeFlag(n, flag));
    if (transposed) operands[input] = Permuted(n.b, x, {1, 0});
  }
  if (const Value alpha = n.Take("alpha"); !alpha.IsNone()) {
    ABSL_ASSIGN_OR_RETURN(operands[1],
                          n.Call("multiply", {{operands[1], alpha}}));
  }
  return n.Forward("qlinear_matmul", {operands});
}

// Its inputs are a, b, their scales, their zero points and a float bias.
Result MatmulToFloats(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(
      const Value y,
      n.Forward("qlinear_matmul", {{n.Input(0), n.Input(2), n.Input(4),
                                    n.Input(1), n.Input(3), n.Input(5)}}));
  ABSL_ASSIGN_OR_RETURN(const Tensor scale, n.Get<Tensor>(n.Input(2)));
  ABSL_ASSIGN_OR_RETURN(const Value typed, n.Call("cast", {{y, scale.type}}));
  return n.Input(6).IsNone() ? typed : n.Call("add", {{typed, n.Input(6)}});
}

// Its inputs are a float a, b, its scale and zero point, and a float bias.
Result DynamicMatmul(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Value result,
                        n.Call("dynamic_quantize", {{n.Input(0)}}));
  const List& a = *result.As<List>();
  n.inputs = {a[0], n.Input(1), a[1], n.Input(2), a[2], n.Input(3), n.Input(4)};
  return MatmulToFloats(n);
}

}  // namespace

Converters QuantizedConverters() {
  return {
      {"ConvInteger", As("conv_integer", {"kernel_shape"})},
      {"DequantizeLinear", Linear("dequantize")},
      {"DynamicQuantizeLinear", As("dynamic_quantize")},
      {"MatMulInteger", As("matmul_integer")},
      {"QLinearConv", As("qlinear_conv", {"kernel_shape"})},
      {"QLinearMatMul", As("qlinear_matmul")},
      {"QuantizeLinear", Linear("quantize")},
      {"com.microsoft.DequantizeLinear", Linear("dequantize")},
      {"com.microsoft.DynamicQuantizeMatMul", DynamicMatmul},
      {"com.microsoft.MatMulIntegerToFloat", MatmulToFloats},
      {"com.microsoft.QGemm", Gemm},
      {"com.microsoft.QLinearAdd", As("qlinear_add")},
      {"com.microsoft.QLinearAveragePool", Pool("qlinear_average_pool")},
      {"com.microsoft.QLinearConcat", JoinParts},
      {"com.microsoft.QLinearGlobalAveragePool",
       Pool("qlinear_global_average_pool")},
      {"com.microsoft.QLinearLeakyRelu", InFloats("LeakyRelu")},
      {"com.microsoft.QLinearMul", As("qlinear_multiply")},
      {"com.microsoft.QLinearSigmoid", InFloats("Sigmoid")},
      {"com.microsoft.QLinearSoftmax", InFloats("Softmax")},
      {"com.microsoft.QuantizeLinear", Linear("quantize")},
  };
}

}  // namespace kiln
