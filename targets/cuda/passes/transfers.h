#ifndef KILN_TARGETS_CUDA_PASSES_TRANSFERS_H_
#define KILN_TARGETS_CUDA_PASSES_TRANSFERS_H_

// What the passes for TMA set aside until Specialize. It orders itself, so the
// passes between must not guard it, pad it or put barriers around it. To them
// its buffers look like global memory that is only read.

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/loops.h"
#include "targets/cuda/passes/boxes.h"

namespace kiln::cuda {

// Marks, each with a position in one of the lists below as its immediate.
// The tiles of a ring are used from here...
constexpr std::string_view kAcquireMark = "acquire";
// ...to here, in the same block of statements.
constexpr std::string_view kReleaseMark = "release";
constexpr std::string_view kAsideMark = "aside";

// Buffers that are filled together, each with `depth` slots.
struct Ring {
  std::vector<BoxLayout> tiles;
  int64_t depth = 1;
  // Counts the fillings, modulo 2 * depth. Specialize binds it.
  Expr turn;
};

struct Transfers {
  std::vector<Ring> rings;
  std::vector<Stmt> asides;
  // Where results wait for TMA.
  std::vector<Buffer> staging;
  // If blocks persist: how many could have work, and a variable that
  // Specialize binds to one less than the number of blocks.
  Expr tiles;
  Expr last_block;
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_TRANSFERS_H_
