#ifndef KILN_IR_LOWER_SORT_H_
#define KILN_IR_LOWER_SORT_H_

#include <cstdint>
#include <vector>

#include "ir/expr.h"
#include "ir/loops.h"

namespace kiln {

// One line of tuples. Its values and results are in terms of `position`.
struct SortLine {
  Expr position;
  Expr length;
  std::vector<Expr> values;
  std::vector<Access> results;
  Expr before;         // of Left and Right
  int64_t wanted = 0;  // no result from this position on is read
  Expr number;         // of this line, among `lines`
  int64_t lines = 0;
  int lanes = 1;  // a power of two
};

// Stores the values to the results, stably sorted. Adds the buffers that it
// works in to `temporaries`.
Stmt Sort(const SortLine& line, std::vector<Buffer>& temporaries);

}  // namespace kiln

#endif  // KILN_IR_LOWER_SORT_H_
