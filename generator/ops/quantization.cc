#include "generator/ops/quantization.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/convolution.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/product.h"
#include "generator/ops/reduction.h"
#include "generator/ops/registry.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "generator/ops/window.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Attributes = std::map<std::string, Integers>;

// real = (integer - zero_point) * scale
struct Quantization {
  Tensor scale;
  Tensor zero_point;
};

// Where a list of scales or zero points runs: along `axis`, each one serving a
// `block` of positions there, or else serving a whole slice.
struct Spread {
  std::optional<int64_t> axis = {};  // nullopt if there may be only one
  int64_t block = 0;
};

Tensor AddSymbolic(Builder& b, std::string_view op, Tensors inputs, DType type,
                   const Shape& shape, Attributes attributes = {}) {
  return b.AddNode({SymbolicNode{std::string(op),
                                 std::move(inputs),
                                 {{b.NewName(op), type, shape}},
                                 std::move(attributes)}})[0];
}

// `parameter`, made to broadcast to `shape`.
absl::StatusOr<Tensor> Align(Builder& b, const Tensor& parameter,
                             const Shape& shape, Spread spread) {
  if (Product(parameter.shape) == Index(1)) return Reshaped(b, parameter, {});
  if (!spread.axis) {
    return Invalid("needs one scale and zero point for the whole tensor, but ",
                   b.Describe(parameter));
  }
  const int rank = static_cast<int>(shape.size());
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(*spread.axis, rank));
  if (spread.block < 0 || spread.block > kMaxElements) {
    return Invalid("cannot make blocks of ", spread.block);
  }
  if (spread.block == 0) {
    ABSL_RETURN_IF_ERROR(CheckShapeIs(
        b, parameter, {shape[axis]}, "a scale or zero point for each channel"));
    return Reshaped(b, parameter,
                    With(Shape(rank, Index(1)), axis, shape[axis]));
  }
  ABSL_RETURN_IF_ERROR(CheckShapeIs(
      b, parameter, With(shape, axis, CeilDiv(shape[axis], spread.block)),
      "a scale or zero point for each block"));
  return b.View("blocks", parameter, shape, [&](const Indices& i) {
    return With(i, axis, FloorDiv(i[axis], spread.block));
  });
}

// Likewise for an operand of a matrix product, which is summed along
// `contracted`, counted from the end.
absl::StatusOr<Tensor> AlignToMatrix(Builder& b, const Tensor& parameter,
                                     const Tensor& x, int contracted,
                                     const Tensor& other) {
  if (x.rank() < 2 || other.rank() < 2) return Align(b, parameter, x.shape, {});
  if (parameter.rank() <= 1 || Product(parameter.shape) == Index(1)) {
    return Align(b, parameter, x.shape, {-3 - contracted});
  }
  ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(
      b, parameter, With(x.shape, x.rank() + contracted, Index(1))));
  return Reshaped(
      b, parameter,
      Join({Shape(x.rank() - parameter.rank(), Index(1)), parameter.shape}));
}

absl::Status CheckQuantized(const Builder& b, const Tensor& x, int most_bytes) {
  if (IsInteger(x.type) && ByteSize(x.type) <= most_bytes &&
      x.type != DType::kU32) {
    return absl::OkStatus();
  }
  return Invalid("needs ",
                 most_bytes == 1 ? "u8 or i8" : "u8, i8, u16, i16 or i32",
                 " values, but ", b.Describe(x));
}

// Zero for `none`. A number takes `type`, and a tensor keeps its own.
absl::StatusOr<Tensor> ZeroPoint(Builder& b, const Value& value, DType type) {
  if (value.IsNone()) return b.Literal(IntConstant(type, 0));
  return ToTensor(b, value, type);
}

absl::StatusOr<Tensor> ZeroPointOf(Builder& b, const Tensor& x,
                                   const Value& value) {
  ABSL_ASSIGN_OR_RETURN(Tensor zero_point, ZeroPoint(b, value, x.type));
  ABSL_RETURN_IF_ERROR(CheckSameType(b, x, zero_point));
  return zero_point;
}

