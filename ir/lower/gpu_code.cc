#include "ir/lower/gpu_code.h"

#include <algorithm>
#include <ranges>
#include <span>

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

}  // namespace kiln
