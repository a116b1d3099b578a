#include "generator/ops/elementwise.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/known.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// Beyond this, repeated multiplication loses more than kPow does.
constexpr double kMaxMultipliedExponent = 8;

std::optional<DType> TypeOf(const Value& value) {
  if (const auto* tensor = value.As<Tensor>()) return tensor->type;
  const auto* scalar = value.As<Expr>();
  if (scalar == nullptr || scalar->type() == DType::kIndex) return std::nullopt;
  return scalar->type();
}

// What `takes` asks for, or nothing if `type` will do.
std::string_view Lacking(Takes takes, DType type) {
  switch (takes) {
    case Takes::kFloats:
      return IsFloat(type) ? "" : "floats";
    case Takes::kNumbers:
      return type != DType::kBool ? "" : "numbers";
    case Takes::kIntegers:
      return IsInteger(type) ? "" : "integers";
    case Takes::kBits:
      return !IsFloat(type) ? "" : "integers or bools";
    case Takes::kBools:
      return type == DType::kBool ? "" : "bools";
    default:
      return "";
  }
}

// The type of the typed operands from `first` on; nullopt if there are none.
absl::StatusOr<std::optional<DType>> CommonType(
    const Builder& b, const std::vector<Value>& operands, size_t first,
    Takes takes) {
  const Value* typed = nullptr;
  for (size_t o = first; o < operands.size(); ++o) {
    const Value& operand = operands[o];
    if (operand.As<std::string>() != nullptr ||
        operand.As<DType>() != nullptr) {
      return Invalid("needs tensors or numbers, but ", Describe(b, operand));
    }
    const std::optional<DType> type = TypeOf(operand);
    if (!type) continue;
    if (const std::string_view kind = Lacking(takes, *type); !kind.empty()) {
      return Invalid("needs ", kind, ", but ", Describe(b, operand));
    }
    if (typed != nullptr && TypeOf(*typed) != type) {
      const bool named =
          typed->As<Tensor>() != nullptr || operand.As<Tensor>() != nullptr;
      return Invalid(
          "needs operands of one type, but ",
          named
              ? absl::StrCat(Describe(b, *typed), " and ", Describe(b, operand))
              : absl::StrCat("they are ", Name(TypeOf(*typed).value()), " and ",
                             Name(*type)),
          "; `cast` converts");
    }
    typed = &operand;
  }
  return typed == nullptr ? std::nullopt : TypeOf(*typed);
}

// The type to work in when no operand has one.
DType UntypedType(const std::vector<Value>& operands, Takes takes,
                  bool makes_tensor) {
  if (takes == Takes::kBools) return DType::kBool;
  if (takes == Takes::kIntegers || takes == Takes::kBits) return DType::kI64;
  const bool real =
      takes == Takes::kFloats || absl::c_any_of(operands, [](const Value& v) {
        return v.As<Real>() != nullptr;
      });
  if (makes_tensor) return real ? DType::kF32 : DType::kI64;
  return real ? DType::kF64 : DType::kIndex;
}

Expr Evaluate(const Formula& formula, Operands x, DType type) {
  for (Expr& operand : x) {
    if (operand) operand = Widen(operand);
  }
  const Expr result = formula(x);
  return IsFloat(result.type()) ? Cast(type, result) : result;
}

// Untyped numbers give an untyped number.
absl::StatusOr<Value> EvaluateUntyped(Builder& b, const Formula& formula,
                                      const Operands& x, DType type) {
  if (type == DType::kIndex) {
    Operands reals = x;
    for (Expr& e : reals) {
      if (e && e.type() == type) e = Cast(DType::kF64, e);
    }
    const Expr estimate = formula(reals);
    if (estimate.Is(Op::kConstant) && std::isfinite(estimate.real()) &&
        std::abs(estimate.real()) > 0x1p63) {
      return Invalid("overflows a 64-bit integer");
    }
  }
  Expr result = formula(x);
  // Expressions fold only exact arithmetic, and a size needs a constant.
  if (!result.Is(Op::kConstant) &&
      absl::c_all_of(x, [](Expr e) { return !e || e.Is(Op::kConstant); })) {
    result = ElementOf(b.ValueOf(b.Literal(result)).value(), 0);
  }
  if (result.type() == DType::kF64) return Real{result};
  if (result.type() == DType::kI64 && result.Is(Op::kConstant)) {
    return IntegerValue(result.integer());
  }
  return result;
}

Expr RepeatedProduct(Expr x, int64_t count) {
  if (count <= 1) return count == 0 ? Like(x, 1) : x;
  const Expr half = RepeatedProduct(x, count / 2);
  return count % 2 == 0 ? half * half : half * half * x;
}

