#include "generator/ops/view.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// A product of extents: a constant times factors that use run-time sizes.
struct Factors {
  int64_t constant = 1;
  std::vector<Expr> symbolic;

  void Multiply(Expr extent) {
    Linear linear = ToLinear(extent);
    int64_t common = linear.constant;
    for (const Term& term : linear.terms) {
      common = std::gcd(common, term.coefficient);
    }
    constant *= common;
    if (linear.terms.empty()) return;
    linear.constant /= common;
    for (Term& term : linear.terms) term.coefficient /= common;
    const Expr rest = FromLinear(linear);
    if (!rest.Is(Op::kMul)) {
      symbolic.push_back(rest);
      return;
    }
    for (const Expr factor : rest.args()) Multiply(factor);
  }
};

// The product of `dividend` over that of `divisor`, if it is always whole.
std::optional<Expr> Quotient(const Shape& dividend, const Shape& divisor) {
  Factors top;
  Factors bottom;
  for (const Expr extent : dividend) top.Multiply(extent);
  for (const Expr extent : divisor) bottom.Multiply(extent);
  if (bottom.constant == 0 || top.constant % bottom.constant != 0) {
    return std::nullopt;
  }
  for (const Expr factor : bottom.symbolic) {
    const auto it = absl::c_find(top.symbolic, factor);
    if (it == top.symbolic.end()) return std::nullopt;
    top.symbolic.erase(it);
  }
  return Product(top.symbolic) * (top.constant / bottom.constant);
}

bool SameCount(const Shape& x, const Shape& y) {
  return Product(x) == Product(y) || Quotient(x, y) == Index(1);
}

// The position in `from` that has the row-major offset of `i` in `to`. Runs of
// axes with equal counts are mapped apart, which leaves the fewest divisions.
Indices ReshapeIndices(const Shape& from, const Shape& to, const Indices& i) {
  const int from_rank = static_cast<int>(from.size());
  const int to_rank = static_cast<int>(to.size());
  for (int f = 1; f < from_rank; ++f) {
    for (int t = 0; t <= to_rank; ++t) {
      if (!SameCount(Part(from, 0, f), Part(to, 0, t))) continue;
      return Join(
          {ReshapeIndices(Part(from, 0, f), Part(to, 0, t), Part(i, 0, t)),
           ReshapeIndices(Part(from, f), Part(to, t), Part(i, t))});
    }
  }
  return Unflatten(Flatten(i, to), from);
}

absl::StatusOr<Tensor> Reshape(Builder& b, const Tensor& x, Shape shape) {
  const std::string wanted = ShapeString(shape);
  const auto unknown = absl::c_find(shape, Index(-1));
  if (unknown != shape.end()) *unknown = Index(1);
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  if (unknown != shape.end()) {
    *unknown = Quotient(x.shape, shape).value_or(Index(1));
  }
  if (!SameCount(x.shape, shape)) {
    return Invalid("cannot make the shape ", wanted, " of ",
                   ToString(Product(x.shape)), " elements: ", b.Describe(x));
  }
  return Reshaped(b, x, shape);
}

absl::StatusOr<Tensor> FlattenOp(Builder& b, const Tensor& x,
                                 std::optional<int64_t> axis) {
  if (!axis) return Reshaped(b, x, {Product(x.shape)});
  int cut = x.rank();
  if (*axis != cut) {
    ABSL_ASSIGN_OR_RETURN(cut, ResolveAxis(*axis, x.rank()));
  }
  return Reshaped(
      b, x, {Product(Part(x.shape, 0, cut)), Product(Part(x.shape, cut))});
}

absl::StatusOr<Tensor> Squeeze(Builder& b, const Tensor& x,
                               const std::optional<Integers>& given) {
  ABSL_ASSIGN_OR_RETURN(std::vector<int> axes, ResolveAxes(given, x.rank()));
  const auto is_long = [&](int axis) { return x.shape[axis] != Index(1); };
  if (!given) std::erase_if(axes, is_long);
  if (const auto it = absl::c_find_if(axes, is_long); it != axes.end()) {
    return Invalid("needs a size of 1 on axis ", *it, ", but ", b.Describe(x));
  }
  return b.View("squeeze", x, Drop(x.shape, axes), [&](const Indices& i) {
    return Merge(i, axes, Indices(axes.size(), Index(0)));
  });
}

