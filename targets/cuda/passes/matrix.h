#ifndef KILN_TARGETS_CUDA_PASSES_MATRIX_H_
#define KILN_TARGETS_CUDA_PASSES_MATRIX_H_

#include "absl/status/statusor.h"
#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Carries out each kMatrixMark with mma.sync. The marked loop is an ordinary
// one, in which each thread adds an outer product of halves or bytes to its own
// sums. If thread.x is a warp, rows depend on it only through thread.x / 4 and
// columns only through thread.x % 4, then those sums are just the ones that the
// instruction gives the thread, whatever rows and columns they stand for.
// Any other loop is an InvalidArgument error that says what is amiss.
absl::StatusOr<Stmt> UseMatrixInstructions(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_MATRIX_H_
