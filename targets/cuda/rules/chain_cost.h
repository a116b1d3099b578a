#ifndef KILN_TARGETS_CUDA_RULES_CHAIN_COST_H_
#define KILN_TARGETS_CUDA_RULES_CHAIN_COST_H_

#include <cstdint>

#include "targets/cuda/rules/chain_shape.h"
#include "targets/cuda/rules/cost.h"
#include "targets/cuda/rules/launch_option.h"

namespace kiln::cuda {

// What one block does, if its rows have `depth` times the chunks that they have
// at the bounds.
Work ChainWork(const LaunchRequest& request, const ChainFacts& facts,
               const ChainShape& shape, double depth);

// The most registers that a thread's values take at once.
int64_t ChainRegisters(const LaunchRequest& request, const ChainFacts& facts,
                       const ChainShape& shape);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CHAIN_COST_H_
