#ifndef KILN_TARGETS_COMMON_RULES_CLUSTER_H_
#define KILN_TARGETS_COMMON_RULES_CLUSTER_H_

// Composing stages from consumer to producer: one stage is cut into tiles, and
// others compute, tile by tile, what it needs.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/schedule/plan.h"
#include "targets/common/rules/footprint.h"
#include "targets/common/rules/structure.h"

namespace kiln {

// The stages of a plan that run, producers first, and who reads whom.
struct StageGraph {
  static StageGraph Of(const Plan& plan);

  std::vector<Structure> stages;
  std::vector<std::vector<int>> readers;
  std::vector<bool> is_output;
  std::vector<bool> keeps_its_loops;  // `@schedule_rule(none)`
  std::vector<bool> stays_whole;      // that, or `@schedule_rule("root")`

  int size() const { return static_cast<int>(stages.size()); }
  // The position of the stage with this name, or size() if none runs.
  int Find(const std::string& name) const;
  // Whether `to` needs `from`, directly or not.
  bool Feeds(int from, int to) const;
};

struct Member {
  enum class Role : uint8_t {
    kAttached,  // computes what the tile needs into a buffer of the tile's
    kJoined,    // is stored whole, and computes its own share in each tile
    kChunked,   // a reduction, of which each tile computes one partial result
  };

  int stage = 0;
  Role role = Role::kJoined;
  Footprint tile;  // of all its variables
  // How much of that it computes, on average, if a triangle cuts it short.
  double share = 1;
};

struct Cluster {
  // The tiled stage, and then others, consumers first.
  std::vector<Member> members;
  // How many tiles there are along each axis of the tiled stage.
  std::vector<int64_t> counts;
  // What one tile reads or writes of the tensors that outlive it.
  struct Shared {
    Tensor tensor;
    Footprint footprint;
  };
  std::map<std::string, Shared> shared;

  int64_t tiles() const;
};

// Which producers a cluster takes in.
enum class Appetite : uint8_t {
  kNone,
  kNoContractions,
  kAll,
  // For where a launch is dear: also stages that are cut into as many tiles by
  // other steps, unrelated ones of the same shape, and small ones, whole.
  kGreedy,
};

// Cuts `sink` into tiles of `sizes` and adds, of the stages that are `open`,
// those that can follow its tiles without repeating much work.
Cluster FormCluster(const StageGraph& graph, const std::vector<bool>& open,
                    int sink, const std::vector<int64_t>& sizes,
                    Appetite appetite);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_CLUSTER_H_