absl::StatusOr<Tensor> ExpandDims(Builder& b, const Tensor& x,
                                  const Integers& given) {
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<int> axes,
      ResolveAxes(given, x.rank() + static_cast<int>(given.size())));
  return Unsqueezed(b, x, axes);
}

absl::StatusOr<Tensor> Transpose(Builder& b, const Tensor& x,
                                 const std::optional<Integers>& axes) {
  ABSL_ASSIGN_OR_RETURN(std::vector<int> order, ResolveAxes(axes, x.rank()));
  if (!axes) absl::c_reverse(order);
  if (order.size() != x.shape.size()) {
    return Invalid("is given ", order.size(), " axes, but ", b.Describe(x));
  }
  return Permuted(b, x, order);
}

absl::StatusOr<Tensor> SwapAxes(Builder& b, const Tensor& x, int64_t axis1,
                                int64_t axis2) {
  ABSL_ASSIGN_OR_RETURN(const int first, ResolveAxis(axis1, x.rank()));
  ABSL_ASSIGN_OR_RETURN(const int second, ResolveAxis(axis2, x.rank()));
  std::vector<int> order = AxisRange(0, x.rank());
  std::swap(order[first], order[second]);
  return Permuted(b, x, order);
}

absl::StatusOr<Tensor> BroadcastTo(Builder& b, const Tensor& x,
                                   const Shape& shape) {
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(b, x, shape));
  return b.View("broadcast", x, shape,
                [&](const Indices& i) { return BroadcastIndices(x.shape, i); });
}

absl::StatusOr<Tensor> Expand(Builder& b, const Tensor& x, const Shape& shape) {
  return BroadcastTo(b, x, BroadcastShapes(x.shape, shape).value_or(shape));
}

// The first position and the number of them.
std::pair<Expr, Expr> SliceRange(Expr start, Expr end, int64_t step,
                                 Expr extent) {
  for (Expr* given : {&start, &end}) {
    *given = Select(Lt(*given, 0), *given + extent, *given);
  }
  if (step < 0) {
    start = Min(Max(start, 0), extent - 1);
    return {start, Max(CeilDiv(start - Max(end, -1), -step), 0)};
  }
  // In this form, equal lengths of a run-time size are equal expressions.
  const Expr distance = Min(Min(end - start, end), Min(extent - start, extent));
  return {Min(Max(start, 0), Bound(extent)), Max(CeilDiv(distance, step), 0)};
}

absl::StatusOr<Tensor> SliceOp(Builder& b, const Tensor& x,
                               const Indices& starts, const Indices& ends,
                               const std::optional<Integers>& given_axes,
                               const std::optional<Integers>& given_steps) {
  Integers leading(starts.size());
  absl::c_iota(leading, 0);
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        ResolveAxes(given_axes.value_or(leading), x.rank()));
  const Integers steps = given_steps.value_or(Integers(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    return Invalid("needs as many ends, axes and steps as starts");
  }
  Shape shape = x.shape;
  Indices first;
  for (size_t a = 0; a < axes.size(); ++a) {
    if (steps[a] == 0) return Invalid("needs steps other than 0");
    std::tie(first.emplace_back(), shape[axes[a]]) =
        SliceRange(starts[a], ends[a], steps[a], x.shape[axes[a]]);
  }
  return b.View("slice", x, shape, [&](Indices i) {
    for (size_t a = 0; a < axes.size(); ++a) {
      i[axes[a]] = first[a] + i[axes[a]] * steps[a];
    }
    return i;
  });
}

absl::StatusOr<Tensor> Flip(Builder& b, const Tensor& x,
                            const std::optional<Integers>& given) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        ResolveAxes(given, x.rank()));
  return Flipped(b, x, axes);
}

