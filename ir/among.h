#ifndef KILN_IR_AMONG_H_
#define KILN_IR_AMONG_H_

#include <vector>

#include "ir/expr.h"

namespace kiln {

// options[index]. Unrolling the loop over `index` leaves just the one, and the
// default schedules do so.
inline Expr Among(Expr index, const std::vector<Expr>& options) {
  Expr result = options.back();
  for (int i = static_cast<int>(options.size()) - 1; i-- > 0;) {
    result = Select(Eq(index, i), options[i], result);
  }
  return result;
}

}  // namespace kiln

#endif  // KILN_IR_AMONG_H_
