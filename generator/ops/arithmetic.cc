#include <numbers>
#include <optional>
#include <string_view>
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
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using X = const Operands&;

Formula Of(Op op) {
  return [op](X x) { return Apply(op, x); };
}

OpDef Math(std::string_view names, std::string_view doc, Op op) {
  return Elementwise(names, "x", doc, Takes::kFloats, Of(op));
}

// Integers are whole already.
OpDef Rounding(std::string_view names, std::string_view doc, Op op) {
  return Elementwise(names, "x", doc, Takes::kNumbers, [op](X x) {
    return IsFloat(x[0].type()) ? Apply(op, x) : x[0];
  });
}

// For an op that indices lack.
Formula OnIntegers(Op op) {
  return [op](Operands x) {
    for (Expr& e : x) {
      if (e.type() == DType::kIndex) e = Cast(DType::kI64, e);
    }
    return Apply(op, x);
  };
}

// Bools are ordered false, true.
Formula Ordered(Op op, bool swapped) {
  return [op, swapped](X x) {
    const DType type = x[0].type() == DType::kBool ? DType::kU8 : x[0].type();
    const Expr result = Apply(
        op, {Cast(type, x[swapped ? 1 : 0]), Cast(type, x[swapped ? 0 : 1])});
    return x[0].type() == DType::kBool ? Cast(DType::kBool, result) : result;
  };
}

Expr Abs(X x) {
  if (x[0].type() == DType::kIndex) return Max(x[0], 0 - x[0]);
  return IsUnsigned(x[0].type()) ? x[0] : Apply(Op::kAbs, x);
}

// Zeros and NaN stay as they are.
Expr Sign(X x) {
  return Select(Lt(0, x[0]), Like(x[0], 1),
                Select(Lt(x[0], 0), Like(x[0], -1), x[0]));
}

Expr Clip(X x) {
  const Expr raised = x[1] ? Max(x[0], x[1]) : x[0];
  return x[2] ? Min(raised, x[2]) : raised;
}

Expr IsInfinite(Expr x) { return Eq(Unary(Op::kAbs, x), Highest(x.type())); }

absl::StatusOr<Value> Divide(Builder& b, const Value& x, const Value& y) {
  absl::StatusOr<Value> quotient =
      ApplyElementwise(b, "divide", {x, y}, Takes::kFloats, Of(Op::kDiv));
  if (!quotient.ok() &&
      quotient.status().message().starts_with("needs floats")) {
    return Invalid(quotient.status().message(), "; `//` divides integers");
  }
  return quotient;
}

absl::StatusOr<Value> Reinterpret(Builder& b, std::string_view op,
                                  const Value& x, DType type,
                                  Expr (*convert)(DType, Expr)) {
  if (const auto* real = x.As<Real>()) return convert(type, real->value);
  if (const auto* scalar = x.As<Expr>()) return convert(type, *scalar);
  ABSL_ASSIGN_OR_RETURN(
      Tensor tensor,
      ToTensor(b, x, IsFloat(type) ? std::optional(type) : std::nullopt));
  if (tensor.type == type) return tensor;
  if (const std::optional<Expr> literal = b.LiteralOf(tensor)) {
    return b.Literal(convert(type, *literal), tensor.shape);
  }
  return b.Map(op, tensor.shape,
               [&](const Indices& i) { return convert(type, tensor.At(i)); });
}

absl::StatusOr<Value> CastOp(Builder& b, const Value& x, DType type) {
  return Reinterpret(b, "cast", x, type, Cast);
}

absl::StatusOr<Value> BitcastOp(Builder& b, const Value& x, DType type) {
  DType from = DType::kIndex;
  if (const auto* tensor = x.As<Tensor>()) from = tensor->type;
  if (const auto* scalar = x.As<Expr>()) from = scalar->type();
  if (from == DType::kIndex || ByteSize(from) != ByteSize(type)) {
    return Invalid("needs a type as wide as ", Name(type), ", but ",
                   Describe(b, x));
  }
  // A bool is stored as 0 or 1, whatever byte it came from.
  const bool has_bool = from == DType::kBool || type == DType::kBool;
  return Reinterpret(b, "bitcast", x, type, has_bool ? Cast : Bitcast);
}

