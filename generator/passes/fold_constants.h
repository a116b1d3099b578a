#ifndef KILN_GENERATOR_PASSES_FOLD_CONSTANTS_H_
#define KILN_GENERATOR_PASSES_FOLD_CONSTANTS_H_

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

// Evaluates the stages that read only constants, unless one would be far larger
// than what it is made from. Numbers, and simple formulas of the indices, are
// written into their readers instead. A bad index among constants is an error.
//
// A weight with several elements stays a tensor even if they are all equal, so
// that no task's key depends on that.
absl::StatusOr<Function> FoldConstants(Function function);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_FOLD_CONSTANTS_H_
