#ifndef KILN_GENERATOR_PASSES_HOIST_FACTORS_H_
#define KILN_GENERATOR_PASSES_HOIST_FACTORS_H_

#include "ir/graph.h"

namespace kiln {

// Where a contraction's operand is exponentials times a factor for each line,
// as a softmax is, multiplies the sums by that factor instead, if they are
// fewer.
Function HoistFactors(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_HOIST_FACTORS_H_
