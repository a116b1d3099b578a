#ifndef KILN_TARGETS_CUDA_RULES_CHAIN_LAUNCH_H_
#define KILN_TARGETS_CUDA_RULES_CHAIN_LAUNCH_H_

#include <vector>

#include "targets/cuda/rules/chain.h"
#include "targets/cuda/rules/launch_option.h"

namespace kiln::cuda {

// Launches in which each warp takes some rows through all of `chain`, holding
// them as mma holds its sums. One product's sums are then the next one's
// operand where they lie, and four neighbouring lanes share a row. A block is
// 4 x 8 x warps threads. There may be none that fits.
std::vector<LaunchOption> ChainLaunches(const LaunchRequest& request,
                                        const Chain& chain);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CHAIN_LAUNCH_H_
