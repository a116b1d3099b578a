#ifndef KILN_TARGETS_CUDA_RULES_CHAIN_SHAPE_H_
#define KILN_TARGETS_CUDA_RULES_CHAIN_SHAPE_H_

// How a launch lays a chain out over its blocks and warps.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/schedule/plan.h"
#include "targets/cuda/rules/chain.h"
#include "targets/cuda/rules/operands.h"

namespace kiln::cuda {

// The turns of a product's depth that one mma takes, and that FMAs unroll.
constexpr int64_t kChainMatrixDepth = 16;
constexpr int64_t kChainUnrolledDepth = 4;
// Of the slices that threads fill.
constexpr int64_t kChainPipelineDepth = 2;

// Where an operand's slice is filled.
enum class Level : uint8_t { kBlock, kTile, kChunk };

struct ChainSlice {
  std::string reader;
  OperandSlice slice;
  Level level = Level::kBlock;
};

// What is known of a chain before its shape is chosen.
struct ChainFacts {
  // nullopt if the chain is too deep to unroll.
  static std::optional<ChainFacts> Of(const Plan& plan, const Chain& chain);

  Chain chain;
  std::vector<bool> matrix = {};  // for each link: it can use mma
  // For each link: an FMA reads whole rows of it, so it stays in shared memory.
  std::vector<bool> shared = {};
  double chunks = 0;  // that an average tile goes through; 0 if rows are whole
};

struct ChainShape {
  int warps = 1;
  int64_t height = 2;  // a thread's rows
  int64_t tiles = 1;   // that a block takes one after another
  std::vector<ChainSlice> slices = {};
  // TMA fills the slices, for wgmma, in rings of these depths.
  bool warpgroups = false;
  int64_t tile_ring = 1;
  int64_t chunk_ring = 1;

  int64_t rows() const { return 8 * height * warps; }
  // The lengths of the variables of `link` in one tile and chunk.
  Lengths TileOf(const Link& link) const;
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CHAIN_SHAPE_H_
