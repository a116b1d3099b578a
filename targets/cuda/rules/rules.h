#ifndef KILN_TARGETS_CUDA_RULES_RULES_H_
#define KILN_TARGETS_CUDA_RULES_RULES_H_

#include <vector>

#include "ir/step.h"
#include "ir/task.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// At least one and at most `count` distinct schedules for `task`, cheapest
// first by the analytic model. The first is the default. They depend on the
// task's canonical text alone.
std::vector<Candidate> Candidates(const Task& task, const Machine& machine,
                                  int count = 1);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_RULES_H_
