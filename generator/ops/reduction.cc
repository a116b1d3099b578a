#include "generator/ops/reduction.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using AxisList = std::vector<int>;
// Reduces `x` over `axes`, to any type.
using Reducer = Tensor (*)(Builder& b, const Tensor& x, const AxisList& axes);

// Integers are worked on in f64.
Expr AsFloat(Expr e) {
  return IsFloat(e.type()) ? Widen(e) : Cast(DType::kF64, e);
}

Tensor Then(Builder& b, std::string_view name, Op op, const Tensor& x) {
  return b.Map(name, x.shape,
               [&](const Indices& i) { return Unary(op, x.At(i)); });
}

// A sum of integers could wrap, though its root or its logarithm would fit.
Tensor AsFloats(Builder& b, const Tensor& x) {
  return IsFloat(x.type) ? x : CastTo(b, x, DType::kF64);
}

Tensor Fold(Builder& b, std::string_view op, const Tensor& x,
            const AxisList& axes, Op combine) {
  return ReduceOver(b, op, x.shape, axes, combine,
                    [&](const Indices& i) { return x.At(i); });
}

Tensor Sum(Builder& b, const Tensor& x, const AxisList& axes) {
  return Fold(b, "reduce_sum", x, axes, Op::kAdd);
}

Tensor Prod(Builder& b, const Tensor& x, const AxisList& axes) {
  return Fold(b, "reduce_prod", x, axes, Op::kMul);
}

Tensor Maximum(Builder& b, const Tensor& x, const AxisList& axes) {
  return Fold(b, "reduce_max", x, axes,
              x.type == DType::kBool ? Op::kOr : Op::kMax);
}

Tensor Minimum(Builder& b, const Tensor& x, const AxisList& axes) {
  return Fold(b, "reduce_min", x, axes,
              x.type == DType::kBool ? Op::kAnd : Op::kMin);
}

Tensor Mean(Builder& b, const Tensor& x, const AxisList& axes) {
  if (IsFloat(x.type)) {
    return MeanOver(b, "reduce_mean", x.shape, axes,
                    [&](const Indices& i) { return x.At(i); });
  }
  const DType wide = IsSigned(x.type) ? DType::kI64 : DType::kU64;
  const Tensor sum = Sum(b, CastTo(b, x, wide), axes);
  return b.Map("reduce_mean", sum.shape, [&](const Indices& i) {
    return sum.At(i) / Cast(wide, Product(Pick(x.shape, axes)));
  });
}

Tensor Variance(Builder& b, const Tensor& x, const AxisList& axes) {
  const Tensor mean = MeanOver(b, "mean", x.shape, axes, [&](const Indices& i) {
    return AsFloat(x.At(i));
  });
  return MeanOver(b, "reduce_var", x.shape, axes, [&](const Indices& i) {
    const Expr centred = AsFloat(x.At(i)) - mean.At(Drop(i, axes));
    return centred * centred;
  });
}

Tensor SumSquare(Builder& b, const Tensor& x, const AxisList& axes) {
  return ReduceOver(
      b, "reduce_sum_square", x.shape, axes, Op::kAdd,
      [&](const Indices& i) { return Widen(x.At(i)) * Widen(x.At(i)); });
}

Tensor L1(Builder& b, const Tensor& x, const AxisList& axes) {
  return ReduceOver(
      b, "reduce_l1", x.shape, axes, Op::kAdd, [&](const Indices& i) {
        return IsUnsigned(x.type) ? x.At(i) : Unary(Op::kAbs, Widen(x.At(i)));
      });
}

Tensor L2(Builder& b, const Tensor& x, const AxisList& axes) {
  return Then(b, "reduce_l2", Op::kSqrt, SumSquare(b, AsFloats(b, x), axes));
}

Tensor LogSum(Builder& b, const Tensor& x, const AxisList& axes) {
  return Then(b, "reduce_log_sum", Op::kLog, Sum(b, AsFloats(b, x), axes));
}

