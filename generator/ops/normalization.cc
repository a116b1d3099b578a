#include "generator/ops/normalization.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/product.h"
#include "generator/ops/reduction.h"
#include "generator/ops/shapes.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using AxisList = std::vector<int>;
using Optional = std::optional<Tensor>;

absl::StatusOr<int> FloatAxis(const Builder& b, const Tensor& x, int64_t axis) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  return ResolveAxis(axis, x.rank());
}

// exp(x - shift), and its sum along a row. Subtracting the maximum keeps exp
// finite. A NaN spoils its whole row.
struct Exponentials {
  Tensor shift;
  Tensor values;
  Tensor sum;
};

Exponentials Exponentiate(Builder& b, const Tensor& x, int axis) {
  Exponentials e;
  e.shift = ShiftOver(b, x, {axis});
  e.values = b.Map("exp", x.shape, [&](const Indices& i) {
    return Unary(Op::kExp, Widen(x.At(i)) - e.shift.At(Drop(i, {axis})));
  });
  e.sum = ReduceOver(b, "sum", x.shape, {axis}, Op::kAdd,
                     [&](const Indices& i) { return e.values.At(i); });
  return e;
}

absl::StatusOr<Tensor> Softmax(Builder& b, const Tensor& x, int64_t given) {
  ABSL_ASSIGN_OR_RETURN(const int axis, FloatAxis(b, x, given));
  const Exponentials e = Exponentiate(b, x, axis);
  const Tensor scale = b.Map("reciprocal", e.sum.shape,
                             [&](const Indices& i) { return 1 / e.sum.At(i); });
  return b.Map("softmax", x.shape, [&](const Indices& i) {
    return Cast(x.type, e.values.At(i) * scale.At(Drop(i, {axis})));
  });
}

absl::StatusOr<Tensor> LogSoftmax(Builder& b, const Tensor& x, int64_t given) {
  ABSL_ASSIGN_OR_RETURN(const int axis, FloatAxis(b, x, given));
  const Exponentials e = Exponentiate(b, x, axis);
  const Tensor log = b.Map("log", e.sum.shape, [&](const Indices& i) {
    return Unary(Op::kLog, e.sum.At(i));
  });
  return b.Map("log_softmax", x.shape, [&](const Indices& i) {
    const Indices row = Drop(i, {axis});
    return Cast(x.type, Widen(x.At(i)) - e.shift.At(row) - log.At(row));
  });
}

absl::StatusOr<Tensor> Hardmax(Builder& b, const Tensor& x, int64_t given) {
  ABSL_ASSIGN_OR_RETURN(const int axis, FloatAxis(b, x, given));
  const Tensor best = FirstMaximum(b, x, axis);
  return b.Map("hardmax", x.shape, [&](const Indices& i) {
    return Cast(x.type, Eq(best.At(Drop(i, {axis})), Cast(best.type, i[axis])));
  });
}

// What standardizes `x` over `axes`.
struct Moments {
  AxisList axes;
  Optional mean;   // absent if `x` is not centred
  Tensor inverse;  // 1 / sqrt(variance + epsilon)

  Expr Centred(const Tensor& x, const Indices& i) const {
    return mean ? Widen(x.At(i)) - mean->At(Drop(i, axes)) : Widen(x.At(i));
  }
  Expr Standardized(const Tensor& x, const Indices& i) const {
    return Centred(x, i) * inverse.At(Drop(i, axes));
  }
};

// The variance is of the centred values, so that nothing cancels.
Moments MomentsOf(Builder& b, const Tensor& x, const AxisList& axes,
                  double epsilon, bool centre = true) {
  Moments moments = {axes, {}, {}};
  if (centre) {
    moments.mean = MeanOver(b, "mean", x.shape, axes,
                            [&](const Indices& i) { return x.At(i); });
  }
  const Tensor squares =
      ReduceOver(b, "squares", x.shape, axes, Op::kAdd, [&](const Indices& i) {
        return moments.Centred(x, i) * moments.Centred(x, i);
      });
  moments.inverse = b.Map("rsqrt", squares.shape, [&](const Indices& i) {
    const Expr variance =
        squares.At(i) * InverseCount(x.shape, axes, squares.type);
    return 1 / Unary(Op::kSqrt, variance + epsilon);
  });
  return moments;
}

