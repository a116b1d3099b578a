#ifndef KILN_TARGETS_CPU_RULES_WRITE_TILING_H_
#define KILN_TARGETS_CPU_RULES_WRITE_TILING_H_

#include "targets/common/rules/cluster.h"
#include "targets/common/rules/writer.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/rules/tiling.h"

namespace kiln::cpu {

// The decision whether stages share their innermost loops.
inline constexpr char kBundles[] = "shared loops";

// Writes the steps for every member of `tiling`.
void WriteTiling(const StageGraph& graph, const Machine& machine,
                 const Tiling& tiling, ScheduleWriter& writer);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_WRITE_TILING_H_
