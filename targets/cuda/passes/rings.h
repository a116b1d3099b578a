#ifndef KILN_TARGETS_CUDA_PASSES_RINGS_H_
#define KILN_TARGETS_CUDA_PASSES_RINGS_H_

#include "absl/status/statusor.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/boxes.h"
#include "targets/cuda/passes/grid.h"
#include "targets/cuda/passes/transfers.h"

namespace kiln::cuda {

// Makes each buffer that a kBoxMark fills a swizzled slot of a ring, which is
// acquired before its first use and released after its last. Blocks then
// persist: each takes tile after tile, so that a ring fills for the next while
// the last is finished, and a box that no tile changes is loaded once. What TMA
// cannot do is an InvalidArgument error.
absl::StatusOr<Grid> MakeRings(Grid grid, const BoxLayouts& layouts,
                               const Machine& machine, Transfers& transfers);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_RINGS_H_
