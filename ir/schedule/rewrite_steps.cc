// Steps that map stages to stages.

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/keep_checks.h"
#include "ir/schedule/steps.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Which of the results of `stage` the node `e` reads, or -1.
int ResultRead(Expr e, const Stage& stage) {
  if (!e.Is(Op::kRead)) return -1;
  const auto it = std::ranges::find(stage.results, e.name());
  return it == stage.results.end()
             ? -1
             : static_cast<int>(it - stage.results.begin());
}

std::vector<Expr> ReadsOf(const PlannedStage& reader, const Stage& producer) {
  std::vector<Expr> reads = reader.reads();
  std::erase_if(reads, [&](Expr e) { return ResultRead(e, producer) < 0; });
  return reads;
}

void Remove(Plan& plan, const PlannedStage& stage) {
  plan.stages.erase(plan.stages.begin() + (&stage - plan.stages.data()));
}

// `value`, with any product that it ends in kept from fusing with a later sum.
// Adding minus zero changes no number, but is the one sum that it may fuse
// with.
Expr Rounded(Expr value) {
  if (!IsFloat(value.type())) return value;
  switch (value.op()) {
    case Op::kMul:
      return Fma(value.arg(0), value.arg(1), Like(value, -0.0));
    case Op::kNeg:
      return -Rounded(value.arg(0));
    case Op::kSelect:
      return Select(value.arg(0), Rounded(value.arg(1)), Rounded(value.arg(2)));
    default:
      return value;
  }
}

void InlineMap(Plan& plan, const PlannedStage& map) {
  const std::vector<const PlannedStage*> readers = plan.Readers(map);
  Stage formula = map.stage;
  // Every copy must give the same bits, or t - max(t) would not be 0 at the
  // top.
  if (readers.size() > 1 ||
      (readers.size() == 1 && !readers[0]->finish.empty())) {
    for (Expr& value : formula.values) value = Rounded(value);
  }
  for (const PlannedStage* reader : readers) {
    plan.stages[reader - plan.stages.data()].Map([&](Expr root) {
      return Rewrite(root, [&](Expr e) {
        const int result = ResultRead(e, map.stage);
        return result < 0 ? e
                          : KeepChecks(e, ValuesAt(formula, e.args())[result]);
      });
    });
  }
  Remove(plan, map);
}

// Makes `map` run the reduction itself. Reads at several places become a tuple.
absl::Status InlineReduction(const StepCall& call, const PlannedStage& producer,
                             PlannedStage& map) {
  const Stage& fold = producer.stage;
  std::vector<std::vector<Expr>> places;
  for (const Expr read : ReadsOf(map, fold)) {
    if (!IsInRange(read, fold.shape()) ||
        std::ranges::any_of(read.args(),
                            [](Expr i) { return i.node().reads_memory; })) {
      return call.Refuse("`", map.name(), "` reads it at `", ToString(read),
                         "`, which is not always one of its elements");
    }
    if (std::ranges::count(places, read.args()) == 0) {
      places.push_back(read.args());
    }
  }

  Stage merged = map.stage;
  merged.kind = StageKind::kReduce;
  merged.values.clear();
  Substitution folded;
  for (const std::vector<Expr>& place : places) {
    const Substitution at = Zip(fold.axes, place);
    std::vector<DomainAxis> domain = fold.domain;
    for (DomainAxis& axis : domain) axis.extent = Substitute(axis.extent, at);
    if (!merged.values.empty() && domain != merged.domain) {
      return call.Refuse("its extents differ between the elements that `",
                         map.name(), "` reads");
    }
    merged.domain = domain;
    std::vector<Expr> left;
    std::vector<Expr> right;
    for (const Expr value : Substitute(fold.values, at)) {
      const int slot = static_cast<int>(merged.values.size());
      left.push_back(Left(slot, value.type()));
      right.push_back(Right(slot, value.type()));
      merged.values.push_back(value);
    }
    const std::vector<Expr> combined = fold.combiner(left, right);
    Substitution slots = at;
    for (int i = 0; i < std::ssize(left); ++i) {
      merged.combiner.identity.push_back(fold.combiner.identity[i]);
      merged.combiner.combine.push_back(combined[i]);
      slots.emplace_back(Left(i, left[i].type()), left[i]);
    }
    const std::vector<Expr> results =
        producer.finish.empty() ? left : Substitute(producer.finish, slots);
    for (size_t i = 0; i < results.size(); ++i) {
      folded.emplace_back(Read(fold.results[i], results[i].type(), place),
                          results[i]);
    }
  }
  map.finish = Substitute(map.stage.values, folded);
  map.stage = std::move(merged);
  for (size_t i = fold.axes.size(); i < producer.loops.size(); ++i) {
    map.order.push_back(static_cast<int>(map.loops.size()));
    map.loops.push_back(producer.loops[i]);
  }
  map.scheduled = true;
  map.inlined_by = call.step;
  Remove(call.plan, producer);
  return absl::OkStatus();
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
  if (std::ranges::count(reader.reads(), source.name, &Expr::name) == 0) {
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
  if (std::ranges::count(reader.stage.reads(), source.name, &Expr::name) > 0) {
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

bool InliningRepeatsNoWork(const Plan& plan, const PlannedStage& map) {
  if (std::ranges::all_of(map.stage.values, [](Expr value) {
        return value.Is(Op::kRead) || value.Is(Op::kConstant);
      })) {
    return true;
  }
  const std::vector<const PlannedStage*> readers = plan.Readers(map);
  if (readers.size() != 1 || ReadsOf(*readers[0], map.stage).size() != 1) {
    return false;
  }
  const Stage& reader = readers[0]->stage;
  const bool in_fold = std::ranges::any_of(
      reader.reads(), [&](Expr e) { return ResultRead(e, map.stage) >= 0; });
  return Points(in_fold ? reader : Stage{.axes = reader.axes}) <=
         Points(map.stage);
}

}  // namespace

absl::Status InlineStep(const StepCall& call) {
  const PlannedStage& stage = call.StageAt(0);
  if (call.plan.HasOutput(stage)) {
    return call.Refuse("`", stage.name(), "` is an output of the task");
  }
  if (std::ranges::count(call.plan.must_be_finite, stage.name()) > 0) {
    return call.Refuse("`", stage.name(), "` is checked once the task has run");
  }
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(stage));
  if (stage.stage.kind == StageKind::kMap) {
    InlineMap(call.plan, stage);
    return absl::OkStatus();
  }
  const std::vector<const PlannedStage*> readers = call.plan.Readers(stage);
  if (stage.stage.kind != StageKind::kReduce || readers.size() != 1 ||
      readers[0]->stage.kind != StageKind::kMap) {
    return call.Refuse(
        "only a map can be inlined, or a reduction whose one reader is a map");
  }
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*readers[0]));
  return InlineReduction(
      call, stage, call.plan.stages[readers[0] - call.plan.stages.data()]);
}

