#ifndef KILN_TARGETS_CUDA_PASSES_SPECIALIZE_H_
#define KILN_TARGETS_CUDA_PASSES_SPECIALIZE_H_

#include "absl/status/statusor.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/grid.h"
#include "targets/cuda/passes/transfers.h"

namespace kiln::cuda {

// ToLaunch, for a grid with rings whose barriers have been inserted. The block
// gains a loader: a thread that follows the same loops, ahead of the others,
// and only fills the rings. Each slot has an mbarrier that says when it is full
// and one that says when it is empty. A loop that the loader cannot follow is
// an InvalidArgument error.
absl::StatusOr<Stmt> Specialize(Grid grid, const Transfers& transfers,
                                const Machine& machine);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_SPECIALIZE_H_
