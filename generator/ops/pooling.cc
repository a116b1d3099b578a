#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/indexing.h"
#include "generator/ops/op.h"
#include "generator/ops/reduction.h"
#include "generator/ops/shapes.h"
#include "generator/ops/view.h"
#include "generator/ops/window.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

Shape PooledShape(const Tensor& x, const SlidingWindow& window) {
  return Join({Part(x.shape, 0, 2), window.output});
}

// Folds each window of `x`, whose padding changes nothing.
Tensor Pool(Builder& b, std::string_view op, const Tensor& x,
            const SlidingWindow& window, Op combine) {
  const Tensor padded = PadForWindow(
      b, x, window,
      combine == Op::kMax ? Lowest(x.type) : IntConstant(x.type, 0));
  return b.Reduce(
      op, PooledShape(x, window), window.kernel, combine,
      [&](const Indices& i, const Indices& k) {
        return padded.At(Join({Part(i, 0, 2), window.Padded(Part(i, 2), k)}));
      });
}

absl::StatusOr<Tensor> MaxPool(Builder& b, const Tensor& x,
                               const SlidingWindow& window) {
  return CastTo(b, Pool(b, "max_pool", x, window, Op::kMax), x.type);
}

absl::StatusOr<Tensor> MaxPoolIndices(Builder& b, const Tensor& x,
                                      const SlidingWindow& window,
                                      bool column_major) {
  const Stage stage = {.axes = Axes(PooledShape(x, window)),
                       .domain = Domain(window.kernel)};
  const Indices outer = Part(stage.axes, 0, 2);
  Indices at = window.Unpadded(Part(stage.axes, 2), VarsOf(stage.domain));
  Shape input = Part(x.shape, 2);
  const Expr value = ReadOr(x, Join({outer, at}), Lowest(x.type));
  Expr inside = Bool(true);
  bool may_miss = false;  // whether a window can hold nothing but padding
  for (int d = 0; d < std::ssize(at); ++d) {
    inside = And(inside, InRange(at[d], input[d]));
    const Expr padding = Max(window.before[d], window.after[d]);
    may_miss |=
        padding != Index(0) && !(ProveLe(padding + 1, window.Reach(d)) &&
                                 ProveLe(window.dilations[d], input[d]));
  }
  if (column_major) {
    absl::c_reverse(at);
    absl::c_reverse(input);
  }
  const Expr offset =
      Flatten(Join({outer, at}), Join({Part(x.shape, 0, 2), input}));
  // Padding loses every tie.
  const DType type = PositionType(Product(x.shape));
  const Expr position = Select(inside, Cast(type, offset), Highest(type));
  return ChosenPositions(
      b,
      ArgReduce(b, "max_pool_indices", stage, value, position,
                /*largest=*/true, /*last=*/false)[1],
      may_miss, /*last=*/false);
}

// How many positions of window `o` count along one axis.
Expr Covered(const SlidingWindow& window, int axis, Expr input, Expr o,
             bool count_padding) {
  const Expr start = o * window.strides[axis] - window.before[axis];
  const Expr low = count_padding ? 0 - window.before[axis] : Index(0);
  const Expr end = count_padding ? input + window.after[axis] : input;
  const Expr dilation = window.dilations[axis];
  return Min(CeilDiv(end - start, dilation), window.kernel[axis]) -
         Max(CeilDiv(low - start, dilation), 0);
}

absl::StatusOr<Tensor> AveragePool(Builder& b, const Tensor& x,
                                   const SlidingWindow& window,
                                   bool count_padding) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  const Tensor sum = Pool(b, "sum", x, window, Op::kAdd);
  const auto inverse_count = [&](const Indices& o) {
    Expr count = Constant(sum.type, 1);
    for (int d = 0; d < std::ssize(o); ++d) {
      count = count * Cast(sum.type, Covered(window, d, x.shape[d + 2], o[d],
                                             count_padding));
    }
    return 1 / count;
  };
  const Expr uniform = inverse_count(Axes(window.output));
  const Tensor scale = uniform.Is(Op::kConstant)
                           ? b.Literal(uniform, window.output)
                           : b.Map("scale", window.output, inverse_count);
  return b.Map("average_pool", sum.shape, [&](const Indices& i) {
    return Cast(x.type, sum.At(i) * scale.At(Part(i, 2)));
  });
}

absl::StatusOr<Tensor> LpPool(Builder& b, const Tensor& x,
                              const SlidingWindow& window, double p) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  if (!(p > 0)) return Invalid("needs a positive `p`, not ", p);
  const Tensor powers = b.Map("power", x.shape, [&](const Indices& i) {
    const Expr size = Unary(Op::kAbs, Widen(x.At(i)));
    return Power(size, Like(size, p));
  });
  const Tensor sum = Pool(b, "sum", powers, window, Op::kAdd);
  return b.Map("lp_pool", sum.shape, [&](const Indices& i) {
    return Cast(x.type, Power(sum.At(i), Constant(sum.type, 1 / p)));
  });
}

