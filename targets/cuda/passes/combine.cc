#include "targets/cuda/passes/combine.h"

#include <bit>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/evaluator/instruction.h"
#include "ir/schedule/marks.h"
#include "ir/stage.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

bool IsPowerOfTwo(int64_t n) {
  return std::has_single_bit(static_cast<uint64_t>(n));
}

class Combination {
 public:
  Combination(const Grid& grid, Expr mark)
      : grid_(grid),
        axis_(AxisOf(static_cast<LoopKind>(mark.integers()[0]))),
        thread_(grid.threads[axis_]),
        width_(mark.integers()[1]),
        combiner_{{}, {mark.args().begin(), mark.args().begin() + width_}},
        results_(mark.args().begin() + width_, mark.args().end()) {}

  Stmt Expand() const {
    const int64_t extent = grid_.extent(axis_);
    if (extent == 1) return Block({});
    if (axis_ != 0 || grid_.size() % kWarpSize != 0) return Exchange(1);
    if (extent <= kWarpSize && IsPowerOfTwo(extent)) return Butterfly(extent);
    if (extent % kWarpSize != 0) return Exchange(1);
    return Block({Butterfly(kWarpSize), Exchange(kWarpSize)});
  }

 private:
  using Source = absl::FunctionRef<Expr(size_t)>;

  Stmt Assign(Source value) const {
    std::vector<Stmt> stores;
    stores.reserve(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) {
      stores.push_back(Store(AccessOf(results_[i]), value(i)));
    }
    return Block(std::move(stores));
  }

  // Combines each result with `other`. A tuple is read whole before any of it
  // is written. `swap` says that `other` comes first.
  Stmt Merge(Source other, Expr swap = Bool(false)) const {
    std::vector<Stmt> tuples;
    for (size_t first = 0; first < results_.size(); first += width_) {
      std::vector<Expr> own;
      std::vector<Expr> theirs;
      for (int64_t i = 0; i < width_; ++i) {
        own.push_back(
            Local(absl::StrCat("own", i), results_[first + i].type()));
        theirs.push_back(Local(absl::StrCat("other", i), own.back().type()));
      }
      const std::vector<Expr> forward = combiner_(own, theirs);
      const std::vector<Expr> backward = combiner_(theirs, own);
      std::vector<Stmt> stores;
      for (int64_t i = 0; i < width_; ++i) {
        stores.push_back(Store(
            AccessOf(results_[first + i]),
            width_ == 1 ? forward[i] : Select(swap, backward[i], forward[i])));
      }
      Stmt stmt = Block(std::move(stores));
      for (int64_t i = 0; i < width_; ++i) {
        stmt = Let(own[i], results_[first + i],
                   Let(theirs[i], other(first + i), stmt));
      }
      tuples.push_back(std::move(stmt));
    }
    return Block(std::move(tuples));
  }

  // Within each aligned group of `lanes` lanes. A tuple's combiner may round
  // differently with its operands swapped, so partners agree on their order.
  Stmt Butterfly(int64_t lanes) const {
    std::vector<Stmt> steps;
    for (int64_t mask = lanes / 2; mask > 0; mask /= 2) {
      steps.push_back(Merge(
          [&](size_t i) {
            return Call(std::string(kShuffleXor), results_[i].type(), 1,
                        {results_[i]}, {mask});
          },
          Eq(Mod(FloorDiv(thread_, mask), 2), 1)));
    }
    return Block(std::move(steps));
  }

  // Between groups of `group` threads that already agree. PlaceBuffers makes
  // the buffers shared, with a part for each thread of the other axes.
  Stmt Exchange(int64_t group) const {
    const int64_t parts = grid_.extent(axis_) / group;
    const auto slot = [&](size_t i, Expr part) {
      return Access{.buffer = absl::StrCat(results_[i].name(), ".part", i),
                    .type = results_[i].type(),
                    .index = part};
    };
    const auto by_all = [&](Stmt stmt) {
      return For(thread_, thread_.arg(0), ThreadLoop(axis_), std::move(stmt));
    };
    std::vector<Stmt> publish;
    publish.reserve(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) {
      publish.push_back(Store(slot(i, FloorDiv(thread_, group)), results_[i]));
    }
    const auto take = [&](Expr part) {
      return Assign([&](size_t i) { return Load(slot(i, part)); });
    };
    Stmt gather;
    if (group == kWarpSize && IsPowerOfTwo(parts) && parts > 4) {
      gather = Block({by_all(take(Mod(thread_, parts))), Butterfly(parts)});
    } else {
      const Expr part = Var("part", Index(parts - 1));
      gather = Block({take(Index(0)), For(part, part.arg(0), LoopKind::kSerial,
                                          Merge([&](size_t i) {
                                            return Load(slot(i, part + 1));
                                          }))});
    }
    Stmt stmt = Block(
        {by_all(If(Eq(Mod(thread_, group), 0), Block(std::move(publish)))),
         gather});
    for (size_t i = 0; i < results_.size(); ++i) {
      stmt = Allocate({slot(i, Index(0)).buffer, results_[i].type(), parts,
                       Memory::kScratch},
                      stmt);
    }
    return stmt;
  }

  const Grid& grid_;
  int axis_;
  Expr thread_;
  int64_t width_;  // of a tuple
  Combiner combiner_;
  std::vector<Expr> results_;
};

Stmt Expand(const Grid& grid, const Stmt& stmt) {
  if (IsCall(stmt->value, kCombineMark)) {
    return Combination(grid, stmt->value).Expand();
  }
  return MapBody(stmt, [&](const Stmt& s) { return Expand(grid, s); });
}

}  // namespace

Stmt CombineAcrossThreads(const Grid& grid) { return Expand(grid, grid.body); }

}  // namespace kiln::cuda