// A negative exponent gives the truncated reciprocal.
Expr IntegerPower(Expr x, Expr y) {
  Expr product = Like(x, 1);
  Expr square = x;
  for (int bit = 0; bit < 8 * ByteSize(x.type()); ++bit) {
    const Expr set = And(Apply(Op::kShr, {y, Like(y, bit)}), Like(y, 1));
    product = Select(Eq(set, 1), product * square, product);
    square = square * square;
  }
  if (IsUnsigned(x.type())) return product;
  return Select(Or(Le(0, y), Eq(Unary(Op::kAbs, x), 1)), product, Like(x, 0));
}

}  // namespace

absl::StatusOr<Value> ApplyElementwise(Builder& b, std::string_view op,
                                       std::vector<Value> operands, Takes takes,
                                       const Formula& formula) {
  const size_t first = takes == Takes::kConditionThenAny ? 1 : 0;
  ABSL_ASSIGN_OR_RETURN(const std::optional<DType> typed,
                        CommonType(b, operands, first, takes));
  bool converted = false;
  for (Value& operand : operands) {
    if (operand.As<std::vector<Value>>() == nullptr) continue;
    const bool is_condition = first == 1 && &operand == operands.data();
    ABSL_ASSIGN_OR_RETURN(
        operand, ToTensor(b, operand, is_condition ? DType::kBool : typed));
    converted = true;
  }
  if (converted) {
    return ApplyElementwise(b, op, std::move(operands), takes, formula);
  }
  if (first == 1 && TypeOf(operands[0]) != DType::kBool) {
    return Invalid("needs a condition of bools, but ",
                   Describe(b, operands[0]));
  }

  Tensors tensors;
  for (const Value& operand : operands) {
    if (const auto* tensor = operand.As<Tensor>()) tensors.push_back(*tensor);
  }
  const DType type =
      typed.value_or(UntypedType(operands, takes, !tensors.empty()));
  ABSL_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(b, tensors));
  const Indices axes = Axes(shape);
  Operands x;
  for (const Value& operand : operands) {
    Expr& e = x.emplace_back();
    if (const auto* tensor = operand.As<Tensor>()) {
      e = b.LiteralOf(*tensor).value_or(BroadcastRead(*tensor, axes));
    } else if (!operand.IsNone()) {
      ABSL_ASSIGN_OR_RETURN(e, ToScalar(operand, type));
      if (!tensors.empty() && IsComputed(e)) {
        return Invalid("mixes a whole tensor with a value that has indices: ",
                       b.Describe(tensors[0]));
      }
    }
  }
  if (tensors.empty()) {
    if (!typed) return EvaluateUntyped(b, formula, x, type);
    return Evaluate(formula, x, type);
  }
  const Expr value = Evaluate(formula, x, type);
  if (!value.node().reads_memory) return b.Literal(value, shape);
  return b.AddStage(op, {.axes = axes, .values = {value}})[0];
}

OpDef Elementwise(std::string_view names, std::string_view signature,
                  std::string_view doc, Takes takes, Formula formula) {
  OpDef op = Declare(names, signature, doc);
  op.build = [name = op.name, takes, formula = std::move(formula)](
                 Builder& b, const std::vector<Parameter>& /*parameters*/,
                 const std::vector<Value>& values) {
    return ApplyElementwise(b, name, values, takes, formula);
  };
  return OnScalarsToo(std::move(op));
}

OpDef OnScalarsToo(OpDef op) {
  op.elementwise = true;
  return op;
}

Expr Unary(Op op, Expr x) { return Apply(op, {x}); }

Expr IsNan(Expr x) { return IsFloat(x.type()) ? Not(Eq(x, x)) : Bool(false); }

Expr Power(Expr x, Expr y) {
  if (IsFloat(x.type())) {
    const double exponent = y.Is(Op::kConstant) ? y.real() : NAN;
    const double size = std::abs(exponent);
    Expr power;
    if (size == 0.5) {
      power = Unary(Op::kSqrt, x);
    } else if (size <= kMaxMultipliedExponent && size == std::floor(size)) {
      power = RepeatedProduct(x, static_cast<int64_t>(size));
    } else {
      return Apply(Op::kPow, {x, y});
    }
    return exponent < 0 ? 1 / power : power;
  }
  const int64_t exponent = y.AsInt().value_or(-1);
  if (x.type() != DType::kIndex) {
    return exponent >= 0 ? RepeatedProduct(x, exponent) : IntegerPower(x, y);
  }
  if (exponent == 2) return x * x;
  // As in Python, 2 ** -3 is an eighth.
  if (x.AsInt() && y.AsInt().value_or(0) < 0) {
    return Power(Cast(DType::kF64, x), Cast(DType::kF64, y));
  }
  return Power(Cast(DType::kI64, x), Cast(DType::kI64, y));
}

}  // namespace kiln
