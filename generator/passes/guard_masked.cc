#include "generator/passes/guard_masked.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/shapes.h"
#include "generator/passes/skip_masked.h"
#include "generator/passes/walk.h"
#include "ir/index.h"
#include "ir/schedule/plan.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Conditions = std::vector<Expr>;

// Finds the masks behind the weights of a sum over `k`.
class MaskFinder {
 public:
  MaskFinder(const Maps& maps, Expr k) : maps_(maps), k_(k) {}

  // If `weight` is an exponential along `k`, perhaps normalized: the conditions
  // under which its exponent is not set to minus infinity, outermost first.
  Conditions Find(Expr weight) && {
    FromWeight(weight);
    return std::move(kept_);
  }

 private:
  // Far more than lies between a mask and its sum.
  static constexpr int kMostSteps = 256;

  // `e` without the conversions and the maps in front of its formula.
  Expr Formula(Expr e) {
    while (++steps_ < kMostSteps) {
      const bool converts = e.Is(Op::kCast) && IsFloat(e.arg(0).type());
      const Expr inner = converts ? e.arg(0) : maps_.Behind(e);
      if (!inner) break;
      e = inner;
    }
    return e;
  }

  bool IsTotal(Expr e) const { return e.Is(Op::kRead) && !Uses(e, k_); }

  void FromWeight(Expr weight) {
    const Expr e = Formula(weight);
    if (steps_ >= kMostSteps) return;
    if (e.Is(Op::kExp)) FromScore(e.arg(0));
    if (e.Is(Op::kDiv) && IsTotal(e.arg(1))) FromWeight(e.arg(0));
    if (!e.Is(Op::kMul)) return;
    for (const int side : {0, 1}) {
      const Expr scale = Formula(e.arg(side));
      if (scale.Is(Op::kDiv) && scale.arg(0) == Like(scale, 1) &&
          IsTotal(scale.arg(1))) {
        return FromWeight(e.arg(1 - side));
      }
    }
  }

  void FromScore(Expr score) {
    const Expr e = Formula(score);
    if (steps_ >= kMostSteps) return;
    const auto is_positive = [](Expr x) {
      return x.Is(Op::kConstant) && x.real() > 0;
    };
    const Expr never = Lowest(e.type());
    if (e.Is(Op::kSelect) && (e.arg(1) == never || e.arg(2) == never)) {
      const bool first = e.arg(2) == never;
      kept_.push_back(first ? e.arg(0) : Not(e.arg(0)));
      FromScore(e.arg(first ? 1 : 2));
    } else if (e.Is(Op::kAdd) ||
               (e.Is(Op::kMul) && std::ranges::any_of(e.args(), is_positive))) {
      for (const Expr operand : e.args()) FromScore(operand);
    } else if ((e.Is(Op::kSub) && !Uses(e.arg(1), k_)) ||
               (e.Is(Op::kDiv) && is_positive(e.arg(1)))) {
      FromScore(e.arg(0));
    }
  }

  const Maps& maps_;
  Expr k_;
  Conditions kept_;
  int steps_ = 0;
};

// `value` where all of `kept` hold, and elsewhere 0. Each guards those after
// it.
Expr Where(const Conditions& kept, Expr value) {
  for (const Expr condition : kept | std::views::reverse) {
    value = Select(condition, value, Like(value, 0));
  }
  return value;
}

// The `end` for which `condition` is the test of indices k < end; else empty.
Expr EndOf(Expr condition, Expr k) {
  if (!condition || !condition.Is(Op::kLe) ||
      condition.arg(0).type() != DType::kIndex) {
    return {};
  }
  const Expr end = condition.arg(1) - condition.arg(0) + k + 1;
  return Uses(end, k) ? Expr() : end;
}

// A sum over `k` of weight * value.
struct WeightedSum {
  Stage& stage;
  DomainAxis k;
  Expr weight;
  Expr value;
  Conditions kept;
  Indices rows = {};      // the axes that the weights use
  Indices features = {};  // the others

  // The value before it is widened.
  Expr Stored() const { return value.Is(Op::kCast) ? value.arg(0) : value; }

  // Whether `condition` tells apart the rows that share a value.
  bool VariesByRow(Expr condition) const {
    return std::ranges::any_of(rows, [&](Expr axis) {
      return Uses(condition, axis) && !Uses(value, axis);
    });
  }
};

class Guard {
 public:
  Guard(Function& function, bool gpu)
      : tensors_(AllTensors(function)),
        maps_(function),
        lengths_(function),
        gpu_(gpu) {}

  void Run(std::vector<Node>& nodes) {
    std::vector<Node> result;
    for (Node& node : nodes) {
      if (auto* loop = std::get_if<LoopNode>(&node.op)) Run(loop->body);
      if (auto* stage = std::get_if<Stage>(&node.op)) Visit(*stage);
      for (Stage& stage : std::exchange(added_, {})) {
        result.push_back({std::move(stage), node.where});
      }
      result.push_back(std::move(node));
    }
    nodes = std::move(result);
  }

