#ifndef KILN_GENERATOR_FUSION_FUSE_H_
#define KILN_GENERATOR_FUSION_FUSE_H_

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

// Groups the stages of `function` into tasks, in loop bodies too. Compiling,
// tuning and reporting all get their tasks from here.
//
// Views are folded into the stages that read them. One that something else
// needs (an output, an extern, a loop) stays if it is a reshape, and then
// shares its source's memory; otherwise it becomes a copying task. Extern
// bodies are dropped. A symbolic op is an error that names it.
absl::StatusOr<Function> Fuse(const Function& function, bool gpu);

}  // namespace kiln

#endif  // KILN_GENERATOR_FUSION_FUSE_H_
