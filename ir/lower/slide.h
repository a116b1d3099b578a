#ifndef KILN_IR_LOWER_SLIDE_H_
#define KILN_IR_LOWER_SLIDE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/index.h"
#include "ir/lower/nest.h"

namespace kiln {

using Box = std::vector<Span>;

// The most positions that `span` holds, wherever it is.
int64_t Length(const Span& span);

// How a stage keeps the rows that one turn of a loop shares with the next.
struct Slide {
  int axis = 0;
  int64_t rows = 0;  // to keep
  Span fresh;        // what a turn computes
  // Holds `fresh` in every turn, and moves evenly: it pays no heed to the ends
  // of the stage. What the stage reads for these rows can slide in its turn.
  Span steady;
};

// nullopt unless the box that each turn of `loop` needs moves forward along one
// axis and overlaps that of the turn before.
std::optional<Slide> SlideOf(const Level& loop, const Box& box);

}  // namespace kiln

#endif  // KILN_IR_LOWER_SLIDE_H_
