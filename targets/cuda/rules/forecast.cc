#include "targets/cuda/rules/forecast.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "ir/index.h"
#include "ir/schedule/apply.h"
#include "targets/common/rules/footprint.h"
#include "targets/cuda/rules/cost.h"

namespace kiln::cuda {
namespace {

// The bytes of a larger temporary count several times over, since the caller
// may have no room for it: scores that grow with the square of a length are
// such.
constexpr double kLargeTemporary = 1 << 28;

// The bytes that `stages`, sorted, read from others or write for others.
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

double ResultsOf(const Structure& stage) {
  return static_cast<double>(
      Volume(std::span(Extents(stage).data(), stage.axes)));
}

double PointsOf(const Structure& stage) {
  return std::max(Elements(WholeFootprint(stage)), 1.0);
}

double PointsOf(const StageGraph& graph, const std::vector<int>& stages) {
  double points = 0;
  for (const int i : stages) points += PointsOf(graph.stages[i]);
  return points;
}

// Of one launch that did all of `graph` at the machine's peak.
double IdealCycles(const Plan& plan, const StageGraph& graph,
                   const Machine& machine) {
  double cycles = 0;
  for (const Structure& stage : graph.stages) {
    const bool matrix = IsMatrixProduct(plan.Producer(stage.name)->stage);
    cycles += PointsOf(stage) /
              (matrix ? machine.half_matrix_fmas : machine.f32_fmas);
  }
  std::vector<int> all(graph.size());
  std::iota(all.begin(), all.end(), 0);
  return LaunchCycles(machine, cycles / machine.processors,
                      DeviceBytes(graph, all));
}

}  // namespace

Lengths Extents(const Structure& stage) {
  Lengths lengths = stage.extents;
  for (int64_t& length : lengths) length = std::max<int64_t>(length, 1);
  return lengths;
}

int64_t Demand::Tiles(const Lengths& tile) const {
  int64_t tiles = 1;
  for (int axis = 0; axis < axes; ++axis) {
    tiles *= CeilDiv(extents[axis], tile[axis]);
  }
  return tiles;
}

int64_t Demand::Runs(int64_t blocks) const {
  return static_cast<int64_t>(std::ceil(static_cast<double>(blocks) * results));
}

double ExpectedCycles(const std::vector<Demand>& demands,
                      absl::FunctionRef<double(const Demand&)> cycles) {
  double sum = 0;
  for (const Demand& demand : demands) sum += demand.weight * cycles(demand);
  return sum;
}

std::vector<Scenario> TimedScenarios(const Plan& plan, const Machine& machine) {
  const StageGraph graph = StageGraph::Of(plan);
  std::vector<Scenario> scenarios = ScenariosOf(graph);
  if (scenarios.empty()) return {Scenario()};
  const double longest = IdealCycles(plan, graph, machine);
  for (Scenario& scenario : scenarios) {
    scenario.scale =
        longest / IdealCycles(plan, AtSizes(graph, scenario.sizes), machine);
  }
  return scenarios;
}

Forecast::Forecast(const StageGraph& graph, std::vector<Scenario> scenarios)
    : graph_(graph), scenarios_(std::move(scenarios)) {
  for (const Scenario& scenario : scenarios_) {
    sized_.push_back(AtSizes(graph, scenario.sizes));
  }
}

std::vector<Demand> Forecast::DemandsOf(const std::vector<int>& stages) const {
  std::vector<Demand> demands;
  for (size_t i = 0; i < scenarios_.size(); ++i) {
    const StageGraph& sized = sized_[i];
    const Structure& last = sized.stages[stages.back()];
    const double results =
        ResultsOf(last) / ResultsOf(graph_.stages[stages.back()]);
    const double work = PointsOf(sized, stages) / PointsOf(graph_, stages);
    demands.push_back({.weight = scenarios_[i].share * scenarios_[i].scale,
                       .sizes = scenarios_[i].sizes,
                       .extents = Extents(last),
                       .axes = last.axes,
                       .results = results,
                       .depth = std::min(work / results, 1.0),
                       .bytes = DeviceBytes(sized, stages)});
  }
  return demands;
}

}  // namespace kiln::cuda
