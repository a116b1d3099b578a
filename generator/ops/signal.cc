#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/fft.h"
#include "generator/ops/op.h"
#include "generator/ops/product.h"
#include "generator/ops/shapes.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

constexpr int64_t kMaxTransformLength = 1 << 20;

absl::Status CheckSignal(const Builder& b, const Tensor& x) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2));
  if (x.shape.back() == Index(1) || x.shape.back() == Index(2)) {
    return absl::OkStatus();
  }
  return Invalid("needs a last axis of 1 (real) or 2 (complex), but ",
                 b.Describe(x));
}

// What a transform takes and gives along its axis and its last.
struct Spectrum {
  // Half a spectrum stands for its mirror image too.
  Expr Doubled(Expr frequency, Expr value) const {
    return mirrored
               ? Select(Eq(Mod(2 * frequency, length), 0), value, 2 * value)
               : value;
  }

  int64_t length;
  bool inverse;
  bool mirrored;
  std::vector<int> axes;
  Shape from;
  Shape to;
};

// One contraction, with a matrix that is computed at build time.
Tensor ByMatrix(Builder& b, const Tensor& x, const Spectrum& s) {
  const Tensor matrix =
      b.Map("twiddles", Join({s.from, s.to}), [&](const Indices& i) {
        // An imaginary part is a quarter turn ahead.
        const Expr turns = i[0] * i[2] * (s.inverse ? 4 : -4);
        Expr w = Cosine(turns + (i[1] - i[3]) * s.length, s.length);
        if (s.inverse) w = w / s.length;
        return Cast(Accumulator(x.type), s.Doubled(i[0], w));
      });
  return b.Reduce("dft", Merge(Drop(x.shape, s.axes), s.axes, s.to), s.from,
                  Op::kAdd, [&](const Indices& i, const Indices& k) {
                    return WideProduct(x.At(Merge(Drop(i, s.axes), s.axes, k)),
                                       matrix.At(Join({k, Pick(i, s.axes)})));
                  });
}

Tensor ByFft(Builder& b, Tensor x, const Spectrum& s) {
  const int axis = s.axes[0];
  if (s.mirrored || x.shape[axis] != Index(s.length)) {
    x = b.Map("whole", With(x.shape, axis, Index(s.length)),
              [&](const Indices& i) {
                const Expr value = s.Doubled(i[axis], Widen(x.At(i)));
                return Select(Lt(i[axis], s.from[0]), value, Like(value, 0));
              });
  }
  return b.View("wanted", Fft(b, x, axis, s.inverse),
                Merge(Drop(x.shape, s.axes), s.axes, s.to),
                [](const Indices& i) { return i; });
}

absl::StatusOr<Tensor> Dft(Builder& b, const Tensor& x,
                           std::optional<int64_t> given_length, int64_t given,
                           bool inverse, bool onesided) {
  ABSL_RETURN_IF_ERROR(CheckSignal(b, x));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  const int part = x.rank() - 1;
  if (axis == part) return Invalid("cannot transform the last axis");
  ABSL_ASSIGN_OR_RETURN(const int64_t input, FixedExtent(b, x, axis));
  // The inverse of half a spectrum is a real signal.
  const bool mirrored = inverse && onesided;
  const int64_t length =
      given_length.value_or(mirrored ? 2 * input - 2 : input);
  if (length < 1 || length > kMaxTransformLength) {
    return Unsupported("needs a length from 1 to ", kMaxTransformLength,
                       ", not ", length);
  }
  const int64_t half = length / 2 + 1;
  const Spectrum spectrum = {
      length,
      inverse,
      mirrored,
      {axis, part},
      {Index(std::min(input, mirrored ? half : length)), x.shape[part]},
      {Index(onesided && !inverse ? half : length), Index(mirrored ? 1 : 2)}};
  // A small matrix is one pass at full speed, which fuses with its neighbours.
  const bool is_small = Bound(Product(Join({spectrum.from, spectrum.to}))) <=
                        2 * length * FftCost(length, Bound(x.shape[part]));
  if (!is_small) ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2, kMaxRank - kFftAxes));
  return CastTo(b, is_small ? ByMatrix(b, x, spectrum) : ByFft(b, x, spectrum),
                x.type);
}

absl::StatusOr<Tensor> Stft(Builder& b, const Tensor& x, int64_t step,
                            const std::optional<Tensor>& window,
                            std::optional<int64_t> given_length,
                            bool onesided) {
  ABSL_RETURN_IF_ERROR(CheckSignal(b, x));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 3, 3));
  const int64_t length =
      given_length.value_or(window ? window->MaxElements() : 0);
  if (step < 1 || length < 1) {
    return Invalid("needs a positive step, and a window or a frame length");
  }
  const Expr count = Max(FloorDiv(x.shape[1] - length, step) + 1, 0);
  const Shape shape = {x.shape[0], count, Index(length), x.shape[2]};
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  Tensor frames = b.View("frames", x, shape, [&](const Indices& i) {
    return Indices{i[0], i[1] * step + i[2], i[3]};
  });
  if (window) {
    ABSL_RETURN_IF_ERROR(CheckSameType(b, x, *window));
    ABSL_RETURN_IF_ERROR(CheckShapeIs(b, *window, {Index(length)}, "a window"));
    frames = b.Map("window", shape, [&](const Indices& i) {
      return WideProduct(frames.At(i), window->At({i[2]}));
    });
  }
  ABSL_ASSIGN_OR_RETURN(const Tensor y,
                        Dft(b, frames, length, 2, /*inverse=*/false, onesided));
  return CastTo(b, y, x.type);
}

}  // namespace

std::vector<OpDef> SignalOps() {
  return {
      Define(
          "dft",
          "x, dft_length = none, axis = -2, inverse = false, onesided = false",
          "The Fourier transform of up to 1,048,576 points: an FFT for any "
          "length. "
          "The last axis holds a real part, or that and an imaginary one.",
          Dft),
      Define("stft",
             "signal, frame_step, window = none, frame_length = none, onesided "
             "= true",
             "`dft` of each frame of `signal: [batch, time, 1 or 2]`.", Stft),
  };
}

}  // namespace kiln
