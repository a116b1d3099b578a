#include "ir/lower/gpu_code.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "ir/index.h"
#include "ir/lower/carry.h"
#include "ir/schedule/marks.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Beyond this, the bounds of an index say more about the analysis than the
// tile.
constexpr int64_t kMostGrowth = 4;

bool IsThreadFold(const Level& level) {
  return level.domain && IsThread(level.kind) && level.limit() > 1;
}

// Whether the turns of the loops over the stage's axes, edges ignored, store to
// different elements of a shared buffer.
bool HasPlaceForEachTurn(const Nest& nest, const Storage& storage) {
  const Expr index = storage.At(nest.AxisValues()).index;
  Linear sum = ToLinear(index);
  std::vector<Expr> vars;
  for (const Level& level : std::span(nest.path).subspan(nest.own)) {
    if (!level.domain && level.limit() > 1) vars.push_back(level.var);
  }
  if (storage.buffer().memory != Memory::kShared || sum.constant != 0 ||
      !std::ranges::is_permutation(sum.terms, vars, {}, &Term::atom)) {
    return false;
  }
  std::ranges::sort(sum.terms, {}, &Term::coefficient);
  int64_t taken = 1;
  for (const auto& [var, stride] : sum.terms) {
    if (stride < taken) return false;
    taken += stride * Bound(var);
  }
  return taken <= storage.buffer().elements;
}

bool SharesAnAxis(const Nest& nest, const Bounds& bounds) {
  size_t axis = nest.own;
  while (axis < nest.path.size() && nest.path[axis].domain) ++axis;
  return std::ranges::any_of(bounds.stages, [&](const BoundStage& other) {
    return &other.nest != &nest && CommonLevels(nest, other.nest) > axis;
  });
}

}  // namespace

bool FoldsAcrossThreads(const Nest& nest) {
  return std::ranges::any_of(std::span(nest.path).subspan(nest.own),
                             IsThreadFold);
}

Stmt CombineMarks(const Nest& nest, std::vector<Access> accumulators,
                  int64_t step, int64_t end) {
  std::vector<Expr> operands = nest.planned->stage.combiner.combine;
  for (int64_t index = 0; index < end; index += step) {
    for (Access& access : accumulators) {
      access.index = Index(index);
      operands.push_back(Load(access));
    }
  }
  std::vector<Stmt> marks;
  // Innermost first, since that is where the lanes of a warp usually are.
  for (const Level& level :
       std::views::reverse(std::span(nest.path).subspan(nest.own))) {
    if (!IsThreadFold(level)) continue;
    marks.push_back(Evaluate(
        Call(std::string(kCombineMark), DType::kBool, 1, operands,
             {static_cast<int64_t>(level.kind), std::ssize(accumulators)})));
    // Each thread of the other axes combines a set of its own.
    for (const Level& other : std::span(nest.path).subspan(nest.own)) {
      if (&other == &level || !IsThreadFold(other)) continue;
      marks.back() = For(other.var, other.var.arg(0), other.kind, marks.back());
    }
  }
  return Block(std::move(marks));
}

bool CanOverrun(const Stage& stage, const std::vector<Expr>& values,
                const StorageMap& storage,
                std::map<std::string, int64_t>& lengths) {
  if (std::ranges::any_of(stage.domain, [](const DomainAxis& axis) {
        return axis.extent.node().reads_memory;
      })) {
    return false;
  }
  std::map<std::string, int64_t> raised = lengths;
  for (const Expr value : values) {
    if (!Collect(value, Op::kCheckedIndex).empty()) return false;
    for (const Expr load : Collect(value, Op::kLoad)) {
      const Buffer& buffer = storage.at(load.name()).buffer();
      const Interval range = load.arg(0).bounds();
      if (buffer.memory != Memory::kShared || range.min < 0 ||
          range.max >= kMostGrowth * buffer.elements) {
        return false;
      }
      raised[buffer.name] = std::max(raised[buffer.name], range.max + 1);
    }
  }
  lengths = std::move(raised);
  return true;
}

Bounds FillWholeTiles(Bounds bounds, std::map<std::string, int64_t>& lengths) {
  for (auto& [nest, stored_inside] : bounds.stages) {
    const Stage& stage = nest.planned->stage;
    if ((stage.kind != StageKind::kMap && stage.kind != StageKind::kReduce) ||
        stored_inside != nest.own || SharesAnAxis(nest, bounds) ||
        !HasPlaceForEachTurn(nest, bounds.storage.at(stage.name()))) {
      continue;
    }
    std::vector<Expr> values = LowerFinish(nest, bounds.storage);
    for (const Expr value : stage.values) {
      values.push_back(LowerValue(value, nest.values, bounds.storage));
    }
    if (!CanOverrun(stage, values, bounds.storage, lengths)) continue;
    nest.axes_guard = Bool(true);
    for (Level& level : std::span(nest.path).subspan(nest.own)) {
      if (!level.domain) level.extent = level.var.arg(0);
    }
  }
  return bounds;
}

}  // namespace kiln
