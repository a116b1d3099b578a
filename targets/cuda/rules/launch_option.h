#ifndef KILN_TARGETS_CUDA_RULES_LAUNCH_OPTION_H_
#define KILN_TARGETS_CUDA_RULES_LAUNCH_OPTION_H_

// What the rules for whole launches are asked, and what they answer.

#include <functional>
#include <vector>

#include "ir/schedule/plan.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/writer.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

// Asks for launches that compute `sink`, and perhaps others of the `open`
// stages. The answers refer to `graph` and `machine`.
struct LaunchRequest {
  const Plan& plan;
  const StageGraph& graph;
  const Machine& machine;
  const std::vector<bool>& open;
  int sink = 0;

  const Structure& stage() const { return graph.stages[sink]; }
  // Whether `map` is an open map with one result that only `reader` needs, so
  // that the launch of `reader` may compute it on the way.
  bool IsOwnOperand(int map, int reader) const;
};

// An operand that takes more is stored, not computed again for each tile.
constexpr double kMostOperandOps = 8;

// One launch that a schedule might make.
struct LaunchOption {
  std::vector<int> stages;  // all that it computes, sorted
  double cycles = 0;
  std::function<void(ScheduleWriter&)> write;
};

// The extents of `stage`, with 1 for an empty one.
Lengths Extents(const Structure& stage);

// The bytes that `stages`, sorted, read from others or write for others.
double DeviceBytes(const StageGraph& graph, const std::vector<int>& stages);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_LAUNCH_OPTION_H_
