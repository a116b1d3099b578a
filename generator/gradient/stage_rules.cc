#include "generator/gradient/stage_rules.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::gradient {
namespace {

// The rule for one result of a stage.
class Rule {
 public:
  Rule(Builder& builder, const Stage& stage, int result, Tensor gradient,
       const absl::flat_hash_set<std::string>& varying,
       std::vector<Contribution>& contributions)
      : builder_(builder),
        stage_(stage),
        result_(result),
        value_(stage.values[result]),
        gradient_(std::move(gradient)),
        domain_(VarsOf(stage.domain)),
        varying_(varying),
        contributions_(contributions) {}

  absl::Status Run() {
    switch (stage_.kind) {
      case StageKind::kMap:
        return Map();
      case StageKind::kReduce:
        return Reduce();
      case StageKind::kScan:
        return Scan();
      case StageKind::kScatter:
        return Scatter();
      case StageKind::kSort:
        return Sort();
    }
  }

 private:
  // Passes `adjoint` back through `root` at each point of `vars`.
  absl::Status Back(Expr root, const Adjoint& adjoint, const Indices& vars,
                    const Substitution& known = {}) {
    ABSL_ASSIGN_OR_RETURN(std::vector<Contribution> parts,
                          Differentiate(root, adjoint, varying_));
    for (Contribution& part : parts) {
      part.vars = vars;
      part.value = Substitute(part.value, known);
      contributions_.push_back(std::move(part));
    }
    return absl::OkStatus();
  }

  // `adjoint`, restricted to the domain.
  Adjoint Inside(Adjoint adjoint) const {
    for (const auto& [var, extent] : stage_.domain) {
      if (extent == var.arg(0)) continue;
      Expr& condition =
          extent.node().reads_memory ? adjoint.when : adjoint.guard;
      condition = And(condition, Lt(var, extent));
    }
    return adjoint;
  }

  bool Combines(Op op) const {
    const DType type = value_.type();
    return stage_.combiner.combine[result_] ==
           Apply(op, {Left(result_, type), Right(result_, type)});
  }

  absl::Status Refuse(std::string_view what) const {
    return Invalid("cannot differentiate `", stage_.name(), "`, ", what, " by ",
                   ToString(stage_.combiner.combine[result_]));
  }

  Tensors Add(std::string_view suffix, Stage stage) const {
    stage.rule.clear();
    return builder_.AddStage(absl::StrCat(stage_.name(), "_", suffix), stage);
  }

  // A number for each point of the domain.
  Expr Point() const {
    const Shape extents = Stage{.axes = domain_}.shape();
    return Cast(PositionType(Product(extents)), Flatten(domain_, extents));
  }

  // For a combiner that picks one of its operands: the Point that each element
  // of the result comes from, or -1. Comparing values instead would go wrong if
  // they were rounded differently when computed again.
  std::optional<Tensor> Sources() const {
    const DType type = value_.type();
    const Expr left = Left(result_, type);
    const Expr right = Right(result_, type);
    const int last = static_cast<int>(stage_.values.size());
    const Expr left_point = Left(last, Point().type());
    const Expr right_point = Right(last, Point().type());
    Stage stage = stage_;
    Expr& combine = stage.combiner.combine[result_];
    if (Combines(Op::kMin) || Combines(Op::kMax)) {
      // As unsigned numbers, -1 comes after every point.
      const DType order =
          Point().type() == DType::kI32 ? DType::kU32 : DType::kU64;
      const Expr earlier =
          Lt(Cast(order, right_point), Cast(order, left_point));
      const Expr beats = Combines(Op::kMin) ? Lt(right, left) : Lt(left, right);
      combine = Select(Or(beats, And(Eq(left, right), earlier)), right, left);
    }
    const auto is_operand = [&](Expr e) { return e == left || e == right; };
    const auto point = [&](Expr e) {
      return e == left ? left_point : right_point;
    };
    if (combine == right) {
      stage.combiner.combine.push_back(right_point);
    } else if (combine.Is(Op::kSelect) && is_operand(combine.arg(1)) &&
               is_operand(combine.arg(2))) {
      stage.combiner.combine.push_back(
          Select(combine.arg(0), point(combine.arg(1)), point(combine.arg(2))));
    } else {
      return std::nullopt;
    }
    stage.values.push_back(Point());
    stage.combiner.identity.push_back(Like(Point(), -1));
    if (!stage.base.empty()) stage.base.push_back(Like(Point(), -1));
    return Add("source", stage).back();
  }

  absl::Status Map() {
    Substitution known;
    if (!value_.Is(Op::kRead) && !IsHalf(value_.type())) {
      known.emplace_back(value_, stage_.result(result_).At(stage_.axes));
    }
    return Back(value_, {gradient_.At(stage_.axes)}, stage_.axes, known);
  }

