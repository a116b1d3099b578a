#ifndef KILN_TARGETS_CUDA_PASSES_GRID_H_
#define KILN_TARGETS_CUDA_PASSES_GRID_H_

#include <array>
#include <bitset>
#include <cstdint>

#include "absl/status/statusor.h"
#include "ir/loops.h"

namespace kiln::cuda {

// A set of the thread axes x, y and z.
using Axes = std::bitset<3>;

constexpr LoopKind ThreadLoop(int axis) {
  return static_cast<LoopKind>(static_cast<int>(LoopKind::kThreadX) + axis);
}

// One launch, on its way to per-thread code.
struct Grid {
  // Variables whose limits are the launch's dimensions.
  std::array<Expr, 3> blocks;
  std::array<Expr, 3> threads;
  // What a block does. Every thread loop in it has one of `threads` as its
  // variable, so a loop inside another of its axis replaces that one. Code that
  // no loop of an axis encloses is done once, or for private memory by all.
  Stmt body;

  int64_t extent(int axis) const { return threads[axis].arg(0).integer(); }
  int64_t size() const { return extent(0) * extent(1) * extent(2); }
  // A thread's lane in its warp. Empty unless thread.x is a warp, or is 4
  // threads and thread.y 8.
  Expr Lane() const;
  // `e` for the thread in this lane.
  Expr AtLane(Expr e, Expr lane) const;
  // The thread variables in `e`.
  Axes AxesIn(Expr e) const;
  // `e` for the thread with this number, in which x varies fastest.
  Expr AtThread(Expr e, int64_t thread) const;
  // If there is a Lane: the next axis, which counts warps, and its variable.
  int warp_axis() const { return extent(0) == 4 ? 2 : 1; }
  Expr warp() const { return threads[warp_axis()]; }
  int64_t warps() const { return extent(warp_axis()); }
};

// Finds the dimensions of one statement of a lowered kernel. Bindings that no
// launch can express are an InvalidArgument error.
absl::StatusOr<Grid> MakeGrid(const Stmt& stmt);

// The block loops and the thread loops, around a body that has no more of them.
Stmt ToLaunch(const Grid& grid);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_GRID_H_
