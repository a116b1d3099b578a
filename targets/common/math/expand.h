#ifndef KILN_TARGETS_COMMON_MATH_EXPAND_H_
#define KILN_TARGETS_COMMON_MATH_EXPAND_H_

#include "ir/expr.h"

namespace kiln {

constexpr bool IsTranscendental(Op op) {
  return op >= Op::kExp && op <= Op::kSigmoid;
}

// Plain arithmetic, with no table in memory and no call.
struct Expansion {
  Expr value;
  // If set, `value` is right only in the lanes where `rare` is false, and the
  // far slower `rare_value` is right in the others.
  Expr rare = {};
  Expr rare_value = {};
};

// The transcendental `e`, an f32 or f64 of any lane count. `fused` promises
// that every kFma is rounded once. docs/numerics.md gives the errors.
Expansion ExpandMath(Expr e, bool fused);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_MATH_EXPAND_H_
