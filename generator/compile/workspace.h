#ifndef KILN_GENERATOR_COMPILE_WORKSPACE_H_
#define KILN_GENERATOR_COMPILE_WORKSPACE_H_

#include <cstdint>
#include <vector>

#include "ir/program.h"

namespace kiln {

// Gives memory to the blocks that `actions` use, and returns the bytes that
// takes. On entry a workspace address is an offset into the block `index`,
// which has block_bytes[index] bytes; on return it is a real one.
//
// A block that is used only inside a repeat keeps nothing between turns.
int64_t PlaceBlocks(std::vector<Action>& actions,
                    const std::vector<int64_t>& block_bytes);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_WORKSPACE_H_
