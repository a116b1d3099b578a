#include <numbers>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/expr.h"

namespace kiln {
namespace {

using X = const Operands&;

Expr LeakyRelu(X x) { return Select(Lt(x[0], 0), x[1] * x[0], x[0]); }

Expr Elu(Expr x, Expr alpha) {
  return Select(Lt(x, 0), alpha * Unary(Op::kExpm1, x), x);
}

Expr Celu(X x) {
  return Select(Lt(x[0], 0), x[1] * Unary(Op::kExpm1, x[0] / x[1]), x[0]);
}

Expr HardSigmoid(Expr x, Expr alpha, Expr beta) {
  return Min(Max(alpha * x + beta, 0), 1);
}

// The exponent is never positive, so nothing overflows.
Expr Softplus(Expr x) {
  const Expr positive = Lt(0, x);
  const Expr tail = Unary(Op::kLog1p, Unary(Op::kExp, Select(positive, -x, x)));
  return Select(positive, x + tail, tail);
}

Expr ExactGelu(X x) {
  return 0.5 * x[0] * (1 + Unary(Op::kErf, x[0] * (1 / std::numbers::sqrt2)));
}

Expr TanhGelu(X x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr inner = x[0] * (kScale + kScale * 0.044715 * (x[0] * x[0]));
  return 0.5 * x[0] * (1 + Unary(Op::kTanh, inner));
}

absl::StatusOr<Value> Gelu(Builder& b, const Value& x,
                           const std::string& approximate) {
  ABSL_ASSIGN_OR_RETURN(const int tanh,
                        Choose("approximation", approximate, {"none", "tanh"}));
  return ApplyElementwise(b, "gelu", {x}, Takes::kFloats,
                          tanh == 1 ? TanhGelu : ExactGelu);
}

Expr Shrink(X x) {
  return Select(Lt(x[0], -x[1]), x[0] + x[2],
                Select(Lt(x[1], x[0]), x[0] - x[2], Like(x[0], 0)));
}

}  // namespace

std::vector<OpDef> ActivationOps() {
  using enum Takes;
  return {
      Elementwise("relu", "x", "`maximum(x, 0)`.", kNumbers,
                  [](X x) { return Max(x[0], 0); }),
      Elementwise("leaky_relu", "x, alpha = 0.01",
                  "`alpha * x` below zero, else `x`.", kFloats, LeakyRelu),
      Elementwise("prelu", "x, slope", "`slope * x` below zero, else `x`.",
                  kNumbers, LeakyRelu),
      Elementwise(
          "thresholded_relu", "x, alpha = 1.0", "`x` above `alpha`, else 0.",
          kFloats,
          [](X x) { return Select(Lt(x[1], x[0]), x[0], Like(x[0], 0)); }),
      Elementwise("elu", "x, alpha = 1.0",
                  "`alpha * expm1(x)` below zero, else `x`.", kFloats,
                  [](X x) { return Elu(x[0], x[1]); }),
      Elementwise("selu", "x, alpha = 1.67326324, gamma = 1.05070099",
                  "`gamma * elu(x, alpha)`.", kFloats,
                  [](X x) { return x[2] * Elu(x[0], x[1]); }),
      Elementwise("celu", "x, alpha = 1.0", "`alpha * elu(x / alpha)`.",
                  kFloats, Celu),
      OnScalarsToo(Define("gelu", "x, approximate = \"none\"",
                          "`x * (1 + erf(x / sqrt(2))) / 2`, or its `\"tanh\"` "
                          "approximation.",
                          Gelu)),
      Elementwise("sigmoid", "x", "`1 / (1 + exp(-x))`.", kFloats,
                  [](X x) { return Apply(Op::kSigmoid, x); }),
      Elementwise("hard_sigmoid", "x, alpha = 0.2, beta = 0.5",
                  "`clip(alpha * x + beta, 0, 1)`.", kFloats,
                  [](X x) { return HardSigmoid(x[0], x[1], x[2]); }),
      Elementwise("swish|silu", "x, alpha = 1.0", "`x * sigmoid(alpha * x)`.",
                  kFloats,
                  [](X x) { return x[0] * Unary(Op::kSigmoid, x[1] * x[0]); }),
      Elementwise("hard_swish", "x", "`x * hard_sigmoid(x, 1 / 6)`.", kFloats,
                  [](X x) {
                    return x[0] * HardSigmoid(x[0], Like(x[0], 1.0 / 6),
                                              Like(x[0], 0.5));
                  }),
      Elementwise("softplus", "x", "`log(1 + exp(x))`, without overflow.",
                  kFloats, [](X x) { return Softplus(x[0]); }),
      Elementwise("softsign", "x", "`x / (1 + abs(x))`.", kFloats,
                  [](X x) { return x[0] / (1 + Apply(Op::kAbs, x)); }),
      Elementwise("mish", "x", "`x * tanh(softplus(x))`.", kFloats,
                  [](X x) { return x[0] * Unary(Op::kTanh, Softplus(x[0])); }),
      Elementwise("shrink", "x, lambd = 0.5, bias = 0.0",
                  "0 within `lambd` of zero, else `x` moved toward zero by "
                  "`bias`.",
                  kFloats, Shrink),
  };
}

}  // namespace kiln
