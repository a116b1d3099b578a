#include "targets/cuda/rules/launch_option.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "targets/common/rules/footprint.h"

namespace kiln::cuda {
namespace {

// The bytes of a larger temporary count several times over, since the caller
// may have no room for it: scores that grow with the square of a length are
// such.
constexpr double kLargeTemporary = 1 << 28;

}  // namespace

bool LaunchRequest::IsOwnOperand(int map, int reader) const {
  return open[map] && graph.stages[map].kind == StageKind::kMap &&
         graph.stages[map].stores.size() == 1 && !graph.is_output[map] &&
         !graph.stays_whole[map] && graph.readers[map] == std::vector{reader};
}

Lengths Extents(const Structure& stage) {
  Lengths lengths = stage.extents;
  for (int64_t& length : lengths) length = std::max<int64_t>(length, 1);
  return lengths;
}

double DeviceBytes(const StageGraph& graph, const std::vector<int>& stages) {
  std::map<std::string, double> bytes;
  const auto add = [&](const Structure& stage, const Stream& stream) {
    double& most = bytes[stream.tensor.name];
    const double count = BytesTouched(stage, stream, Extents(stage));
    most = std::max(
        most, stream.local && count > kLargeTemporary ? 4 * count : count);
  };
  for (const int i : stages) {
    for (const Stream& read : graph.stages[i].reads) add(graph.stages[i], read);
  }
  for (const int i : stages) {
    const bool escapes =
        graph.is_output[i] || !std::ranges::includes(stages, graph.readers[i]);
    for (const Stream& store : graph.stages[i].stores) {
      bytes.erase(store.tensor.name);
      if (escapes) add(graph.stages[i], store);
    }
  }
  double total = 0;
  for (const auto& [name, count] : bytes) total += count;
  return total;
}

}  // namespace kiln::cuda
