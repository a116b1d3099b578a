#ifndef KILN_GENERATOR_FRONTEND_SPEC_RANGES_H_
#define KILN_GENERATOR_FRONTEND_SPEC_RANGES_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "generator/ops/builder.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln::spec {

// Whether 0 <= index < extent was proved, where each of `domain` is below its
// extent.
bool ProveInRange(Expr index, Expr extent,
                  const std::vector<DomainAxis>& domain = {});

// The integer `value`, made too large for any CheckedIndex if it is negative.
Expr NeverNegative(Expr value);

// `value`, with the sums and products that it ends in done in i64 if its type
// has fewer than 32 bits, so that a position does not wrap.
Expr WithoutWrapping(Expr value);

// `e`, with the formula of each scalar that a map computes in place of its
// read.
Expr Expanded(const Builder& builder, Expr e);

struct StrayRead {
  Expr read;
  size_t axis = 0;
};

// A read in `e` that was not proved to stay inside its tensor, given the guards
// around it and `domain`. `shape_of` gives null for a read that needs no proof.
std::optional<StrayRead> FindStrayRead(
    Expr e, const std::vector<DomainAxis>& domain,
    absl::FunctionRef<const std::vector<Expr>*(Expr read)> shape_of);

}  // namespace kiln::spec

#endif  // KILN_GENERATOR_FRONTEND_SPEC_RANGES_H_
