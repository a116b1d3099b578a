#ifndef KILN_TARGETS_CUDA_PASSES_BANKS_H_
#define KILN_TARGETS_CUDA_PASSES_BANKS_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Pads the rows of each shared buffer if that lets a warp's accesses fall in
// different banks. It counts the conflicts of the first warp for each choice.
Stmt AvoidBankConflicts(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_BANKS_H_
