#include "generator/ops/convolution.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/product.h"
#include "generator/ops/shapes.h"
#include "generator/ops/view.h"
#include "generator/ops/window.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// The spatial sizes of `w`, once it is seen to suit `x`.
absl::StatusOr<Integers> KernelOf(const Builder& b, const Tensor& x,
                                  const Tensor& w, int64_t groups,
                                  bool transposed) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 3, kMaxRank / 2));
  ABSL_RETURN_IF_ERROR(CheckRank(b, w, x.rank(), x.rank()));
  Integers sizes;
  for (int d = 0; d < w.rank(); ++d) {
    ABSL_ASSIGN_OR_RETURN(sizes.emplace_back(), FixedExtent(b, w, d));
  }
  if (groups < 1 || groups > sizes[0] || sizes[0] % groups != 0) {
    return Invalid("cannot make ", groups,
                   " groups of the filters: ", b.Describe(w));
  }
  const int64_t channels = transposed ? sizes[0] : sizes[1] * groups;
  if (x.shape[1] != Index(channels)) {
    return Invalid("needs ", channels, " channels, since ", b.Describe(w),
                   " with group = ", groups, ", but ", b.Describe(x));
  }
  return Integers(sizes.begin() + 2, sizes.end());
}

// `sum` plus a bias for each channel, with the type of `x`.
absl::StatusOr<Tensor> AddBias(Builder& b, const Tensor& sum, const Tensor& x,
                               const std::optional<Tensor>& bias) {
  if (!bias) return CastTo(b, sum, x.type);
  ABSL_RETURN_IF_ERROR(CheckSameType(b, x, *bias));
  ABSL_RETURN_IF_ERROR(CheckShapeIs(b, *bias, {sum.shape[1]}, "a bias"));
  return b.Map("bias", sum.shape, [&](const Indices& i) {
    return Cast(x.type, sum.At(i) + Cast(sum.type, bias->At({i[1]})));
  });
}

absl::StatusOr<Tensor> Conv(Builder& b, const Tensor& x, const Tensor& w,
                            const std::optional<Tensor>& bias,
                            const Integers& strides, const Integers& pads,
                            const Integers& dilations, int64_t groups,
                            const std::string& auto_pad) {
  ABSL_RETURN_IF_ERROR(CheckNumber(b, x));
  ABSL_RETURN_IF_ERROR(CheckSameType(b, x, w));
  ABSL_ASSIGN_OR_RETURN(
      const SlidingWindow window,
      ConvolutionWindow(b, x, w, {{}, strides, pads, dilations, auto_pad},
                        groups));
  return AddBias(
      b, WideConvolution(b, x, w, window, groups, IntConstant(x.type, 0)), x,
      bias);
}

// The window of the convolution that a transposed one undoes. Its `output` is
// the size of the transposed convolution's result.
absl::StatusOr<SlidingWindow> TransposedWindow(const WindowOptions& options,
                                               const Shape& input,
                                               const Integers& output_padding,
                                               const Integers& output_shape) {
  const int rank = static_cast<int>(input.size());
  ABSL_ASSIGN_OR_RETURN(SlidingWindow window, ParseWindow(options, rank));
  ABSL_ASSIGN_OR_RETURN(const Shape extra,
                        PerAxis("output_padding", output_padding, rank, 0));
  ABSL_ASSIGN_OR_RETURN(const Shape wanted,
                        PerAxis("output_shape", output_shape, rank, 1));
  for (int d = 0; d < rank; ++d) {
    const Expr full =
        (input[d] - 1) * window.strides[d] + window.Reach(d) + extra[d];
    Expr output = full - window.before[d] - window.after[d];
    if (!output_shape.empty() || options.auto_pad.starts_with("SAME")) {
      output = output_shape.empty() ? input[d] * window.strides[d] : wanted[d];
      SplitPadding(Max(full - output, 0), options.auto_pad, d, window);
    }
    window.output.push_back(output.AsInt() ? output : Max(output, 0));
  }
  ABSL_RETURN_IF_ERROR(CheckShape(window.output));
  return window;
}

