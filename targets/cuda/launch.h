#ifndef KILN_TARGETS_CUDA_LAUNCH_H_
#define KILN_TARGETS_CUDA_LAUNCH_H_

#include <array>
#include <cstdint>

#include "ir/expr.h"
#include "ir/loops.h"

namespace kiln::cuda {

// 0, 1 or 2 for x, y or z, of a block or thread loop.
constexpr int AxisOf(LoopKind kind) {
  return static_cast<int>(kind) - static_cast<int>(IsBlock(kind)
                                                       ? LoopKind::kBlockX
                                                       : LoopKind::kThreadX);
}

// The shape of one statement of a kernel that LowerToLaunches made.
struct Launch {
  std::array<Expr, 3> blocks = {Index(1), Index(1), Index(1)};
  std::array<int64_t, 3> threads = {1, 1, 1};
  ScratchPlan shared;
};

Launch LaunchOf(const Stmt& stmt);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_LAUNCH_H_