absl::StatusOr<Tensor> Scale(Builder& b, const Value& value) {
  ABSL_ASSIGN_OR_RETURN(Tensor scale, ToTensor(b, value, DType::kF32));
  ABSL_RETURN_IF_ERROR(CheckFloat(b, scale));
  return scale;
}

// That of a tensor of `shape`, whose type is the zero point's or else `type`.
absl::StatusOr<Quantization> Parse(Builder& b, DType type, const Shape& shape,
                                   const Value& scale, const Value& zero_point,
                                   Spread spread = {}) {
  Quantization q;
  ABSL_ASSIGN_OR_RETURN(q.scale, Scale(b, scale));
  ABSL_ASSIGN_OR_RETURN(q.zero_point, ZeroPoint(b, zero_point, type));
  ABSL_RETURN_IF_ERROR(CheckQuantized(b, q.zero_point, 4));
  ABSL_ASSIGN_OR_RETURN(q.scale, Align(b, q.scale, shape, spread));
  ABSL_ASSIGN_OR_RETURN(q.zero_point, Align(b, q.zero_point, shape, spread));
  return q;
}

absl::StatusOr<Quantization> ParseFor(Builder& b, const Tensor& x,
                                      const Value& scale,
                                      const Value& zero_point,
                                      Spread spread = {}) {
  ABSL_RETURN_IF_ERROR(CheckQuantized(b, x, 4));
  ABSL_ASSIGN_OR_RETURN(const Tensor zero, ZeroPointOf(b, x, zero_point));
  return Parse(b, x.type, x.shape, scale, zero, spread);
}

// Applies `op` to two scales, in f32 or wider.
Tensor Combined(Builder& b, Op op, const Tensor& x, const Tensor& y) {
  const DType type = x.type == DType::kF64 ? x.type : DType::kF32;
  return b.Map("scale", *BroadcastShapes(x.shape, y.shape),
               [&](const Indices& i) {
                 return Apply(op, {Cast(type, BroadcastRead(x, i)),
                                   Cast(type, BroadcastRead(y, i))});
               });
}

Tensor Quantized(Builder& b, const Tensor& x, const Quantization& to) {
  return AddSymbolic(b, kQuantize, {x, to.scale, to.zero_point},
                     to.zero_point.type, x.shape);
}

Tensor Dequantized(Builder& b, const Tensor& x, const Quantization& from,
                   DType type) {
  return AddSymbolic(b, kDequantize, {x, from.scale, from.zero_point}, type,
                     x.shape);
}

Tensor Requantized(Builder& b, const Tensor& x, const Quantization& from,
                   const Quantization& to) {
  return AddSymbolic(
      b, kRequantize,
      {x, from.zero_point, Combined(b, Op::kDiv, from.scale, to.scale),
       to.zero_point},
      to.zero_point.type, x.shape);
}

absl::StatusOr<Tensor> Quantize(Builder& b, const Tensor& x, const Value& scale,
                                const Value& zero_point, int64_t axis,
                                int64_t block, std::optional<DType> type) {
  if (x.type != DType::kI32) ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  ABSL_ASSIGN_OR_RETURN(const Quantization to,
                        Parse(b, type.value_or(DType::kU8), x.shape, scale,
                              zero_point, {axis, block}));
  if (type && *type != to.zero_point.type) {
    return Invalid("is asked for ", Name(*type), ", but ",
                   b.Describe(to.zero_point));
  }
  return Quantized(b, x, to);
}

absl::StatusOr<Tensor> Dequantize(Builder& b, const Tensor& x,
                                  const Value& scale, const Value& zero_point,
                                  int64_t axis, int64_t block,
                                  std::optional<DType> type) {
  ABSL_ASSIGN_OR_RETURN(const Quantization from,
                        ParseFor(b, x, scale, zero_point, {axis, block}));
  if (type && !IsFloat(*type)) {
    return Invalid("gives floats, but is asked for ", Name(*type));
  }
  return Dequantized(b, x, from, type.value_or(from.scale.type));
}