absl::StatusOr<Tensors> Split(Builder& b, const Tensor& x,
                              const Value& sections, int64_t given_axis) {
  constexpr int64_t kMaxSections = 1 << 16;
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given_axis, x.rank()));
  const Expr extent = x.shape[axis];
  Indices cuts;
  if (sections.As<Expr>() == nullptr) {
    ABSL_RETURN_IF_ERROR(Convert(b, sections, cuts));
  } else {
    int64_t count = 0;
    ABSL_RETURN_IF_ERROR(Convert(b, sections, count));
    const std::optional<Expr> size = count > 0 && count <= kMaxSections
                                         ? Quotient({extent}, {Index(count)})
                                         : std::nullopt;
    if (!size) {
      return Invalid("cannot cut axis ", axis, " into ", count,
                     " equal parts: ", b.Describe(x));
    }
    for (int64_t c = 1; c < count; ++c) cuts.push_back(*size * c);
  }
  cuts.push_back(extent);
  Tensors parts;
  Expr start = Index(0);
  for (const Expr cut : cuts) {
    const auto [first, count] = SliceRange(start, cut, 1, extent);
    parts.push_back(Sliced(b, x, axis, first, count));
    start = cut;
  }
  return parts;
}

absl::StatusOr<Tensor> Tile(Builder& b, const Tensor& x, Shape repeats) {
  if (repeats.size() < x.shape.size()) {
    repeats.insert(repeats.begin(), x.shape.size() - repeats.size(), Index(1));
  }
  const int added = static_cast<int>(repeats.size()) - x.rank();
  ABSL_RETURN_IF_ERROR(CheckShape(repeats));
  if (static_cast<double>(Bound(Product(repeats))) *
          static_cast<double>(x.MaxElements()) >
      static_cast<double>(kMaxElements)) {
    return Unsupported("makes more than 2^40 elements");
  }
  Shape shape = repeats;
  for (int d = 0; d < x.rank(); ++d) {
    shape[added + d] = repeats[added + d] * x.shape[d];
  }
  return b.View("tile", x, shape, [&](const Indices& i) {
    Indices at = Part(i, added);
    for (int d = 0; d < x.rank(); ++d) {
      if (repeats[added + d] != Index(1)) at[d] = Mod(at[d], x.shape[d]);
    }
    return at;
  });
}

absl::StatusOr<Tensor> Diagonal(Builder& b, const Tensor& x) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2));
  const Shape shape = Join({Part(x.shape, 2), {Min(x.shape[0], x.shape[1])}});
  return b.View("diagonal", x, shape, [&](const Indices& i) {
    return Join({{i.back(), i.back()}, Part(i, 0, x.rank() - 2)});
  });
}

// `extent` over `block`, for an axis of `x`.
absl::StatusOr<Expr> Blocks(const Builder& b, const Tensor& x, int axis,
                            const Shape& block) {
  ABSL_RETURN_IF_ERROR(CheckShape(block));
  if (const std::optional<Expr> count = Quotient({x.shape[axis]}, block)) {
    return *count;
  }
  return Invalid("needs axis ", axis, " to be a multiple of ",
                 ToString(Product(block)), ", but ", b.Describe(x));
}

absl::StatusOr<Tensor> DepthToSpace(Builder& b, const Tensor& x, Expr size,
                                    const std::string& mode) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 4, 4));
  ABSL_ASSIGN_OR_RETURN(const int crd, Choose("mode", mode, {"DCR", "CRD"}));
  ABSL_ASSIGN_OR_RETURN(const Expr depth, Blocks(b, x, 1, {size, size}));
  const Shape shape = {x.shape[0], depth, x.shape[2] * size, x.shape[3] * size};
  return b.View("depth_to_space", x, shape, [&](const Indices& i) -> Indices {
    const Expr cell = Mod(i[2], size) * size + Mod(i[3], size);
    return {i[0], crd == 1 ? i[1] * size * size + cell : cell * depth + i[1],
            FloorDiv(i[2], size), FloorDiv(i[3], size)};
  });
}

