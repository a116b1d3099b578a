#ifndef KILN_TARGETS_CUDA_RULES_COST_H_
#define KILN_TARGETS_CUDA_RULES_COST_H_

// The analytic model. Times are in cycles of one processor.

#include <cstdint>
#include <limits>

#include "targets/common/rules/structure.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

constexpr double kImpossible = std::numeric_limits<double>::infinity();

constexpr double kGlobalLatency = 500;
constexpr double kSharedLatency = 30;
// Issue slots that match one 128-byte pass through the L1 cache.
constexpr double kPassSlots = 4;

// What one block does.
struct Work {
  double slots = 0;          // instructions, or their equivalent, of each warp
  double waits = 0;          // cycles in which a warp has nothing to issue
  double traffic = 0;        // bytes to and from the L2 cache
  int64_t shared_bytes = 0;  // needed only while this work runs
  int64_t registers = 0;     // of each thread, beyond those for addresses

  // Adds work that is done afterwards.
  void Then(const Work& next);
  // In the same room, with `factor` times as much to do.
  Work Times(double factor) const;
};

// The slots of one access by a warp whose threads each take `vector` turns of
// the variable `lane`, one thread after another.
double AccessSlots(const Stream& stream, int lane, int64_t vector);

// The slots of one mma.sync.
double MatrixSlots(const Machine& machine);

// How many blocks one processor holds at once; 0 if one does not fit.
int64_t ResidentBlocks(const Machine& machine, const Work& work, int warps);

// The time of `blocks` blocks, or kImpossible if one does not fit.
double GridCycles(const Machine& machine, const Work& work, int warps,
                  int64_t blocks);

// The time of a whole launch that also moves `bytes` to or from device memory.
double LaunchCycles(const Machine& machine, double grid_cycles, double bytes);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_COST_H_
