#ifndef KILN_GENERATOR_OPS_FFT_H_
#define KILN_GENERATOR_OPS_FFT_H_

// The fast Fourier transform, as a few stages. A signal's last axis holds a
// real part, or that and an imaginary one.

#include <cstdint>

#include "generator/ops/builder.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// The stages of a transform have this many more axes than its signal.
inline constexpr int kFftAxes = 3;

// cos(2 pi * quarters / (4 * length)) in f64, exactly 0 where it should be.
Expr Cosine(Expr quarters, int64_t length);

// Roughly how many multiply-adds take as long as Fft does for each point of a
// signal with that many parts.
int64_t FftCost(int64_t length, int64_t parts);

// The complex spectrum of `x` along `axis`, whose extent is fixed, in the
// Accumulator type. The inverse divides by the length.
Tensor Fft(Builder& b, const Tensor& x, int axis, bool inverse);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_FFT_H_
