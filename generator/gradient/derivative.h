#ifndef KILN_GENERATOR_GRADIENT_DERIVATIVE_H_
#define KILN_GENERATOR_GRADIENT_DERIVATIVE_H_

// The chain rule, on expressions.

#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "ir/expr.h"

namespace kiln::gradient {

// A derivative with respect to a float: `value` where both conditions hold, and
// elsewhere zero, even if `value` is NaN. That of a half type is an f32.
struct Adjoint {
  Expr value;
  // Reads no tensor. Where it is false, the rest may read out of range.
  Expr guard = Bool(true);
  Expr when = Bool(true);
};

// At each point of `vars` where `guard` holds, `value` is added to the gradient
// of the element that `read` names.
struct Contribution {
  Expr read;
  std::vector<Expr> vars;
  Expr value;
  Expr guard = Bool(true);
  // Whether `value` may read out of range where the guard is false.
  bool needs_guard = false;
};

// The contributions, with no `vars` yet, that the adjoint of `root` makes to
// the floats that it reads from the tensors in `varying`.
absl::StatusOr<std::vector<Contribution>> Differentiate(
    Expr root, const Adjoint& adjoint,
    const absl::flat_hash_set<std::string>& varying);

}  // namespace kiln::gradient

#endif  // KILN_GENERATOR_GRADIENT_DERIVATIVE_H_
