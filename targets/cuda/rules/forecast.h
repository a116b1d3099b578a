#ifndef KILN_TARGETS_CUDA_RULES_FORECAST_H_
#define KILN_TARGETS_CUDA_RULES_FORECAST_H_

// Rules shape a launch for the bounds of its run-time sizes, and cost it at the
// values that calls are likely to have.

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/schedule/plan.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/scenario.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

// The extents of `stage`, with 1 for an empty one.
Lengths Extents(const Structure& stage);

// What a launch has to do at one setting of the sizes.
struct Demand {
  double weight = 1;
  Substitution sizes;
  Lengths extents;  // of its last stage
  int axes = 0;     // how many of those are axes
  // Beside the bounds: the share of that stage's results, and of the work for
  // each of them.
  double results = 1;
  double depth = 1;
  double bytes = 0;  // that it reads from other launches or writes for them

  // How many tiles with these lengths cover the results.
  int64_t Tiles(const Lengths& tile) const;
  // How many of `blocks` blocks are left, if each takes a run of results.
  int64_t Runs(int64_t blocks) const;
};

// The weighted sum of `cycles` over `demands`.
double ExpectedCycles(const std::vector<Demand>& demands,
                      absl::FunctionRef<double(const Demand&)> cycles);

// ScenariosOf, but at least one, and scaled by time and not by work: a small
// call is mostly the wait for a launch. They also serve any rewrite of `plan`.
std::vector<Scenario> TimedScenarios(const Plan& plan, const Machine& machine);

class Forecast {
 public:
  // `graph` must outlive it.
  Forecast(const StageGraph& graph, std::vector<Scenario> scenarios);

  // One for each scenario, of a launch that computes `stages`, sorted.
  std::vector<Demand> DemandsOf(const std::vector<int>& stages) const;

 private:
  const StageGraph& graph_;
  std::vector<Scenario> scenarios_;
  std::vector<StageGraph> sized_;  // the graph in each
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_FORECAST_H_
