#ifndef KILN_TARGETS_CUDA_PASSES_WGMMA_H_
#define KILN_TARGETS_CUDA_PASSES_WGMMA_H_

#include "absl/status/statusor.h"
#include "targets/cuda/passes/boxes.h"
#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// UseMatrixInstructions for one `loop` that has a kWarpgroupMark.
absl::StatusOr<Stmt> UseWgmma(const Grid& grid, const StmtNode& loop,
                              const BoxLayouts& layouts);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_WGMMA_H_
