#ifndef KILN_TARGETS_CUDA_PASSES_INTERIOR_H_
#define KILN_TARGETS_CUDA_PASSES_INTERIOR_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Where a run of statements tests many positions against one edge or diagonal,
// tests the farthest first, and if that is inside runs a copy with no tests.
// It comes after the barriers are in place.
Stmt BranchAroundEdges(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_INTERIOR_H_
