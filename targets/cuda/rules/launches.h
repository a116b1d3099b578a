#ifndef KILN_TARGETS_CUDA_RULES_LAUNCHES_H_
#define KILN_TARGETS_CUDA_RULES_LAUNCHES_H_

#include <functional>
#include <vector>

#include "ir/schedule/plan.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/writer.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// One launch that a schedule might make.
struct LaunchOption {
  std::vector<int> stages;  // all that it computes, sorted
  double cycles = 0;
  std::function<void(ScheduleWriter&)> write;
};

// Launches that compute `sink` and perhaps others of the `open` stages,
// cheapest first; at least one. They refer to `graph` and `machine`.
std::vector<LaunchOption> LaunchOptions(const Plan& plan,
                                        const StageGraph& graph,
                                        const std::vector<bool>& open, int sink,
                                        const Machine& machine);

// The bytes that `stages`, sorted, read from others or write for others.
double DeviceBytes(const StageGraph& graph, const std::vector<int>& stages);

// The stage alone, with a thread for each result, which is always legal.
LaunchOption PlainLaunch(const StageGraph& graph, int sink,
                         const Machine& machine);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_LAUNCHES_H_
