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
#include "runtime/kiln_abi.h"

namespace kiln {

struct ActionTime {
  std::string name;  // a task's name, an extern's symbol or "copy"
  double seconds = 0;
  int64_t runs = 0;  // in one call of the function
};

// Times each action of `program`, which was built from `function`, in its
// place: it finds the caches as the earlier actions left them. On a GPU each is
// waited for, so its time includes its launch. The result has an entry for each
// action but the repeats, in the order of VisitActions.
absl::StatusOr<std::vector<ActionTime>> TimeActions(
    const Function& function, Program program, const Target& target,
    LoadOptions options, Harness& harness, const kiln_context* context,
    double budget);

// "12.3 us".
std::string FormatSeconds(double seconds);

}  // namespace kiln

#endif  // KILN_GENERATOR_RUN_TIMING_H_
