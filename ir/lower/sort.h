#ifndef KILN_IR_LOWER_SORT_H_
#define KILN_IR_LOWER_SORT_H_

#include <vector>

#include "ir/expr.h"
#include "ir/loops.h"

namespace kiln {

// One line of tuples. Its values and accesses are in terms of `position`.
struct SortLine {
  Expr position;
  Expr length;
  std::vector<Expr> values;
  std::vector<Access> results;
  std::vector<Access> spare;  // as much room again
  Expr before;                // of Left and Right
};

// Stores the values to the results, stably sorted, in O(n log n) steps.
Stmt MergeSort(const SortLine& line);

}  // namespace kiln

#endif  // KILN_IR_LOWER_SORT_H_
