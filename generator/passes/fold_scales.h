#ifndef KILN_GENERATOR_PASSES_FOLD_SCALES_H_
#define KILN_GENERATOR_PASSES_FOLD_SCALES_H_

#include "ir/graph.h"

namespace kiln {

// Where a contraction with a constant operand is then scaled by a constant for
// each channel, as in batch normalization, scales that operand instead and sums
// the offsets. What is computed from constants is left for FoldConstants.
Function FoldScales(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_FOLD_SCALES_H_
