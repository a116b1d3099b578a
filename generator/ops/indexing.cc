#include "generator/ops/indexing.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/families.h"
#include "generator/ops/known.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// A bad index falls back on position 0, so there must be one.
absl::Status CheckIndexable(const Builder& b, const Tensor& x,
                            const Tensor& indices) {
  ABSL_RETURN_IF_ERROR(CheckIndices(b, indices));
  if (x.MaxElements() > 0 || indices.MaxElements() == 0)
    return absl::OkStatus();
  return Invalid("has nothing to index: ", b.Describe(x));
}

// The position that a tensor of one element holds, if it is known and in range.
std::optional<Expr> KnownPosition(Builder& b, const Tensor& indices,
                                  Expr extent) {
  Expr position;
  if (const std::optional<Expr> literal = b.LiteralOf(indices);
      literal && literal->Is(Op::kCast)) {
    position = literal->arg(0);  // such as a loop's variable
  } else if (!Convert(b, indices, position).ok()) {
    return std::nullopt;
  }
  if (position.type() != DType::kIndex) return std::nullopt;
  if (position.bounds().max < 0) position = position + extent;
  if (position.bounds().min < 0 || !ProveLe(position + 1, extent)) {
    return std::nullopt;
  }
  return position;
}

absl::StatusOr<Tensor> Gather(Builder& b, const Tensor& x,
                              const Tensor& indices, int64_t given) {
  ABSL_RETURN_IF_ERROR(CheckIndexable(b, x, indices));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  const int end = axis + indices.rank();
  const Shape shape =
      Join({Part(x.shape, 0, axis), indices.shape, Part(x.shape, axis + 1)});
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  const auto at = [&](const Indices& i, Expr position) {
    return Join({Part(i, 0, axis), {position}, Part(i, end)});
  };
  if (const std::optional<Expr> p = KnownPosition(b, indices, x.shape[axis])) {
    return b.View("gather", x, shape,
                  [&](const Indices& i) { return at(i, *p); });
  }
  return b.Map("gather", shape, [&](const Indices& i) {
    return x.At(
        at(i, CheckedIndex(indices.At(Part(i, axis, end)), x.shape[axis])));
  });
}

absl::StatusOr<Tensor> Take(Builder& b, const Tensor& x, const Tensor& indices,
                            std::optional<int64_t> axis) {
  return Gather(b, axis ? x : Reshaped(b, x, {Product(x.shape)}), indices,
                axis.value_or(0));
}

// The axis along which `indices` picks elements of `x`.
absl::StatusOr<int> ElementAxis(const Builder& b, const Tensor& x,
                                const Tensor& indices, int64_t given) {
  ABSL_RETURN_IF_ERROR(CheckIndexable(b, x, indices));
  ABSL_RETURN_IF_ERROR(CheckRank(b, indices, x.rank(), x.rank()));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  for (int d = 0; d < x.rank(); ++d) {
    if (d == axis || ProveLe(indices.shape[d], x.shape[d])) continue;
    return Invalid("has more indices than data on axis ", d, ": ",
                   b.Describe(indices), " and ", b.Describe(x));
  }
  return axis;
}

Indices ElementPosition(const Tensor& x, const Tensor& indices, int axis,
                        const Indices& i) {
  return With(i, axis, CheckedIndex(indices.At(i), x.shape[axis]));
}

absl::StatusOr<Tensor> GatherElements(Builder& b, const Tensor& x,
                                      const Tensor& indices, int64_t given) {
  ABSL_ASSIGN_OR_RETURN(const int axis, ElementAxis(b, x, indices, given));
  return b.Map("gather_elements", indices.shape, [&](const Indices& i) {
    return x.At(ElementPosition(x, indices, axis, i));
  });
}

absl::StatusOr<Tensor> TakeAlongAxis(Builder& b, const Tensor& x,
                                     const Tensor& indices, int64_t given) {
  ABSL_RETURN_IF_ERROR(CheckIndexable(b, x, indices));
  ABSL_RETURN_IF_ERROR(CheckRank(b, indices, x.rank(), x.rank()));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  const Tensor others = {x.name, x.type, With(x.shape, axis, Index(1))};
  ABSL_ASSIGN_OR_RETURN(const Shape shape,
                        BroadcastShapes(b, {others, indices}));
  return b.Map("take_along_axis", shape, [&](const Indices& i) {
    return x.At(With(BroadcastIndices(x.shape, i), axis,
                     CheckedIndex(BroadcastRead(indices, i), x.shape[axis])));
  });
}

