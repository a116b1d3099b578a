#ifndef KILN_TARGETS_CUDA_PASSES_BARRIERS_H_
#define KILN_TARGETS_CUDA_PASSES_BARRIERS_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Puts a barrier between any two of GuardPieces' pieces of which one writes
// memory that the other may touch, and removes their marks. Shared buffers that
// PlanScratch overlaps count as the same memory.
Stmt InsertBarriers(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_BARRIERS_H_