absl::StatusOr<Tensor> Requantize(Builder& b, const Tensor& x,
                                  const Value& x_scale, const Value& x_zero,
                                  const Value& y_scale, const Value& y_zero,
                                  int64_t axis, std::optional<DType> type) {
  ABSL_ASSIGN_OR_RETURN(const Quantization from,
                        ParseFor(b, x, x_scale, x_zero, {axis}));
  ABSL_ASSIGN_OR_RETURN(
      const Quantization to,
      Parse(b, type.value_or(x.type), x.shape, y_scale, y_zero, {axis}));
  return Requantized(b, x, from, to);
}

absl::StatusOr<Tensors> DynamicQuantize(Builder& b, const Tensor& x) {
  if (x.type != DType::kF32) return Invalid("needs f32, but ", b.Describe(x));
  const auto extreme = [&](std::string_view name, Op op) {
    const Tensor found =
        ReduceOver(b, name, x.shape, AxisRange(0, x.rank()), op,
                   [&](const Indices& i) { return x.At(i); });
    return Apply(op, {found.At({}), Constant(x.type, 0)});
  };
  const Expr low = extreme("min", Op::kMin);
  const Expr high = extreme("max", Op::kMax);
  Quantization to;
  to.scale = b.Map("scale", {}, [&](const Indices&) {
    return Select(Eq(low, high), Like(low, 1), (high - low) / 255);
  });
  to.zero_point = b.Map("zero_point", {}, [&](const Indices&) {
    return Cast(DType::kU8, Unary(Op::kRound, -low / to.scale.At({})));
  });
  return Tensors{Quantized(b, x, to), to.scale, to.zero_point};
}

absl::StatusOr<Tensor> MatmulInteger(Builder& b, const Tensor& x,
                                     const Tensor& y, const Value& x_zero,
                                     const Value& y_zero) {
  ABSL_RETURN_IF_ERROR(CheckQuantized(b, x, 1));
  ABSL_RETURN_IF_ERROR(CheckQuantized(b, y, 1));
  // Only for its checks and its shape.
  ABSL_ASSIGN_OR_RETURN(const Tensor product, WideMatmul(b, x, y));
  ABSL_ASSIGN_OR_RETURN(Tensor rows, ZeroPointOf(b, x, x_zero));
  ABSL_ASSIGN_OR_RETURN(Tensor columns, ZeroPointOf(b, y, y_zero));
  ABSL_ASSIGN_OR_RETURN(rows, AlignToMatrix(b, rows, x, -1, y));
  ABSL_ASSIGN_OR_RETURN(columns, AlignToMatrix(b, columns, y, -2, x));
  return AddSymbolic(b, kMatmulInteger, {x, y, rows, columns}, DType::kI32,
                     product.shape);
}

absl::StatusOr<Tensor> ConvInteger(Builder& b, const Tensor& x, const Tensor& w,
                                   const Value& x_zero, const Value& w_zero,
                                   const Integers& strides,
                                   const Integers& pads,
                                   const Integers& dilations, int64_t groups,
                                   const std::string& auto_pad) {
  ABSL_RETURN_IF_ERROR(CheckQuantized(b, x, 1));
  ABSL_RETURN_IF_ERROR(CheckQuantized(b, w, 1));
  ABSL_ASSIGN_OR_RETURN(
      const SlidingWindow window,
      ConvolutionWindow(b, x, w, {{}, strides, pads, dilations, auto_pad},
                        groups));
  ABSL_ASSIGN_OR_RETURN(Tensor image, ZeroPointOf(b, x, x_zero));
  ABSL_ASSIGN_OR_RETURN(Tensor filters, ZeroPointOf(b, w, w_zero));
  ABSL_ASSIGN_OR_RETURN(image, Align(b, image, x.shape, {}));
  ABSL_ASSIGN_OR_RETURN(filters, Align(b, filters, w.shape, {0}));
  return AddSymbolic(
      b, kConvInteger, {x, w, image, filters}, DType::kI32,
      Join({{x.shape[0], w.shape[0]}, window.output}),
      {{"strides", strides},
       {"pads", pads},
       {"dilations", dilations},
       {"group", {groups}},
       {"auto_pad", {absl::c_find(kAutoPads, auto_pad) - kAutoPads.begin()}}});
}