// The shape of the slices of `x` that the rows of `indices` point at, after
// `batch` axes that the two share.
absl::StatusOr<Shape> SlicesShape(const Builder& b, const Tensor& x,
                                  const Tensor& indices, int64_t batch) {
  ABSL_RETURN_IF_ERROR(CheckIndexable(b, x, indices));
  ABSL_RETURN_IF_ERROR(CheckRank(b, indices, 1));
  const int last = indices.rank() - 1;
  ABSL_ASSIGN_OR_RETURN(const int64_t depth, FixedExtent(b, indices, last));
  if (batch < 0 || batch > last || batch + depth > x.rank() ||
      Part(x.shape, 0, static_cast<int>(batch)) !=
          Part(indices.shape, 0, static_cast<int>(batch))) {
    return Invalid("has indices that do not fit its data: ",
                   b.Describe(indices), " and ", b.Describe(x));
  }
  Shape shape = Join({Part(indices.shape, 0, last),
                      Part(x.shape, static_cast<int>(batch + depth))});
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

Indices SlicePosition(const Tensor& x, const Tensor& indices, int batch,
                      const Indices& i) {
  const int last = indices.rank() - 1;
  Indices at = Part(i, 0, batch);
  for (int64_t c = 0; c < Bound(indices.shape[last]); ++c) {
    at.push_back(CheckedIndex(indices.At(Join({Part(i, 0, last), {Index(c)}})),
                              x.shape[batch + c]));
  }
  return Join({at, Part(i, last)});
}

absl::StatusOr<Tensor> GatherNd(Builder& b, const Tensor& x,
                                const Tensor& indices, int64_t batch) {
  ABSL_ASSIGN_OR_RETURN(const Shape shape, SlicesShape(b, x, indices, batch));
  return b.Map("gather_nd", shape, [&](const Indices& i) {
    return x.At(SlicePosition(x, indices, static_cast<int>(batch), i));
  });
}

absl::StatusOr<Tensor> ScatterInto(
    Builder& b, std::string_view op, const Tensor& x, const Tensor& updates,
    const Shape& shape, const std::string& reduction,
    absl::FunctionRef<Indices(const Indices& k)> position) {
  ABSL_RETURN_IF_ERROR(CheckSameType(b, x, updates));
  ABSL_RETURN_IF_ERROR(CheckShapeIs(b, updates, shape, "updates"));
  ABSL_ASSIGN_OR_RETURN(
      const int choice,
      Choose("reduction", reduction, {"none", "add", "mul", "max", "min"}));
  std::optional<Op> combine;
  if (choice > 0) {
    constexpr Op kOnNumbers[] = {Op::kAdd, Op::kMul, Op::kMax, Op::kMin};
    constexpr Op kOnBools[] = {Op::kOr, Op::kAnd, Op::kOr, Op::kAnd};
    combine = (x.type == DType::kBool ? kOnBools : kOnNumbers)[choice - 1];
  }
  return Scatter(b, op, x, updates, combine, position);
}

absl::StatusOr<Tensor> ScatterElements(Builder& b, const Tensor& x,
                                       const Tensor& indices,
                                       const Tensor& updates, int64_t given,
                                       const std::string& reduction) {
  ABSL_ASSIGN_OR_RETURN(const int axis, ElementAxis(b, x, indices, given));
  return ScatterInto(
      b, "scatter_elements", x, updates, indices.shape, reduction,
      [&](const Indices& k) { return ElementPosition(x, indices, axis, k); });
}

absl::StatusOr<Tensor> ScatterNd(Builder& b, const Tensor& x,
                                 const Tensor& indices, const Tensor& updates,
                                 const std::string& reduction) {
  ABSL_ASSIGN_OR_RETURN(const Shape shape, SlicesShape(b, x, indices, 0));
  return ScatterInto(
      b, "scatter_nd", x, updates, shape, reduction,
      [&](const Indices& k) { return SlicePosition(x, indices, 0, k); });
}

absl::StatusOr<Tensor> TensorScatter(Builder& b, const Tensor& cache,
                                     const Tensor& update,
                                     const std::optional<Tensor>& starts,
                                     int64_t given, const std::string& mode) {
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, cache.rank()));
  ABSL_ASSIGN_OR_RETURN(const int circular,
                        Choose("mode", mode, {"linear", "circular"}));
  ABSL_RETURN_IF_ERROR(CheckRank(b, update, cache.rank(), cache.rank()));
  const Expr length = cache.shape[axis];
  if (axis == 0 || !ProveLe(update.shape[axis], length)) {
    return Invalid(
        "needs an axis after the first on which the update fits, but ",
        b.Describe(update), " and ", b.Describe(cache));
  }
  if (starts) {
    ABSL_RETURN_IF_ERROR(CheckIndices(b, *starts));
    ABSL_RETURN_IF_ERROR(
        CheckShapeIs(b, *starts, {cache.shape[0]}, "write indices"));
  }
  return ScatterInto(b, "tensor_scatter", cache, update,
                     With(cache.shape, axis, update.shape[axis]), "none",
                     [&](const Indices& k) {
                       if (!starts) return k;
                       Expr p = Cast(DType::kI64, starts->At({k[0]})) +
                                Cast(DType::kI64, k[axis]);
                       if (circular == 1) p = Mod(p, Cast(DType::kI64, length));
                       return With(k, axis, CheckedIndex(p, length));
                     });
}

