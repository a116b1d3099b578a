#ifndef KILN_TARGETS_CPU_RULES_WRITE_TILING_H_
#define KILN_TARGETS_CPU_RULES_WRITE_TILING_H_

#include "targets/common/rules/cluster.h"
#include "targets/common/rules/writer.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/rules/tiling.h"

namespace kiln::cpu {

struct TilingStyle {
  // Which of its loop choices the costliest stage takes; 0 is the cheapest.
  int choice = 0;
  // Whether stages that walk the same points share even their innermost loop.
  bool bundles = true;
};

// Writes the steps for every member of `tiling`.
void WriteTiling(const StageGraph& graph, const Machine& machine,
                 const Tiling& tiling, const TilingStyle& style,
                 ScheduleWriter& writer);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_WRITE_TILING_H_