// `standardized`, times `scale`, plus `bias`. Those broadcast to `x`, and may
// be floats of another width.
absl::StatusOr<Tensor> Affine(Builder& b, std::string_view op, const Tensor& x,
                              const Optional& scale, const Optional& bias,
                              ValueAt standardized) {
  for (const Optional& operand : {scale, bias}) {
    if (!operand) continue;
    ABSL_RETURN_IF_ERROR(CheckFloat(b, *operand));
    ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(b, *operand, x.shape));
  }
  return b.Map(op, x.shape, [&](const Indices& i) {
    Expr y = standardized(i);
    if (scale) y = y * Cast(y.type(), BroadcastRead(*scale, i));
    if (bias) y = y + Cast(y.type(), BroadcastRead(*bias, i));
    return Cast(x.type, y);
  });
}

// Makes each operand, a vector with a float for each channel of `x`, broadcast
// to `x`.
absl::Status PerChannel(Builder& b, const Tensor& x,
                        const std::vector<Optional*>& operands) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2));
  for (Optional* operand : operands) {
    if (!*operand) continue;
    const Tensor vector = **operand;
    ABSL_RETURN_IF_ERROR(CheckFloat(b, vector));
    ABSL_RETURN_IF_ERROR(
        CheckShapeIs(b, vector, {x.shape[1]}, "a value per channel"));
    *operand = Unsqueezed(b, vector, AxisRange(1, x.rank() - 1));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> LayerNorm(Builder& b, const Tensor& x,
                                 const Optional& scale, const Optional& bias,
                                 int64_t axis, double epsilon) {
  ABSL_ASSIGN_OR_RETURN(const Tensors results,
                        LayerNormalization(b, x, scale, bias, axis, epsilon));
  return results[0];
}

absl::StatusOr<Tensor> RmsNorm(Builder& b, const Tensor& x,
                               const Optional& scale, int64_t given,
                               double epsilon) {
  ABSL_ASSIGN_OR_RETURN(const int axis, FloatAxis(b, x, given));
  const Moments moments =
      MomentsOf(b, x, AxisRange(axis, x.rank()), epsilon, /*centre=*/false);
  return Affine(b, "rms_norm", x, scale, std::nullopt,
                [&](const Indices& i) { return moments.Standardized(x, i); });
}

absl::StatusOr<Tensor> InstanceNorm(Builder& b, const Tensor& x, Optional scale,
                                    Optional bias, double epsilon) {
  ABSL_RETURN_IF_ERROR(PerChannel(b, x, {&scale, &bias}));
  const Moments moments = MomentsOf(b, x, AxisRange(2, x.rank()), epsilon);
  return Affine(b, "instance_norm", x, scale, bias,
                [&](const Indices& i) { return moments.Standardized(x, i); });
}

absl::StatusOr<Tensor> GroupNorm(Builder& b, const Tensor& x, Optional scale,
                                 Optional bias, int64_t groups,
                                 double epsilon) {
  ABSL_RETURN_IF_ERROR(PerChannel(b, x, {&scale, &bias}));
  ABSL_ASSIGN_OR_RETURN(const int64_t channels, FixedExtent(b, x, 1));
  if (groups < 1 || channels % groups != 0) {
    return Invalid("cannot make ", groups,
                   " groups of the channels: ", b.Describe(x));
  }
  const Shape split = {Index(groups), Index(channels / groups)};
  const Tensor grouped =
      Reshaped(b, x, Join({{x.shape[0]}, split, Part(x.shape, 2)}));
  const Moments moments =
      MomentsOf(b, grouped, AxisRange(2, grouped.rank()), epsilon);
  return Affine(b, "group_norm", x, scale, bias, [&](const Indices& i) {
    return moments.Standardized(
        grouped, Join({{i[0]}, Unflatten(i[1], split), Part(i, 2)}));
  });
}

absl::StatusOr<Tensor> BatchNorm(Builder& b, const Tensor& x,
                                 const Tensor& scale, const Tensor& bias,
                                 const Tensor& mean, const Tensor& variance,
                                 double epsilon) {
  for (Optional operand : {scale, bias, mean, variance}) {
    ABSL_RETURN_IF_ERROR(PerChannel(b, x, {&operand}));
  }
  const auto wide = [&](const Tensor& t, const Indices& i) {
    return Cast(Accumulator(x.type), t.At(i));
  };
  const Tensor factor = b.Map("factor", scale.shape, [&](const Indices& c) {
    return wide(scale, c) / Unary(Op::kSqrt, wide(variance, c) + epsilon);
  });
  return b.Map("batch_norm", x.shape, [&](const Indices& i) {
    const Indices c = {i[1]};
    return Cast(x.type,
                (wide(x, i) - wide(mean, c)) * factor.At(c) + wide(bias, c));
  });
}

absl::StatusOr<Tensor> LpNorm(Builder& b, const Tensor& x, int64_t given,
                              int64_t p) {
  ABSL_ASSIGN_OR_RETURN(const int axis, FloatAxis(b, x, given));
  if (p != 1 && p != 2) return Invalid("needs `p` to be 1 or 2, not ", p);
  const Tensor sum =
      ReduceOver(b, "sum", x.shape, {axis}, Op::kAdd, [&](const Indices& i) {
        const Expr e = Widen(x.At(i));
        return p == 1 ? Unary(Op::kAbs, e) : e * e;
      });
  const Tensor scale = b.Map("reciprocal", sum.shape, [&](const Indices& i) {
    const Expr norm = p == 1 ? sum.At(i) : Unary(Op::kSqrt, sum.At(i));
    return Select(Eq(norm, 0), norm, 1 / norm);
  });
  return b.Map("lp_norm", x.shape, [&](const Indices& i) {
    return Cast(x.type, Widen(x.At(i)) * scale.At(Drop(i, {axis})));
  });
}

absl::StatusOr<Tensor> Lrn(Builder& b, const Tensor& x, int64_t size,
                           double alpha, double beta, double bias) {
  ABSL_RETURN_IF_ERROR(PerChannel(b, x, {}));
  if (size < 1) return Invalid("needs a positive `size`, not ", size);
  const Tensor squares = b.Reduce(
      "squares", x.shape, {Index(size)}, Op::kAdd,
      [&](const Indices& i, const Indices& k) {
        const Expr e = Widen(ReadOr(x, With(i, 1, i[1] + k[0] - (size - 1) / 2),
                                    Constant(x.type, 0)));
        return e * e;
      });
  return b.Map("lrn", x.shape, [&](const Indices& i) {
    const Expr base = bias + alpha / static_cast<double>(size) * squares.At(i);
    return Cast(x.type, Widen(x.At(i)) / Power(base, Like(base, beta)));
  });
}

// Keys or values, with each head repeated for the queries' heads that share it.
Tensor ShareHeads(Builder& b, const Tensor& x, const Tensor& q) {
  if (x.rank() < 3 || q.rank() < 3) return x;
  const int axis = x.rank() - 3;
  const int64_t heads = x.shape[axis].AsInt().value_or(1);
  const int64_t wanted = q.shape[q.rank() - 3].AsInt().value_or(1);
  if (heads <= 1 || wanted <= heads || wanted % heads != 0) return x;
  return b.View("heads", x, With(x.shape, axis, Index(wanted)),
                [&](const Indices& i) {
                  return With(i, axis, FloorDiv(i[axis], wanted / heads));
                });
}

absl::StatusOr<Tensor> Attention(Builder& b, const Tensor& q, const Tensor& k,
                                 const Tensor& v, const Optional& mask,
                                 bool causal, std::optional<double> scale) {
  for (const Tensor& operand : {q, k, v}) {
    ABSL_RETURN_IF_ERROR(CheckFloat(b, operand));
    ABSL_RETURN_IF_ERROR(CheckSameType(b, q, operand));
    ABSL_RETURN_IF_ERROR(CheckRank(b, operand, 2));
  }
  AxisList order = AxisRange(0, k.rank());
  std::swap(order[k.rank() - 2], order[k.rank() - 1]);
  ABSL_ASSIGN_OR_RETURN(
      const Tensor products,
      WideMatmul(b, q, Permuted(b, ShareHeads(b, k, q), order)));
  if (mask) {
    ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(b, *mask, products.shape));
    if (mask->type != DType::kBool) {
      ABSL_RETURN_IF_ERROR(CheckSameType(b, q, *mask));
    }
  }
  const DType type = products.type;
  const Expr factor = scale ? Constant(type, *scale)
                            : 1 / Unary(Op::kSqrt, Cast(type, q.shape.back()));
  const Tensor scores = b.Map("scores", products.shape, [&](const Indices& i) {
    Expr score = products.At(i) * factor;
    if (mask && mask->type == DType::kBool) {
      score = Select(BroadcastRead(*mask, i), score, Lowest(type));
    } else if (mask) {
      // Adding minus infinity would not remove a NaN.
      const Expr bias = Widen(BroadcastRead(*mask, i));
      score = Select(Eq(bias, Lowest(type)), Lowest(type), score + bias);
    }
    const Expr row = i[products.rank() - 2];
    return causal ? Select(Le(i.back(), row), score, Lowest(type)) : score;
  });
  ABSL_ASSIGN_OR_RETURN(const Tensor weights, Softmax(b, scores, -1));
  ABSL_ASSIGN_OR_RETURN(
      const Tensor y,
      WideMatmul(b, CastTo(b, weights, v.type), ShareHeads(b, v, q)));
  return CastTo(b, y, v.type);
}

}  // namespace

