#include "targets/cuda/rules/launch_option.h"

namespace kiln::cuda {

bool LaunchRequest::IsOwnOperand(int map, int reader) const {
  return open[map] && graph.stages[map].kind == StageKind::kMap &&
         graph.stages[map].stores.size() == 1 && !graph.is_output[map] &&
         !graph.stays_whole[map] && graph.readers[map] == std::vector{reader};
}

double LaunchRequest::Cycles(const std::vector<int>& stages, const Work& work,
                             int warps, int64_t blocks) const {
  return ExpectedCycles(forecast.DemandsOf(stages), [&](const Demand& demand) {
    return LaunchCycles(machine,
                        GridCycles(machine, work.Times(demand.depth), warps,
                                   demand.Runs(blocks)),
                        demand.bytes);
  });
}

}  // namespace kiln::cuda
