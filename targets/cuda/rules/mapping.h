#ifndef KILN_TARGETS_CUDA_RULES_MAPPING_H_
#define KILN_TARGETS_CUDA_RULES_MAPPING_H_

// A rule maps one tile of one stage onto a block. Every block is a number of
// warps: thread.x is the lane and thread.y the warp.

#include <cstdint>
#include <functional>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "targets/common/rules/structure.h"
#include "targets/common/rules/writer.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/rules/cost.h"

namespace kiln::cuda {

using Lengths = std::vector<int64_t>;

// What a rule is asked for.
struct Site {
  const Machine& machine;
  const Structure& stage;
  Lengths lengths;  // of the tile, for each variable
  int warps = 1;
  int64_t vector = 1;  // how many elements a thread should access at once
  // Tensors of which the block holds its part.
  std::set<std::string> on_chip = {};
  // Maps that a contraction computes, slice by slice, as its operands.
  std::vector<const Structure*> staged = {};
};

struct Mapping {
  Work work;
  // Schedules the tile's loops, one for each variable; some may be absent.
  std::function<void(ScheduleWriter&, const Loops&)> write;
};

// The loops of `vars`, of `loops` that have one for each variable.
inline Loops LoopsAt(const std::vector<int>& vars, const Loops& loops) {
  Loops chosen;
  chosen.reserve(vars.size());
  for (const int var : vars) chosen.push_back(loops[var]);
  return chosen;
}

inline int64_t Volume(std::span<const int64_t> lengths) {
  return std::reduce(lengths.begin(), lengths.end(), int64_t{1},
                     std::multiplies<>());
}

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_MAPPING_H_