// `sum` + `bias`, whose scale is `scale`, as the result of an op on `x`. With
// no `y_scale` that is floats.
absl::StatusOr<Tensor> Finish(Builder& b, const Tensor& x, Tensor sum,
                              const std::optional<Tensor>& bias, Tensor scale,
                              const Value& y_scale, const Value& y_zero) {
  if (bias) {
    if (bias->type != DType::kI32) {
      return Invalid("needs an i32 bias, but ", b.Describe(*bias));
    }
    ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(b, *bias, sum.shape));
    sum = b.Map("bias", sum.shape, [&](const Indices& i) {
      return sum.At(i) + BroadcastRead(*bias, i);
    });
  }
  if (scale.rank() > 0) {
    scale = Unsqueezed(b, scale, AxisRange(0, sum.rank() - scale.rank()));
  }
  const Quantization from = {scale, b.Literal(IntConstant(sum.type, 0))};
  if (y_scale.IsNone()) return Dequantized(b, sum, from, scale.type);
  ABSL_ASSIGN_OR_RETURN(const Quantization to,
                        Parse(b, x.type, sum.shape, y_scale, y_zero));
  return Requantized(b, sum, from, to);
}

absl::StatusOr<Tensor> QuantizedMatmul(
    Builder& b, const Tensor& x, const Value& x_scale, const Value& x_zero,
    const Tensor& w, const Value& w_scale, const Value& w_zero,
    const Value& y_scale, const Value& y_zero,
    const std::optional<Tensor>& bias) {
  ABSL_ASSIGN_OR_RETURN(const Tensor sum,
                        MatmulInteger(b, x, w, x_zero, w_zero));
  ABSL_ASSIGN_OR_RETURN(Tensor rows, Scale(b, x_scale));
  ABSL_ASSIGN_OR_RETURN(Tensor columns, Scale(b, w_scale));
  ABSL_ASSIGN_OR_RETURN(rows, AlignToMatrix(b, rows, x, -1, w));
  ABSL_ASSIGN_OR_RETURN(columns, AlignToMatrix(b, columns, w, -2, x));
  return Finish(b, x, sum, bias, Combined(b, Op::kMul, rows, columns), y_scale,
                y_zero);
}

absl::StatusOr<Tensor> QuantizedConv(
    Builder& b, const Tensor& x, const Value& x_scale, const Value& x_zero,
    const Tensor& w, const Value& w_scale, const Value& w_zero,
    const Value& y_scale, const Value& y_zero, std::optional<Tensor> bias,
    const Integers& strides, const Integers& pads, const Integers& dilations,
    int64_t groups, const std::string& auto_pad) {
  ABSL_ASSIGN_OR_RETURN(const Tensor sum,
                        ConvInteger(b, x, w, x_zero, w_zero, strides, pads,
                                    dilations, groups, auto_pad));
  ABSL_ASSIGN_OR_RETURN(Tensor image, Scale(b, x_scale));
  ABSL_ASSIGN_OR_RETURN(Tensor filters, Scale(b, w_scale));
  ABSL_ASSIGN_OR_RETURN(image, Align(b, image, sum.shape, {}));
  ABSL_ASSIGN_OR_RETURN(filters, Align(b, filters, sum.shape, {1}));
  if (bias) {
    ABSL_RETURN_IF_ERROR(CheckShapeIs(b, *bias, {w.shape[0]}, "a bias"));
    ABSL_ASSIGN_OR_RETURN(bias, Align(b, *bias, sum.shape, {1}));
  }
  return Finish(b, x, sum, bias, Combined(b, Op::kMul, image, filters), y_scale,
                y_zero);
}