// Puts the window's parameters before any that `pool` has of its own.
template <typename... Extra>
auto Windowed(absl::StatusOr<Tensor> (*pool)(Builder&, const Tensor&,
                                             const SlidingWindow&, Extra...)) {
  return [pool](Builder& b, const Tensor& x, const Integers& kernel,
                const Integers& strides, const Integers& pads,
                const Integers& dilations, const std::string& auto_pad,
                bool ceil_mode, Extra... extra) -> absl::StatusOr<Tensor> {
    ABSL_RETURN_IF_ERROR(CheckNumber(b, x));
    ABSL_RETURN_IF_ERROR(CheckRank(b, x, 3));
    ABSL_ASSIGN_OR_RETURN(
        const SlidingWindow window,
        MakeWindow({kernel, strides, pads, dilations, auto_pad, ceil_mode},
                   Part(x.shape, 2)));
    return pool(b, x, window, extra...);
  };
}

auto GlobalPool(bool average) {
  return [average](Builder& b, const Tensor& x) -> absl::StatusOr<Tensor> {
    ABSL_RETURN_IF_ERROR(average ? CheckFloat(b, x) : CheckNumber(b, x));
    ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2));
    const std::vector<int> axes = AxisRange(2, x.rank());
    const auto value = [&](const Indices& i) { return x.At(i); };
    const Tensor y = average
                         ? MeanOver(b, "mean", x.shape, axes, value)
                         : ReduceOver(b, "max", x.shape, axes, Op::kMax, value);
    return Unsqueezed(b, CastTo(b, y, x.type), axes);
  };
}

absl::StatusOr<Tensor> MaxUnpool(Builder& b, const Tensor& x,
                                 const Tensor& indices,
                                 const std::optional<Shape>& output_shape,
                                 const Integers& kernel,
                                 const Integers& strides,
                                 const Integers& pads) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 3));
  ABSL_RETURN_IF_ERROR(CheckIndices(b, indices));
  ABSL_RETURN_IF_ERROR(CheckShapeIs(b, indices, x.shape, "indices"));
  ABSL_ASSIGN_OR_RETURN(const SlidingWindow window,
                        ParseWindow({kernel, strides, pads}, x.rank() - 2));
  Shape shape = x.shape;
  for (int d = 0; d + 2 < x.rank(); ++d) {
    shape[d + 2] =
        Max((shape[d + 2] - 1) * window.strides[d] + window.kernel[d] -
                window.before[d] - window.after[d],
            1);
  }
  const Shape wanted = output_shape.value_or(shape);
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  ABSL_RETURN_IF_ERROR(CheckShape(wanted));
  if (wanted.size() != shape.size()) {
    return Invalid("needs an output shape of ", shape.size(), " sizes");
  }
  // The indices count in the inferred shape, whatever shape is asked for.
  const Expr zero = IntConstant(x.type, 0);
  const Expr count = Product(shape);
  const Tensor flat =
      Scatter(b, "scatter", b.Literal(zero, {count}), x, std::nullopt,
              [&](const Indices& k) {
                return Indices{CheckedIndex(indices.At(k), count)};
              });
  Tensor y = Reshaped(b, flat, shape);
  if (wanted == shape) return y;
  return b.Map("pad", wanted,
               [&](const Indices& i) { return ReadOr(y, i, zero); });
}

}  // namespace

#define KILN_WINDOW_PARAMETERS                                         \
  "x, kernel_shape, strides = 1, pads = 0, dilations = 1, auto_pad = " \
  "\"NOTSET\", ceil_mode = false"

std::vector<OpDef> PoolingOps() {
  return {
      Define("max_pool", KILN_WINDOW_PARAMETERS,
             "The maximum of each window of `x: [batch, channels, ...]`.",
             Windowed(MaxPool)),
      Define("max_pool_indices", KILN_WINDOW_PARAMETERS ", storage_order = 0",
             "The `i64` offset in `x` of each window's maximum.",
             Windowed(MaxPoolIndices)),
      Define("average_pool",
             KILN_WINDOW_PARAMETERS ", count_include_pad = false",
             "The mean of each window.", Windowed(AveragePool)),
      Define("lp_pool", KILN_WINDOW_PARAMETERS ", p = 2",
             "The `p`-norm of each window.", Windowed(LpPool)),
      Define("global_average_pool", "x",
             "The mean of each channel, keeping the rank.", GlobalPool(true)),
      Define("global_max_pool", "x",
             "The maximum of each channel, keeping the rank.",
             GlobalPool(false)),
      Define("max_unpool",
             "x, indices, output_shape = none, kernel_shape = 1, strides = 1, "
             "pads = 0",
             "Zeros, with `x` at the offsets that `max_pool_indices` gave.",
             MaxUnpool),
  };
}

}  // namespace kiln
