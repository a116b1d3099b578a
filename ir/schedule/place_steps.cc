// Steps that say where a stage is computed and how it is stored.

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/schedule/steps.h"

namespace kiln {
namespace {

absl::Status RequireIntermediate(const StepCall& call,
                                 const PlannedStage& stage) {
  if (!call.plan.HasOutput(stage)) return absl::OkStatus();
  return call.Refuse(
      "`", stage.name(),
      "` is an output of the task, so all of it must be stored "
      "as the caller expects; `compute_with` can still put it in "
      "another stage's loops");
}

// Scatters and sorts run as a whole, with no place inside for other work.
absl::Status RequireOneNest(const StepCall& call, const PlannedStage& stage) {
  const StageKind kind = stage.stage.kind;
  if (kind != StageKind::kScatter && kind != StageKind::kSort) {
    return absl::OkStatus();
  }
  return call.Refuse("`", stage.name(), "` is a ",
                     kind == StageKind::kSort ? "sort" : "scatter",
                     ", which shares no loop with another stage");
}

absl::Status Place(const StepCall& call, LoopReference PlannedStage::* place) {
  PlannedStage& stage = call.StageAt(0);
  const LoopHandle loop = call.LoopAt(1);
  ABSL_RETURN_IF_ERROR(RequireIntermediate(call, stage));
  ABSL_RETURN_IF_ERROR(RequireOneNest(call, stage));
  ABSL_RETURN_IF_ERROR(RequireOneNest(call, *loop.stage));
  if (loop.stage == &stage) {
    return call.Refuse("`", call.Word(1), "` is its own loop");
  }
  stage.*place = {call.Word(1), call.step};
  return absl::OkStatus();
}

}  // namespace

void InheritTile(const Plan& plan, PlannedStage& stage) {
  constexpr int64_t kLargestTile = 512;
  const PlannedStage* reader = plan.Owner(stage.compute_at.loop);
  const auto is_host = [&](const PlannedStage& other) {
    return stage.PositionOf(other.compute_at.loop) >= 0 ||
           stage.PositionOf(other.compute_with.loop) >= 0;
  };
  if (plan.gpu || reader == nullptr || stage.stage.kind != StageKind::kReduce ||
      !stage.relations.empty() || !std::ranges::is_sorted(stage.order) ||
      stage.compute_with || stage.store_at ||
      std::ranges::any_of(stage.loops, &PlannedLoop::IsMarked) ||
      std::ranges::any_of(plan.stages, is_host) ||
      plan.Readers(stage) != std::vector{reader} ||
      reader->loops[reader->order.back()].kind != LoopKind::kVectorized) {
    return;
  }
  // The tile's loops must be axes of the reader, or the inner parts of those.
  int64_t points = 1;
  Expr lanes;
  for (size_t i = reader->PositionOf(stage.compute_at.loop) + 1;
       i < reader->order.size(); ++i) {
    const auto split = std::ranges::find(reader->relations, reader->order[i],
                                         &LoopRelation::inner);
    const bool whole = split == reader->relations.end();
    const int axis = whole ? reader->order[i] : split->whole;
    if (axis >= std::ssize(reader->stage.axes)) return;
    lanes = reader->stage.axes[axis];
    points *=
        std::min(Bound(lanes) + 1, whole ? kLargestTile + 1 : split->factor);
    if (points > kLargestTile) return;
  }
  std::vector<Expr> reads = reader->reads();
  std::erase_if(reads, [&](Expr read) { return read.name() != stage.name(); });
  if (!lanes || reads.size() != 1 ||
      std::ranges::count(reads[0].args(), lanes) != 1 ||
      !std::ranges::all_of(reads[0].args(), [](Expr i) {
        return i.Is(Op::kVar) || i.AsInt();
      })) {
    return;
  }
  const int rank = static_cast<int>(stage.stage.axes.size());
  for (int axis = 0; axis < rank; ++axis) {
    stage.loops[axis].kind = reads[0].arg(axis) == lanes ? LoopKind::kVectorized
                                                         : LoopKind::kUnrolled;
    stage.loops[axis].marked_by = stage.compute_at.step;
  }
  std::ranges::stable_sort(stage.order, {},
                           [&](int loop) { return stage.loops[loop].kind; });
}

absl::Status RootStep(const StepCall& call) {
  PlannedStage& stage = call.StageAt(0);
  stage.compute_at = {};
  stage.store_at = {};
  return absl::OkStatus();
}

absl::Status ComputeAtStep(const StepCall& call) {
  return Place(call, &PlannedStage::compute_at);
}

absl::Status StoreAtStep(const StepCall& call) {
  return Place(call, &PlannedStage::store_at);
}

absl::Status ComputeWithStep(const StepCall& call) {
  const LoopHandle own = call.LoopAt(0);
  const LoopHandle other = call.LoopAt(1);
  ABSL_RETURN_IF_ERROR(RequireOneNest(call, *own.stage));
  ABSL_RETURN_IF_ERROR(RequireOneNest(call, *other.stage));
  for (const PlannedStage* leader = other.stage; leader != nullptr;
       leader = call.plan.Owner(leader->compute_with.loop)) {
    if (leader == own.stage) {
      return call.Refuse("`", leader->name(), "` would follow itself");
    }
  }
  if (own.position != other.position) {
    return call.Refuse("`", call.Word(0), "` is inside ", own.position,
                       " loops of its stage, but `", call.Word(1), "` inside ",
                       other.position);
  }
  own.stage->compute_with = {call.Word(1), call.step};
  own.stage->shared_loops = own.position + 1;
  return absl::OkStatus();
}

absl::Status LayoutStep(const StepCall& call) {
  PlannedStage& stage = call.StageAt(0);
  ABSL_RETURN_IF_ERROR(RequireIntermediate(call, stage));
  std::vector<int> wanted = stage.order;
  std::erase_if(wanted, [&](int loop) { return stage.loops[loop].domain; });
  std::vector<int> layout;
  for (size_t i = 1; i < call.step.operands.size(); ++i) {
    const LoopHandle handle = call.LoopAt(i);
    layout.push_back(handle.stage == &stage ? handle.id() : -1);
  }
  if (!std::ranges::is_permutation(layout, wanted)) {
    std::string names;
    for (const int loop : wanted) names += " " + stage.loops[loop].name;
    return call.Refuse("a layout lists each of these loops once:", names);
  }
  stage.layout = layout;
  return absl::OkStatus();
}

absl::Status StoreInStep(const StepCall& call) {
  PlannedStage& stage = call.StageAt(0);
  ABSL_RETURN_IF_ERROR(RequireIntermediate(call, stage));
  const std::string other = call.plan.gpu ? "shared" : "scratch";
  if (call.Word(1) == "register") {
    stage.memory = Memory::kRegister;
  } else if (call.Word(1) == other) {
    stage.memory = call.plan.gpu ? Memory::kShared : Memory::kScratch;
  } else {
    return call.Refuse("expected `register` or `", other, "`");
  }
  return absl::OkStatus();
}

absl::Status PrefetchStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  ABSL_RETURN_IF_ERROR(RequireOneNest(call, *handle.stage));
  if (std::ranges::count(handle.stage->reads(), call.Word(1), &Expr::name) ==
      0) {
    return call.Refuse("`", handle.stage->name(), "` does not read `",
                       call.Word(1), "`");
  }
  handle.stage->prefetches.push_back(
      {call.Word(0), call.Word(1), call.Number(2)});
  return absl::OkStatus();
}

}  // namespace kiln
