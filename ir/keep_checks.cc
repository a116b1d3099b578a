#include "ir/keep_checks.h"

#include <algorithm>

#include "ir/visit.h"

namespace kiln {

Expr KeepChecks(Expr read, Expr value) {
  for (const Expr index : Collect(read, Op::kCheckedIndex)) {
    if (std::ranges::count(Collect(value, Op::kCheckedIndex), index) > 0) {
      continue;
    }
    // This is never true, but simplifying does not see through the cast.
    value = Select(Lt(Cast(DType::kI64, index), 0), Like(value, 0), value);
  }
  return value;
}

}  // namespace kiln
