#ifndef KILN_TARGETS_CUDA_PASSES_MATRIX_H_
#define KILN_TARGETS_CUDA_PASSES_MATRIX_H_

#include "absl/status/statusor.h"
#include "targets/cuda/passes/boxes.h"
#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Carries out each kMatrixMark with mma.sync. The marked loop is an ordinary
// one, in which each thread adds an outer product of halves or bytes to its own
// sums. If thread.x is a warp, rows depend on it only through thread.x / 4 and
// columns only through thread.x % 4, then those sums are just the ones that the
// instruction gives the thread, whatever rows and columns they stand for.
// The rows' factor may be a formula, which is then applied in registers.
//
// Likewise each kWarpgroupMark, with wgmma. The columns must be neighbours in a
// buffer of `layouts`. Rows that lie there as a descriptor says are read in
// place; any others go through registers, as for mma.sync.
//
// Any other loop is an InvalidArgument error that says what is amiss.
absl::StatusOr<Stmt> UseMatrixInstructions(const Grid& grid,
                                           const BoxLayouts& layouts);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_MATRIX_H_
