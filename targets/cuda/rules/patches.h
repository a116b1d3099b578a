#ifndef KILN_TARGETS_CUDA_RULES_PATCHES_H_
#define KILN_TARGETS_CUDA_RULES_PATCHES_H_

// Rules in which a thread takes a small box of results, unrolled. Windows that
// overlap then load each element once, and a transpose happens in registers.

#include <optional>
#include <vector>

#include "targets/common/rules/cluster.h"
#include "targets/cuda/rules/launch_option.h"
#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

// Boxes to try within `lengths`, each whole along the domain. There are none
// unless the stage reads small windows or across its rows.
std::vector<Lengths> Patches(const Structure& stage, const Lengths& lengths);

std::vector<Mapping> PatchMappings(const Site& site);

// A thread for each tile of `cluster`, which computes all of it in registers.
// nullopt if that is too much, or more than one stage is stored.
std::optional<LaunchOption> PatchLaunch(const LaunchRequest& request,
                                        const Cluster& cluster);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_PATCHES_H_
