#ifndef KILN_GENERATOR_PASSES_SKIP_MASKED_H_
#define KILN_GENERATOR_PASSES_SKIP_MASKED_H_

#include "ir/graph.h"

namespace kiln {

// Ends a reduction early where a mask such as `j <= i` makes all its later
// terms the identity: minus infinity in a maximum, or its exponential in a sum
// or a product with other values. Tiles that only those terms needed are then
// never computed, which halves causal attention. So does `j < length[b]`, with
// a length from data.
Function SkipMaskedTerms(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_SKIP_MASKED_H_
