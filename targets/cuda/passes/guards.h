#ifndef KILN_TARGETS_CUDA_PASSES_GUARDS_H_
#define KILN_TARGETS_CUDA_PASSES_GUARDS_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Turns thread loops into conditions on the thread's index. The result is
// control flow that all threads of a block follow alike, around pieces: a piece
// is code in which no thread needs another's results, under all the conditions
// that differ between threads. Each is marked by a thread loop of one turn.
Stmt GuardPieces(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_GUARDS_H_
