#ifndef KILN_TARGETS_CUDA_RULES_WARPGROUPS_H_
#define KILN_TARGETS_CUDA_RULES_WARPGROUPS_H_

#include <vector>

#include "targets/cuda/rules/launch_option.h"

namespace kiln::cuda {

// Launches that compute the sink, a contraction, with wgmma, from tiles that
// TMA loads. They also do the open stages that only pad an operand, and some do
// a cheap map on the way to it. There are none if the machine, the types or the
// operands' strides do not allow it.
std::vector<LaunchOption> WarpgroupLaunches(const LaunchRequest& request);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_WARPGROUPS_H_
