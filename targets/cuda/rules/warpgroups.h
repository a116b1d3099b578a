#ifndef KILN_TARGETS_CUDA_RULES_WARPGROUPS_H_
#define KILN_TARGETS_CUDA_RULES_WARPGROUPS_H_

#include <vector>

#include "ir/schedule/plan.h"
#include "targets/common/rules/cluster.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/rules/launches.h"

namespace kiln::cuda {

// Launches that compute the contraction `sink` with wgmma, from tiles that TMA
// loads. They also do the `open` stages that only pad an operand, and some do a
// cheap map on the way to it. There are
// none if the machine, the types or the operands' strides do not allow it.
std::vector<LaunchOption> WarpgroupLaunches(const Plan& plan,
                                            const StageGraph& graph,
                                            const std::vector<bool>& open,
                                            int sink, const Machine& machine);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_WARPGROUPS_H_
