// Steps that change the loops of one stage.

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/schedule/steps.h"

namespace kiln {
namespace {

// The stage's variables that `loop` was made from, by their numbers.
std::vector<int> SourcesOf(const PlannedStage& stage, int loop) {
  for (const LoopRelation& relation : stage.relations) {
    if (relation.factor > 0 &&
        (relation.outer == loop || relation.inner == loop)) {
      return SourcesOf(stage, relation.whole);
    }
    if (relation.factor == 0 && relation.whole == loop) {
      std::vector<int> all = SourcesOf(stage, relation.outer);
      for (const int source : SourcesOf(stage, relation.inner)) {
        all.push_back(source);
      }
      return all;
    }
  }
  return {loop};
}

// Whether the turns of `loop` must run one after another, in order. Those of a
// scatter need not where each writes its own slice.
bool IsOrdered(const PlannedStage& planned, int loop) {
  const Stage& stage = planned.stage;
  const std::vector<Expr> vars = stage.vars();
  return std::ranges::any_of(SourcesOf(planned, loop), [&](int source) {
    if (stage.kind == StageKind::kScatter) {
      return planned.loops[source].domain &&
             std::ranges::count(stage.positions, vars[source]) == 0;
    }
    return (stage.kind == StageKind::kScan || stage.kind == StageKind::kSort) &&
           source == stage.along;
  });
}

absl::Status RequireUnordered(const StepCall& call, const LoopHandle& handle) {
  if (!IsOrdered(*handle.stage, handle.id())) return absl::OkStatus();
  return call.Refuse("each turn of `", handle.loop().name,
                     "` depends on the turns before it");
}

absl::Status RequireIndependent(const StepCall& call,
                                const LoopHandle& handle) {
  if (handle.loop().domain && handle.stage->stage.kind == StageKind::kReduce) {
    return call.Refuse("`", handle.loop().name,
                       "` is a reduction loop; `rfactor` can divide it into "
                       "independent chunks");
  }
  return RequireUnordered(call, handle);
}

int AddLoop(PlannedStage& stage, const std::string& name, bool domain) {
  stage.loops.push_back({.name = name, .domain = domain});
  return static_cast<int>(stage.loops.size()) - 1;
}

}  // namespace

absl::Status Mark(const StepCall& call, const LoopHandle& handle, LoopKind kind,
                  const std::string& intrinsic) {
  PlannedLoop& loop = handle.loop();
  if (loop.IsMarked()) {
    return call.Refuse("`", loop.name, "` already has `",
                       ToString(loop.marked_by), "`");
  }
  loop.kind = kind;
  loop.intrinsic = intrinsic;
  loop.marked_by = call.step;
  return absl::OkStatus();
}

absl::Status SplitStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  ABSL_RETURN_IF_ERROR(call.RequireFree(handle));
  PlannedStage& stage = *handle.stage;
  // Once only, so that the parts' numbers are in the order of their nesting.
  if (stage.stage.kind != StageKind::kScan ||
      handle.id() != stage.stage.along) {
    ABSL_RETURN_IF_ERROR(RequireUnordered(call, handle));
  }
  const bool domain = handle.loop().domain;
  const int outer = AddLoop(stage, call.step.results[0], domain);
  const int inner = AddLoop(stage, call.step.results[1], domain);
  stage.relations.push_back({handle.id(), outer, inner, call.Number(1)});
  stage.order[handle.position] = inner;
  stage.order.insert(stage.order.begin() + handle.position, outer);
  return absl::OkStatus();
}

absl::Status FuseStep(const StepCall& call) {
  const LoopHandle outer = call.LoopAt(0);
  const LoopHandle inner = call.LoopAt(1);
  if (outer.stage != inner.stage || inner.position != outer.position + 1) {
    return call.Refuse("`", inner.loop().name, "` is not directly inside `",
                       outer.loop().name, "`");
  }
  if (outer.loop().domain != inner.loop().domain) {
    return call.Refuse("one is a reduction loop and the other is not");
  }
  for (const LoopHandle& handle : {outer, inner}) {
    ABSL_RETURN_IF_ERROR(call.RequireFree(handle));
    ABSL_RETURN_IF_ERROR(RequireUnordered(call, handle));
  }
  PlannedStage& stage = *outer.stage;
  const int whole = AddLoop(stage, call.step.results[0], outer.loop().domain);
  stage.relations.push_back({whole, outer.id(), inner.id(), 0});
  stage.order[outer.position] = whole;
  stage.order.erase(stage.order.begin() + inner.position);
  return absl::OkStatus();
}

absl::Status ReorderStep(const StepCall& call) {
  PlannedStage& stage = *call.LoopAt(0).stage;
  std::vector<int> positions;
  std::vector<int> loops;
  for (size_t i = 0; i < call.step.operands.size(); ++i) {
    const LoopHandle handle = call.LoopAt(i);
    if (handle.stage != &stage) {
      return call.Refuse("`", call.Word(i), "` is not a loop of `",
                         stage.name(), "`");
    }
    if (std::ranges::count(loops, handle.id()) > 0) {
      return call.Refuse("`", call.Word(i), "` is listed twice");
    }
    positions.push_back(handle.position);
    loops.push_back(handle.id());
  }
  std::ranges::sort(positions);
  std::vector<int> order = stage.order;
  for (size_t i = 0; i < loops.size(); ++i) order[positions[i]] = loops[i];

  int shared = stage.shared_loops;
  for (const PlannedStage& other : call.plan.stages) {
    shared = std::max(shared, stage.PositionOf(other.compute_with.loop) + 1);
  }
  if (!std::equal(order.begin(), order.begin() + shared, stage.order.begin())) {
    return call.Refuse("`compute_with` has fixed the outer loops of `",
                       stage.name(), "`, and must come after this step");
  }
  std::vector<int> ordered = order;
  std::erase_if(ordered, [&](int loop) { return !IsOrdered(stage, loop); });
  if (!std::ranges::is_sorted(ordered)) {
    return call.Refuse("the updates of `", stage.name(),
                       "` must keep their order");
  }
  stage.order = order;
  return absl::OkStatus();
}

