#ifndef KILN_GENERATOR_CLI_MEASURE_H_
#define KILN_GENERATOR_CLI_MEASURE_H_

// Timing a function, for `bench` and `report`.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/cli/flags.h"
#include "generator/compile/target.h"
#include "generator/run/timing.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/visit.h"

namespace kiln {

struct FunctionTimes {
  double seconds = 0;
  std::vector<ActionTime> actions = {};
  std::string conditions = {};  // " with T = 4, 2 threads"
};

// Why `program` cannot be timed here; empty if it can.
std::string WhyNotTimed(const Program& program, const Target& target);

absl::StatusOr<FunctionTimes> TimeFunction(const Flags& flags,
                                           const Function& function,
                                           const Program& program,
                                           const Target& target,
                                           const std::vector<Array>& inputs,
                                           const Substitution& sizes);

}  // namespace kiln

#endif  // KILN_GENERATOR_CLI_MEASURE_H_
