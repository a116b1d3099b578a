#ifndef KILN_IR_LOWER_LANE_INDEX_H_
#define KILN_IR_LOWER_LANE_INDEX_H_

// Indices that have no one stride across the lanes of a vector, and yet need
// not be read a lane at a time.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace kiln {

// `index` is affine in the lane wherever each of `margins` is zero or more.
struct StraightIndex {
  Expr index;
  std::vector<Expr> margins;
};

// What `index` is in most vectors: away from where it wraps around or is
// clamped. Nullopt if it is uneven there too.
std::optional<StraightIndex> Straighten(Expr index, Expr lane);

// Neighbouring elements, some of which lanes want.
struct LaneRun {
  Expr first;
  int64_t length = 0;
};

// The fewest runs of at most `longest` elements that hold all of `indices`.
// Each begins and ends between two of the indices.
std::vector<LaneRun> RunsHolding(const std::vector<Expr>& indices,
                                 int64_t longest);

}  // namespace kiln

#endif  // KILN_IR_LOWER_LANE_INDEX_H_
