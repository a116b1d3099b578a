// Rewrites sums of exp(s - max(s)) so that they need only the maximum of one
// chunk at a time, and rescale what they have when a greater one comes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/masked_terms.h"
#include "ir/schedule/carry.h"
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

bool Contains(Expr e, Expr read) {
  return std::ranges::count(Collect(e, Op::kRead), read) > 0;
}

// The one read of `tensor` in `reader`; empty if there are more.
Expr OnlyRead(const PlannedStage& reader, const std::string& tensor) {
  std::vector<Expr> reads = reader.reads();
  std::erase_if(reads, [&](Expr read) { return read.name() != tensor; });
  return reads.size() == 1 ? reads[0] : Expr();
}

// Whether `term` is `read` times something else, up to rounding.
bool IsProportional(Expr term, Expr read) {
  if (term.Is(Op::kCast) && IsFloat(term.type())) {
    return IsProportional(term.arg(0), read);
  }
  if (!term.Is(Op::kMul)) return term == read;
  const bool first = Contains(term.arg(0), read);
  return first != Contains(term.arg(1), read) &&
         IsProportional(term.arg(first ? 0 : 1), read);
}

// Takes out of `value`, which may round `read` and scale it by what does not
// use `var`, those factors. Empty if it is anything else.
Expr WithoutFactors(Expr value, Expr read, Expr var, Expr& factor) {
  if (value.Is(Op::kCast) && IsFloat(value.type())) {
    const Expr inner = WithoutFactors(value.arg(0), read, var, factor);
    return inner ? Cast(value.type(), inner) : inner;
  }
  if (!value.Is(Op::kMul) && !value.Is(Op::kDiv)) {
    return value == read ? value : Expr();
  }
  const int side = value.Is(Op::kMul) && Contains(value.arg(1), read) ? 1 : 0;
  const Expr other = value.arg(1 - side);
  if (Contains(other, read) || Uses(other, var)) return {};
  factor = Apply(value.op(), {factor, Cast(factor.type(), other)});
  return WithoutFactors(value.arg(side), read, var, factor);
}

// The extent of the reduction `stage`, without the terms that a mask removes.
Expr UnmaskedExtent(const Plan& plan, const std::string& stage) {
  std::vector<Stage> copies;
  for (const PlannedStage& planned : plan.stages) {
    if (planned.finish.empty()) copies.push_back(planned.stage);
    if (planned.name() == stage) break;
  }
  std::vector<Stage*> stages;
  stages.reserve(copies.size());
  for (Stage& copy : copies) stages.push_back(&copy);
  EndBeforeMaskedTerms(stages);
  return copies.back().domain[0].extent;
}

class Online {
 public:
  explicit Online(const StepCall& call)
      : call_(call),
        plan_(call.plan),
        weights_(call.StageAt(0).stage),
        peaks_(call.step.results[0]),
        length_(call.Number(1)),
        type_(weights_.values[0].type()) {}

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(FindMaximum());
    ABSL_RETURN_IF_ERROR(FindSums(weights_.name(), Constant(type_, 1)));
    ABSL_RETURN_IF_ERROR(
        call_.RequirePlainLoops(*plan_.Producer(maximum_.name())));
    const bool in_order = call_.step.results.size() == 2;
    const auto keeper = std::ranges::find_if(sums_, [&](const Sum& sum) {
      // Reads drop the variable of an axis with one position.
      const std::vector<Expr>& axes = plan_.Producer(sum.name)->stage.axes;
      return Read(peaks_, type_, sum.row) == Read(peaks_, type_, axes);
    });
    if (in_order && keeper == sums_.end()) {
      return call_.Refuse("no sum of `", weights_.name(), "` has the axes of `",
                          maximum_.name(), "`, to keep the greatest so far");
    }

