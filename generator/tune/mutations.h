#ifndef KILN_GENERATOR_TUNE_MUTATIONS_H_
#define KILN_GENERATOR_TUNE_MUTATIONS_H_

#include <functional>
#include <string>
#include <vector>

#include "generator/compile/target.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// One small change to the steps of a schedule.
struct Mutation {
  // What it does, in words that are the same for a similar schedule.
  std::string label;
  double promise = 0;  // as in Alternative
  std::function<void(Schedule&)> apply;
};

// What the schedule is for.
struct Hardware {
  Target target;
  int threads = 1;
};

// Changes to the sizes of tiles, the order of loops, unrolling, prefetching,
// threading and the places of stages. Lowering may refuse any of them. Stages
// under `@schedule_rule(none)` are left alone.
std::vector<Mutation> Mutations(const Task& task, const Schedule& steps,
                                const Hardware& hardware);

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_MUTATIONS_H_
