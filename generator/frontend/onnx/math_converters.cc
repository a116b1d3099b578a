#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/builder.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Result = absl::StatusOr<Value>;

Result Div(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  return n.Forward(IsFloat(x.type) ? "divide" : "truncate_divide", {n.inputs});
}

Result Modulo(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const bool fmod, n.Get<bool>(n.Take("fmod")));
  return n.Call(fmod ? "fmod" : "mod", {n.inputs});
}

// Whether `y` may have a value that the half `type` lacks.
bool IsFinerThan(const Builder& b, const Tensor& y, DType type) {
  if (!IsHalf(type) || y.type == type) return false;
  const std::optional<Expr> value = b.LiteralOf(y);
  return !value || Cast(y.type, Cast(type, *value)) != *value;
}

// A whole power must not be truncated from just below its value.
Expr PowerOfInteger(const Operands& e) {
  const Expr power = Power(e[0], e[1]);
  const Expr whole = And(Le(0, e[1]), Eq(Unary(Op::kFloor, e[1]), e[1]));
  return Select(whole, Unary(Op::kRound, power), power);
}

// The exponent may have another type than the base.
Result Pow(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensors operands, n.Get<Tensors>(n.inputs));
  const Tensor& x = operands[0];
  const Tensor& y = operands[1];
  const bool real_power_of_integer = !IsFloat(x.type) && IsFloat(y.type);
  DType type = IsFinerThan(n.b, y, x.type) ? DType::kF32 : x.type;
  if (real_power_of_integer) type = DType::kF64;
  ABSL_ASSIGN_OR_RETURN(const Value exponent, n.Call("cast", {{y, type}}));
  const Tensor base = CastTo(n.b, x, type);
  ABSL_ASSIGN_OR_RETURN(const Value power,
                        real_power_of_integer
                            ? ApplyElementwise(n.b, "power", {base, exponent},
                                               Takes::kFloats, PowerOfInteger)
                            : n.Call("power", {{base, exponent}}));
  return n.Call("cast", {{power, x.type}});
}

Converter Folding(std::string_view op) {
  return [op](OnnxNode& n) -> Result {
    Value total = n.Input(0);
    for (size_t i = 1; i < n.inputs.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(total, n.Call(op, {{total, n.inputs[i]}}));
    }
    return total;
  };
}

Result Mean(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Value sum, Folding("add")(n));
  return n.Call("divide", {{sum, IntegerValue(std::ssize(n.inputs))}});
}

Result IsInf(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const bool low, n.Get<bool>(n.Take("detect_negative")));
  ABSL_ASSIGN_OR_RETURN(const bool high,
                        n.Get<bool>(n.Take("detect_positive")));
  if (!low && !high) return n.Call("less", {{n.Input(0), n.Input(0)}});
  if (low && high) return n.Call("isinf", {n.inputs});
  return n.Call(low ? "isneginf" : "isposinf", {n.inputs});
}

Result BitShift(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const std::string direction,
                        n.Get<std::string>(n.Take("direction")));
  ABSL_ASSIGN_OR_RETURN(const int right,
                        Choose("direction", direction, {"LEFT", "RIGHT"}));
  return n.Call(right == 1 ? "right_shift" : "left_shift", {n.inputs});
}

Converter ToType(std::string_view op) {
  return [op](OnnxNode& n) -> Result {
    ABSL_ASSIGN_OR_RETURN(const int64_t code, n.Get<int64_t>(n.Take("to")));
    ABSL_ASSIGN_OR_RETURN(const DType type, FromOnnxType(code));
    return n.Call(op, {{n.Input(0), type}});
  };
}

Result CastLike(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor like, n.Get<Tensor>(n.Input(1)));
  return n.Call("cast", {{n.Input(0), like.type}});
}

// The axes were an attribute before they became an input.
Converter Reducing(std::string_view op) {
  return [op](OnnxNode& n) -> Result {
    Value axes = n.Input(1).IsNone() ? n.Take("axes") : n.Input(1);
    ABSL_ASSIGN_OR_RETURN(const auto list,
                          n.Get<std::optional<Integers>>(axes));
    ABSL_ASSIGN_OR_RETURN(const auto noop, n.Get<std::optional<bool>>(
                                               n.Take("noop_with_empty_axes")));
    if (!list || list->empty()) {
      axes = noop.value_or(false) ? Value(std::vector<Value>()) : Value();
    }
    return n.Forward(op, {{n.Input(0), axes}});
  };
}

