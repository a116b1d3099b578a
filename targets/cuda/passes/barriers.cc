#include "targets/cuda/passes/barriers.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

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
    switch (stmt->kind) {
      case StmtKind::kBlock:
      case StmtKind::kAllocate:
        return MapBody(stmt, [&](const Stmt& s) { return Insert(s, pending); });
      case StmtKind::kFor:
        return IsThread(stmt->loop) ? InsertAtPiece(stmt->body[0], pending)
                                    : InsertInLoop(stmt, pending);
      default:
        return InsertInBranches(stmt, pending);
    }
  }

 private:
  void AddReads(const std::vector<Expr>& loads, Effects& effects) const {
    for (Expr load : loads) {
      if (!private_.contains(load.name())) effects.reads.insert(load.name());
    }
  }

  Effects EffectsOf(const Stmt& stmt) const {
    Effects effects;
    AddReads(Collect(stmt, Op::kLoad), effects);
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

  // A kIf or a kLet.
  Stmt InsertInBranches(const Stmt& stmt, Effects& pending) {
    Effects own;
    AddReads(Collect(Evaluate(stmt->value), Op::kLoad), own);
    const Stmt barrier = Before(own, pending);
    const Effects before = std::exchange(pending, {});
    return Block({barrier, MapBody(stmt, [&](const Stmt& branch) {
                    Effects after = before;
                    Stmt result = Insert(branch, after);
                    pending.Add(after);
                    return result;
                  })});
  }

  static bool HasBarrier(const Stmt& stmt) {
    return Any(stmt, [](const StmtNode& node) {
      return node.kind == StmtKind::kBarrier;
    });
  }

  // A turn follows the code before the loop, or another turn.
  Stmt InsertInLoop(const Stmt& loop, Effects& pending) {
    const auto settle = [&](Effects& effects) {
      for (;;) {
        Effects after = effects;
        Stmt result =
            MapBody(loop, [&](const Stmt& s) { return Insert(s, after); });
        const size_t count = effects.reads.size() + effects.writes.size();
        effects.Add(after);
        if (effects.reads.size() + effects.writes.size() == count)
          return result;
      }
    };
    Effects alone;
    const Stmt unordered = settle(alone);
    if (HasBarrier(unordered)) return settle(pending);
    // Turns need no barrier between them, so one before them all is enough.
    const Stmt barrier = Before(EffectsOf(loop), pending);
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
