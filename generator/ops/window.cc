#include "generator/ops/window.h"

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// Keeps products of two window sizes far from overflow.
constexpr int64_t kMaxWindowSize = 1 << 24;

}  // namespace

Expr SlidingWindow::Reach(int axis) const {
  return (kernel[axis] - 1) * dilations[axis] + 1;
}

Indices SlidingWindow::Padded(const Indices& o, const Indices& k) const {
  Indices at;
  for (size_t d = 0; d < kernel.size(); ++d) {
    at.push_back(o[d] * strides[d] + k[d] * dilations[d]);
  }
  return at;
}

Indices SlidingWindow::Unpadded(const Indices& o, const Indices& k) const {
  Indices at = Padded(o, k);
  for (size_t d = 0; d < at.size(); ++d) at[d] = at[d] - before[d];
  return at;
}

absl::StatusOr<Shape> PerAxis(std::string_view name, const Integers& list,
                              int rank, int64_t least) {
  for (const int64_t value : list) {
    if (value < least || value > kMaxWindowSize) {
      return Invalid("needs `", name, "` from ", least, " to ", kMaxWindowSize,
                     ", but is given ", value);
    }
  }
  if (list.size() <= 1)
    return Shape(rank, Index(list.empty() ? least : list[0]));
  if (std::ssize(list) != rank) {
    return Invalid("needs ", rank, " values for `", name, "`, but is given ",
                   list.size());
  }
  return ToShape(list);
}

absl::StatusOr<SlidingWindow> ParseWindow(const WindowOptions& options,
                                          int rank) {
  ABSL_RETURN_IF_ERROR(
      Choose("auto_pad", options.auto_pad, {kAutoPads.begin(), kAutoPads.end()})
          .status());
  SlidingWindow window;
  ABSL_ASSIGN_OR_RETURN(window.kernel,
                        PerAxis("kernel_shape", options.kernel, rank, 1));
  ABSL_RETURN_IF_ERROR(CheckShape(window.kernel));
  ABSL_ASSIGN_OR_RETURN(window.strides,
                        PerAxis("strides", options.strides, rank, 1));
  ABSL_ASSIGN_OR_RETURN(window.dilations,
                        PerAxis("dilations", options.dilations, rank, 1));
  const bool symmetric = std::ssize(options.pads) == rank;
  ABSL_ASSIGN_OR_RETURN(
      const Shape pads,
      PerAxis("pads", options.pads, symmetric ? rank : 2 * rank, 0));
  window.before = Part(pads, 0, rank);
  window.after = symmetric ? pads : Part(pads, rank);
  if (options.auto_pad == "VALID") {
    window.before = window.after = Shape(rank, Index(0));
  }
  return window;
}

void SplitPadding(Expr total, std::string_view auto_pad, int axis,
                  SlidingWindow& window) {
  const Expr half = FloorDiv(total, 2);
  window.before[axis] = auto_pad == "SAME_UPPER" ? half : total - half;
  window.after[axis] = total - window.before[axis];
}

absl::StatusOr<SlidingWindow> MakeWindow(const WindowOptions& options,
                                         const Shape& input) {
  const int rank = static_cast<int>(input.size());
  ABSL_ASSIGN_OR_RETURN(SlidingWindow window, ParseWindow(options, rank));
  for (int d = 0; d < rank; ++d) {
    const Expr stride = window.strides[d];
    if (options.auto_pad.starts_with("SAME")) {
      const Expr output = CeilDiv(input[d], stride);
      SplitPadding(Max((output - 1) * stride + window.Reach(d) - input[d], 0),
                   options.auto_pad, d, window);
      window.output.push_back(output);
      continue;
    }
    const Expr slack =
        input[d] + window.before[d] + window.after[d] - window.Reach(d);
    Expr output = FloorDiv(slack, stride) + 1;
    if (options.ceil_mode && options.auto_pad != "VALID") {
      // No window starts in the padding after the input.
      output = Min(CeilDiv(slack, stride) + 1,
                   CeilDiv(input[d] + window.before[d], stride));
    }
    if (Bound(output) <= 0 && input[d] != Index(0)) {
      return Invalid("has a kernel that spans ", ToString(window.Reach(d)),
                     " positions, but axis ", d + 2, " has only ",
                     ToString(slack + window.Reach(d)), " with its padding");
    }
    window.output.push_back(Max(output, 0));
  }
  ABSL_RETURN_IF_ERROR(CheckShape(window.output));
  return window;
}

Tensor PadForWindow(Builder& b, const Tensor& x, const SlidingWindow& window,
                    Expr fill) {
  Shape shape = x.shape;
  bool needed = false;
  for (int d = 0; d + 2 < x.rank(); ++d) {
    const Expr read =
        (window.output[d] - 1) * window.strides[d] + window.Reach(d);
    const Expr slack = x.shape[d + 2] - window.Reach(d);
    const bool fits =
        window.output[d] == Max(FloorDiv(slack, window.strides[d]) + 1, 0);
    if (window.before[d] == Index(0) && fits) continue;
    shape[d + 2] = Max(read, 0);
    needed = true;
  }
  if (!needed) return x;
  return b.Map("pad", shape, [&](Indices i) {
    for (int d = 2; d < x.rank(); ++d) i[d] = i[d] - window.before[d - 2];
    return ReadOr(x, i, fill);
  });
}

}  // namespace kiln
