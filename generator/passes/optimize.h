#ifndef KILN_GENERATOR_PASSES_OPTIMIZE_H_
#define KILN_GENERATOR_PASSES_OPTIMIZE_H_

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

struct OptimizeOptions {
  bool gpu = false;
  // `--task_filter=allow_extern`: an extern's body replaces its call.
  bool allow_extern = false;
};

// The passes that make a masked-out position contribute nothing, whatever it
// holds. On finite values they change no result. Views and constants must have
// been folded.
Function ApplyMasks(Function function, bool gpu);

// Runs the graph passes, which come between a front end and fusion. The result
// has the same signature and, up to rounding, the same values.
absl::StatusOr<Function> Optimize(Function function,
                                  const OptimizeOptions& options);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_OPTIMIZE_H_
