#ifndef KILN_TARGETS_CPU_RULES_TILING_H_
#define KILN_TARGETS_CPU_RULES_TILING_H_

// Chooses the tiles that a CPU's caches and threads work in.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "targets/common/rules/cluster.h"
#include "targets/common/rules/scenario.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/rules/loop_choice.h"

namespace kiln::cpu {

struct Tiling {
  Cluster cluster;
  std::vector<int64_t> sizes;
  // If not negative, tiles go along this axis in strips of `strip`, and keep
  // what each shares with the one before.
  int sliding = -1;
  int64_t strip = 1;
  bool parallel = false;
  double cycles = 0;
  // `cycles`, less what the producers that it takes in would cost alone.
  double net_cycles = 0;

  // Whether `member` computes only what is new to each tile.
  bool Slides(const Member& member) const;
  // What it computes in a tile that is not the first of its strip.
  Footprint SteadyTile(const Member& member) const;
};

class Tiler {
 public:
  Tiler(const StageGraph& graph, const Machine& machine);

  // The tilings of `sink` that the search came across, cheapest first.
  std::vector<Tiling> Search(const std::vector<bool>& open, int sink);

 private:
  // The same task at some values of its run-time sizes.
  struct Sized;

  Tiler(const StageGraph& graph, const Machine& machine,
        const std::vector<Scenario>& scenarios);

  // The ways to run `stage` over `tile`, cheapest first.
  const std::vector<LoopChoice>& Choices(int stage, const Footprint& tile,
                                         int sliding);
  std::vector<Tiling> Descend(const std::vector<bool>& open, int sink,
                              Appetite appetite);
  Tiling Evaluate(const std::vector<bool>& open, int sink,
                  const std::vector<int64_t>& sizes, Appetite appetite);
  // Members take their cheapest loops, or those `like` the given ones.
  void Estimate(Tiling& tiling, const std::vector<LoopChoice>& like = {});
  void EstimateScenarios(Tiling& tiling);
  bool HidesWaits(const Cluster& cluster) const;
  double FetchCycles(const Cluster& cluster,
                     const Cluster::Shared& shared) const;
  double MemoryCycles(const Tiling& tiling) const;
  double Alone(int stage);

  const StageGraph& graph_;
  const Machine& machine_;
  std::map<std::string, const Stream*> streams_;  // one for each tensor
  double outside_bytes_ = 0;  // of the task's inputs, weights and outputs
  bool is_scenario_ = false;  // of another Tiler
  std::map<std::vector<int64_t>, std::vector<LoopChoice>> choices_;
  std::map<int, std::vector<Tiling>> alone_;
  std::vector<std::shared_ptr<Sized>> scenarios_;
};

// One loop of equal `turns` that walks once through the inputs and outputs of
// `task`, beside `cycles` of arithmetic, costed as a Tiling is.
struct Pass {
  double cycles = 0;
  bool parallel = false;
};
Pass EstimatePass(const Task& task, const Machine& machine, double cycles,
                  int64_t turns);

// MapChoices or FoldChoices, cheapest first.
std::vector<LoopChoice> SortedChoices(const LoopRequest& request);
// Likewise, by their cost over the scenarios of `graph`, the stage's task.
std::vector<LoopChoice> TypicalChoices(const LoopRequest& request,
                                       const StageGraph& graph);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_TILING_H_