// PyTorch leaves out the last axis of a real signal.
Result Stft(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  if (x.rank() == 2) {
    ABSL_ASSIGN_OR_RETURN(n.inputs[0],
                          n.Call("expand_dims", {{x, IntegerValue(2)}}));
  }
  return n.Forward("stft", {n.inputs});
}

Result Einsum(OnnxNode& n) {
  return n.Call("einsum", {{n.Take("equation"), n.inputs}});
}

}  // namespace

Converters MathConverters() {
  return {
      {"Abs", As("abs")},
      {"Acos", As("acos")},
      {"Acosh", As("acosh")},
      {"Add", As("add")},
      {"And", As("logical_and")},
      {"ArgMax", As("argmax")},
      {"ArgMin", As("argmin")},
      {"Asin", As("asin")},
      {"Asinh", As("asinh")},
      {"Atan", As("atan")},
      {"Atanh", As("atanh")},
      {"BitCast", ToType("bitcast")},
      {"BitShift", BitShift},
      {"BitwiseAnd", As("bitwise_and")},
      {"BitwiseNot", As("invert")},
      {"BitwiseOr", As("bitwise_or")},
      {"BitwiseXor", As("bitwise_xor")},
      {"Cast", ToType("cast")},
      {"CastLike", CastLike},
      {"Ceil", As("ceil")},
      {"Celu", As("celu")},
      {"Clip", As("clip")},
      {"Cos", As("cos")},
      {"Cosh", As("cosh")},
      {"CumProd", As("cumprod")},
      {"CumSum", As("cumsum")},
      {"DFT", As("dft")},
      {"Det", As("det")},
      {"Div", Div},
      {"Einsum", Einsum},
      {"Elu", As("elu")},
      {"Equal", As("equal")},
      {"Erf", As("erf")},
      {"Exp", As("exp")},
      {"Floor", As("floor")},
      {"Gelu", As("gelu")},
      {"Gemm", As("gemm")},
      {"Greater", As("greater")},
      {"GreaterOrEqual", As("greater_equal")},
      {"HardSigmoid", As("hard_sigmoid")},
      {"HardSwish", As("hard_swish")},
      {"IsInf", IsInf},
      {"IsNaN", As("isnan")},
      {"LeakyRelu", As("leaky_relu")},
      {"Less", As("less")},
      {"LessOrEqual", As("less_equal")},
      {"Log", As("log")},
      {"MatMul", As("matmul")},
      {"Max", Folding("maximum")},
      {"Mean", Mean},
      {"Min", Folding("minimum")},
      {"Mish", As("mish")},
      {"Mod", Modulo},
      {"Mul", As("multiply")},
      {"Neg", As("negative")},
      {"Not", As("logical_not")},
      {"Or", As("logical_or")},
      {"PRelu", As("prelu")},
      {"Pow", Pow},
      {"Reciprocal", As("reciprocal")},
      {"ReduceL1", Reducing("reduce_l1")},
      {"ReduceL2", Reducing("reduce_l2")},
      {"ReduceLogSum", Reducing("reduce_log_sum")},
      {"ReduceLogSumExp", Reducing("reduce_log_sum_exp")},
      {"ReduceMax", Reducing("reduce_max")},
      {"ReduceMean", Reducing("reduce_mean")},
      {"ReduceMin", Reducing("reduce_min")},
      {"ReduceProd", Reducing("reduce_prod")},
      {"ReduceSum", Reducing("reduce_sum")},
      {"ReduceSumSquare", Reducing("reduce_sum_square")},
      {"Relu", As("relu")},
      {"Round", As("round")},
      {"STFT", Stft},
      {"Selu", As("selu")},
      {"Shrink", As("shrink")},
      {"Sigmoid", As("sigmoid")},
      {"Sign", As("sign")},
      {"Sin", As("sin")},
      {"Sinh", As("sinh")},
      {"Softplus", As("softplus")},
      {"Softsign", As("softsign")},
      {"Sqrt", As("sqrt")},
      {"Sub", As("subtract")},
      {"Sum", Folding("add")},
      {"Swish", As("swish")},
      {"Tan", As("tan")},
      {"Tanh", As("tanh")},
      {"ThresholdedRelu", As("thresholded_relu")},
      {"TopK", As("top_k", {"sorted"})},
      {"Where", As("where")},
      {"Xor", As("logical_xor")},
  };
}

}  // namespace kiln
