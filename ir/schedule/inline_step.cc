// Puts the formula of a stage into its readers.

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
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
    const bool map = stage.stage.kind == StageKind::kMap;
    for (Expr& value : map ? stage.stage.values : stage.finish) {
      value = Rounded(value);
    }
  }
}

}  // namespace kiln
