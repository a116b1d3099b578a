#ifndef KILN_IR_VISIT_H_
#define KILN_IR_VISIT_H_

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/expr.h"

namespace kiln {

// Calls `visit` once for each distinct node, operands first, left to right.
void Visit(Expr e, absl::FunctionRef<void(Expr)> visit);

// The distinct nodes of one op, in Visit's order.
std::vector<Expr> Collect(Expr e, Op op);

// Rebuilds `e` from the leaves up. `rewrite` gets each distinct node once, with
// its operands already rewritten, and returns what replaces it.
Expr Rewrite(Expr e, absl::FunctionRef<Expr(Expr)> rewrite);

// Pairs of a node and what replaces it.
using Substitution = std::vector<std::pair<Expr, Expr>>;
// Pairs from[i] with to[i].
Substitution Zip(const std::vector<Expr>& from, const std::vector<Expr>& to);
// Replaces all at once: replacements are not searched again.
Expr Substitute(Expr e, const Substitution& substitution);
std::vector<Expr> Substitute(const std::vector<Expr>& exprs,
                             const Substitution& substitution);

// Whether the kVar or kSize `var` occurs in `e`.
bool Uses(Expr e, Expr var);

}  // namespace kiln

#endif  // KILN_IR_VISIT_H_
