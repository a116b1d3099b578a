// Cuts one axis of a stage into blocks that lie along a new axis.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/schedule/steps.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// `list` with its entry at `axis` replaced by two.
std::vector<Expr> WithPair(std::vector<Expr> list, size_t axis, Expr outer,
                           Expr inner) {
  list[axis] = inner;
  list.insert(list.begin() + static_cast<int>(axis), outer);
  return list;
}

// Axes for `shape` with `axis` in blocks of `length`, and the position in
// `shape` that they stand for.
struct Stacked {
  Stacked(std::vector<Expr> shape, size_t axis, int64_t length) {
    const Expr blocks = CeilDiv(shape[axis], length);
    for (const Expr extent :
         WithPair(std::move(shape), axis, blocks, Index(length))) {
      axes.push_back(Var(absl::StrCat("i", axes.size()), extent));
    }
    position = axes;
    position[axis] = axes[axis] * length + axes[axis + 1];
    position.erase(position.begin() + static_cast<int>(axis) + 1);
  }

  std::vector<Expr> axes;
  std::vector<Expr> position;
};

}  // namespace

absl::Status StackStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  const Stage whole = handle.stage->stage;
  const int64_t length = call.Number(1);
  const std::string& name = call.step.results[0];
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*handle.stage));
  if (whole.kind != StageKind::kReduce || whole.results.size() != 1 ||
      !handle.stage->finish.empty() || handle.loop().domain) {
    return call.Refuse("`", call.Word(0),
                       "` is not an axis of a plain reduction");
  }
  const auto axis = static_cast<size_t>(handle.id());
  const Expr var = whole.axes[axis];
  if (Mod(var.arg(0), length) != Index(0)) {
    return call.Refuse("its extent is not a multiple of ", length);
  }

  // A tile's part of an operand is then a box too.
  const Stacked own(whole.shape(), axis, length);
  std::vector<Stage> views;
  Substitution changes = Zip(whole.axes, own.position);
  for (const Expr read : whole.reads()) {
    const Tensor tensor = *call.plan.FindTensor(read.name());
    const auto at = static_cast<size_t>(std::ranges::find(read.args(), var) -
                                        read.args().begin());
    if (at == read.args().size() || tensor.shape[at] != var.arg(0)) continue;
    const std::string view = absl::StrCat(name, "_operand", views.size());
    if (call.plan.FindTensor(view)) {
      return call.Refuse("the name `", view, "` is already in use");
    }
    const Stacked stacked(tensor.shape, at, length);
    views.push_back({.results = {view},
                     .axes = stacked.axes,
                     .values = {tensor.At(stacked.position)}});
    changes.emplace_back(read,
                         Read(view, tensor.type,
                              WithPair(Substitute(read.args(), changes), at,
                                       own.axes[axis], own.axes[axis + 1])));
  }
  Stage blocks = whole.Map([&](Expr e) { return Substitute(e, changes); });
  blocks.results = {name};
  blocks.axes = own.axes;

  *handle.stage = PlannedStage::Of(
      {.results = whole.results,
       .axes = whole.axes,
       .values = {blocks.result().At(WithPair(
           whole.axes, axis, FloorDiv(var, length), Mod(var, length)))}});
  views.push_back(std::move(blocks));
  for (Stage& stage : views) {
    call.Insert(std::move(stage), *call.plan.Producer(whole.name()));
  }
  return absl::OkStatus();
}

}  // namespace kiln