auto QuantizedBinary(Op op) {
  return [op](Builder& b, const Tensor& x, const Value& x_scale,
              const Value& x_zero, const Tensor& w, const Value& w_scale,
              const Value& w_zero, const Value& y_scale, const Value& y_zero,
              int64_t axis) -> absl::StatusOr<Tensor> {
    ABSL_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(b, {x, w}));
    ABSL_ASSIGN_OR_RETURN(const Quantization first,
                          ParseFor(b, x, x_scale, x_zero, {axis}));
    ABSL_ASSIGN_OR_RETURN(const Quantization second,
                          ParseFor(b, w, w_scale, w_zero, {axis}));
    ABSL_ASSIGN_OR_RETURN(const Quantization to,
                          Parse(b, x.type, shape, y_scale, y_zero, {axis}));
    const Tensor left = Dequantized(b, x, first, DType::kF32);
    const Tensor right = Dequantized(b, w, second, DType::kF32);
    const Tensor y = b.Map(Name(op), shape, [&](const Indices& i) {
      return Apply(op, {BroadcastRead(left, i), BroadcastRead(right, i)});
    });
    return Quantized(b, y, to);
  };
}

absl::StatusOr<Tensor> QuantizedConcat(Builder& b, const Tensors& parts,
                                       const std::vector<Value>& scales,
                                       const std::vector<Value>& zero_points,
                                       const Value& y_scale,
                                       const Value& y_zero, int64_t axis) {
  if (parts.empty() || scales.size() != parts.size() ||
      zero_points.size() != parts.size()) {
    return Invalid("needs a scale and a zero point for each of its tensors");
  }
  Tensors converted;
  for (size_t p = 0; p < parts.size(); ++p) {
    const Tensor& x = parts[p];
    ABSL_ASSIGN_OR_RETURN(const Quantization from,
                          ParseFor(b, x, scales[p], zero_points[p], {1}));
    ABSL_ASSIGN_OR_RETURN(const Quantization to,
                          Parse(b, parts[0].type, x.shape, y_scale, y_zero));
    converted.push_back(Requantized(b, x, from, to));
  }
  return Concatenate(b, converted, axis);
}

// `pool`, an op that averages, with the arguments that follow its tensor.
absl::StatusOr<Tensor> QuantizedPool(Builder& b, std::string_view pool,
                                     const std::vector<Value>& values) {
  Tensor x;
  ABSL_RETURN_IF_ERROR(Convert(b, values[0], x));
  ABSL_ASSIGN_OR_RETURN(const Quantization from,
                        ParseFor(b, x, values[1], values[2], {1}));
  // Means often fall halfway between two integers. Summing the integers, and
  // dividing with bits to spare, keeps those ties exact.
  const Quantization unit = {b.Literal(Constant(DType::kF32, 1)),
                             from.zero_point};
  OpArguments arguments = {{Dequantized(b, x, unit, DType::kF64)}};
  arguments.positional.insert(arguments.positional.end(), values.begin() + 5,
                              values.end());
  ABSL_ASSIGN_OR_RETURN(const Value pooled,
                        BuildOp(b, *FindOp(pool), std::move(arguments)));
  const Tensor mean = CastTo(b, *pooled.As<Tensor>(), DType::kF32);
  ABSL_ASSIGN_OR_RETURN(
      Quantization to, Parse(b, x.type, mean.shape, values[3], values[4], {1}));
  to.scale = Combined(b, Op::kDiv, to.scale, from.scale);
  return Quantized(b, mean, to);
}

OpDef Pooling(OpDef op, std::string_view pool) {
  op.build = [pool](Builder& b, const std::vector<Parameter>& /*parameters*/,
                    const std::vector<Value>& values) -> absl::StatusOr<Value> {
    return QuantizedPool(b, pool, values);
  };
  return op;
}

}  // namespace

