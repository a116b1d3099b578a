#ifndef KILN_TARGETS_CUDA_RULES_WARPGROUP_TILING_H_
#define KILN_TARGETS_CUDA_RULES_WARPGROUP_TILING_H_

// How a launch computes one contraction with wgmma.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/lower/tensor_box.h"
#include "targets/cuda/rules/mapping.h"
#include "targets/cuda/rules/matrix_form.h"

namespace kiln::cuda {

// The slots of the ring for a patch that serves all the taps.
constexpr int64_t kPatchDepth = 2;

// One side of the product.
struct Factor {
  enum class Way : uint8_t {
    kBox,     // wgmma reads a copy with the axes of `order`
    kPacked,  // likewise, of a constant that is first put in that order
    // Threads read a copy of the tensor itself into registers. It serves all
    // the taps of a window, or they apply a prologue to it.
    kPatch,
  };

  Expr read;
  // With the formula of `map`, if the launch takes over that producer.
  Expr value;
  std::string map = {};
  Way way = Way::kBox;
  std::vector<int> order = {};
  std::string patched = {};  // the tensor
  int64_t bytes = 0;

  bool has_prologue() const { return !CopiedRead(value); }
};

struct WarpgroupTiling {
  MatrixForm form;
  Lengths tile;
  int64_t warps = 0;
  std::array<Factor, 2> factors = {};
  bool has_halo = false;  // one patch serves all the taps
  int64_t depth = 0;      // of the pipeline
  int64_t blocks = 1;     // that share a processor

  // What a slot of the pipeline's ring holds, and one of the halo's.
  int64_t SlotBytes() const;
  int64_t HaloBytes() const;
  // The factor that goes through registers, or null.
  const Factor* Patch() const;
};

void WriteWarpgroupTiling(ScheduleWriter& writer, const Structure& stage,
                          const WarpgroupTiling& tiling);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_WARPGROUP_TILING_H_
