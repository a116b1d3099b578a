#ifndef KILN_IR_SCHEDULE_APPLY_H_
#define KILN_IR_SCHEDULE_APPLY_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/schedule/plan.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// Every stage at root, with its loops as written. `task` must outlive the plan.
Plan StartPlan(const Task& task, bool gpu);

// Carries out one step, or refuses it and leaves the plan's meaning as it was.
absl::Status ApplyStep(Plan& plan, const Step& step);

// The plan for a whole schedule. A map that no step names is inlined where that
// repeats no work, and what can be checked without bounds is checked.
absl::StatusOr<Plan> MakePlan(const Task& task, const Schedule& schedule,
                              bool gpu);

// Whether `stage` is a sum that `tensorize(loop, mma)` accepts.
bool IsMatrixProduct(const Stage& stage);

}  // namespace kiln

#endif  // KILN_IR_SCHEDULE_APPLY_H_