absl::StatusOr<Tensors> LayerNormalization(Builder& b, const Tensor& x,
                                           const std::optional<Tensor>& scale,
                                           const std::optional<Tensor>& bias,
                                           int64_t given, double epsilon) {
  ABSL_ASSIGN_OR_RETURN(const int axis, FloatAxis(b, x, given));
  const Moments moments = MomentsOf(b, x, AxisRange(axis, x.rank()), epsilon);
  ABSL_ASSIGN_OR_RETURN(
      const Tensor y,
      Affine(b, "layer_norm", x, scale, bias,
             [&](const Indices& i) { return moments.Standardized(x, i); }));
  return Tensors{y, Unsqueezed(b, moments.mean.value(), moments.axes),
                 Unsqueezed(b, moments.inverse, moments.axes)};
}

std::vector<OpDef> NormalizationOps() {
  return {
      Define("softmax", "x, axis = -1",
             "`exp(x)` over its sum along the axis, without overflow. A NaN "
             "spoils its whole row.",
             Softmax),
      Define("log_softmax", "x, axis = -1", "The logarithm of `softmax`.",
             LogSoftmax),
      Define("hardmax", "x, axis = -1", "1 at the first maximum, else 0.",
             Hardmax),
      Define("layer_normalization|layer_norm",
             "x, scale = none, bias = none, axis = -1, epsilon = 1e-5",
             "`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over the "
             "axes from `axis` on.",
             LayerNorm),
      Define("rms_normalization|rms_norm",
             "x, scale = none, axis = -1, epsilon = 1e-5",
             "`x / sqrt(mean(x * x) + epsilon) * scale`, over the axes from "
             "`axis` on.",
             RmsNorm),
      Define("instance_normalization|instance_norm",
             "x, scale = none, bias = none, epsilon = 1e-5",
             "Normalizes each channel of each sample.", InstanceNorm),
      Define("group_normalization|group_norm",
             "x, scale = none, bias = none, num_groups = 1, epsilon = 1e-5",
             "Normalizes each group of channels; `scale` and `bias` are per "
             "channel.",
             GroupNorm),
      Define("batch_normalization|batch_norm",
             "x, scale, bias, mean, var, epsilon = 1e-5",
             "Normalizes each channel by the statistics given.", BatchNorm),
      Define("lp_normalization", "x, axis = -1, p = 2",
             "Divides by the 1- or 2-norm along the axis. Zeros stay zeros.",
             LpNorm),
      Define("lrn", "x, size, alpha = 0.0001, beta = 0.75, bias = 1.0",
             "Local response normalization across channels.", Lrn),
      Define("attention",
             "q, k, v, mask|attn_mask = none, is_causal = false, scale = none",
             "`softmax(q k' * scale + mask) v` for `[..., heads, length, "
             "depth]`. A `bool` mask keeps what is true, `k` and `v` may have "
             "fewer heads, and `scale` is `1 / sqrt(depth)` by default.",
             Attention),
  };
}

}  // namespace kiln