// An infinite maximum is not subtracted, since that would make NaN.
Tensor LogSumExp(Builder& b, const Tensor& given, const AxisList& axes) {
  const Tensor x = AsFloats(b, given);
  const Tensor top = ShiftOver(b, x, axes);
  const Tensor shift = b.Map("shift", top.shape, [&](const Indices& i) {
    const Expr m = top.At(i);
    return Select(Lt(Unary(Op::kAbs, m), Highest(m.type())), m, Like(m, 0));
  });
  const Tensor sum =
      ReduceOver(b, "sum", x.shape, axes, Op::kAdd, [&](const Indices& i) {
        return Unary(Op::kExp, Widen(x.At(i)) - shift.At(Drop(i, axes)));
      });
  return b.Map("reduce_log_sum_exp", sum.shape, [&](const Indices& i) {
    return Unary(Op::kLog, sum.At(i)) + shift.At(i);
  });
}

OpDef Reduction(std::string_view names, std::string_view doc, Reducer reduce) {
  return Define(names, "x, axis|axes = none, keepdims = false", doc,
                [reduce](Builder& b, const Tensor& x,
                         const std::optional<Integers>& given,
                         bool keepdims) -> absl::StatusOr<Tensor> {
                  if (reduce != Maximum && reduce != Minimum) {
                    ABSL_RETURN_IF_ERROR(CheckNumber(b, x));
                  }
                  ABSL_ASSIGN_OR_RETURN(AxisList axes,
                                        ResolveAxes(given, x.rank()));
                  absl::c_sort(axes);
                  const Tensor y = CastTo(b, reduce(b, x, axes), x.type);
                  return keepdims ? Unsqueezed(b, y, axes) : y;
                });
}

// `x` and `axis`; with no axis, the flattened `x` and its only one.
absl::StatusOr<std::pair<Tensor, int>> Along(Builder& b, const Tensor& x,
                                             std::optional<int64_t> given) {
  if (!given) return std::pair(Reshaped(b, x, {Product(x.shape)}), 0);
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(*given, x.rank()));
  return std::pair(x, axis);
}

// `e` as a number that can be ordered and is not of a half type.
Expr Comparable(Expr e) {
  return e.type() == DType::kBool ? Cast(DType::kU8, e) : Widen(e);
}

Tensor ExtremePosition(Builder& b, const Tensor& x, int axis, bool largest,
                       bool last) {
  const Stage stage = {.axes = Axes(Drop(x.shape, {axis})),
                       .domain = Domain({x.shape[axis]})};
  const Expr k = stage.domain[0].var;
  return ArgReduce(b, largest ? "argmax" : "argmin", stage,
                   x.At(Merge(stage.axes, {axis}, {k})),
                   Cast(PositionType(x.shape[axis]), k), largest, last)[1];
}

OpDef ArgReduction(std::string_view name, std::string_view doc, bool largest) {
  return Define(
      name, "x, axis = none, keepdims = false, select_last_index = false", doc,
      [largest](Builder& b, const Tensor& given, std::optional<int64_t> along,
                bool keepdims, bool last) -> absl::StatusOr<Tensor> {
        ABSL_ASSIGN_OR_RETURN((const auto [x, axis]), Along(b, given, along));
        if (x.shape[axis] == Index(0)) {
          return Invalid("has nothing to choose from: ", b.Describe(given));
        }
        Tensor y = ChosenPositions(
            b, ExtremePosition(b, x, axis, largest, last),
            /*may_be_none=*/x.shape[axis].bounds().min == 0, last);
        if (!keepdims) return y;
        return Unsqueezed(b, y,
                          along ? AxisList{axis} : AxisRange(0, given.rank()));
      });
}