absl::StatusOr<Tensor> StopGradient(Builder& b, const Tensor& x) {
  const Indices i = Axes(x.shape);
  return b.AddStage(
      "stop_gradient",
      {.axes = i, .values = {x.At(i)}, .stops_gradient = true})[0];
}

}  // namespace

std::vector<OpDef> ArithmeticOps() {
  using enum Takes;
  return {
      Elementwise("add", "x, y", "`x + y`. Integers wrap.", kNumbers,
                  Of(Op::kAdd)),
      Elementwise("subtract", "x, y", "`x - y`.", kNumbers, Of(Op::kSub)),
      Elementwise("multiply", "x, y", "`x * y`.", kNumbers, Of(Op::kMul)),
      OnScalarsToo(Define("divide", "x, y", "`x / y`, for floats.", Divide)),
      Elementwise("floor_divide", "x, y",
                  "`x // y`, rounded down. An integer over zero is 0.",
                  kNumbers,
                  [](X x) {
                    return IsFloat(x[0].type()) ? Unary(Op::kFloor, x[0] / x[1])
                                                : FloorDiv(x[0], x[1]);
                  }),
      Elementwise("truncate_divide", "x, y",
                  "The quotient of integers, rounded toward zero.", kIntegers,
                  Of(Op::kDiv)),
      Elementwise("mod|remainder", "x, y",
                  "The remainder that has the sign of `y`.", kNumbers,
                  Of(Op::kMod)),
      Elementwise("fmod", "x, y", "The remainder that has the sign of `x`.",
                  kNumbers, OnIntegers(Op::kRem)),
      Elementwise("power|pow", "x, y",
                  "`x` to the power `y`. A constant `y` that is whole and at "
                  "most 8 multiplies, and 0.5 takes the square root.",
                  kNumbers, [](X x) { return Power(x[0], x[1]); }),
      Elementwise("negative", "x", "`-x`.", kNumbers,
                  [](X x) { return -x[0]; }),
      Elementwise("abs|absolute", "x", "The magnitude.", kNumbers, Abs),
      Elementwise("sign", "x", "-1, 0 or 1.", kNumbers, Sign),
      Elementwise("square", "x", "`x * x`.", kNumbers,
                  [](X x) { return x[0] * x[0]; }),
      Elementwise("reciprocal", "x", "`1 / x`.", kFloats,
                  [](X x) { return 1 / x[0]; }),
      Elementwise("maximum|max", "x, y", "The greater; NaN if either is.", kAny,
                  Ordered(Op::kMax, false)),
      Elementwise("minimum|min", "x, y", "The lesser; NaN if either is.", kAny,
                  Ordered(Op::kMin, false)),
      Elementwise("clip", "x, min = none, max = none",
                  "`minimum(maximum(x, min), max)`.", kNumbers, Clip),
      Rounding("floor", "Rounds down.", Op::kFloor),
      Rounding("ceil", "Rounds up.", Op::kCeil),
      Rounding("round|rint", "Rounds to nearest, ties to even.", Op::kRound),
      Rounding("trunc", "Rounds toward zero.", Op::kTrunc),
      Math("sqrt", "The square root.", Op::kSqrt),
      Elementwise("rsqrt", "x", "`1 / sqrt(x)`.", kFloats,
                  [](X x) { return 1 / Apply(Op::kSqrt, x); }),
      Math("exp", "The exponential.", Op::kExp),
      Math("expm1", "`exp(x) - 1`, accurate near 0.", Op::kExpm1),
      Math("log", "The natural logarithm.", Op::kLog),
      Math("log1p", "`log(1 + x)`, accurate near 0.", Op::kLog1p),
      Elementwise("exp2", "x", "2 to the power `x`.", kFloats,
                  [](X x) { return Power(Like(x[0], 2), x[0]); }),
      Elementwise("log2", "x", "The logarithm to base 2.", kFloats,
                  [](X x) { return Apply(Op::kLog, x) / std::numbers::ln2; }),
      Elementwise("log10", "x", "The logarithm to base 10.", kFloats,
                  [](X x) { return Apply(Op::kLog, x) / std::numbers::ln10; }),
      Math("sin", "The sine.", Op::kSin),
      Math("cos", "The cosine.", Op::kCos),
      Math("tan", "The tangent.", Op::kTan),
      Math("arcsin|asin", "The inverse sine.", Op::kAsin),
      Math("arccos|acos", "The inverse cosine.", Op::kAcos),
      Math("arctan|atan", "The inverse tangent.", Op::kAtan),
      Math("sinh", "The hyperbolic sine.", Op::kSinh),
      Math("cosh", "The hyperbolic cosine.", Op::kCosh),
      Math("tanh", "The hyperbolic tangent.", Op::kTanh),
      Math("arcsinh|asinh", "The inverse of `sinh`.", Op::kAsinh),
      Math("arccosh|acosh", "The inverse of `cosh`.", Op::kAcosh),
      Math("arctanh|atanh", "The inverse of `tanh`.", Op::kAtanh),
      Math("erf", "The error function.", Op::kErf),
      Elementwise("equal", "x, y", "`x == y`; false for NaN.", kAny,
                  Ordered(Op::kEq, false)),
      Elementwise("not_equal", "x, y", "`x != y`; true for NaN.", kAny,
                  [](X x) { return Not(Ordered(Op::kEq, false)(x)); }),
      Elementwise("less", "x, y", "`x < y`.", kAny, Ordered(Op::kLt, false)),
      Elementwise("less_equal", "x, y", "`x <= y`.", kAny,
                  Ordered(Op::kLe, false)),
      Elementwise("greater", "x, y", "`x > y`.", kAny, Ordered(Op::kLt, true)),
      Elementwise("greater_equal", "x, y", "`x >= y`.", kAny,
                  Ordered(Op::kLe, true)),
      Elementwise("isnan", "x", "Whether `x` is NaN.", kFloats,
                  [](X x) { return IsNan(x[0]); }),
      Elementwise("isinf", "x", "Whether `x` is an infinity.", kFloats,
                  [](X x) { return IsInfinite(x[0]); }),
      Elementwise("isposinf", "x", "Whether `x` is plus infinity.", kFloats,
                  [](X x) { return Eq(x[0], Highest(x[0].type())); }),
      Elementwise("isneginf", "x", "Whether `x` is minus infinity.", kFloats,
                  [](X x) { return Eq(x[0], Lowest(x[0].type())); }),
      Elementwise(
          "isfinite", "x", "Whether `x` is neither NaN nor infinite.", kFloats,
          [](X x) { return Lt(Apply(Op::kAbs, x), Highest(x[0].type())); }),
      Elementwise("logical_and", "x, y", "Both.", kBools, Of(Op::kAnd)),
      Elementwise("logical_or", "x, y", "Either.", kBools, Of(Op::kOr)),
      Elementwise("logical_xor", "x, y", "Exactly one.", kBools, Of(Op::kXor)),
      Elementwise("logical_not", "x", "The opposite.", kBools, Of(Op::kNot)),
      Elementwise("bitwise_and", "x, y", "The bits set in both.", kBits,
                  Of(Op::kAnd)),
      Elementwise("bitwise_or", "x, y", "The bits set in either.", kBits,
                  Of(Op::kOr)),
      Elementwise("bitwise_xor", "x, y", "The bits that differ.", kBits,
                  Of(Op::kXor)),
      Elementwise("invert|bitwise_not", "x", "Every bit flipped.", kBits,
                  Of(Op::kNot)),
      Elementwise("left_shift", "x, y",
                  "Shifts left. Too large a count shifts everything out.",
                  kIntegers, Of(Op::kShl)),
      Elementwise("right_shift", "x, y", "Shifts right, keeping the sign.",
                  kIntegers, Of(Op::kShr)),
      Elementwise("where", "condition, x, y",
                  "`x` where the condition holds, else `y`.", kConditionThenAny,
                  Of(Op::kSelect)),
      OnScalarsToo(Define("cast|astype", "x, dtype|to",
                          "Converts. Floats to integers truncate and saturate, "
                          "with 0 for NaN; integers wrap.",
                          CastOp)),
      OnScalarsToo(Define("bitcast|bit_cast", "x, dtype|to",
                          "The same bits as another type of that size.",
                          BitcastOp)),
      Define("stop_gradient", "x", "`x`, which `grad` treats as a constant.",
             StopGradient),
  };
}

}  // namespace kiln
