#include "targets/cuda/passes/barriers.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "targets/cuda/instructions.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

using Names = std::set<std::string>;

struct Effects {
  Names reads;
  Names writes;
  // Written by asynchronous copies, which take effect when they are waited for.
  Names copies;

  void Add(const Effects& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }
};

class Inserter {
 public:
  explicit Inserter(const Stmt& body) {
    const ScratchPlan plan = PlanScratch(body, Memory::kShared);
    for (const auto& [name, offset] : plan.offsets) {
      shared_[name] = {offset, offset};
    }
    Visit(body, [&](const StmtNode& node) {
      if (node.kind != StmtKind::kAllocate) return;
      const Buffer& buffer = node.buffer;
      if (buffer.memory == Memory::kShared) {
        Interval& bytes = shared_[buffer.name];
        bytes.max = std::max(bytes.max, bytes.min + buffer.bytes() - 1);
      } else {
        private_.insert(buffer.name);
      }
    });
  }

  // `pending` holds what has been done since the last barrier.
  Stmt Insert(const Stmt& stmt, Effects& pending) {
    if (stmt->kind == StmtKind::kFor && IsThread(stmt->loop)) {
      return InsertAtPiece(stmt->body[0], pending);
    }
    // GuardPieces leaves no loads in conditions and extents out here.
    if (stmt->kind == StmtKind::kFor || stmt->kind == StmtKind::kIf) {
      return InsertAround(stmt, pending);
    }
    const Stmt barrier = stmt->kind == StmtKind::kLet
                             ? Before(EffectsOf(Evaluate(stmt->value)), pending)
                             : Block({});
    return Block({barrier, MapBody(stmt, [&](const Stmt& inner) {
                    return Insert(inner, pending);
                  })});
  }

 private:
  Effects EffectsOf(const Stmt& stmt) const {
    Effects effects;
    for (Expr load : Collect(stmt, Op::kLoad)) {
      if (!private_.contains(load.name())) effects.reads.insert(load.name());
    }
    Visit(stmt, [&](const StmtNode& node) {
      if (node.kind == StmtKind::kStore &&
          !private_.contains(node.access.buffer)) {
        (IsCall(node.value, kCopyAsync) ? effects.copies : effects.writes)
            .insert(node.access.buffer);
      }
    });
    return effects;
  }

  bool Overlap(const Names& first, const Names& second) const {
    for (const std::string& a : first) {
      if (second.contains(a)) return true;
      const auto x = shared_.find(a);
      if (x == shared_.end()) continue;
      for (const std::string& b : second) {
        const auto y = shared_.find(b);
        if (y != shared_.end() && x->second.min <= y->second.max &&
            y->second.min <= x->second.max) {
          return true;
        }
      }
    }
    return false;
  }

  // A barrier, if `next` needs one, and then records `next`.
  Stmt Before(const Effects& next, Effects& pending) const {
    const auto is_touched = [&](const Names& names) {
      return Overlap(pending.reads, names) || Overlap(pending.writes, names);
    };
    const bool needed = Overlap(pending.writes, next.reads) ||
                        is_touched(next.writes) || is_touched(next.copies);
    if (needed) pending = {};
    pending.Add(next);
    return needed ? Barrier() : Block({});
  }

  Stmt InsertAtPiece(const Stmt& piece, Effects& pending) {
    if (piece->kind == StmtKind::kBarrier) pending = {};
    if (IsCall(piece->value, kWaitForCopies)) {
      pending.writes.insert(copied_.begin(), copied_.end());
    }
    const Effects effects = EffectsOf(piece);
    copied_.insert(effects.copies.begin(), effects.copies.end());
    return Block({Before(effects, pending), piece});
  }

  // A turn follows the code before the loop, or another turn.
  Stmt InsertInTurns(const Stmt& loop, Effects& pending) {
    for (;;) {
      Effects after = pending;
      Stmt result =
          MapBody(loop, [&](const Stmt& s) { return Insert(s, after); });
      const size_t count = pending.reads.size() + pending.writes.size();
      pending.Add(after);
      if (pending.reads.size() + pending.writes.size() == count) return result;
    }
  }

  Stmt InsertInBranches(const Stmt& branch, Effects& pending) {
    const Effects before = std::exchange(pending, {});
    return MapBody(branch, [&](const Stmt& side) {
      Effects after = before;
      Stmt result = Insert(side, after);
      pending.Add(after);
      return result;
    });
  }

  // If a loop or a branch needs no barrier for its own sake, one before it
  // serves every turn, and whatever follows whichever way it goes.
  Stmt InsertAround(const Stmt& stmt, Effects& pending) {
    const auto inside = [&](Effects& effects) {
      return stmt->kind == StmtKind::kFor ? InsertInTurns(stmt, effects)
                                          : InsertInBranches(stmt, effects);
    };
    Effects alone;
    const Stmt unordered = inside(alone);
    if (Any(unordered, [](const StmtNode& node) {
          return node.kind == StmtKind::kBarrier;
        })) {
      return inside(pending);
    }
    const Stmt barrier = Before(EffectsOf(stmt), pending);
    pending.Add(alone);
    return Block({barrier, unordered});
  }

  Names private_;
  std::map<std::string, Interval> shared_;  // bytes
  Names copied_;
};

}  // namespace

Stmt InsertBarriers(const Grid& grid) {
  Effects pending;
  return Inserter(grid.body).Insert(grid.body, pending);
}

}  // namespace kiln::cuda
