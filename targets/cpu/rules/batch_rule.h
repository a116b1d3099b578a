#ifndef KILN_TARGETS_CPU_RULES_BATCH_RULE_H_
#define KILN_TARGETS_CPU_RULES_BATCH_RULE_H_

#include <vector>

#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/writer.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

// Each count of leading axes that, in every stage of `task`, make one batch of
// small tensors that do not need each other.
std::vector<int> BatchRanks(const Task& task);

// The schedule for such a batch, from a `writer` with no steps yet. One loop
// takes a vector's worth of it at a time through every stage, each member in a
// lane of its own: inputs are transposed on the way in, outputs on the way out.
Candidate AcrossBatch(int rank, const Machine& machine, ScheduleWriter writer);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_BATCH_RULE_H_