absl::Status UnrollStep(const StepCall& call) {
  return Mark(call, call.LoopAt(0), LoopKind::kUnrolled);
}

absl::Status VectorizeStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  if (!IsAssociativeScan(handle.stage->stage)) {
    ABSL_RETURN_IF_ERROR(RequireUnordered(call, handle));
  }
  return Mark(call, handle, LoopKind::kVectorized);
}

absl::Status ParallelStep(const StepCall& call) {
  if (call.plan.gpu) return call.Refuse("a CUDA schedule uses `bind` instead");
  const LoopHandle handle = call.LoopAt(0);
  ABSL_RETURN_IF_ERROR(RequireIndependent(call, handle));
  return Mark(call, handle, LoopKind::kParallel);
}

absl::Status BindStep(const StepCall& call) {
  if (!call.plan.gpu) {
    return call.Refuse("a CPU schedule uses `parallel` instead");
  }
  const LoopHandle handle = call.LoopAt(0);
  // Threads can combine their parts of a reduction, but blocks cannot.
  ABSL_RETURN_IF_ERROR(call.Word(1).starts_with("thread")
                           ? RequireUnordered(call, handle)
                           : RequireIndependent(call, handle));
  for (const LoopKind kind :
       {LoopKind::kBlockX, LoopKind::kBlockY, LoopKind::kBlockZ,
        LoopKind::kThreadX, LoopKind::kThreadY, LoopKind::kThreadZ}) {
    if (Name(kind) != call.Word(1)) continue;
    const PlannedStage& stage = *handle.stage;
    for (const int other : stage.order) {
      const PlannedLoop& loop = stage.loops[other];
      if (loop.kind == kind && (stage.stage.kind != StageKind::kScatter ||
                                loop.domain == handle.loop().domain)) {
        return call.Refuse("`", loop.name, "` is already bound to ",
                           Name(kind));
      }
    }
    return Mark(call, handle, kind);
  }
  return call.Refuse("expected block.x to block.z, or thread.x to thread.z");
}

absl::Status TensorizeStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  const Stage& stage = handle.stage->stage;
  if (call.Word(1) == "mma" || call.Word(1) == "wgmma") return MatrixStep(call);
  if (call.Word(1) == "tma") return BoxStep(call);
  if (call.Word(1) != "dot") {
    return call.Refuse("the instructions are `dot`, `mma`, `wgmma` and `tma`");
  }
  if (!handle.loop().domain || !IsDotProduct(stage)) {
    return call.Refuse(
        "`dot` needs a loop of an i32 sum of products of u8, i8 or i16 values");
  }
  return Mark(call, handle, LoopKind::kSerial, call.Word(1));
}

void SinkVectorizedAxes(Plan& plan) {
  for (PlannedStage& planned : plan.stages) {
    const bool shares_loops =
        planned.compute_with ||
        std::ranges::any_of(plan.stages, [&](const PlannedStage& other) {
          return planned.PositionOf(other.compute_with.loop) >= 0;
        });
    if (planned.stage.kind != StageKind::kReduce || shares_loops) continue;
    for (size_t i = 1; i < planned.order.size(); ++i) {
      const PlannedLoop& outer = planned.loops[planned.order[i - 1]];
      const PlannedLoop& inner = planned.loops[planned.order[i]];
      if (outer.kind == LoopKind::kVectorized && !outer.domain &&
          inner.domain && inner.intrinsic.empty()) {
        std::swap(planned.order[i - 1], planned.order[i]);
      }
    }
  }
}

absl::Status CheckLoopOrder(const Plan& plan, const PlannedStage& planned) {
  const Stage& stage = planned.stage;
  for (auto it = planned.order.begin(); it != planned.order.end(); ++it) {
    const PlannedLoop& loop = planned.loops[*it];
    // A scatter is two nests: one over its axes, then one over its domain.
    const auto in_same_nest = [&](int other) {
      return stage.kind != StageKind::kScatter ||
             planned.loops[other].domain == loop.domain;
    };
    const auto refuse = [&](const std::string& reason) {
      return plan.Refuse(loop.marked_by, reason);
    };
    const auto inner =
        std::find_if(it + 1, planned.order.end(), [&](int other) {
          return in_same_nest(other) &&
                 (planned.loops[other].intrinsic.empty() || loop.domain);
        });
    if (inner != planned.order.end() &&
        (loop.kind == LoopKind::kVectorized || !loop.intrinsic.empty())) {
      return refuse(absl::StrCat("it must be the innermost loop, but `",
                                 planned.loops[*inner].name, "` is inside it"));
    }
    if (loop.kind == LoopKind::kVectorized && stage.kind == StageKind::kSort) {
      return refuse("a sort cannot be vectorized");
    }
    if (!loop.intrinsic.empty() && !IsDotProduct(stage)) {
      return refuse("inlining has changed the product");
    }
    if (loop.kind == LoopKind::kParallel &&
        std::any_of(planned.order.begin(), it, in_same_nest)) {
      return refuse("it must be the outermost loop; `fuse` joins loops");
    }
    if ((loop.kind == LoopKind::kParallel || IsBlock(loop.kind)) &&
        planned.compute_at) {
      return refuse(absl::StrCat("`", planned.name(), "` is computed inside `",
                                 planned.compute_at.loop, "`"));
    }
  }
  return absl::OkStatus();
}

}  // namespace kiln