absl::StatusOr<Tensor> OneHot(Builder& b, const Tensor& indices, Expr depth,
                              const std::optional<Tensor>& values,
                              int64_t given) {
  ABSL_RETURN_IF_ERROR(CheckIndices(b, indices));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, indices.rank() + 1));
  const Shape shape = Merge(indices.shape, {axis}, {depth});
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  std::vector<Expr> levels = {Constant(DType::kF32, 0),
                              Constant(DType::kF32, 1)};
  if (values) {
    ABSL_RETURN_IF_ERROR(CheckShapeIs(b, *values, {Index(2)}, "values"));
    const std::optional<Array> known = b.ValueOf(*values);
    for (const int v : {0, 1}) {
      levels[v] = known ? ElementOf(*known, v) : values->At({Index(v)});
    }
  }
  return b.Map("one_hot", shape, [&](const Indices& i) {
    // Clamping first lets every position be compared in 32 bits.
    const Expr count = Cast(DType::kI64, depth);
    Expr index = indices.At(Drop(i, {axis}));
    // A large u64 must not turn negative.
    if (index.type() == DType::kU64) index = Min(index, kMaxElements);
    index = Cast(DType::kI64, index);
    const Expr hot =
        Min(Max(Select(Lt(index, 0), index + count, index), -1), count);
    const DType type = PositionType(depth);
    return Select(Eq(Cast(type, hot), Cast(type, i[axis])), levels[1],
                  levels[0]);
  });
}

absl::StatusOr<Tensor> ReverseSequence(Builder& b, const Tensor& x,
                                       const Tensor& lengths,
                                       int64_t batch_axis, int64_t time_axis) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        ResolveAxes(Integers{batch_axis, time_axis}, x.rank()));
  ABSL_RETURN_IF_ERROR(CheckIndices(b, lengths));
  ABSL_RETURN_IF_ERROR(CheckShapeIs(b, lengths, {x.shape[axes[0]]}, "lengths"));
  return b.Map("reverse_sequence", x.shape, [&](const Indices& i) {
    const Expr length = Cast(DType::kI64, lengths.At({i[axes[0]]}));
    const Expr t = Cast(DType::kI64, i[axes[1]]);
    const Expr source = Select(Lt(t, length), length - 1 - t, t);
    return x.At(With(i, axes[1], CheckedIndex(source, x.shape[axes[1]])));
  });
}

}  // namespace

Tensor Scatter(Builder& b, std::string_view op, const Tensor& base,
               const Tensor& updates, std::optional<Op> combine,
               absl::FunctionRef<Indices(const Indices& k)> position) {
  Stage stage = {.kind = StageKind::kScatter,
                 .axes = Axes(base.shape),
                 .domain = Domain(updates.shape)};
  const Indices k = VarsOf(stage.domain);
  // Only arithmetic needs halves widened, which would copy all of `base`.
  const auto operand = [&](Expr e) { return combine ? Widen(e) : e; };
  stage.values = {operand(updates.At(k))};
  const DType type = stage.values[0].type();
  stage.combiner = combine ? Combiner::Of(*combine, type)
                           : Combiner{{IntConstant(type, 0)}, {Right(0, type)}};
  stage.base = {operand(base.At(stage.axes))};
  stage.positions = position(k);
  return CastTo(b, b.AddStage(op, std::move(stage))[0], base.type);
}

std::vector<OpDef> IndexingOps() {
  return {
      Define("gather", "x, indices, axis = 0",
             "Replaces an axis with the slices at `indices`.", Gather),
      Define("take", "x, indices, axis = none",
             "`gather`; by default, from the flattened `x`.", Take),
      Define("gather_elements", "x, indices, axis = 0",
             "An element for each index, which gives its position on `axis`.",
             GatherElements),
      Define("take_along_axis", "x, indices, axis = -1",
             "`gather_elements`, broadcasting the other axes.", TakeAlongAxis),
      Define("gather_nd", "x, indices, batch_dims = 0",
             "A slice for each row of `indices`, which gives its leading "
             "coordinates.",
             GatherNd),
      Define("scatter_elements",
             "x, indices, updates, axis = 0, reduction = \"none\"",
             "`x` with `updates` where `gather_elements` would read. "
             "Duplicates combine in order: `none` (the last wins), `add`, "
             "`mul`, `max`, `min`.",
             ScatterElements),
      Define("scatter_nd", "x, indices, updates, reduction = \"none\"",
             "Likewise, where `gather_nd` would read.", ScatterNd),
      Define("tensor_scatter",
             "past_cache, update, write_indices = none, axis = -2, mode = "
             "\"linear\"",
             "Writes `update` along `axis` from a position per batch; "
             "`circular` wraps around.",
             TensorScatter),
      Define("one_hot", "indices, depth, values = none, axis = -1",
             "A new axis that has `values[1]` at each index and `values[0]` "
             "elsewhere; by default `f32` 1 and 0.",
             OneHot),
      Define("reverse_sequence",
             "x, sequence_lens, batch_axis = 1, time_axis = 0",
             "Reverses the first `sequence_lens[b]` steps of each batch.",
             ReverseSequence),
  };
}

}  // namespace kiln
