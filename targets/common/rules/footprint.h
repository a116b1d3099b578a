#ifndef KILN_TARGETS_COMMON_RULES_FOOTPRINT_H_
#define KILN_TARGETS_COMMON_RULES_FOOTPRINT_H_

// Bounds inference in plain numbers, quick enough to try many tile sizes.

#include <cstdint>
#include <vector>

#include "targets/common/rules/structure.h"

namespace kiln {

// The positions along one axis that a tile covers: `step` times the tile's
// number along the axis `source` of the tiled stage, plus `first` to `last`.
struct Reach {
  static constexpr int kStill = -1;    // the same for every tile
  static constexpr int kWanders = -2;  // it moves, but not by a fixed step

  int source = kStill;
  int64_t step = 0;
  int64_t first = 0;
  int64_t last = 0;

  static Reach Whole(int64_t extent) { return {kStill, 0, 0, extent - 1}; }
  int64_t length() const { return last - first + 1; }
  // Whether neighbouring tiles meet exactly, from position 0.
  bool Partitions() const {
    return source >= 0 && first == 0 && length() == step;
  }
  // Whether every tile starts at a multiple of `n`.
  bool AlignedTo(int64_t n) const {
    return source != kWanders && step % n == 0 && first % n == 0;
  }
  friend bool operator==(const Reach&, const Reach&) = default;
};

// One Reach for each variable of a stage, or each dimension of a tensor.
using Footprint = std::vector<Reach>;

Footprint WholeFootprint(const Structure& stage);

// What `stream` touches while the variables of `stage` cover `tile`.
Footprint FootprintOf(const Structure& stage, const Stream& stream,
                      const Footprint& tile);

// The least footprint that holds both, in a tensor of `shape`.
Footprint Union(const Footprint& a, const Footprint& b,
                const std::vector<Expr>& shape);

double Elements(const Footprint& footprint);
// How many results `stage` has in `tile`, which covers all its variables.
double ResultsIn(const Structure& stage, const Footprint& tile);

// How many bytes `stream` touches while each variable takes `lengths` values.
double BytesTouched(const Structure& stage, const Stream& stream,
                    const std::vector<int64_t>& lengths);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_FOOTPRINT_H_