OpDef Cumulative(std::string_view name, std::string_view doc, Op combine) {
  return Define(
      name, "x, axis = none, exclusive = false, reverse = false", doc,
      [name, combine](Builder& b, const Tensor& given,
                      std::optional<int64_t> along, bool exclusive,
                      bool reverse) -> absl::StatusOr<Tensor> {
        ABSL_RETURN_IF_ERROR(CheckNumber(b, given));
        ABSL_ASSIGN_OR_RETURN((auto [x, axis]), Along(b, given, along));
        const AxisList flipped = reverse ? AxisList{axis} : AxisList{};
        x = Flipped(b, x, flipped);
        const Indices i = Axes(x.shape);
        Expr value = Widen(x.At(exclusive ? With(i, axis, i[axis] - 1) : i));
        const Combiner combiner = Combiner::Of(combine, value.type());
        if (exclusive) {
          value = Select(Lt(0, i[axis]), value, combiner.identity[0]);
        }
        const Tensor y = b.AddStage(name, {.kind = StageKind::kScan,
                                           .axes = i,
                                           .values = {value},
                                           .combiner = combiner,
                                           .along = axis})[0];
        return Flipped(b, CastTo(b, y, x.type), flipped);
      });
}

// The sorted values and where each came from. NaN is the greatest.
Tensors Sorted(Builder& b, const Tensor& x, int axis, bool descending) {
  const Indices i = Axes(x.shape);
  const Expr left = Comparable(Left(0, x.type));
  const Expr right = Comparable(Right(0, x.type));
  const Expr low = descending ? right : left;
  const Expr high = descending ? left : right;
  return b.AddStage(
      "sort", {.kind = StageKind::kSort,
               .axes = i,
               .values = {x.At(i), Cast(PositionType(x.shape[axis]), i[axis])},
               .along = axis,
               .before = Or(Lt(low, high), And(IsNan(high), Not(IsNan(low))))});
}

auto Sorting(bool positions) {
  return [positions](Builder& b, const Tensor& x, int64_t given,
                     bool descending) -> absl::StatusOr<Tensor> {
    ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
    const Tensors sorted = Sorted(b, x, axis, descending);
    return positions ? CastTo(b, sorted[1], DType::kI64) : sorted[0];
  };
}

absl::StatusOr<Tensors> TopK(Builder& b, const Tensor& x, Expr k, int64_t given,
                             bool largest) {
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  if (k.bounds().min < 0 || !ProveLe(k, x.shape[axis])) {
    return Invalid("cannot take ", ToString(k), " elements from axis ", axis,
                   ": ", b.Describe(x),
                   x.shape[axis].AsInt()
                       ? ""
                       : "; a `min` keeps a run-time size from being smaller");
  }
  const Tensors sorted = Sorted(b, x, axis, largest);
  return Tensors{
      Sliced(b, sorted[0], axis, Index(0), k),
      CastTo(b, Sliced(b, sorted[1], axis, Index(0), k), DType::kI64)};
}

}  // namespace

Tensor ReduceOver(Builder& b, std::string_view op, const Shape& shape,
                  const std::vector<int>& axes, Op combine, ValueAt value) {
  return b.Reduce(op, Drop(shape, axes), Pick(shape, axes), combine,
                  [&](const Indices& i, const Indices& k) {
                    return value(Merge(i, axes, k));
                  });
}

Expr InverseCount(const Shape& shape, const std::vector<int>& axes,
                  DType type) {
  return 1 / Cast(type, Product(Pick(shape, axes)));
}

Tensor MeanOver(Builder& b, std::string_view op, const Shape& shape,
                const std::vector<int>& axes, ValueAt value) {
  const Tensor sum = ReduceOver(b, "sum", shape, axes, Op::kAdd, value);
  return b.Map(op, sum.shape, [&](const Indices& i) {
    return sum.At(i) * InverseCount(shape, axes, sum.type);
  });
}

Tensor ShiftOver(Builder& b, const Tensor& x, const std::vector<int>& axes) {
  Stage stage = {.kind = axes.empty() ? StageKind::kMap : StageKind::kReduce,
                 .axes = Axes(Drop(x.shape, axes)),
                 .domain = Domain(Pick(x.shape, axes)),
                 .stops_gradient = true};
  stage.values = {Widen(x.At(Merge(stage.axes, axes, VarsOf(stage.domain))))};
  const DType type = stage.values[0].type();
  const Expr left = Left(0, type);
  const Expr right = Right(0, type);
  if (!axes.empty()) {
    stage.combiner = {{Lowest(type)}, {Select(Lt(left, right), right, left)}};
  }
  return b.AddStage("max", std::move(stage))[0];
}

