#ifndef KILN_IR_LOWER_LOWER_H_
#define KILN_IR_LOWER_LOWER_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "ir/loops.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

struct LowerOptions {
  // Outputs that the caller would like written over an input, by positional
  // name. Where the schedule makes that safe the kernel has no argument for the
  // input, and expects its values in the output's buffer.
  std::map<std::string, std::string> in_place = {};
  // Accepts `bind` and refuses `parallel`, rather than the other way round.
  bool gpu = false;
};

// Applies `schedule` to `task`, infers bounds and builds the loops. Stages that
// read only constants are evaluated, and become constant arguments. A constant
// that nothing reads any more is not an argument.
//
// An unsafe or meaningless step is an InvalidArgument error that starts with
// its `where` and gives the reason, in the user's names.
//
// With `gpu`, bound loops are still loops: a target pass turns each statement
// of the body into per-thread code and adds the barriers. No thread loop hides
// a barrier behind a guard: edges are cut by inner loops or at the stores.
absl::StatusOr<Kernel> Lower(const Task& task, const Schedule& schedule,
                             const LowerOptions& options = {});

// The error that Lower would give for `schedule`, if any, at a small part of
// its cost.
absl::Status CheckSchedule(const Task& task, const Schedule& schedule,
                           bool gpu = false);

}  // namespace kiln

#endif  // KILN_IR_LOWER_LOWER_H_
