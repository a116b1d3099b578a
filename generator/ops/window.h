#ifndef KILN_GENERATOR_OPS_WINDOW_H_
#define KILN_GENERATOR_OPS_WINDOW_H_

// A kernel sliding over the spatial axes of a [batch, channel, ...] tensor, as
// convolution and pooling have it.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

inline constexpr std::array<std::string_view, 4> kAutoPads = {
    "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};

// As ONNX's attributes. A list may be empty, for the default, or have one value
// for every axis; `pads` may also have one for each axis and both of its sides.
struct WindowOptions {
  Integers kernel = {};
  Integers strides = {};
  Integers pads = {};
  Integers dilations = {};
  std::string auto_pad = "NOTSET";
  bool ceil_mode = false;
};

// Each list has an element for each spatial axis.
struct SlidingWindow {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;  // padding
  Shape after;
  Shape output;

  // The positions of the padded input that the kernel's first and last span.
  Expr Reach(int axis) const;
  // Where output position `o` and kernel position `k` meet the padded input.
  Indices Padded(const Indices& o, const Indices& k) const;
  // Likewise in the input itself, and so perhaps out of range.
  Indices Unpadded(const Indices& o, const Indices& k) const;
};

// `list` with an element for each of `rank` axes, each at least `least`, which
// is also the default.
absl::StatusOr<Shape> PerAxis(std::string_view name, const Integers& list,
                              int rank, int64_t least);

// Checks `options` and fills in the window but for its output, with no regard
// to `auto_pad` or `ceil_mode`.
absl::StatusOr<SlidingWindow> ParseWindow(const WindowOptions& options,
                                          int rank);

// Splits `total` padding between the sides of an axis. The odd one goes after
// for SAME_UPPER, and otherwise before.
void SplitPadding(Expr total, std::string_view auto_pad, int axis,
                  SlidingWindow& window);

// The window over spatial axes of the sizes `input`.
absl::StatusOr<SlidingWindow> MakeWindow(const WindowOptions& options,
                                         const Shape& input);

// `x` with `fill` around it, for reading at SlidingWindow::Padded; `x` itself
// if the window never leaves it.
Tensor PadForWindow(Builder& b, const Tensor& x, const SlidingWindow& window,
                    Expr fill);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_WINDOW_H_
