#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/schedule/plan.h"
#include "ir/schedule/steps.h"
#include "ir/stage.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// The list with a 1 at `axis - 1`, and the product of the two at `axis`.
std::vector<Expr> Merged(std::vector<Expr> shape, size_t axis) {
  shape[axis] = shape[axis - 1] * shape[axis];
  shape[axis - 1] = Index(1);
  return shape;
}

void MergeAxes(PlannedStage& planned, size_t axis) {
  std::vector<Expr>& axes = planned.stage.axes;
  const Expr outer = axes[axis - 1];
  const Expr inner = axes[axis];
  const Expr both = Var(inner.name(), outer.arg(0) * inner.arg(0));
  axes[axis - 1] = Var(outer.name(), Index(1));
  axes[axis] = both;
  const Substitution parts = {{outer, FloorDiv(both, inner.arg(0))},
                              {inner, Mod(both, inner.arg(0))}};
  planned.Map([&](Expr e) { return Substitute(e, parts); });
}

}  // namespace

absl::Status MergeStep(const StepCall& call) {
  Plan& plan = call.plan;
  const Tensor tensor = *plan.FindTensor(call.Word(0));
  if (call.Number(1) >= tensor.rank()) {
    return call.Refuse("`", tensor.name, "` has no axis ", call.Number(1));
  }
  const auto axis = static_cast<size_t>(call.Number(1));
  std::vector<std::string> names = {tensor.name};
  if (const PlannedStage* producer = plan.Producer(tensor.name)) {
    const Stage& stage = producer->stage;
    if (stage.kind != StageKind::kMap && stage.kind != StageKind::kReduce) {
      return call.Refuse("`", stage.name(), "` is no map or reduction");
    }
    ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*producer));
    names = stage.results;
    MergeAxes(call.StageAt(0), axis);
  } else if (absl::c_any_of(plan.task->inputs, [&](const TaskInput& input) {
               return input.constant && input.tensor.name == tensor.name;
             })) {
    return call.Refuse("`", tensor.name, "` is a constant");
  } else {
    plan.input_shapes[tensor.name] = Merged(tensor.shape, axis);
  }

  const auto reshape = [&](Expr e) {
    if (!e.Is(Op::kRead) || !absl::c_linear_search(names, e.name())) return e;
    std::vector<Expr> at = e.args();
    at[axis] = at[axis - 1] * tensor.shape[axis] + at[axis];
    at[axis - 1] = Index(0);
    return Read(e.name(), e.type(), at);
  };
  for (PlannedStage& reader : plan.stages) {
    reader.Map([&](Expr root) { return Rewrite(root, reshape); });
  }
  return absl::OkStatus();
}

}  // namespace kiln