void InlineUnscheduled(Plan& plan) {
  for (size_t i = plan.stages.size(); i-- > 0;) {
    const PlannedStage& stage = plan.stages[i];
    if (plan.HasOutput(stage)) continue;
    if (plan.Readers(stage).empty() && !stage.scheduled) {
      Remove(plan, stage);
    } else if (!stage.scheduled && stage.stage.kind == StageKind::kMap &&
               InliningRepeatsNoWork(plan, stage)) {
      InlineMap(plan, stage);
    }
  }
  // A GPU's compiler would otherwise fuse a product that it also holds in a
  // register.
  for (PlannedStage& stage : plan.stages) {
    if (!plan.gpu || plan.Readers(stage).size() < 2) continue;
    for (Expr& value : stage.stage.kind == StageKind::kMap ? stage.stage.values
                                                           : stage.finish)
      value = Rounded(value);
  }
}

absl::Status CacheStep(const StepCall& call) {
  return ReadCopy(call, call.plan.FindTensor(call.Word(1))->type);
}

absl::Status RelayStep(const StepCall& call) {
  Plan& plan = call.plan;
  const Tensor outer = *plan.FindTensor(call.Word(0));
  const std::string& own = call.step.results[0];
  const PlannedStage* producer = plan.Producer(outer.name);
  const auto reads_it = [&](const PlannedStage& stage) {
    return std::ranges::count(stage.reads(), outer.name, &Expr::name) > 0;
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

void Chunk(const StepCall& call, const std::string& stage, size_t axis,
           int64_t length, const std::string& name) {
  PlannedStage& planned = call.Claim(stage);
  Stage& total = planned.stage;
  const size_t rank = total.axes.size();
  const DomainAxis divided = total.domain[axis];
  const Expr chunks = CeilDiv(divided.var.arg(0), length);
  const Expr chunk = Var("i0", chunks);
  const Expr within = Var(divided.var.name(), Min(divided.var.arg(0), length));
  Stage partial = total;
  partial.axes = {chunk};
  Substitution renamed = {{divided.var, chunk * length + within}};
  for (size_t i = 0; i < rank; ++i) {
    partial.axes.push_back(Var(absl::StrCat("i", i + 1), total.axes[i].arg(0)));
    renamed.emplace_back(total.axes[i], partial.axes.back());
  }
  partial = partial.Map([&](Expr e) { return Substitute(e, renamed); });
  DomainAxis& part = partial.domain[axis];
  part = {within, Min(part.extent - chunk * length, within.arg(0))};

  const Expr across = Var(divided.var.name(), chunks);
  std::vector<Expr> place = total.axes;
  place.insert(place.begin(), across);
  partial.results.clear();
  for (size_t i = 0; i < total.values.size(); ++i) {
    partial.results.push_back(i == 0 ? name : absl::StrCat(name, ".", i));
    total.values[i] = Read(partial.results[i], total.values[i].type(), place);
  }
  // Chunks past a bound from data are neither computed nor combined.
  total.domain = {{across, divided.extent.node().reads_memory
                               ? CeilDiv(divided.extent, length)
                               : chunks}};
  planned.loops[rank] = planned.loops[rank + axis];
  planned.loops.erase(planned.loops.begin() + static_cast<int>(rank) + 1,
                      planned.loops.end());
  planned.order.resize(rank + 1);
  call.Insert(std::move(partial), planned);
}

absl::Status RfactorStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  const Stage& stage = handle.stage->stage;
  if (stage.kind != StageKind::kReduce || !handle.loop().domain) {
    return call.Refuse("`", call.Word(0), "` is not a reduction loop");
  }
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*handle.stage));
  Chunk(call, stage.name(), handle.id() - stage.axes.size(), call.Number(1),
        call.step.results[0]);
  return absl::OkStatus();
}

}  // namespace kiln
