#ifndef KILN_TARGETS_CPU_RULES_CHUNK_RULE_H_
#define KILN_TARGETS_CPU_RULES_CHUNK_RULE_H_

// The rule for softmaxes along a long axis. The `online` step cuts the axis
// into chunks of a fixed length, and each is taken from its scores to its sums
// while in cache. Threads share the chunks of a few rows, whose axis ends at a
// bound from data. Many rows are cut into tiles, which take the chunks in turn.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "targets/common/rules/writer.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

struct Chunks {
  std::string weights;     // the stage that `online` was given
  std::string peaks = {};  // and the one that it made
  // For each axis of the weights, how far one piece of work goes along it.
  std::vector<int64_t> sizes = {};
  int axis = 0;  // the one that is cut into chunks
  bool many_rows = false;
  std::set<std::string> totals = {};  // the stages that combine the chunks
};

// Writes the `online` step for the first stage that suits the rule. It must
// come before the other rewrites.
std::optional<Chunks> CutIntoChunks(ScheduleWriter& writer);

// Writes the loops of the stages that work chunk by chunk, and returns their
// names.
std::set<std::string> WriteChunks(const Chunks& chunks, const Machine& machine,
                                  ScheduleWriter& writer);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_RULES_CHUNK_RULE_H_
