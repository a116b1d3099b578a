#ifndef KILN_TARGETS_CPU_RULES_RULES_H_
#define KILN_TARGETS_CPU_RULES_RULES_H_

#include <vector>

#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

// At least one and at most `count` distinct schedules for `task`, cheapest
// first by the analytic model. The first is the default. They depend on the
// task's canonical text alone.
std::vector<Candidate> Candidates(const Task& task, const Machine& machine,
                                  int count = 1);

// All that the rules can write. `task` must outlive it.
DecisionSpace Space(const Task& task, const Machine& machine);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_RULES_H_
