#ifndef KILN_TARGETS_CUDA_RULES_SPREAD_H_
#define KILN_TARGETS_CUDA_RULES_SPREAD_H_

// Rules in which threads take neighbouring elements, so that accesses coalesce.

#include <cstdint>
#include <vector>

#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

// The elements in 16 bytes of the narrowest of `streams`, but at most 8.
int64_t VectorFor(const std::vector<Stream>& streams);

// A map, a scan or a reduction. Each result has a thread; or, for a reduction,
// a warp, the whole block, or one lane of every warp. Rows are divided alike in
// all of these, so that one stage can leave them in registers for the next.
std::vector<Mapping> SpreadMappings(const Site& site);

// Any stage, whole, with a thread for every `site.vector` results, over as many
// blocks as that takes. The work is that of one block.
Mapping GridMapping(const Site& site);
int64_t GridBlocks(const Site& site);

// Divides the `count` points of `loops` among a block's threads, in order. With
// `quads` the block is 4 x 8 x warps threads.
void SpreadLoops(ScheduleWriter& writer, const Loops& loops, int64_t count,
                 int warps, int64_t vector, bool quads = false);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_SPREAD_H_
