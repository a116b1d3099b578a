#ifndef KILN_IR_KEEP_CHECKS_H_
#define KILN_IR_KEEP_CHECKS_H_

#include "ir/expr.h"

namespace kiln {

// `value`, which replaces `read`, made to report every bad index that `read`
// would. It changes only if it ignores an index from data, as a broadcast does.
Expr KeepChecks(Expr read, Expr value);

}  // namespace kiln

#endif  // KILN_IR_KEEP_CHECKS_H_
