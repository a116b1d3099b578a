#include "generator/compile/testing/random_graph.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ir/index.h"

namespace kiln {
namespace {

// $x is an earlier tensor, $a one of its axes and $n a small number. $y has its
// type and shape. The others are new inputs: $row broadcasts along its last
// axis, $w multiplies it, $filter and $taps convolve it, and $at indexes it.
const std::vector<std::string_view>& Formulas() {
  static const auto* const formulas = new std::vector<std::string_view>{
      "$x + $y",
      "$x * $y + $row",
      "maximum($x, $row) - $y",
      "where($x > $y, $x, $row)",
      "relu($x)",
      "abs($x) // $n",
      "tanh($x)",
      "gelu($x) * 2",
      "sigmoid($x) * $y",
      "log(abs($x) + 2)",
      "cast($x, $type)",
      "cast($x < $row, $type)",
      "transpose($x)",
      "swapaxes($x, $a, -1)",
      "flip($x, $a)",
      "flatten($x, axis = $a)",
      "reshape(transpose($x), shape($x))",
      "expand_dims($x, $a)",
      "slice($x, [$n - 1], [1000], [$a], [$n])",
      "tile($x, [$n])",
      "concatenate([$x, $y, $x], axis = $a)",
      "stack([$x, $y], axis = -1)",
      "pad($x, [$n, 1], axes = [$a])",
      "pad($x, [1, $n], mode = \"reflect\", axes = [$a])",
      "pad($x, [$n, 2], mode = \"wrap\", axes = [-1])",
      "tril($x)",
      "gather($x, $at, axis = -1)",
      "gather($x, $at, axis = $a)",
      "reduce_sum($x, axis = $a)",
      "reduce_sum(abs($x))",
      "$x + reduce_max($x, axis = $a, keepdims = true)",
      "reduce_min($x, axis = $a)",
      "mean($x * $x, axis = $a, keepdims = true) + $y",
      "argmax($x, axis = $a)",
      "cumsum($x, axis = $a)",
      "cumsum($x, axis = -1, reverse = true)",
      "sort($x, axis = $a)",
      "slice(sort($x, descending = true), [0], [$n], [-1])",
      "softmax($x, axis = $a)",
      "rms_norm($x, $row, epsilon = 0.1)",
      "layer_norm($x, $row, $row, epsilon = 0.1)",
      "$x @ $w",
      "relu($x @ $w) + 1",
      "$x @ swapaxes($y, -1, -2)",
      "swapaxes($x, -1, -2) @ $y",
      "matmul_integer($x, $w)",
      "attention($x, $y, $x)",
      "attention($x, $y, $y, is_causal = true)",
      "conv($x, $filter, pads = 1)",
      "conv($x, $filter, pads = $n, strides = 2)",
      "conv($x, $taps, pads = 1, strides = $n, group = size($x, 1))",
      "conv_transpose($x, $taps, strides = 2, group = size($x, 1))",
      "conv_integer($x, $filter, pads = 1)",
      "max_pool($x, 3, strides = $n, pads = 1)",
      "average_pool($x, 2, pads = 1)",
      "resize($x, scales = [2], axes = [-1])",
      "resize($x, scales = [1.5], axes = [$a], mode = \"linear\")",
      "grad(reduce_sum(square($x)), in0)",
  };
  return *formulas;
}

class Draft {
 public:
  explicit Draft(Dice& dice) : dice_(&dice) {
    std::vector<Expr> shape(1 + dice.Below(4));
    for (Expr& extent : shape) extent = Extent(shape.size());
    if (dice.Below(5) == 0) shape[dice.Below(shape.size())] = Size("T", 37);
    const DType type = AnyType();
    values_.push_back({NewInput(type, shape, false), type, shape});
  }

