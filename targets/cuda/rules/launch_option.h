#ifndef KILN_TARGETS_CUDA_RULES_LAUNCH_OPTION_H_
#define KILN_TARGETS_CUDA_RULES_LAUNCH_OPTION_H_

// What the rules for whole launches are asked, and what they answer.

#include <cstdint>
#include <functional>
#include <vector>

#include "ir/schedule/plan.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/writer.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/rules/cost.h"
#include "targets/cuda/rules/forecast.h"

namespace kiln::cuda {

// Asks for launches that compute `sink`, and perhaps others of the `open`
// stages. The answers refer to `graph` and `machine`.
struct LaunchRequest {
  const Plan& plan;
  const StageGraph& graph;
  const Machine& machine;
  const Forecast& forecast;
  const std::vector<bool>& open;
  int sink = 0;

  const Structure& stage() const { return graph.stages[sink]; }
  // Whether `map` is an open map with one result that only `reader` needs, so
  // that the launch of `reader` may compute it on the way.
  bool IsOwnOperand(int map, int reader) const;
  // The expected time of a launch whose blocks each do `work` for a run of
  // results; kImpossible if one does not fit.
  double Cycles(const std::vector<int>& stages, const Work& work, int warps,
                int64_t blocks) const;
};

// An operand that takes more is stored, not computed again for each tile.
constexpr double kMostOperandOps = 8;

// One launch that a schedule might make.
struct LaunchOption {
  std::vector<int> stages;  // all that it computes, sorted
  double cycles = 0;
  std::function<void(ScheduleWriter&)> write;
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_LAUNCH_OPTION_H_
