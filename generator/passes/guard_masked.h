#ifndef KILN_GENERATOR_PASSES_GUARD_MASKED_H_
#define KILN_GENERATOR_PASSES_GUARD_MASKED_H_

#include <string_view>

#include "ir/graph.h"

namespace kiln {

// The Stage::rule of a stage that fusion must leave in a task of its own.
inline constexpr std::string_view kOwnTask = "own_task";

// A masked position has a weight of 0 in a softmax, but 0 times a NaN or an
// infinity is NaN. This keeps such values out of the sums that those weights
// make, which stay plain contractions.
//
//   - A sum that ends where the mask begins needs nothing.
//   - Where the mask is the same for all rows, masked values become 0.
//   - Otherwise every value that is not finite becomes 0, and a second sum adds
//     those back where they are kept. It ends at the last such value, so with
//     none it has no terms.
//
// For a `gpu`, a causal mask is left unguarded, which spares it three launches.
Function GuardMaskedValues(Function function, bool gpu);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_GUARD_MASKED_H_
