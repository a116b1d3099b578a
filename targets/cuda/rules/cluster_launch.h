#ifndef KILN_TARGETS_CUDA_RULES_CLUSTER_LAUNCH_H_
#define KILN_TARGETS_CUDA_RULES_CLUSTER_LAUNCH_H_

#include <vector>

#include "targets/common/rules/cluster.h"
#include "targets/cuda/rules/launch_option.h"

namespace kiln::cuda {

// Launches with a block for each tile of `cluster`, whose members take turns in
// it, for several sizes of block. There may be none that fits.
std::vector<LaunchOption> ClusterLaunches(const LaunchRequest& request,
                                          const Cluster& cluster);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CLUSTER_LAUNCH_H_
