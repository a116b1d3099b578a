#ifndef KILN_TARGETS_CPU_RULES_WRITE_LOOPS_H_
#define KILN_TARGETS_CPU_RULES_WRITE_LOOPS_H_

#include <string>
#include <vector>

#include "targets/common/rules/writer.h"
#include "targets/cpu/rules/loop_choice.h"

namespace kiln::cpu {

// Writes the steps for `choice`. `loops` names, for each of the stage's
// variables, the loop that runs over it within a tile, if any does; `around` is
// the innermost loop over tiles, if there is one.
void WriteLoops(const LoopRequest& request, const LoopChoice& choice,
                std::vector<std::string> loops, const std::string& around,
                ScheduleWriter& writer);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_WRITE_LOOPS_H_