  absl::Status Reduce() {
    Adjoint adjoint = {gradient_.At(stage_.axes)};
    if (Combines(Op::kMul)) {
      adjoint.value = adjoint.value * ProductOfOthers();
    } else if (!Combines(Op::kAdd)) {
      const std::optional<Tensor> sources = Sources();
      if (!sources) return Refuse("a reduction");
      adjoint.when = Eq(sources->At(stage_.axes), Point());
    }
    return Back(value_, Inside(adjoint), stage_.vars());
  }

  // Leaving the zeros out of the product makes it safe to divide.
  Expr ProductOfOthers() const {
    const Expr is_zero = Eq(value_, 0);
    const Expr factor = Select(is_zero, Like(value_, 1), value_);
    const auto fold = [&](std::string_view name, Op op, Expr value) {
      Stage stage = stage_;
      stage.values = {value};
      stage.combiner = Combiner::Of(op, value.type());
      return Add(name, stage)[0].At(stage_.axes);
    };
    const Expr product = fold("nonzero", Op::kMul, factor);
    const Expr zeros = fold("zeros", Op::kAdd, Cast(DType::kI64, is_zero));
    return Select(Eq(zeros, Cast(DType::kI64, is_zero)), product / factor,
                  Like(value_, 0));
  }

  absl::Status Scan() {
    const Expr i = stage_.axes[stage_.along];
    const Expr length = i.arg(0);
    const Indices flipped = With(stage_.axes, stage_.along, length - 1 - i);
    Stage backward = stage_;
    backward.values = {gradient_.At(flipped)};
    backward.combiner = Combiner::Of(Op::kAdd, value_.type());
    Expr before = Like(value_, 1);
    if (Combines(Op::kMul)) {
      // r[i] = g[i] + v[i + 1] * r[i + 1], as a scan that composes such steps.
      const DType type = value_.type();
      backward.values.push_back(
          Select(Lt(0, i), Substitute(value_, {{i, length - i}}), before));
      backward.combiner = {{Like(before, 0), before},
                           {Left(0, type) * Right(1, type) + Right(0, type),
                            Left(1, type) * Right(1, type)}};
      before = Select(
          Lt(0, i),
          stage_.result(result_).At(With(stage_.axes, stage_.along, i - 1)),
          before);
    } else if (!Combines(Op::kAdd)) {
      return Refuse("a scan");
    }
    return Back(value_, {before * Add("suffix", backward)[0].At(flipped)},
                stage_.axes);
  }

  absl::Status Scatter() {
    Adjoint base = {gradient_.At(stage_.axes)};
    Adjoint update = {gradient_.At(stage_.positions)};
    if (!Combines(Op::kAdd)) {
      const std::optional<Tensor> sources = Sources();
      if (!sources) return Refuse("a scatter");
      base.when = Lt(sources->At(stage_.axes), 0);
      update.when = Eq(sources->At(stage_.positions), Point());
    }
    ABSL_RETURN_IF_ERROR(Back(stage_.base[result_], base, stage_.axes));
    return Back(value_, Inside(update), domain_);
  }

  absl::Status Sort() {
    const Expr i = stage_.axes[stage_.along];
    const Expr position = Cast(PositionType(i.arg(0)), i);
    Tensor sources = stage_.result(static_cast<int>(stage_.values.size()) - 1);
    if (stage_.values.back() != position) {
      Stage stage = stage_;
      stage.values.push_back(position);
      sources = Add("source", stage).back();
    }
    const Expr source = CheckedIndex(sources.At(stage_.axes), i.arg(0));
    return Back(Substitute(value_, {{i, source}}), {gradient_.At(stage_.axes)},
                stage_.axes);
  }

  Builder& builder_;
  const Stage& stage_;
  int result_;
  Expr value_;
  Tensor gradient_;
  Indices domain_;
  const absl::flat_hash_set<std::string>& varying_;
  std::vector<Contribution>& contributions_;
};

}  // namespace

absl::StatusOr<std::vector<Contribution>> Differentiate(
    Builder& builder, const Stage& stage,
    const std::vector<std::optional<Tensor>>& gradients,
    const absl::flat_hash_set<std::string>& varying) {
  std::vector<Contribution> contributions;
  for (int i = 0; i < std::ssize(gradients); ++i) {
    const std::optional<Tensor>& gradient = gradients[i];
    if (!gradient) continue;
    ABSL_RETURN_IF_ERROR(
        Rule(builder, stage, i, *gradient, varying, contributions).Run());
  }
  return contributions;
}

}  // namespace kiln::gradient
