#ifndef KILN_TARGETS_CUDA_RULES_CHAIN_H_
#define KILN_TARGETS_CUDA_RULES_CHAIN_H_

// A chain is stages that all work row by row on the same rows, so that a warp
// can take some rows through all of them: products with matrices that every row
// shares, maps, and reductions along a row.

#include <cstdint>
#include <string>
#include <vector>

#include "targets/common/rules/cluster.h"
#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

// What a variable of a stage is to its chain.
struct Part {
  enum class Kind : uint8_t {
    kBatch,   // fixed for a tile
    kRow,     // the chain's rows
    kColumn,  // along a row: an axis, or what a row's reduction runs over
    kDepth,   // what a product sums over
    kChunk,   // counts the chunks that long rows are cut into
  };
  Kind kind = Kind::kBatch;
  int source = -1;       // of a batch: the variable of the last stage
  int64_t length = 1;    // of columns or a depth: how many are there at once
  bool chunked = false;  // they are one chunk of the row
  friend bool operator==(const Part&, const Part&) = default;
};

struct Link {
  int index = 0;  // in the graph
  Structure stage;
  std::vector<Part> parts;  // for each variable

  // The variable of this kind, or -1.
  int Find(Part::Kind kind) const;
  int64_t Batches() const;
  // How many columns each thread has.
  int64_t Width() const;
  // Whether the indices of `stream` use the variable of this kind.
  bool Moves(const Stream& stream, Part::Kind kind) const;
  bool IsProduct() const { return Find(Part::Kind::kDepth) >= 0; }
  // Whether it gathers the chunks' results, or is computed for each chunk.
  bool IsTotal() const { return Find(Part::Kind::kChunk) >= stage.axes; }
  bool IsPerChunk() const;
};

struct Chain {
  std::vector<Link> links;  // consumers first
  // For each axis of the last stage, the length of the runs in which it reads
  // through a reshape, or 1. Its Structure has two axes for such a one.
  Lengths runs;

  // The link that computes `tensor`; null if it comes from elsewhere.
  const Link* Producer(const std::string& tensor) const;
};

// The longest chains of `open` stages that end in `sink`, for each choice of
// its rows. Each has a product and another reduction, and only `sink` is
// stored.
std::vector<Chain> FindChains(const Plan& plan, const StageGraph& graph,
                              const std::vector<bool>& open, int sink);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CHAIN_H_
