#ifndef KILN_GENERATOR_OPS_VALUE_H_
#define KILN_GENERATOR_OPS_VALUE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// A real number with no type yet, held as an f64 expression: `0.5`, `1 / T`.
struct Real {
  Expr value;
};

// An argument or result of an op: nothing (`none`), a tensor, a scalar, an
// untyped real, a string, a type or a list.
//
// A scalar of type kIndex is an untyped integer: `3`, `T - 1`, or `2 * i` in
// index notation. Like a Real, it takes the type of the operand beside it.
// Other scalars have their type: `true`, or `x[i]` in index notation.
struct Value : std::variant<std::monostate, Tensor, Expr, Real, std::string,
                            DType, std::vector<Value>> {
  using variant::variant;

  // The alternative T, or null.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(this);
  }
  bool IsNone() const { return index() == 0; }
};

Value IntegerValue(int64_t value);
Value RealValue(double value);

// Whether `e` reads a tensor or has a variable, so that only a running kernel
// can know it.
bool IsComputed(Expr e);

// For diagnostics: "`w` is f32[48, 64]", "it is a string".
std::string Describe(const Builder& builder, const Value& value);

// A scalar or an untyped number as an expression. An untyped one takes `type`,
// and it is an error if it does not fit; a typed one keeps its own.
absl::StatusOr<Expr> ToScalar(const Value& value, DType type);

// `value` as a tensor. A number, or nested lists of numbers, becomes a constant
// of `type` if it is untyped; by default i64 for integers and f32 for reals.
absl::StatusOr<Tensor> ToTensor(Builder& builder, const Value& value,
                                std::optional<DType> type = std::nullopt);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_VALUE_H_
