// Rewrites sums of exp(s - max(s)) so that they need only the maximum of one
// chunk at a time, and rescale what they have when a greater one comes.

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/schedule/steps.h"
#include "ir/visit.h"

namespace kiln {
namespace {

bool IsMaximum(const PlannedStage& planned) {
  const Stage& stage = planned.stage;
  if (stage.kind != StageKind::kReduce || stage.domain.size() != 1 ||
      stage.values.size() != 1 || !planned.finish.empty()) {
    return false;
  }
  const DType type = stage.values[0].type();
  const Expr a = Left(0, type);
  const Expr b = Right(0, type);
  return stage.combiner.combine[0] == Max(a, b) ||
         stage.combiner.combine[0] == Select(Lt(a, b), b, a);
}

// The read of `weights` that each term of the sum `reader` is proportional to,
// if its one reduction loop runs along `axis` of that.
Expr WeightIn(const PlannedStage& reader, const Stage& weights, int axis) {
  const Stage& stage = reader.stage;
  std::vector<Expr> reads = reader.reads();
  std::erase_if(reads,
                [&](Expr read) { return read.name() != weights.name(); });
  const Expr term = stage.values[0];
  if (stage.kind != StageKind::kReduce || stage.domain.size() != 1 ||
      !reader.finish.empty() || reads.size() != 1 ||
      stage.combiner != Combiner::Of(Op::kAdd, term.type())) {
    return {};
  }
  const Expr var = stage.domain[0].var;
  const Expr read = reads[0];
  const auto reads_weights = [&](Expr e) {
    return std::ranges::count(Collect(e, Op::kRead), read) > 0;
  };
  const bool linear =
      term == read ||
      (term.Is(Op::kMul) && std::ranges::count(term.args(), read) == 1 &&
       std::ranges::count_if(term.args(), reads_weights) == 1);
  const bool along =
      read.arg(axis) == var && var.arg(0) == weights.axes[axis].arg(0) &&
      std::ranges::count_if(read.args(),
                            [&](Expr i) { return Uses(i, var); }) == 1;
  return linear && along && !read.arg(axis).node().reads_memory ? read : Expr();
}

// Folds (sum, peak), where the sum is in units of exp(peak).
Combiner Rescaling(DType type) {
  const Expr a = Left(1, type);
  const Expr b = Right(1, type);
  // Two peaks of minus infinity have no difference to take.
  const Expr factor = Select(Eq(a, b), Like(a, 1),
                             Apply(Op::kExp, {-Apply(Op::kAbs, {a - b})}));
  return {{Like(a, 0), Lowest(type)},
          {Select(Lt(a, b), Left(0, type) * factor + Right(0, type),
                  Left(0, type) + Right(0, type) * factor),
           Select(Lt(a, b), b, a)}};
}

}  // namespace

absl::Status OnlineStep(const StepCall& call) {
  Plan& plan = call.plan;
  const Stage weights = call.StageAt(0).stage;
  const Expr value = weights.values[0];
  const bool shifted = weights.kind == StageKind::kMap &&
                       weights.values.size() == 1 && value.Is(Op::kExp) &&
                       value.arg(0).Is(Op::kSub) &&
                       value.arg(0).arg(1).Is(Op::kRead);
  const Expr shift = shifted ? value.arg(0).arg(1) : Expr();
  const PlannedStage* maximum = shifted ? plan.Producer(shift.name()) : nullptr;
  // The axis along which `maximum` runs over just what is shifted.
  const auto axis = std::ranges::find_if(weights.axes, [&](Expr var) {
    if (maximum == nullptr || !IsMaximum(*maximum) || Uses(shift, var))
      return false;
    std::vector<Expr> place = shift.args();
    place.push_back(var);
    const Stage& m = maximum->stage;
    return m.domain[0].var.arg(0) == var.arg(0) &&
           Substitute(m.values[0], Zip(m.vars(), place)) == value.arg(0).arg(0);
  });
  if (axis == weights.axes.end()) {
    return call.Refuse(
        "`", weights.name(),
        "` is not exp(s - m) with m the maximum of s along an axis");
  }
  if (plan.IsOutput(weights.name())) {
    return call.Refuse("`", weights.name(), "` is an output of the task");
  }
  std::vector<std::pair<std::string, Expr>> sums;
  for (const PlannedStage* reader : plan.Readers(call.StageAt(0))) {
    const Expr read = WeightIn(*reader, weights,
                               static_cast<int>(axis - weights.axes.begin()));
    if (!read ||
        reader->stage.domain[0].extent !=
            Substitute(Substitute(maximum->stage.domain[0].extent,
                                  Zip(maximum->stage.axes, shift.args())),
                       Zip(weights.axes, read.args()))) {
      return call.Refuse(
          "`", reader->name(), "` needs the final values of `", weights.name(),
          "`, and is not a sum over the same positions as the maximum");
    }
    ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*reader));
    for (const char* suffix : {"_sum", "_peak"}) {
      const std::string name =
          absl::StrCat(call.step.results[0], suffix, sums.size());
      if (plan.FindTensor(name))
        return call.Refuse("the name `", name, "` is already in use");
    }
    sums.emplace_back(reader->name(), read);
  }
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*maximum));

  const std::string& peaks = call.step.results[0];
  const int64_t length = call.Number(1);
  const DType type = value.type();
  const auto peak_at = [&](Expr chunk, std::vector<Expr> place) {
    place.insert(place.begin(), chunk);
    return Read(peaks, type, std::move(place));
  };
  // A chunk that is all minus infinity then has weights of zero.
  const Expr peak = peak_at(FloorDiv(*axis, length), shift.args());
  call.StageAt(0).stage.values = {Substitute(
      value, {{shift, Select(Eq(peak, Lowest(type)), Like(peak, 0), peak)}})};
  Chunk(call, shift.name(), 0, length, peaks);
  // Unless something else reads the whole maximum, it is now dropped.
  call.Claim(shift.name()).scheduled = false;
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto& [name, read] = sums[i];
    Chunk(call, name, 0, length, absl::StrCat(peaks, "_sum", i));
    Stage& total = call.Claim(name).stage;
    total.results.push_back(absl::StrCat(peaks, "_peak", i));
    total.values.push_back(
        peak_at(total.domain[0].var,
                Substitute(shift.args(), Zip(weights.axes, read.args()))));
    total.combiner = Rescaling(type);
  }
  return absl::OkStatus();
}

}  // namespace kiln