WindowOptions WindowOptionsOf(const Attributes& attributes) {
  return {.strides = attributes.at("strides"),
          .pads = attributes.at("pads"),
          .dilations = attributes.at("dilations"),
          .auto_pad = std::string(kAutoPads[attributes.at("auto_pad")[0]])};
}

#define KILN_TWO_OPERANDS                                              \
  "x, x_scale, x_zero_point = none, w, w_scale, w_zero_point = none, " \
  "y_scale = none, y_zero_point = none"
#define KILN_ONE_OPERAND \
  "x, x_scale, x_zero_point = none, y_scale, y_zero_point = none"
#define KILN_CONVOLUTION \
  "strides = 1, pads = 0, dilations = 1, group = 1, auto_pad = \"NOTSET\""

std::vector<OpDef> QuantizationOps() {
  return {
      Define("quantize|quantize_linear",
             "x, scale, zero_point = none, axis = 1, block_size = 0, "
             "type|output_dtype = none",
             "`round(x / scale) + zero_point`, saturated. The type is the zero "
             "point's, or else `u8`.",
             Quantize),
      Define("dequantize|dequantize_linear",
             "x, scale, zero_point = none, axis = 1, block_size = 0, "
             "type|output_dtype = none",
             "`(x - zero_point) * scale`, by default of the scale's type.",
             Dequantize),
      Define("requantize", KILN_ONE_OPERAND ", axis = 1, type = none",
             "The same real numbers under another scale and zero point, "
             "rounded once.",
             Requantize),
      Define("dynamic_quantize|dynamic_quantize_linear", "x",
             "`u8` values, and the scale and zero point that fit the range of "
             "`x`.",
             DynamicQuantize),
      Define(
          "matmul_integer", "x, w, x_zero_point = none, w_zero_point = none",
          "The exact `i32` product of 8-bit matrices less their zero points.",
          MatmulInteger),
      Define(
          "conv_integer",
          "x, w, x_zero_point = none, w_zero_point = none, " KILN_CONVOLUTION,
          "The exact `i32` convolution of 8-bit tensors less their zero "
          "points.",
          ConvInteger),
      Define("qlinear_matmul|quantized_matmul", KILN_TWO_OPERANDS ", b = none",
             "`matmul_integer` plus the `i32` bias `b`, requantized; floats if "
             "there is no `y_scale`.",
             QuantizedMatmul),
      Define("qlinear_conv|quantized_conv",
             KILN_TWO_OPERANDS ", b = none, " KILN_CONVOLUTION,
             "`conv_integer` plus the `i32` bias `b`, requantized; floats if "
             "there is no `y_scale`.",
             QuantizedConv),
      Define("qlinear_add|quantized_add", KILN_TWO_OPERANDS ", axis = 1",
             "The quantized sum of two quantized tensors.",
             QuantizedBinary(Op::kAdd)),
      Define("qlinear_multiply|quantized_multiply",
             KILN_TWO_OPERANDS ", axis = 1",
             "The quantized product of two quantized tensors.",
             QuantizedBinary(Op::kMul)),
      Define("qlinear_concat|quantized_concat",
             "tensors, scales, zero_points, y_scale, y_zero_point, axis = 0",
             "Joins tensors, requantizing each.", QuantizedConcat),
      Pooling(Declare("qlinear_average_pool|quantized_average_pool",
                      KILN_ONE_OPERAND
                      ", kernel_shape, strides = 1, pads = 0, dilations = 1, "
                      "auto_pad = \"NOTSET\", ceil_mode = false, "
                      "count_include_pad = false",
                      "The quantized mean of each window."),
              "average_pool"),
      Pooling(
          Declare("qlinear_global_average_pool|quantized_global_average_pool",
                  KILN_ONE_OPERAND, "The quantized mean of each channel."),
          "global_average_pool"),
  };
}

}  // namespace kiln
