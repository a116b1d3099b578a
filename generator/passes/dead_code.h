#ifndef KILN_GENERATOR_PASSES_DEAD_CODE_H_
#define KILN_GENERATOR_PASSES_DEAD_CODE_H_

#include "ir/graph.h"

namespace kiln {

// Removes the nodes, and the carries and stacks of loops, that no output or
// update needs.
Function EliminateDeadCode(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_DEAD_CODE_H_
