#ifndef KILN_TARGETS_COMMON_MATH_TRIGONOMETRY_H_
#define KILN_TARGETS_COMMON_MATH_TRIGONOMETRY_H_

#include "ir/expr.h"
#include "targets/common/math/expand.h"

namespace kiln::math {

// kSin, kCos or kTan. Large arguments are the rare case.
Expansion Circular(Op op, Expr x);

Expr Atan(Expr x);

}  // namespace kiln::math

#endif  // KILN_TARGETS_COMMON_MATH_TRIGONOMETRY_H_
