#ifndef KILN_IR_LOWER_BUILD_LOOPS_H_
#define KILN_IR_LOWER_BUILD_LOOPS_H_

#include "absl/status/statusor.h"
#include "ir/loops.h"
#include "ir/lower/bounds.h"
#include "ir/lower/stage_code.h"
#include "ir/schedule/plan.h"

namespace kiln {

// Joins the stages' nests into one tree of scalar statements, producers first.
// Unrolled and vectorized loops are still loops. Refuses loops whose sharing
// leaves no such order.
absl::StatusOr<Stmt> BuildLoops(const Plan& plan, const Bounds& bounds,
                                CodeNotes& notes);

}  // namespace kiln

#endif  // KILN_IR_LOWER_BUILD_LOOPS_H_
