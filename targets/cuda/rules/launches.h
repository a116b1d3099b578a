#ifndef KILN_TARGETS_CUDA_RULES_LAUNCHES_H_
#define KILN_TARGETS_CUDA_RULES_LAUNCHES_H_

#include <vector>

#include "targets/cuda/rules/launch_option.h"

namespace kiln::cuda {

// Launches of the sink alone, or of a cluster of stages around it; at least
// one.
std::vector<LaunchOption> LaunchOptions(const LaunchRequest& request);

// The sink alone, with a thread for each result, which is always legal.
LaunchOption PlainLaunch(const LaunchRequest& request);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_LAUNCHES_H_
