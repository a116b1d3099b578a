#ifndef KILN_GENERATOR_OPS_CONVOLUTION_H_
#define KILN_GENERATOR_OPS_CONVOLUTION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/window.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// Checks the shapes of a convolution's operands, and gives its window. The
// kernel's size is taken from `w`.
absl::StatusOr<SlidingWindow> ConvolutionWindow(const Builder& b,
                                                const Tensor& x,
                                                const Tensor& w,
                                                WindowOptions options,
                                                int64_t groups);

// The convolution of `x`, padded with `fill`, with `w`, left in the Accumulator
// type.
Tensor WideConvolution(Builder& b, const Tensor& x, const Tensor& w,
                       const SlidingWindow& window, int64_t groups, Expr fill);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_CONVOLUTION_H_