  void AddStatement() {
    Dice& dice = *dice_;
    const Tensor x = dice.Below(3) > 0 ? values_.back() : dice.Of(values_);
    const std::vector<Expr> shape =
        x.rank() > 0 ? x.shape : std::vector{Index(1)};
    std::vector<Expr> filter(shape.size(), Index(3));
    filter[0] = Extent(2);
    if (shape.size() > 1) filter[1] = shape[1];
    std::vector<Expr> taps = filter;
    taps[0] = filter[shape.size() > 1 ? 1 : 0];
    if (shape.size() > 1) taps[1] = Index(1);
    const DType weights = x.type == DType::kU8 ? DType::kI8 : x.type;

    std::string formula(dice.Of(Formulas()));
    const auto fill = [&](std::string_view hole, const auto& make) {
      if (absl::StrContains(formula, hole)) {
        absl::StrReplaceAll({{hole, absl::StrCat(make())}}, &formula);
      }
    };
    const auto input = [&](DType type, const std::vector<Expr>& extents) {
      return [&, type, extents] { return NewInput(type, extents, true); };
    };
    fill("$row", input(x.type, {shape.back()}));
    fill("$w", input(weights, {shape.back(), Extent(2)}));
    fill("$filter", input(weights, filter));
    fill("$taps", input(weights, taps));
    fill("$at", [&] { return NewInput(DType::kI32, {Extent(2)}, false); });
    fill("$type", [&] { return Name(AnyType()); });
    fill("$y", [&] { return Like(x); });
    fill("$x", [&] { return x.name; });
    fill("$a", [&] { return dice.Below(shape.size()); });
    fill("$n", [&] { return 1 + dice.Below(3); });
    last_ = absl::StrCat("t", values_.size());
    absl::StrAppend(&body_, "  ", last_, " = ", formula, "\n");
  }

  // Takes the last statement's result as a value for later ones.
  bool Accept(Tensor result) {
    constexpr int64_t kMostElements = 12000;
    result.name = last_;
    values_.push_back(std::move(result));
    return values_.back().MaxElements() <= kMostElements;
  }

  // With `finished`, it also returns some earlier values.
  Case ToCase(bool finished) const {
    std::string results = last_;
    for (size_t i = 1; finished && i + 1 < values_.size(); ++i) {
      if (dice_->Below(4) == 0) {
        absl::StrAppend(&results, ", ", values_[i].name);
      }
    }
    const std::string signature = absl::StrJoin(inputs_, ", ");
    return {
        "random",
        absl::StrCat(absl::StrContains(signature, "T") ? "param T <= 37\n" : "",
                     "func f(", signature, ") -> (", results, ") {\n", body_,
                     "}\n", finished ? constants_ : "")};
  }

  size_t statements() const { return values_.size() - 1; }

 private:
  // Empty, single, prime, whole vectors and one more.
  Expr Extent(size_t rank) const {
    if (dice_->Below(40) == 0) return Index(0);
    return Index(
        rank > 2 ? dice_->Of<int>({1, 1, 2, 3, 4, 5, 8, 9, 16, 17})
                 : dice_->Of<int>({1, 2, 3, 7, 8, 13, 16, 17, 32, 33, 64, 65}));
  }

  DType AnyType() const {
    using enum DType;
    return dice_->Below(2) == 0
               ? kF32
               : dice_->Of<DType>({kF16, kF16, kBF16, kBF16, kF64, kU8, kU8,
                                   kI8, kI16, kU16, kI32, kU32, kI64, kU64,
                                   kBool});
  }

  std::string NewInput(DType type, const std::vector<Expr>& shape,
                       bool may_be_constant) {
    const Tensor input = {absl::StrCat("in", inputs_.size()), type, shape};
    inputs_.push_back(absl::StrCat(input.name, ": ", TypeString(input)));
    if (may_be_constant && Product(shape).AsInt() && dice_->Below(2) == 0) {
      absl::StrAppend(&constants_, "#constant ", input.name, "\n");
    }
    return input.name;
  }

  std::string Like(const Tensor& x) {
    const auto other = std::ranges::find_if(values_, [&](const Tensor& t) {
      return t.name != x.name && t.type == x.type && t.shape == x.shape;
    });
    return other != values_.end() && dice_->Below(2) == 0
               ? other->name
               : NewInput(x.type, x.shape, false);
  }

  Dice* dice_;
  std::vector<std::string> inputs_;
  std::vector<Tensor> values_;
  std::string body_;
  std::string constants_;
  std::string last_;
};

}  // namespace

absl::StatusOr<Case> RandomGraph(Dice& dice) {
  constexpr int kMostRefusals = 30;
  const size_t wanted = 1 + dice.Below(6);
  Draft draft(dice);
  for (int refusals = 0; draft.statements() < wanted;) {
    Draft longer = draft;
    longer.AddStatement();
    const Case spec = longer.ToCase(false);
    const auto functions = spec.Read();
    if (!functions.ok() && !absl::IsInvalidArgument(functions.status())) {
      return absl::InternalError(
          absl::StrCat(functions.status().message(), "\n", spec.text));
    }
    if (functions.ok() && longer.Accept(functions->front().outputs[0].tensor)) {
      draft = std::move(longer);
    } else if (++refusals % kMostRefusals == 0) {
      draft = Draft(dice);
    }
  }
  return draft.ToCase(true);
}

}  // namespace kiln
