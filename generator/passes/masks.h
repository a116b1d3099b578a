#ifndef KILN_GENERATOR_PASSES_MASKS_H_
#define KILN_GENERATOR_PASSES_MASKS_H_

#include "ir/graph.h"

namespace kiln {

// Replaces each constant mask that keeps a band of diagonals by a predicate on
// the indices, and makes adding a mask of 0 and minus infinity a select. A
// schedule can then skip what is masked out.
Function MasksToPredicates(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_MASKS_H_
