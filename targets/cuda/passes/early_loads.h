#ifndef KILN_TARGETS_CUDA_PASSES_EARLY_LOADS_H_
#define KILN_TARGETS_CUDA_PASSES_EARLY_LOADS_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Has each run of stores to global memory first load what it needs from there.
// Neither LLVM nor ptxas knows that buffers are apart, so they would wait for
// each load in turn, repeat it for each row, and leave the stores narrow.
Stmt LoadBeforeStoring(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_EARLY_LOADS_H_
