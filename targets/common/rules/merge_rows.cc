#include "targets/common/rules/merge_rows.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/expr.h"
#include "ir/schedule/plan.h"
#include "ir/stage.h"
#include "ir/visit.h"
#include "targets/common/rules/structure.h"
#include "targets/common/rules/writer.h"

namespace kiln {
namespace {

// The inner of the two axes to merge, by tensor.
using Merges = std::map<std::string, int64_t>;

// What must be merged for `axis` of `planned` to merge with the one before it
// and need no division; nullopt if nothing would do.
std::optional<Merges> Needs(const Plan& plan, const PlannedStage& planned,
                            int axis) {
  const Stage& stage = planned.stage;
  if ((stage.kind != StageKind::kMap && stage.kind != StageKind::kReduce) ||
      stage.rule == "none" || axis == 0) {
    return std::nullopt;
  }
  const Expr outer = stage.axes[axis - 1];
  const Expr inner = stage.axes[axis];
  Merges needs;
  const auto without_pair = [&](Expr e) {
    if (!e.Is(Op::kRead)) return e;
    std::vector<Expr> at = e.args();
    const int64_t d = std::ranges::find(at, inner) - at.begin();
    if (d == 0 || d == std::ssize(at) || at[d - 1] != outer ||
        plan.FindTensor(e.name())->shape[d] != inner.arg(0) ||
        needs.try_emplace(e.name(), d).first->second != d) {
      return e;
    }
    at[d - 1] = at[d] = Index(0);
    return Read(e.name(), e.type(), at);
  };
  std::vector<Expr> roots = stage.expressions();
  roots.insert(roots.end(), planned.finish.begin(), planned.finish.end());
  for (const Expr root : roots) {
    const Expr rest = Rewrite(root, without_pair);
    if (Uses(rest, outer) || Uses(rest, inner)) return std::nullopt;
  }
  return needs;
}

// The axis of `planned` with the extent `inner` that follows one with `outer`,
// or 0.
int AxisOf(const PlannedStage& planned, Expr outer, Expr inner) {
  const std::vector<Expr> shape = planned.stage.shape();
  const auto pair = std::ranges::search(shape, std::vector{outer, inner});
  return pair.empty() ? 0 : static_cast<int>(pair.begin() - shape.begin()) + 1;
}

// Everything that can merge an axis of the extent `inner` with one of `outer`
// before it, or nothing if no contraction is among that.
Merges Find(const Plan& plan, Expr outer, Expr inner) {
  // Such a reader, like attention's scores, tiles and packs by the two axes.
  const auto keeps_them_apart = [&](const PlannedStage* reader) {
    return IsContraction(reader->stage) &&
           !Needs(plan, *reader, AxisOf(*reader, outer, inner));
  };
  Merges merges;
  bool contracts = false;
  for (const PlannedStage& planned : plan.stages) {
    if (std::ranges::any_of(plan.Readers(planned), keeps_them_apart)) continue;
    const int axis = AxisOf(planned, outer, inner);
    std::optional<Merges> needs = Needs(plan, planned, axis);
    if (!needs || !std::ranges::all_of(*needs, [&](const auto& need) {
          const auto it = merges.find(need.first);
          return it == merges.end() ? plan.Producer(need.first) == nullptr
                                    : it->second == need.second;
        })) {
      continue;
    }
    merges.merge(*needs);
    for (const std::string& name : planned.stage.results) merges[name] = axis;
    contracts |= IsContraction(planned.stage);
  }
  return contracts ? merges : Merges();
}

}  // namespace

void MergeRows(ScheduleWriter& writer) {
  const Plan& plan = writer.plan();
  for (const PlannedStage& planned : plan.stages) {
    const std::vector<Expr>& axes = planned.stage.axes;
    for (int axis = 1; axis < std::ssize(axes); ++axis) {
      const Expr outer = axes[axis - 1].arg(0);
      const Expr inner = axes[axis].arg(0);
      if (inner.AsInt() || outer == Index(1) || !IsContraction(planned.stage)) {
        continue;
      }
      for (const auto& [name, at] : Find(plan, outer, inner)) {
        const PlannedStage* producer = plan.Producer(name);
        if (producer == nullptr || producer->name() == name) {
          writer.Add("merge", {name, at});
        }
      }
    }
  }
}

}  // namespace kiln
