#ifndef KILN_TARGETS_CUDA_PASSES_COMBINE_H_
#define KILN_TARGETS_CUDA_PASSES_COMBINE_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Carries out each kCombineMark: by shuffles within a warp, and through a
// buffer between warps. The order of combining depends only on the block's
// shape, and every thread ends with the same bits.
Stmt CombineAcrossThreads(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_COMBINE_H_
