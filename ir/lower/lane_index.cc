#include "ir/lower/lane_index.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// `e` with each variable halfway through its range, and sizes at their bounds.
int64_t AtMiddle(Expr e) {
  return Bound(Rewrite(e, [](Expr node) {
    if (node.Is(Op::kSize)) return Index(Bound(node));
    return node.Is(Op::kVar) ? Index(Bound(node) / 2) : node;
  }));
}

}  // namespace

std::optional<StraightIndex> Straighten(Expr index, Expr lane) {
  // With fewer vectors than this to a period, too many straddle its end.
  constexpr int64_t kFewestVectors = 3;
  if (index.node().reads_memory) return std::nullopt;
  std::vector<Expr> margins;
  const Expr straight = Rewrite(index, [&](Expr e) {
    if (!Uses(e, lane)) return e;
    if (e.Is(Op::kMin) || e.Is(Op::kMax)) {
      const Expr lead = (e.arg(0) - e.arg(1)) * (e.Is(Op::kMax) ? 1 : -1);
      const bool first = AtMiddle(lead) >= 0;
      margins.push_back(first ? lead : -lead);
      return e.arg(first ? 0 : 1);
    }
    if (!e.Is(Op::kMod) && !e.Is(Op::kFloorDiv)) return e;
    const Expr period = e.arg(1);
    const int64_t stride =
        StrideOf(e.arg(0), lane).value_or(Index(0)).AsInt().value_or(0);
    if (stride <= 0 || Uses(period, lane) || period.bounds().min < 0 ||
        Bound(period) < kFewestVectors * stride * (Bound(lane) + 1)) {
      return e;
    }
    const Expr start = e.arg(0) - lane * stride;
    const Expr rest = Mod(start, period) + lane * stride;
    margins.push_back(period - 1 - rest);
    return e.Is(Op::kMod) ? rest : FloorDiv(start, period);
  });
  if (!StrideOf(straight, lane)) return std::nullopt;
  return StraightIndex{straight, std::move(margins)};
}

std::vector<LaneRun> RunsHolding(const std::vector<Expr>& indices,
                                 int64_t longest) {
  std::vector<std::pair<Expr, std::set<int64_t>>> offsets;
  for (const Expr index : indices) {
    const int64_t offset = ToLinear(index).constant;
    const auto it = std::ranges::find(offsets, index - offset,
                                      [](const auto& o) { return o.first; });
    (it == offsets.end()
         ? offsets.emplace_back(index - offset, std::set<int64_t>())
         : *it)
        .second.insert(offset);
  }
  std::vector<LaneRun> runs;
  for (const auto& [base, wanted] : offsets) {
    for (auto it = wanted.begin(); it != wanted.end();) {
      // A whole vector loads quickest, even if it overlaps the one before.
      const int64_t last = std::min(*it + longest - 1, *wanted.rbegin());
      const int64_t first = std::max(last - longest + 1, *wanted.begin());
      runs.push_back({base + first, last - first + 1});
      it = wanted.upper_bound(last);
    }
  }
  return runs;
}

}  // namespace kiln
