// Steps that add a map, which holds a copy of something that a stage reads or
// writes.

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/schedule/steps.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// `reader` is a Stage or a PlannedStage.
bool Reads(const auto& reader, const std::string& tensor) {
  return std::ranges::count(reader.reads(), tensor, &Expr::name) > 0;
}

Stage CopyOf(const Tensor& source, const std::string& name) {
  Stage copy = {.results = {name}};
  for (int i = 0; i < source.rank(); ++i) {
    copy.axes.push_back(Var(absl::StrCat("i", i), source.shape[i]));
  }
  copy.values = {source.At(copy.axes)};
  return copy;
}

// Makes a stage read a copy of a tensor, stored as `type`, which holds every
// value.
absl::Status ReadCopy(const StepCall& call, DType type) {
  PlannedStage& reader = call.StageAt(0);
  const Tensor source = *call.plan.FindTensor(call.Word(1));
  if (!Reads(reader, source.name)) {
    return call.Refuse("`", reader.name(), "` does not read `", source.name,
                       "`");
  }
  Stage copy = CopyOf(source, call.step.results[0]);
  copy.values = {Cast(type, copy.values[0])};
  const auto redirect = [&](Expr root) {
    return Rewrite(root, [&](Expr e) {
      // Narrowing the copy and widening it again changes nothing.
      if (e.Is(Op::kCast) && e.type() == type && e.arg(0).Is(Op::kCast) &&
          e.arg(0).type() == source.type && e.arg(0).arg(0).Is(Op::kRead) &&
          e.arg(0).arg(0).name() == copy.name()) {
        return e.arg(0).arg(0);
      }
      if (!e.Is(Op::kRead) || e.name() != source.name) return e;
      return Cast(e.type(), Read(copy.name(), type, e.args()));
    });
  };
  // An epilogue runs after the reduction's loops, where the copy may be placed.
  if (Reads(reader.stage, source.name)) {
    reader.stage = reader.stage.Map(redirect);
  } else {
    reader.Map(redirect);
  }
  call.Insert(std::move(copy), reader);
  return absl::OkStatus();
}

// A map that holds `factor` for every value of those of `vars` that it uses,
// and the read of it that stands for `factor`. Its axes keep the order that
// they have in the first tensor read.
std::pair<Stage, Expr> Tabulate(const Plan& plan, Expr factor,
                                std::vector<Expr> vars,
                                const std::string& name) {
  if (const std::vector<Expr> reads = Collect(factor, Op::kRead);
      !reads.empty()) {
    const std::vector<Expr>& indices = reads[0].args();
    std::ranges::stable_sort(vars, {}, [&](Expr var) {
      return std::ranges::find_if(indices,
                                  [&](Expr i) { return Uses(i, var); });
    });
  }
  // Past the end of a domain that depends on the axes, a read may stray.
  const Expr guarded = Rewrite(factor, [&](Expr e) {
    if (!e.Is(Op::kRead)) return e;
    const std::vector<Expr> shape = plan.FindTensor(e.name())->shape;
    Expr inside = Bool(true);
    for (size_t i = 0; i < shape.size(); ++i) {
      inside = And(inside, And(Le(0, e.arg(i)), Lt(e.arg(i), shape[i])));
    }
    return Select(inside, e, Like(e, 0));
  });
  Stage map = {.results = {name}};
  std::vector<Expr> used;
  for (const Expr var : vars) {
    if (!Uses(factor, var)) continue;
    map.axes.push_back(Var(absl::StrCat("i", used.size()), var.arg(0)));
    used.push_back(var);
  }
  map.values = {Substitute(guarded, Zip(used, map.axes))};
  return {std::move(map), Read(name, factor.type(), std::move(used))};
}

}  // namespace

absl::Status CacheStep(const StepCall& call) {
  return ReadCopy(call, call.plan.FindTensor(call.Word(1))->type);
}

absl::Status RelayStep(const StepCall& call) {
  Plan& plan = call.plan;
  const Tensor outer = *plan.FindTensor(call.Word(0));
  const std::string& own = call.step.results[0];
  const PlannedStage* producer = plan.Producer(outer.name);
  const auto reads_it = [&](const PlannedStage& stage) {
    return Reads(stage, outer.name);
  };
  const auto first = std::ranges::find_if(plan.stages, reads_it);
  if (producer != nullptr ? !plan.IsOutput(outer.name)
                          : first == plan.stages.end()) {
    return call.Refuse("`", outer.name,
                       "` is neither an output of the task nor an input that "
                       "is still read");
  }
  if (producer != nullptr) {
    ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*producer));
  }
  for (PlannedStage& stage : plan.stages) {
    stage.Map([&](Expr root) {
      return Rewrite(root, [&](Expr e) {
        return e.Is(Op::kRead) && e.name() == outer.name
                   ? Read(own, e.type(), e.args())
                   : e;
      });
    });
  }
  auto place = first;
  if (producer != nullptr) {
    place = plan.stages.begin() + (producer - plan.stages.data());
    std::ranges::replace(place->stage.results, outer.name, own);
    for (PlannedLoop& loop : place->loops) {
      if (loop.name.starts_with(outer.name + ".")) {
        loop.name.replace(0, outer.name.size(), own);
      }
    }
    ++place;
  }
  const Tensor source = {producer != nullptr ? own : outer.name, outer.type,
                         outer.shape};
  plan.stages
      .insert(place, PlannedStage::Of(CopyOf(
                         source, producer != nullptr ? outer.name : own)))
      ->scheduled = true;
  return absl::OkStatus();
}

absl::Status WidenStep(const StepCall& call) {
  if (!IsHalf(call.plan.FindTensor(call.Word(1))->type)) {
    return call.Refuse("`", call.Word(1), "` is not f16 or bf16");
  }
  return ReadCopy(call, DType::kF32);
}

absl::Status FactorsStep(const StepCall& call) {
  const Stage stage = call.StageAt(0).stage;
  if (stage.kind != StageKind::kReduce || stage.values.size() != 1 ||
      !stage.values[0].Is(Op::kMul) ||
      !Collect(stage.values[0], Op::kCheckedIndex).empty()) {
    return call.Refuse("`", stage.name(),
                       "` must fold one product, with no index from data");
  }
  std::vector<Expr> factors = stage.values[0].args();
  for (size_t i = 0; i < factors.size(); ++i) {
    const Expr wide = factors[i];
    const bool widens =
        wide.Is(Op::kCast) && wide.arg(0).type() != DType::kIndex;
    auto [map, read] = Tabulate(call.plan, widens ? wide.arg(0) : wide,
                                stage.vars(), call.step.results[i]);
    factors[i] = Cast(wide.type(), read);
    call.Insert(std::move(map), call.StageAt(0));
  }
  call.StageAt(0).stage.values = {factors[0] * factors[1]};
  return absl::OkStatus();
}

}  // namespace kiln
