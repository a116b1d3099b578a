#ifndef KILN_TARGETS_CUDA_PASSES_RESULTS_H_
#define KILN_TARGETS_CUDA_PASSES_RESULTS_H_

#include "targets/cuda/passes/grid.h"
#include "targets/cuda/passes/transfers.h"

namespace kiln::cuda {

// Carries out each kResultMark. Where the results of a warp form boxes that TMA
// can store exactly, the warp puts them in shared memory and goes on. Otherwise
// each thread stores its own, in pairs if it can; as it does if the launch has
// no `transfers`.
Stmt StoreResults(const Grid& grid, Transfers* transfers);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_RESULTS_H_
