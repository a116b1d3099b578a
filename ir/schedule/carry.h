#ifndef KILN_IR_SCHEDULE_CARRY_H_
#define KILN_IR_SCHEDULE_CARRY_H_

// Chunks of a reduction that take their turns in order. The stage that folds a
// chunk goes on from the total so far, and the total is just its last result.

#include <string>

#include "ir/schedule/plan.h"

namespace kiln {

// For a stage's `finish`: what `total` held after the chunk before, at the
// stage's position without its first axis, which counts the chunks.
Expr Carried(const std::string& total, DType type);

// The Carried value in the finish of `stage`; empty if there is none.
Expr CarriedBy(const PlannedStage& stage);
std::string TotalOf(Expr carried);

// Whether `stage` is such a total. Its turns past the end of its domain are
// harmless, since they find nothing to add.
bool KeepsLastTerm(const Stage& stage);

}  // namespace kiln

#endif  // KILN_IR_SCHEDULE_CARRY_H_