absl::StatusOr<Tensor> SpaceToDepth(Builder& b, const Tensor& x, Expr size) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 4, 4));
  ABSL_ASSIGN_OR_RETURN(const Expr height, Blocks(b, x, 2, {size}));
  ABSL_ASSIGN_OR_RETURN(const Expr width, Blocks(b, x, 3, {size}));
  const Shape depth = {size, size, x.shape[1]};
  ABSL_RETURN_IF_ERROR(CheckShape(depth));
  const Shape shape = {x.shape[0], Product(depth), height, width};
  return b.View("space_to_depth", x, shape, [&](const Indices& i) -> Indices {
    const Indices d = Unflatten(i[1], depth);
    return {i[0], d[2], i[2] * size + d[0], i[3] * size + d[1]};
  });
}

}  // namespace

Tensor Reshaped(Builder& b, const Tensor& x, const Shape& shape) {
  return b.View("reshape", x, shape, [&](const Indices& i) {
    return x.MaxElements() == 0 ? Indices(x.rank(), Index(0))
                                : ReshapeIndices(x.shape, shape, i);
  });
}

Tensor Permuted(Builder& b, const Tensor& x, const std::vector<int>& order) {
  return b.View("transpose", x, Pick(x.shape, order),
                [&](const Indices& i) { return Merge({}, order, i); });
}

Tensor Sliced(Builder& b, const Tensor& x, int axis, Expr first, Expr count) {
  return b.View("slice", x, With(x.shape, axis, count), [&](const Indices& i) {
    return With(i, axis, first + i[axis]);
  });
}

Tensor Selected(Builder& b, const Tensor& x, int axis, Expr position) {
  return b.View("select", x, Drop(x.shape, {axis}),
                [&](const Indices& i) { return Merge(i, {axis}, {position}); });
}

Tensor Flipped(Builder& b, const Tensor& x, const std::vector<int>& axes) {
  return b.View("flip", x, x.shape, [&](Indices i) {
    for (const int axis : axes) i[axis] = x.shape[axis] - 1 - i[axis];
    return i;
  });
}

Tensor Unsqueezed(Builder& b, const Tensor& x, const std::vector<int>& axes) {
  return b.View("expand_dims", x,
                Merge(x.shape, axes, Shape(axes.size(), Index(1))),
                [&](const Indices& i) { return Drop(i, axes); });
}

std::vector<OpDef> ViewOps() {
  return {
      Define("reshape", "x, shape",
             "The elements in row-major order under `shape`, where one size "
             "may be -1.",
             Reshape),
      Define("flatten|ravel", "x, axis = none",
             "One axis; or two, cut before `axis`.", FlattenOp),
      Define("squeeze", "x, axis|axes = none",
             "Drops the given axes of size 1, or all such.", Squeeze),
      Define("expand_dims|unsqueeze", "x, axis|axes",
             "Adds axes of size 1 at these positions of the result.",
             ExpandDims),
      Define("transpose", "x, axes|perm = none",
             "Reorders the axes; by default, reverses them.", Transpose),
      Define("swapaxes", "x, axis1, axis2", "Exchanges two axes.", SwapAxes),
      Define("broadcast_to", "x, shape", "Broadcasts to `shape`.", BroadcastTo),
      Define("expand", "x, shape", "Broadcasts together with `shape`.", Expand),
      Define("slice", "x, starts, ends, axes = none, steps = none",
             "A range on each axis. Negative positions count from the end, and "
             "all are clamped.",
             SliceOp),
      Define("flip", "x, axis|axes = none", "Reverses along the axes.", Flip),
      Define("split", "x, indices_or_sections, axis = 0",
             "A number of equal parts, or the parts between a list of "
             "positions.",
             Split),
      Define("tile", "x, reps|repeats", "Repeats `x` along each axis.", Tile),
      Define("diagonal", "x",
             "The diagonal of the first two axes, as the last axis.", Diagonal),
      Define("depth_to_space", "x, blocksize, mode = \"DCR\"",
             "Moves channels into square blocks of pixels.", DepthToSpace),
      Define("space_to_depth", "x, blocksize",
             "Moves square blocks of pixels into channels.", SpaceToDepth),
  };
}

}  // namespace kiln
