#ifndef KILN_TARGETS_CUDA_PASSES_PIPELINE_H_
#define KILN_TARGETS_CUDA_PASSES_PIPELINE_H_

#include "absl/status/statusor.h"
#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Carries out each kPipelineMark. The shared buffers that a turn fills first
// become rings, which are filled ahead of their use, by asynchronous copies
// where the stores are plain copies. A loop with no such buffer is an
// InvalidArgument error.
absl::StatusOr<Stmt> PipelineCopies(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_PIPELINE_H_
