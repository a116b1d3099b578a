#include "targets/cuda/passes/grid.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

constexpr LoopKind BlockLoop(int axis) {
  return static_cast<LoopKind>(static_cast<int>(LoopKind::kBlockX) + axis);
}

bool HasBlockLoop(const Stmt& stmt) {
  return Any(stmt, [](const StmtNode& node) {
    return node.kind == StmtKind::kFor && IsBlock(node.loop);
  });
}

class Binder {
 public:
  explicit Binder(const Grid& grid) : grid_(grid) {}

  const absl::Status& status() const { return status_; }

  // `enclosing` holds the variable of the nearest loop of each thread axis.
  Stmt Bind(const Stmt& stmt, std::array<Expr, 3> enclosing) {
    const bool is_loop = stmt->kind == StmtKind::kFor;
    const auto inner = [&](const Stmt& s) { return Bind(s, enclosing); };
    if (is_loop && IsBlock(stmt->loop)) {
      const Expr index = grid_.blocks[AxisOf(stmt->loop)];
      return If(Lt(index, stmt->value),
                Replace(inner(stmt->body[0]), stmt->var, index));
    }
    if ((is_loop || stmt->kind == StmtKind::kBlock) && HasBlockLoop(stmt)) {
      Refuse(
          "a loop bound to a block must be outside every other loop and "
          "stage, since blocks cannot wait for each other");
    }
    if (is_loop && IsThread(stmt->loop)) {
      const int axis = AxisOf(stmt->loop);
      const Expr outer = std::exchange(enclosing[axis], stmt->var);
      if (outer && Uses(stmt, outer)) {
        Refuse(absl::StrCat(stmt->var.name(), " and ", outer.name(),
                            " are both bound to ", Name(stmt->loop),
                            ", and the inner one's work depends on the outer"));
      }
      const Expr index = grid_.threads[axis];
      const Expr extent = Index(Bound(stmt->value));
      const Stmt body = If(Lt(stmt->var, stmt->value), inner(stmt->body[0]));
      // Addresses lack such a variable, so its thread could not be told apart.
      if (extent == Index(1)) return Replace(body, stmt->var, Index(0));
      return For(index, extent, stmt->loop, Replace(body, stmt->var, index));
    }
    return MapBody(stmt, inner);
  }

 private:
  void Refuse(const std::string& reason) {
    status_.Update(absl::InvalidArgumentError(reason));
  }

  const Grid& grid_;
  absl::Status status_;
};

// Later passes read addresses, which names for their parts would hide.
Stmt InlineIndices(const Stmt& stmt) {
  if (stmt->kind == StmtKind::kLet && stmt->var.Is(Op::kVar) &&
      !stmt->value.node().reads_memory) {
    return InlineIndices(Replace(stmt->body[0], stmt->var, stmt->value));
  }
  return MapBody(stmt, InlineIndices);
}

}  // namespace

Expr Grid::Lane() const {
  if (extent(0) == 4 && extent(1) == 8) return threads[0] + 4 * threads[1];
  return extent(0) == kWarpSize ? threads[0] : Expr();
}

Expr Grid::AtLane(Expr e, Expr lane) const {
  if (Lane() == threads[0]) return Substitute(e, {{threads[0], lane}});
  return Substitute(
      e, {{threads[0], Mod(lane, 4)}, {threads[1], FloorDiv(lane, 4)}});
}

Axes Grid::AxesIn(Expr e) const {
  Axes axes;
  for (int axis = 0; axis < 3; ++axis) axes[axis] = Uses(e, threads[axis]);
  return axes;
}

Expr Grid::AtThread(Expr e, int64_t thread) const {
  Substitution position;
  for (int axis = 0; axis < 3; ++axis) {
    position.emplace_back(threads[axis], Index(thread % extent(axis)));
    thread /= extent(axis);
  }
  return Substitute(e, position);
}

absl::StatusOr<Grid> MakeGrid(const Stmt& stmt) {
  const Stmt body = InlineIndices(stmt);
  std::array<Expr, 3> blocks;
  std::array<int64_t, 3> threads = {1, 1, 1};
  Visit(body, [&](const StmtNode& loop) {
    if (loop.kind != StmtKind::kFor) return;
    if (IsThread(loop.loop)) {
      int64_t& most = threads[AxisOf(loop.loop)];
      most = std::max(most, Bound(loop.value));
    } else if (IsBlock(loop.loop)) {
      const bool host_knows = !loop.value.node().reads_memory &&
                              Collect(loop.value, Op::kVar).empty();
      const Expr extent = host_knows ? loop.value : loop.var.arg(0);
      Expr& most = blocks[AxisOf(loop.loop)];
      most = most ? Max(most, extent) : extent;
    }
  });
  Grid grid;
  for (int axis = 0; axis < 3; ++axis) {
    grid.blocks[axis] = Var(std::string(Name(BlockLoop(axis))),
                            blocks[axis] ? blocks[axis] : Index(1));
    grid.threads[axis] =
        Var(std::string(Name(ThreadLoop(axis))), Index(threads[axis]));
  }
  Binder binder(grid);
  grid.body = binder.Bind(body, {});
  if (!binder.status().ok()) return binder.status();
  // Blocks start in order, and the longest had better not be the last.
  const Expr block = grid.blocks[0];
  if (Any(grid.body, [&](const StmtNode& node) {
        return node.kind == StmtKind::kFor && !node.value.node().reads_memory &&
               kiln::Uses(node.value, block) &&
               !ProveLe(Substitute(node.value, {{block, block.arg(0) - 1}}),
                        Substitute(node.value, {{block, Index(0)}}));
      })) {
    grid.body = Replace(grid.body, block, block.arg(0) - 1 - block);
  }
  return grid;
}

Stmt ToLaunch(const Grid& grid) {
  Stmt stmt = grid.body;
  const auto wrap = [&](Expr var, LoopKind kind) {
    if (var.arg(0) != Index(1) || kind == LoopKind::kThreadX) {
      stmt = For(var, var.arg(0), kind, stmt);
    } else {
      stmt = Replace(stmt, var, Index(0));
    }
  };
  for (int axis = 0; axis < 3; ++axis) {
    wrap(grid.threads[axis], ThreadLoop(axis));
  }
  for (int axis = 0; axis < 3; ++axis) wrap(grid.blocks[axis], BlockLoop(axis));
  return stmt;
}

}  // namespace kiln::cuda