// An output position with padding is q * stride + r. Each phase r meets only
// every stride-th tap of the kernel, so it is a plain convolution over q, and
// no work goes to the zeros that the stride would put between the inputs.
Tensor WideTransposedConvolution(Builder& b, const Tensor& x, const Tensor& w,
                                 const SlidingWindow& window, int64_t groups) {
  const int rank = x.rank() - 2;
  const Shape ones(rank, Index(1));
  SlidingWindow plain = {{}, ones, ones, {}, {}, {}};
  Indices first;
  for (int d = 0; d < rank; ++d) {
    const Expr stride = window.strides[d];
    const Expr end = CeilDiv(window.before[d] + window.output[d], stride);
    first.push_back(FloorDiv(window.before[d], stride));
    plain.kernel.push_back(CeilDiv(window.Reach(d), stride));
    plain.before.push_back(plain.kernel[d] - 1 - first[d]);
    plain.output.push_back(Max(end - first[d], 0));
  }
  const Expr channels = FloorDiv(w.shape[0], groups);
  // The filters of the plain convolution: by group, filter and phase.
  const Shape filters = Join({{Index(groups), w.shape[1]}, window.strides});
  const Tensor phased =
      b.Map("phases", Join({filters, {channels}, plain.kernel}),
            [&](const Indices& i) {
              Indices at = {i[0] * channels + i[2 + rank], i[1]};
              Expr on_tap = Bool(true);
              for (int d = 0; d < rank; ++d) {
                const Expr turns = plain.kernel[d] - 1 - i[3 + rank + d];
                const Expr offset = i[2 + d] + turns * window.strides[d];
                on_tap = And(on_tap, Eq(Mod(offset, window.dilations[d]), 0));
                at.push_back(FloorDiv(offset, window.dilations[d]));
              }
              const Expr zero = IntConstant(w.type, 0);
              return Select(on_tap, ReadOr(w, at, zero), zero);
            });
  const Tensor sum = WideConvolution(
      b, x,
      Reshaped(b, phased, Join({{Product(filters), channels}, plain.kernel})),
      plain, groups, IntConstant(x.type, 0));
  const Shape shape = Join({{x.shape[0], w.shape[1] * groups}, window.output});
  return b.View("interleave", sum, shape, [&](Indices i) {
    for (int d = 0; d < rank; ++d) {
      const Expr position = i[2 + d] + window.before[d];
      i[1] = i[1] * window.strides[d] + Mod(position, window.strides[d]);
      i[2 + d] = FloorDiv(position, window.strides[d]) - first[d];
    }
    return i;
  });
}

absl::StatusOr<Tensor> ConvTranspose(
    Builder& b, const Tensor& x, const Tensor& w,
    const std::optional<Tensor>& bias, const Integers& strides,
    const Integers& pads, const Integers& dilations, int64_t groups,
    const std::string& auto_pad, const Integers& output_padding,
    const Integers& output_shape) {
  ABSL_RETURN_IF_ERROR(CheckNumber(b, x));
  ABSL_RETURN_IF_ERROR(CheckSameType(b, x, w));
  ABSL_ASSIGN_OR_RETURN(const Integers kernel,
                        KernelOf(b, x, w, groups, /*transposed=*/true));
  ABSL_ASSIGN_OR_RETURN(
      const SlidingWindow window,
      TransposedWindow({kernel, strides, pads, dilations, auto_pad},
                       Part(x.shape, 2), output_padding, output_shape));
  ABSL_RETURN_IF_ERROR(CheckShape(Join({w.shape, window.strides})));
  return AddBias(b, WideTransposedConvolution(b, x, w, window, groups), x,
                 bias);
}