    const Expr end = UnmaskedExtent(plan_, maximum_.name());
    // A chunk that is all minus infinity then has weights of zero.
    const Expr peak = ChunkRead(peaks_, FloorDiv(weights_.axes[axis_], length_),
                                shift_.args());
    call_.StageAt(0).stage.values = {
        Substitute(weights_.values[0], {{shift_, Finite(peak)}})};
    Chunk(call_, maximum_.name(), 0, length_, peaks_);
    // Unless something else reads the whole maximum, it is now dropped.
    call_.Claim(maximum_.name()).scheduled = false;
    for (const auto& [name, value] : unscaled_) {
      PlannedStage& map = call_.Claim(name);
      map.stage.values = {value};
      map.scheduled = false;
    }
    if (in_order) RunPeaksOn(NameOf("_peak", *keeper));
    for (const Sum& sum : sums_) {
      const std::string total = Hoist(sum);
      Chunk(call_, total, 0, length_, NameOf("_sum", sum));
      Stage& stage = call_.Claim(total).stage;
      if (!in_order || &sum == &*keeper) {
        stage.results.push_back(NameOf("_peak", sum));
        stage.values.push_back(ChunkRead(peaks_, stage.domain[0].var, sum.row));
        stage.combiner = Rescaling(type_);
      }
      if (in_order) RunSumOn(sum, stage, end);
    }
    return absl::OkStatus();
  }

 private:
  // A reduction of the weights along their axis.
  struct Sum {
    std::string name;
    std::vector<Expr> row;  // where its maximum is, by its own axes
    Expr factor;            // what the maps on the way scale it by, likewise
  };

  std::string NameOf(const char* suffix, const Sum& sum) const {
    return absl::StrCat(peaks_, suffix, &sum - sums_.data());
  }

  Expr ChunkRead(const std::string& tensor, Expr chunk,
                 std::vector<Expr> row) const {
    row.insert(row.begin(), chunk);
    return Read(tensor, type_, std::move(row));
  }

  Expr Finite(Expr peak) const {
    return Select(Eq(peak, Lowest(type_)), Like(peak, 0), peak);
  }

  absl::Status FindMaximum() {
    const Expr value = weights_.values[0];
    const bool shifted = weights_.kind == StageKind::kMap &&
                         weights_.values.size() == 1 && value.Is(Op::kExp) &&
                         value.arg(0).Is(Op::kSub) &&
                         value.arg(0).arg(1).Is(Op::kRead);
    if (shifted) shift_ = value.arg(0).arg(1);
    const PlannedStage* maximum =
        shifted ? plan_.Producer(shift_.name()) : nullptr;
    // The axis along which `maximum` runs over just what is shifted.
    const auto axis = std::ranges::find_if(weights_.axes, [&](Expr var) {
      if (maximum == nullptr || !IsMaximum(*maximum) || Uses(shift_, var)) {
        return false;
      }
      std::vector<Expr> place = shift_.args();
      place.push_back(var);
      const Stage& m = maximum->stage;
      return m.domain[0].var.arg(0) == var.arg(0) &&
             Substitute(m.values[0], Zip(m.vars(), place)) ==
                 value.arg(0).arg(0);
    });
    if (axis == weights_.axes.end()) {
      return call_.Refuse(
          "`", weights_.name(),
          "` is not exp(s - m) with m the maximum of s along an axis");
    }
    axis_ = axis - weights_.axes.begin();
    maximum_ = maximum->stage;
    if (plan_.IsOutput(weights_.name())) {
      return call_.Refuse("`", weights_.name(), "` is an output of the task");
    }
    return absl::OkStatus();
  }

  // Whether `reader` adds up multiples of `read`, which has the weights' axes,
  // over the positions that the maximum covers.
  bool IsSum(const PlannedStage& reader, Expr read) const {
    const Stage& stage = reader.stage;
    if (stage.kind != StageKind::kReduce || stage.domain.size() != 1 ||
        !reader.finish.empty() ||
        stage.combiner != Combiner::Of(Op::kAdd, type_)) {
      return false;
    }
    const auto [var, extent] = stage.domain[0];
    return IsProportional(stage.values[0], read) && read.arg(axis_) == var &&
           var.arg(0) == weights_.axes[axis_].arg(0) &&
           std::ranges::count_if(read.args(),
                                 [&](Expr i) { return Uses(i, var); }) == 1 &&
           extent == Substitute(Substitute(maximum_.domain[0].extent,
                                           Zip(maximum_.axes, shift_.args())),
                                Zip(weights_.axes, read.args()));
  }

  // `tensor` holds the weights times `factor`, which uses their axes.
  absl::Status FindSums(const std::string& tensor, Expr factor) {
    for (const PlannedStage* reader : plan_.Readers(*plan_.Producer(tensor))) {
      const Stage& stage = reader->stage;
      const Expr read = OnlyRead(*reader, tensor);
      if (read && IsSum(*reader, read)) {
        ABSL_RETURN_IF_ERROR(call_.RequirePlainLoops(*reader));
        const Substitution place = Zip(weights_.axes, read.args());
        sums_.push_back({stage.name(), Substitute(shift_.args(), place),
                         Substitute(factor, place)});
        for (const char* suffix : {"_sum", "_peak", "_total"}) {
          const std::string name = NameOf(suffix, sums_.back());
          if (plan_.FindTensor(name) || name == call_.step.results.back()) {
            return call_.Refuse("the name `", name, "` is already in use");
          }
        }
        continue;
      }
      Expr scale = factor;
      const Expr value =
          read && stage.kind == StageKind::kMap && stage.values.size() == 1 &&
                  stage.axes == weights_.axes &&
                  read == Read(tensor, read.type(), stage.axes) &&
                  !plan_.HasOutput(*reader)
              ? WithoutFactors(stage.values[0], read, stage.axes[axis_], scale)
              : Expr();
      if (!value) {
        return call_.Refuse(
            "`", stage.name(), "` needs the final values of `", weights_.name(),
            "`, and is not a sum over the same positions as the maximum");
      }
      unscaled_.emplace_back(stage.name(), value);
      ABSL_RETURN_IF_ERROR(FindSums(stage.name(), scale));
      ABSL_RETURN_IF_ERROR(call_.RequirePlainLoops(*reader));
    }
    return absl::OkStatus();
  }

  // Has the sum's stage apply its factor to a new one, which does the adding.
  // Returns the stage that adds.
  std::string Hoist(const Sum& sum) const {
    if (sum.factor == Constant(type_, 1)) return sum.name;
    PlannedStage& planned = call_.Claim(sum.name);
    Stage total = planned.stage;
    total.results = {NameOf("_total", sum)};
    planned.stage = {.results = {sum.name},
                     .axes = total.axes,
                     .values = {total.result().At(total.axes) * sum.factor}};
    planned.scheduled = false;
    planned.loops.pop_back();
    planned.order.pop_back();
    call_.Insert(total, planned);
    return total.name();
  }

  // Makes each chunk's peak the greatest so far, which `kept` holds.
  void RunPeaksOn(const std::string& kept) const {
    PlannedStage& peaks = call_.Claim(peaks_);
    const Expr before = Carried(kept, type_);
    const Expr after = Max(before, Left(0, type_));
    // A NaN spoils the row either way, and this is one instruction.
    peaks.stage.combiner = Combiner::Of(Op::kMax, type_);
    peaks.stage.results = call_.step.results;
    peaks.finish = {after, Apply(Op::kExp, {before - Finite(after)})};
    peaks.inlined_by = call_.step;
  }

  // Has each chunk of `sum` go on from `total`, which stops at `end`.
  void RunSumOn(const Sum& sum, Stage& total, Expr end) const {
    total.combiner.combine.clear();
    for (int i = 0; i < std::ssize(total.values); ++i) {
      total.combiner.combine.push_back(Right(i, type_));
    }
    total.domain[0].extent =
        CeilDiv(Substitute(end, Zip(maximum_.axes, sum.row)), length_);

    PlannedStage& part = call_.Claim(NameOf("_sum", sum));
    const std::vector<Expr>& axes = part.stage.axes;
    const Expr scale = ChunkRead(
        call_.step.results[1], axes[0],
        Substitute(sum.row, Zip(total.axes, {axes.begin() + 1, axes.end()})));
    part.finish = {Left(0, type_) + Carried(total.name(), type_) * scale};
    part.inlined_by = call_.step;
  }

  const StepCall& call_;
  Plan& plan_;
  const Stage weights_;
  const std::string& peaks_;
  const int64_t length_;
  const DType type_;
  Expr shift_;  // the weights' read of the maximum
  Stage maximum_;
  size_t axis_ = 0;  // of the weights
  std::vector<Sum> sums_;
  // The new value of each map between the weights and a sum.
  std::vector<std::pair<std::string, Expr>> unscaled_;
};

}  // namespace

absl::Status OnlineStep(const StepCall& call) { return Online(call).Run(); }

}  // namespace kiln
