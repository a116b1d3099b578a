#ifndef KILN_TARGETS_CUDA_PASSES_PLACE_BUFFERS_H_
#define KILN_TARGETS_CUDA_PASSES_PLACE_BUFFERS_H_

#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// Gives each buffer the memory that its use calls for. One that several threads
// fill together becomes shared. Then a shared one of which each thread touches
// only its own elements, at constant offsets, is dealt out into registers: this
// is what keeps a tile of sums, or a row of a softmax, in registers.
Stmt PlaceBuffers(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_PLACE_BUFFERS_H_