// Each pixel sums the kernel positions of the blocks that cover it.
absl::StatusOr<Tensor> Col2Im(Builder& b, const Tensor& x, const Shape& image,
                              const Integers& block, const Integers& strides,
                              const Integers& pads, const Integers& dilations) {
  ABSL_RETURN_IF_ERROR(CheckNumber(b, x));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 3, 3));
  ABSL_RETURN_IF_ERROR(CheckShape(image));
  ABSL_ASSIGN_OR_RETURN(const SlidingWindow window,
                        MakeWindow({block, strides, pads, dilations}, image));
  const Expr taps = Product(window.kernel);
  const Expr channels = FloorDiv(x.shape[1], taps);
  ABSL_RETURN_IF_ERROR(CheckShapeIs(
      b, x, {x.shape[0], channels * taps, Product(window.output)}, "columns"));
  const Tensor sum = b.Reduce(
      "col2im", Join({{x.shape[0], channels}, image}), window.kernel, Op::kAdd,
      [&](const Indices& i, const Indices& k) {
        Expr covers = Bool(true);
        Indices o;
        for (int d = 0; d < std::ssize(k); ++d) {
          const Expr start =
              i[2 + d] + window.before[d] - k[d] * window.dilations[d];
          o.push_back(FloorDiv(start, window.strides[d]));
          covers = And(covers, And(Eq(Mod(start, window.strides[d]), 0),
                                   InRange(o[d], window.output[d])));
        }
        return Select(covers,
                      x.At({i[0], i[1] * taps + Flatten(k, window.kernel),
                            Flatten(o, window.output)}),
                      IntConstant(x.type, 0));
      });
  return CastTo(b, sum, x.type);
}

}  // namespace

absl::StatusOr<SlidingWindow> ConvolutionWindow(const Builder& b,
                                                const Tensor& x,
                                                const Tensor& w,
                                                WindowOptions options,
                                                int64_t groups) {
  ABSL_ASSIGN_OR_RETURN(options.kernel,
                        KernelOf(b, x, w, groups, /*transposed=*/false));
  return MakeWindow(options, Part(x.shape, 2));
}

Tensor WideConvolution(Builder& b, const Tensor& x, const Tensor& w,
                       const SlidingWindow& window, int64_t groups, Expr fill) {
  const Tensor padded = PadForWindow(b, x, window, fill);
  const Expr channels = w.shape[1];
  const Expr filters = FloorDiv(w.shape[0], groups);
  // A group and a filter within it have an axis each, unless there is only one.
  const bool split = groups > 1 && filters != Index(1);
  const Shape features =
      split ? Shape{Index(groups), filters} : Shape{w.shape[0]};
  const int spatial = split ? 3 : 2;
  const Tensor sum = b.Reduce(
      "conv", Join({{x.shape[0]}, features, window.output}), Part(w.shape, 1),
      Op::kAdd, [&](const Indices& i, const Indices& k) {
        const Expr channel = groups > 1 ? i[1] * channels + k[0] : k[0];
        const Expr filter = Flatten(Part(i, 1, spatial), features);
        return WideProduct(
            padded.At(Join({{i[0], channel},
                            window.Padded(Part(i, spatial), Part(k, 1))})),
            w.At(Join({{filter}, k})));
      });
  return Reshaped(b, sum, Join({{x.shape[0], w.shape[0]}, window.output}));
}

std::vector<OpDef> ConvolutionOps() {
  return {
      Define(
          "conv",
          "x, w, b = none, strides = 1, pads = 0, dilations = 1, group = 1, "
          "auto_pad = \"NOTSET\"",
          "Correlates `x: [batch, channels, ...]` with `w: [filters, "
          "channels / group, ...]` over any number of spatial axes, and adds "
          "the bias `b`.",
          Conv),
      Define("conv_transpose",
             "x, w, b = none, strides = 1, pads = 0, dilations = 1, group = 1, "
             "auto_pad = \"NOTSET\", output_padding = 0, output_shape = []",
             "The transpose of `conv`, with `w: [channels, filters / group, "
             "...]`.",
             ConvTranspose),
      Define(
          "col2im",
          "x, image_shape, block_shape, strides = 1, pads = 0, dilations = 1",
          "Sums columns of sliding blocks back into an image.", Col2Im),
  };
}

}  // namespace kiln
