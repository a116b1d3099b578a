#ifndef KILN_GENERATOR_OPS_ELEMENTWISE_H_
#define KILN_GENERATOR_OPS_ELEMENTWISE_H_

// What elementwise ops share: broadcasting, typing of untyped numbers, and
// working in f32 on half types.

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/op.h"
#include "generator/ops/value.h"
#include "ir/expr.h"

namespace kiln {

// The one type that the operands share.
enum class Takes : uint8_t {
  kFloats,
  kNumbers,  // and the formula works on indices too
  kAny,      // numbers or bools, likewise
  kIntegers,
  kBits,  // integers or bools
  kBools,
  kConditionThenAny,  // the first operand is a bool instead
};

// Operands, where an empty one was `none`.
using Operands = std::vector<Expr>;
using Formula = std::function<Expr(const Operands& x)>;

// A map of `formula`, or just a scalar if no operand is a tensor.
absl::StatusOr<Value> ApplyElementwise(Builder& b, std::string_view op,
                                       std::vector<Value> operands, Takes takes,
                                       const Formula& formula);

// An op whose parameters are all operands. See Declare for the strings.
OpDef Elementwise(std::string_view names, std::string_view signature,
                  std::string_view doc, Takes takes, Formula formula);

// `op`, marked as taking scalars too.
OpDef OnScalarsToo(OpDef op);

// `op` of one operand.
Expr Unary(Op op, Expr x);
Expr IsNan(Expr x);
// Multiplies instead where the exponent is a small constant or an integer.
Expr Power(Expr x, Expr y);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_ELEMENTWISE_H_
