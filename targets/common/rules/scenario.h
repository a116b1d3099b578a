#ifndef KILN_TARGETS_COMMON_RULES_SCENARIO_H_
#define KILN_TARGETS_COMMON_RULES_SCENARIO_H_

// One schedule serves every value of a task's run-time sizes. Rules shape it
// for the bounds, and cost it at the values that calls are likely to have.

#include <vector>

#include "ir/visit.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/footprint.h"
#include "targets/common/rules/structure.h"

namespace kiln {

struct Scenario {
  Substitution sizes;
  // How much a slowdown by some percent counts here. All add up to 1.
  double share = 1;
  // How many times more work there is at the bounds.
  double scale = 1;
};

// The likely settings of the sizes, the largest first, and for a little the
// bounds. None if the extents of `graph` are fixed.
std::vector<Scenario> ScenariosOf(const StageGraph& graph);

// These have the extents and shapes that `sizes` give. Variables keep their
// limits, so that rules still know which extents vary.
Structure AtSizes(Structure stage, const Substitution& sizes);
StageGraph AtSizes(StageGraph graph, const Substitution& sizes);

// The part of `tile` that `stage`, which came from AtSizes, has.
Footprint Within(Footprint tile, const Structure& stage);
// The same cluster over `graph`, which came from AtSizes with `sizes`.
Cluster Within(Cluster cluster, const StageGraph& graph,
               const Substitution& sizes);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_SCENARIO_H_
