#include "targets/cuda/passes/guards.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

// A call that every thread of a warp must reach.
bool IsWarpWide(Expr call) { return call.name() != kCopyAsync; }

bool NeedsOtherThreads(const StmtNode& node) {
  if (node.kind == StmtKind::kFor && IsThread(node.loop)) return true;
  if (node.kind == StmtKind::kAllocate) {
    return node.buffer.memory == Memory::kShared;
  }
  return node.kind == StmtKind::kBarrier ||
         (node.value && std::ranges::any_of(
                            kiln::Collect(node.value, Op::kCall), IsWarpWide));
}

class Guarder {
 public:
  explicit Guarder(const Grid& grid) : grid_(grid) {
    Visit(grid.body, [&](const StmtNode& node) {
      if (node.kind == StmtKind::kAllocate &&
          node.buffer.memory != Memory::kShared) {
        private_.insert(node.buffer.name);
      } else if (node.kind == StmtKind::kLet) {
        const Axes axes = AxesIn(node.value);
        named_[node.var] |= axes;
      }
    });
  }

  Stmt Guard(const Stmt& stmt, std::vector<Expr> conditions) {
    if (IsEmpty(stmt)) return stmt;
    const bool simple = stmt->body.empty();
    if (Any(stmt, NeedsOtherThreads)) {
      if (simple) return Piece(stmt);
    } else if (const std::optional<Axes> once = DoneOnceAlong(stmt)) {
      return Piece(If(Condition(*once, std::move(conditions)), stmt));
    }
    switch (stmt->kind) {
      case StmtKind::kBlock:
        return GuardRuns(stmt->body, conditions);
      case StmtKind::kFor:
        return GuardLoop(*stmt, std::move(conditions));
      case StmtKind::kIf:
        if (!Varies(stmt->value)) break;
        return Block(
            {Guard(stmt->body[0], With(conditions, stmt->value)),
             Guard(stmt->body[1], With(conditions, Not(stmt->value)))});
      case StmtKind::kLet:
        return Let(stmt->var, MaskLoads(stmt->value, Condition({}, conditions)),
                   Guard(stmt->body[0], conditions));
      default:
        break;
    }
    return MapBody(stmt, [&](const Stmt& s) { return Guard(s, conditions); });
  }

 private:
  static Stmt Piece(Stmt stmt) {
    return For(Var("piece", Index(1)), Index(1), LoopKind::kThreadX,
               std::move(stmt));
  }

  // Keeps the parts of a conjunction apart, since they may be dropped apart.
  std::vector<Expr> With(std::vector<Expr> conditions, Expr more) const {
    if (more.Is(Op::kAnd)) {
      return With(With(std::move(conditions), more.arg(0)), more.arg(1));
    }
    conditions.push_back(MaskLoads(more, Conjunction(conditions)));
    return conditions;
  }

  static Expr Conjunction(const std::vector<Expr>& conditions) {
    Expr all = Bool(true);
    for (Expr condition : conditions) all = And(all, condition);
    return all;
  }

  // For an expression that threads will evaluate even where `mask` is false.
  // The operands of warp-wide instructions are in range for all of them.
  Expr MaskLoads(Expr e, Expr mask) const {
    if (!kiln::Collect(e, Op::kCall).empty()) return e;
    return Rewrite(e, [&](Expr node) {
      if (!node.Is(Op::kLoad) ||
          (private_.contains(node.name()) && node.arg(0).AsInt())) {
        return node;
      }
      Access access = AccessOf(node);
      access.mask = And(access.mask, mask);
      return Load(access);
    });
  }

  Axes AxesIn(Expr e) const {
    Axes axes = grid_.AxesIn(e);
    if (named_.empty()) return axes;
    Visit(e, [&](Expr node) {
      if (auto it = named_.find(node); it != named_.end()) axes |= it->second;
    });
    return axes;
  }

  bool Varies(Expr e) const { return e.node().reads_memory || AxesIn(e).any(); }

  // The axes along which all threads would make the same stores to memory that
  // they share, so that one must stand for all. nullopt if stores disagree.
  std::optional<Axes> DoneOnceAlong(const Stmt& stmt) const {
    std::set<std::string> inner;
    std::optional<Axes> once;
    const bool disagree = Any(stmt, [&](const StmtNode& node) {
      if (node.kind == StmtKind::kAllocate) inner.insert(node.buffer.name);
      if (node.kind != StmtKind::kStore || inner.contains(node.access.buffer)) {
        return false;
      }
      Axes axes;
      if (!private_.contains(node.access.buffer)) {
        const Axes spread = AxesIn(node.access.index);
        for (int axis = 0; axis < 3; ++axis) {
          axes[axis] = !spread[axis] && grid_.extent(axis) > 1;
        }
      }
      return std::exchange(once, axes).value_or(axes) != axes;
    });
    if (disagree) return std::nullopt;
    return once.value_or(Axes());
  }

  void Drop(Axes axes, std::vector<Expr>& conditions) const {
    std::erase_if(conditions, [&](Expr c) { return (AxesIn(c) & axes).any(); });
  }

  Expr Condition(Axes once, std::vector<Expr> conditions) const {
    Drop(once, conditions);
    for (int axis = 0; axis < 3; ++axis) {
      if (once[axis]) conditions.push_back(Eq(grid_.threads[axis], 0));
    }
    return Conjunction(conditions);
  }

  // Makes one piece of neighbouring statements where it can.
  Stmt GuardRuns(const std::vector<Stmt>& statements,
                 const std::vector<Expr>& conditions) {
    std::vector<Stmt> result;
    for (auto first = statements.begin(); first != statements.end();) {
      auto end = std::find_if(first, statements.end(), [](const Stmt& s) {
        return Any(s, NeedsOtherThreads);
      });
      if (first == end || !DoneOnceAlong(Block({first, end}))) end = first + 1;
      result.push_back(Guard(Block({first, end}), conditions));
      first = end;
    }
    return Block(std::move(result));
  }

  Stmt GuardLoop(const StmtNode& loop, std::vector<Expr> conditions) {
    const Expr in_range = Lt(loop.var, loop.value);
    if (IsThread(loop.loop)) {
      Drop(Axes().set(AxisOf(loop.loop)), conditions);
      return Guard(loop.body[0], With(std::move(conditions), in_range));
    }
    if (!Varies(loop.value)) {
      return For(loop.var, loop.value, loop.loop,
                 Guard(loop.body[0], std::move(conditions)));
    }
    return For(loop.var, loop.var.arg(0), loop.loop,
               Guard(loop.body[0], With(std::move(conditions), in_range)));
  }

  const Grid& grid_;
  std::set<std::string> private_;
  absl::flat_hash_map<Expr, Axes> named_;  // what each Let depends on
};

}  // namespace

Stmt GuardPieces(const Grid& grid) {
  return Guarder(grid).Guard(grid.body, {});
}

}  // namespace kiln::cuda
