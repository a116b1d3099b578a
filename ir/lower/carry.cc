#include "ir/lower/carry.h"

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/schedule/carry.h"
#include "ir/visit.h"

namespace kiln {
namespace {

const Nest* NestOf(const Bounds& bounds, const PlannedStage* stage) {
  for (const BoundStage& bound : bounds.stages) {
    if (bound.nest.planned == stage) return &bound.nest;
  }
  return nullptr;
}

// Whether each turn of the total's first loop is one chunk, in which `part`
// computes just the region that the total holds.
bool TakesTurns(const Nest& part, const Nest& total) {
  const PlannedStage& stage = *total.planned;
  const size_t rank = stage.stage.axes.size();
  if (!stage.finish.empty() || !stage.Reads(*part.planned) ||
      std::cmp_not_equal(stage.order[0], rank) ||
      total.path[total.own].kind != LoopKind::kSerial ||
      part.own != total.own + 1 || CommonLevels(part, total) != part.own) {
    return false;
  }
  for (size_t i = 0; i < rank; ++i) {
    if (part.region.first[i + 1] != total.region.first[i] ||
        Bound(part.region.extent[i + 1]) != Bound(total.region.extent[i])) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::Status CheckCarries(const Plan& plan, const Bounds& bounds) {
  for (const PlannedStage& stage : plan.stages) {
    const Expr carried = CarriedBy(stage);
    if (!carried) continue;
    const Nest* part = NestOf(bounds, &stage);
    const Nest* total = NestOf(bounds, plan.Producer(TotalOf(carried)));
    if (part != nullptr && total != nullptr && TakesTurns(*part, *total)) {
      continue;
    }
    return plan.Refuse(
        stage.inlined_by,
        absl::StrCat("`", stage.name(), "` goes on from `", TotalOf(carried),
                     "`, so it must be computed at the reduction loop of that "
                     "stage, which must be stored and have that loop first"));
  }
  return absl::OkStatus();
}

std::vector<Expr> LowerFinish(const Nest& nest, const StorageMap& storage) {
  const PlannedStage& stage = *nest.planned;
  std::vector<Expr> values = stage.finish;
  if (const Expr carried = CarriedBy(stage)) {
    const std::vector<Expr>& axes = stage.stage.axes;
    values =
        Substitute(values, {{carried, Read(TotalOf(carried), carried.type(),
                                           {axes.begin() + 1, axes.end()})}});
  }
  for (Expr& value : values) value = LowerValue(value, nest.values, storage);
  return values;
}

}  // namespace kiln
