#ifndef KILN_TARGETS_COMMON_MATH_EXPAND_H_
#define KILN_TARGETS_COMMON_MATH_EXPAND_H_

#include "ir/expr.h"

namespace kiln {

constexpr bool IsTranscendental(Op op) {
  return op >= Op::kExp && op <= Op::kSigmoid;
}

// The transcendental `e`, an f32 or f64 of any lane count, as arithmetic on its
// operands with no branch, table or call. docs/numerics.md gives the errors.
Expr ExpandMath(Expr e);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_MATH_EXPAND_H_