Tensors ArgReduce(Builder& b, std::string_view op, Stage stage, Expr value,
                  Expr position, bool largest, bool last) {
  value = Comparable(value);
  const DType type = value.type();
  const DType index = position.type();
  const Expr best = largest ? Highest(type) : Lowest(type);
  const Expr worst = largest ? Lowest(type) : Highest(type);
  const auto beats = [](bool greater, Expr x, Expr y) {
    return greater ? Lt(y, x) : Lt(x, y);
  };
  const Expr replace = Or(beats(largest, Right(0, type), Left(0, type)),
                          And(Eq(Right(0, type), Left(0, type)),
                              beats(last, Right(1, index), Left(1, index))));
  stage.kind = StageKind::kReduce;
  // The comparison is false for NaN.
  stage.values = {
      IsFloat(type) ? Select(beats(largest, best, value), value, best) : value,
      position};
  stage.combiner = {{worst, last ? Lowest(index) : Highest(index)},
                    {Select(replace, Right(0, type), Left(0, type)),
                     Select(replace, Right(1, index), Left(1, index))}};
  return b.AddStage(op, std::move(stage));
}

Expr PositionOrZero(Expr found, bool last) {
  const Expr none = last ? Lowest(found.type()) : Highest(found.type());
  return Cast(DType::kI64, Select(Eq(found, none), Like(found, 0), found));
}

Tensor ChosenPositions(Builder& b, const Tensor& found, bool may_be_none,
                       bool last) {
  if (!may_be_none) return CastTo(b, found, DType::kI64);
  return b.Map("cast", found.shape, [&](const Indices& i) {
    return PositionOrZero(found.At(i), last);
  });
}

Tensor FirstMaximum(Builder& b, const Tensor& x, int axis) {
  return ExtremePosition(b, x, axis, /*largest=*/true, /*last=*/false);
}

std::vector<OpDef> ReductionOps() {
  return {
      Reduction("reduce_sum", "The sum over the axes, or over all of them.",
                Sum),
      Reduction("reduce_prod", "The product.", Prod),
      Reduction("reduce_max|reduce_any", "The maximum; NaN if any element is.",
                Maximum),
      Reduction("reduce_min|reduce_all", "The minimum; NaN if any element is.",
                Minimum),
      Reduction("reduce_mean|mean", "The mean, truncated for integers.", Mean),
      Reduction("reduce_var", "The mean square of the distance from the mean.",
                Variance),
      Reduction("reduce_sum_square", "The sum of squares.", SumSquare),
      Reduction("reduce_l1", "The sum of magnitudes.", L1),
      Reduction("reduce_l2", "The root of the sum of squares.", L2),
      Reduction("reduce_log_sum", "The logarithm of the sum.", LogSum),
      Reduction("reduce_log_sum_exp",
                "The logarithm of the sum of exponentials, without overflow.",
                LogSumExp),
      ArgReduction("argmax",
                   "The `i64` position of the first maximum, in the flattened "
                   "`x` by default. NaN counts as infinity. Over a run-time "
                   "size of 0 it is 0.",
                   true),
      ArgReduction("argmin",
                   "Likewise for the minimum. NaN counts as minus infinity.",
                   false),
      Cumulative("cumsum", "Running sums, of the flattened `x` by default.",
                 Op::kAdd),
      Cumulative("cumprod", "Running products.", Op::kMul),
      Define("sort", "x, axis = -1, descending = false",
             "A stable sort, with NaN as the greatest.", Sorting(false)),
      Define("argsort", "x, axis = -1, descending = false",
             "The `i64` positions that `sort` takes its elements from.",
             Sorting(true)),
      Define("top_k", "x, k, axis = -1, largest = true",
             "The first `k` sorted values, and their `i64` positions.", TopK),
  };
}

}  // namespace kiln
