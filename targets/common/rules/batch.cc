#include "targets/common/rules/batch.h"

#include <algorithm>
#include <span>

#include "ir/visit.h"

namespace kiln {

bool IsUniform(const Stage& stage) {
  return stage.kind != StageKind::kScatter && stage.kind != StageKind::kSort &&
         std::ranges::all_of(stage.expressions(), [](Expr e) {
           return Collect(e, Op::kCheckedIndex).empty();
         });
}

bool StartsWithBatch(Expr read, const std::vector<Expr>& batch) {
  const std::span<const Expr> indices = read.args();
  // A read drops a variable that has one value.
  return indices.size() >= batch.size() &&
         std::ranges::equal(indices.first(batch.size()),
                            Read("", read.type(), batch).args()) &&
         std::ranges::none_of(indices.subspan(batch.size()), [&](Expr index) {
           return std::ranges::any_of(
               batch, [&](Expr var) { return Uses(index, var); });
         });
}

}  // namespace kiln