 private:
  void Visit(Stage& stage) {
    const Expr product = stage.values[0];
    if (!IsSumOfProducts(stage) || !IsFloat(product.type()) ||
        stage.domain.size() != 1) {
      return;
    }
    for (const int side : {0, 1}) {
      const DomainAxis k = stage.domain[0];
      const Expr weight = product.arg(side);
      WeightedSum sum = {stage, k, weight, product.arg(1 - side),
                         MaskFinder(maps_, k.var).Find(weight)};
      for (const Expr axis : stage.axes) {
        (Uses(weight, axis) ? sum.rows : sum.features).push_back(axis);
      }
      if (!sum.kept.empty() && !sum.features.empty()) return Protect(sum);
    }
  }

  bool NeedsGuard(const WeightedSum& sum, Expr kept) const {
    const auto [k, extent] = sum.k;
    if (!Uses(kept, k)) return false;
    const Expr end = EndOf(lengths_.OnIndices(kept), k);
    if (end && ProveLe(extent, end)) return false;
    const bool is_causal = EndOf(kept, k) && sum.VariesByRow(kept);
    return !(gpu_ && is_causal);
  }

  // Whether `e` may be evaluated for the positions past the end of `sum` too.
  bool IsSafeEverywhere(const WeightedSum& sum, Expr e) const {
    return sum.k.extent == sum.k.var.arg(0) ||
           std::ranges::all_of(Collect(e, Op::kRead), [&](Expr read) {
             return !IsGather(read) &&
                    IsInRange(read, tensors_.at(read.name()).shape);
           });
  }

  void Protect(const WeightedSum& sum) {
    Conditions open = sum.kept;
    std::erase_if(open, [&](Expr kept) { return !NeedsGuard(sum, kept); });
    if (open.empty()) return;
    const bool by_row = std::ranges::any_of(
        open, [&](Expr kept) { return sum.VariesByRow(kept); });
    const Expr finite =
        Lt(Apply(Op::kAbs, {sum.value}), Highest(sum.value.type()));
    const Expr harmless =
        Where(by_row ? Conditions{finite} : open, sum.Stored());
    if (!IsSafeEverywhere(sum, harmless)) return;

    Stage& stage = sum.stage;
    const std::string name = stage.name();
    const Expr spilt = by_row ? AddNonFinite(sum, finite) : Expr();
    const Expr values = Tabulate(name, "values", {.values = {harmless}},
                                 Join({sum.rows, {sum.k.var}, sum.features}));
    Indices factors = stage.values[0].args();
    std::ranges::replace(factors, sum.value, Cast(sum.value.type(), values));
    stage.values = {factors[0] * factors[1]};
    if (!spilt) return;
    const Expr rest = Add(name, "finite", stage).At(stage.axes);
    stage = {.results = {name}, .axes = stage.axes, .values = {rest + spilt}};
  }

  // The sum of the values that are kept but not `finite`. Their weights are
  // positive, so they change nothing.
  Expr AddNonFinite(const WeightedSum& sum, Expr finite) {
    const std::string& name = sum.stage.name();
    const Expr k = sum.k.var;
    const Expr limit = k.arg(0);
    const Expr next = Cast(PositionType(limit), k + 1);
    Stage search = {.kind = StageKind::kReduce,
                    .values = {Select(finite, Like(next, 0), next)},
                    .combiner = Combiner::Of(Op::kMax, next.type())};
    for (const Expr var : Join({{k}, sum.features})) {
      search.domain.push_back({var, var.arg(0)});
    }
    const Expr end = Max(Tabulate(name, "end", search, sum.rows), 0);

    const Conditions counted =
        Join({{Lt(k, sum.k.extent)}, sum.kept, {Not(finite)}});
    Stage stage = sum.stage;
    stage.domain = {{k, CheckedIndex(end, limit + 1)}};
    stage.values = {Where(counted, sum.value)};
    // A bound from data would restrict the schedules of the main sum's task.
    stage.rule = kOwnTask;
    return Add(name, "non_finite", stage).At(stage.axes);
  }

  // Adds `stage` over those of `vars` that its value uses, and reads it. Heads
  // that share their values go on sharing them.
  Expr Tabulate(const std::string& name, std::string_view suffix, Stage stage,
                const Indices& vars) {
    Expr& value = stage.values[0];
    Indices at;
    for (const Expr var : vars) {
      if (!Uses(value, var)) continue;
      stage.axes.push_back(var);
      at.push_back(var);
      for (const Expr quotient : Collect(value, Op::kFloorDiv)) {
        if (quotient.arg(0) != var || quotient.arg(1).AsInt().value_or(0) < 2)
          continue;
        const Expr group =
            Var(var.name(), CeilDiv(var.arg(0), quotient.arg(1)));
        const Expr shared = Substitute(value, {{quotient, group}});
        if (Uses(shared, var)) continue;
        value = shared;
        stage.axes.back() = group;
        at.back() = quotient;
      }
    }
    return Add(name, suffix, std::move(stage)).At(at);
  }

  Tensor Add(const std::string& name, std::string_view suffix, Stage stage) {
    stage.results = {absl::StrCat(name, "_", suffix)};
    while (!tensors_.emplace(stage.name(), stage.result()).second) {
      stage.results[0] += '_';
    }
    return added_.emplace_back(std::move(stage)).result();
  }

  absl::flat_hash_map<std::string, Tensor> tensors_;
  Maps maps_;
  LengthMasks lengths_;
  bool gpu_;
  std::vector<Stage> added_;  // they go before the node that is being visited
};

}  // namespace

Function GuardMaskedValues(Function function, bool gpu) {
  Guard(function, gpu).Run(function.nodes);
  return function;
}

}  // namespace kiln
