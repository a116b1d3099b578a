#ifndef KILN_GENERATOR_RUN_TIMING_H_
#define KILN_GENERATOR_RUN_TIMING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/compile/target.h"
#include "generator/run/executable.h"
#include "generator/worker/harness.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/task.h"
#include "ir/visit.h"
#include "runtime/kiln_abi.h"

namespace kiln {

struct ActionTime {
  std::string name;  // a task's name, an extern's symbol or "copy"
  double seconds = 0;
  int64_t runs = 0;  // in one call of the function
};

// Times each action of `program`, which was built from `function`, in its
// place: it finds the caches as the earlier actions left them. On a GPU each is
// waited for, so its time includes its launch.
absl::StatusOr<std::vector<ActionTime>> TimeActions(
    const Function& function, Program program, const Target& target,
    LoadOptions options, Harness& harness, const kiln_context* context,
    double budget);

// The points that the task's stages visit. `sizes` are the function's, and
// those that it lacks are at their bounds.
double CountPoints(const Task& task, const Substitution& sizes = {});
// Two for each point of a sum of products.
double CountFlops(const Task& task, const Substitution& sizes = {});

// "12.3 us".
std::string FormatSeconds(double seconds);

}  // namespace kiln

#endif  // KILN_GENERATOR_RUN_TIMING_H_
