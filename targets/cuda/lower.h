#ifndef KILN_TARGETS_CUDA_LOWER_H_
#define KILN_TARGETS_CUDA_LOWER_H_

#include "absl/status/statusor.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// Lower for a GPU, and then the passes that make each statement of the body one
// launch of per-thread code, which the evaluator runs and the emitter
// translates. A schedule that exceeds the machine's limits, or whose bindings
// no launch can express, is an InvalidArgument error.
absl::StatusOr<Kernel> LowerToLaunches(const Task& task,
                                       const Schedule& schedule,
                                       const Machine& machine,
                                       LowerOptions options = {});

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_LOWER_H_
