#include "targets/cuda/passes/place_buffers.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

// The thread axes of the loops inside `stmt` that spread stores to `buffer`.
Axes SpreadingAxes(const Grid& grid, const Stmt& stmt,
                   const std::string& buffer, Axes inside) {
  if (stmt->kind == StmtKind::kStore && stmt->access.buffer == buffer) {
    return inside & grid.AxesIn(stmt->access.index);
  }
  if (stmt->kind == StmtKind::kFor && IsThread(stmt->loop)) {
    inside.set(AxisOf(stmt->loop));
  }
  Axes axes;
  for (const Stmt& inner : stmt->body) {
    axes |= SpreadingAxes(grid, inner, buffer, inside);
  }
  return axes;
}

// A private buffer as a shared one, with a copy for each thread of `outer`.
Stmt Share(const Grid& grid, Buffer buffer, const Stmt& body, Axes outer) {
  Expr start = Index(0);
  for (int axis = 0; axis < 3; ++axis) {
    if (!outer[axis]) continue;
    start = start + grid.threads[axis] * buffer.elements;
    buffer.elements *= grid.extent(axis);
  }
  buffer.memory = Memory::kShared;
  return Allocate(buffer, MapAccesses(body, buffer.name, [&](Access access) {
                    access.index = access.index + start;
                    return access;
                  }));
}

bool NeedsSharedMemory(const Stmt& body, const std::string& buffer) {
  return Any(body,
             [&](const StmtNode& node) {
               return node.kind == StmtKind::kStore &&
                      node.access.buffer == buffer &&
                      IsCall(node.value, kCopyAsync);
             }) ||
         std::ranges::any_of(Collect(body, Op::kCall), [&](Expr call) {
           return IsCall(call, kLoadMatrices) && call.arg(0).name() == buffer;
         });
}

// A thread's elements of a buffer: `start` plus each of `offsets`.
struct Portion {
  Expr start;
  std::vector<int64_t> offsets;  // sorted
};

std::optional<Portion> FindPortion(const std::vector<Access>& accesses) {
  if (accesses.empty()) return std::nullopt;
  const Expr start = accesses[0].index;
  std::set<int64_t> offsets;
  for (const Access& access : accesses) {
    const std::optional<int64_t> offset = (access.index - start).AsInt();
    if (!offset || (access.lanes > 1 && access.stride != Index(1))) {
      return std::nullopt;
    }
    for (int lane = 0; lane < access.lanes; ++lane) {
      offsets.insert(*offset + lane);
    }
  }
  return Portion{start, {offsets.begin(), offsets.end()}};
}

// Whether threads that differ along an axis of its start have no element in
// common. Those that differ along the others hold copies.
bool IsPrivate(const Grid& grid, const Portion& portion) {
  const Axes axes = grid.AxesIn(portion.start);
  absl::flat_hash_set<int64_t> owned;
  for (int64_t thread = 0; thread < grid.size(); ++thread) {
    bool is_copy = false;
    for (int axis = 0; axis < 3; ++axis) {
      is_copy |=
          !axes[axis] && grid.AtThread(grid.threads[axis], thread) != Index(0);
    }
    if (is_copy) continue;
    const auto start = grid.AtThread(portion.start, thread).AsInt();
    if (!start) return false;
    for (const int64_t offset : portion.offsets) {
      if (!owned.insert(*start + offset).second) return false;
    }
  }
  return true;
}

Stmt DealOut(const Grid& grid, const Stmt& allocation) {
  Buffer buffer = allocation->buffer;
  const Stmt& body = allocation->body[0];
  const std::optional<Portion> portion =
      FindPortion(AccessesOf(body, buffer.name));
  if (!portion || NeedsSharedMemory(body, buffer.name)) return allocation;
  const std::vector<int64_t>& offsets = portion->offsets;
  buffer.elements = std::ssize(offsets);
  buffer.memory = Memory::kRegister;
  const int64_t registers =
      std::min<int64_t>(kMaxThreadRegisters, kProcessorRegisters / grid.size());
  if (buffer.bytes() > 3 * registers || !IsPrivate(grid, *portion)) {
    return allocation;
  }
  return Allocate(
      buffer, MapAccesses(body, buffer.name, [&](Access access) {
        const int64_t offset = (access.index - portion->start).integer();
        access.index =
            Index(std::ranges::find(offsets, offset) - offsets.begin());
        return access;
      }));
}

// Gives loads of a launch's own buffers forms that need no branch and no stack.
Stmt SimplifyLoads(const Stmt& stmt) {
  const std::map<std::string, Buffer> buffers = BuffersOf(stmt);
  const auto simplify = [&](Expr e) {
    if (!e.Is(Op::kLoad) || !buffers.contains(e.name())) return e;
    const Buffer& buffer = buffers.at(e.name());
    Access access = AccessOf(e);
    const Interval range = access.index.bounds();
    if (access.stride != Index(1) || access.active != access.lanes ||
        range.min < 0 || range.max + access.lanes > buffer.elements ||
        access.index.node().reads_memory) {
      return e;
    }
    const Expr mask = std::exchange(access.mask, Bool(true));
    Expr value = Load(access);
    if (buffer.memory == Memory::kRegister && !IsAlignedRun(access)) {
      // LLVM cannot keep overlapping vectors of one array in registers.
      std::vector<Expr> lanes;
      for (access.lanes = access.active = 1; std::ssize(lanes) < e.lanes();
           access.index = access.index + 1) {
        lanes.push_back(Load(access));
      }
      value = Concat(std::move(lanes));
    }
    return Select(mask, value, Like(e, 0));
  };
  return MapExprs(stmt, [&](Expr e) {
    return e.node().reads_memory ? Rewrite(e, simplify) : e;
  });
}

Stmt Place(const Grid& grid, const Stmt& stmt, Axes outer) {
  if (stmt->kind == StmtKind::kFor && IsThread(stmt->loop)) {
    outer.set(AxisOf(stmt->loop));
  }
  Stmt placed =
      MapBody(stmt, [&](const Stmt& s) { return Place(grid, s, outer); });
  if (stmt->kind != StmtKind::kAllocate || IsEmpty(placed)) return placed;
  const Buffer& buffer = placed->buffer;
  const Stmt& body = placed->body[0];
  if (buffer.memory == Memory::kShared) {
    return outer.none() ? DealOut(grid, placed) : placed;
  }
  const Axes spreading = SpreadingAxes(grid, body, buffer.name, {});
  if (spreading.none()) return placed;
  return DealOut(grid, Share(grid, buffer, body, outer & ~spreading));
}

}  // namespace

Stmt PlaceBuffers(const Grid& grid) {
  return SimplifyLoads(Place(grid, grid.body, {}));
}

}  // namespace kiln::cuda
