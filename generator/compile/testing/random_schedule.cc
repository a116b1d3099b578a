#include "generator/compile/testing/random_schedule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/lower/lower.h"
#include "ir/schedule/apply.h"

namespace kiln {
namespace {

std::vector<std::string> LoopsOf(const PlannedStage& stage) {
  std::vector<std::string> loops;
  loops.reserve(stage.order.size());
  for (const int loop : stage.order) loops.push_back(stage.loops[loop].name);
  if (loops.empty()) loops.emplace_back("none");
  return loops;
}

// A step that names things that exist, and may or may not be legal. Those that
// must come first are drawn while `progress` is small.
Step RandomStep(const Plan& plan, Dice& dice, const std::string& name,
                double progress) {
  const PlannedStage& stage = plan.stages[dice.Below(plan.stages.size())];
  const std::vector<const PlannedStage*> readers = plan.Readers(stage);
  const PlannedStage& other = readers.empty() || dice.Below(4) == 0
                                  ? plan.stages[dice.Below(plan.stages.size())]
                                  : *dice.Of(readers);
  std::vector<std::string> loops = LoopsOf(stage);
  const size_t at = dice.Below(loops.size());
  const std::string loop = loops[at];
  const auto factor = dice.Of<int64_t>({1, 2, 3, 4, 4, 5, 8, 8, 16});
  const std::vector<Expr> reads = stage.reads();
  const std::string tensor = reads.empty() ? "none" : dice.Of(reads).name();
  std::vector<Operand> shuffled;
  std::vector<Operand> layout = {stage.name()};
  for (std::vector<std::string> left = loops; !left.empty();) {
    const auto it = left.begin() + static_cast<int>(dice.Below(left.size()));
    shuffled.emplace_back(*it);
    const int position = stage.PositionOf(*it);
    if (position >= 0 && !stage.loops[stage.order[position]].domain) {
      layout.emplace_back(*it);
    }
    left.erase(it);
  }
  if (progress < 0.15) {
    return dice.Of<Step>(
        {{{}, "inline", {stage.name()}},
         {{}, "inline", {stage.name()}},
         {{name}, "cache", {stage.name(), tensor}},
         {{}, "merge", {stage.name(), dice.Of<int64_t>({1, 1, 2})}},
         {{}, "merge", {tensor, dice.Of<int64_t>({1, 1, 2})}},
         {{name}, "relay", {dice.Of<std::string>({tensor, stage.name()})}},
         {{name}, "rfactor", {loop, factor}},
         {{name}, "online", {stage.name(), factor}},
         {{name}, "widen", {stage.name(), tensor}},
         {{name, name + "a", name + "b", name + "c", name + "d"},
          "winograd",
          {stage.name(), dice.Of<int64_t>({2, 4})}},
         {{name, name + "a", name + "b", name + "c"},
          "winograd",
          {stage.name(), dice.Of<int64_t>({2, 4})}}});
  }
  if (progress < 0.5) {
    return dice.Of<Step>(
        {{{name + "o", name + "i"}, "split", {loop, factor}},
         {{name + "o", name + "i"}, "split", {loop, factor}},
         {{name}, "fuse", {loop, loops[(at + 1) % loops.size()]}},
         {{}, "reorder", shuffled}});
  }
  const std::vector<std::string> others = LoopsOf(other);
  const std::string place = dice.Of(others);
  if (plan.gpu && dice.Below(2) == 0) {
    return dice.Of<Step>(
        {{{}, "bind", {loops.front(), "block.x"}},
         {{}, "bind", {loop, dice.Of<const char*>({"block.y", "thread.y"})}},
         {{}, "bind", {loop, "thread.x"}},
         {{}, "store_in", {stage.name(), "shared"}},
         {{}, "pipeline", {loop, 2}}});
  }
  return dice.Of<Step>(
      {{{}, "unroll", {loop}},
       {{}, "vectorize", {loops.back()}},
       {{}, "vectorize", {loops[loops.size() - 1 - std::min<size_t>(at, 1)]}},
       {{}, "parallel", {loops.front()}},
       {{}, "tensorize", {loops.back(), "dot"}},
       {{}, "compute_at", {stage.name(), place}},
       {{}, "compute_at", {stage.name(), place}},
       {{}, "store_at", {stage.name(), others.front()}},
       {{}, "compute_with", {loop, others[std::min(at, others.size() - 1)]}},
       {{}, "layout", layout},
       {{}, "prefetch", {loop, tensor, factor}}});
}

}  // namespace

absl::StatusOr<Schedule> RandomSchedule(const Task& task, const Target& target,
                                        Dice& dice) {
  const size_t attempts = 12 + 6 * std::min<size_t>(task.stages.size(), 10);
  Schedule schedule;
  Plan plan = StartPlan(task, target.gpu());
  for (size_t i = 0; i < attempts; ++i) {
    schedule.push_back(
        RandomStep(plan, dice, absl::StrCat("s", i),
                   static_cast<double>(i) / static_cast<double>(attempts)));
    absl::Status status = CheckSchedule(task, schedule, target.gpu());
    // A GPU's own passes refuse more.
    if (status.ok() && target.gpu() && 2 * i >= attempts) {
      status = target.Lower(task, schedule).status();
    }
    if (status.ok()) {
      ABSL_RETURN_IF_ERROR(ApplyStep(plan, schedule.back()));
    } else if (absl::IsInvalidArgument(status)) {
      schedule.pop_back();
    } else {
      return status;
    }
  }
  return schedule;
}

}  // namespace kiln
