#ifndef KILN_GENERATOR_PASSES_COMMON_SUBEXPRESSIONS_H_
#define KILN_GENERATOR_PASSES_COMMON_SUBEXPRESSIONS_H_

#include "ir/graph.h"

namespace kiln {

// Makes the readers of a stage read an earlier one that computes the same, up
// to the names of variables. Constants are merged only if they share their
// bytes, so that no task's key depends on two weights being equal.
Function EliminateCommonSubexpressions(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_COMMON_SUBEXPRESSIONS_H_
