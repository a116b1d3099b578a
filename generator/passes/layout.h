#ifndef KILN_GENERATOR_PASSES_LAYOUT_H_
#define KILN_GENERATOR_PASSES_LAYOUT_H_

#include "ir/graph.h"

namespace kiln {

// Permutes the axes of intermediate tensors to suit the way they are accessed.
// No stage is added, and whatever a caller, an extern or a loop's carry sees
// keeps its layout. Views must have been folded.
//
//   - Axes that a reader takes as one, through a reshape, become adjacent.
//   - A convolution-like contraction has its channels innermost, in its result
//     and in the operand that is not the weights.
//   - Other stages follow the tensors that they read and that read them.
Function ChooseLayouts(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_LAYOUT_H_
