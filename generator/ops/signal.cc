#include <algorithm>
#include <cstdint>
#include <numbers>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/product.h"
#include "generator/ops/shapes.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// The transform's matrix has up to four times the square of this many elements.
constexpr int64_t kMaxTransformLength = 4096;

absl::Status CheckSignal(const Builder& b, const Tensor& x) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 2));
  if (x.shape.back() == Index(1) || x.shape.back() == Index(2)) {
    return absl::OkStatus();
  }
  return Invalid("needs a last axis of 1 (real) or 2 (complex), but ",
                 b.Describe(x));
}

// cos(2 pi * quarters / (4 * length)), exactly 0 where it should be.
Expr Cosine(Expr quarters, int64_t length) {
  const Expr angle = Cast(DType::kF64, Mod(quarters, 4 * length)) *
                     (std::numbers::pi / 2 / static_cast<double>(length));
  return Select(Eq(Mod(quarters, 2 * length), length), Like(angle, 0),
                Unary(Op::kCos, angle));
}

// One contraction, with a matrix that is computed at build time.
absl::StatusOr<Tensor> Dft(Builder& b, const Tensor& x,
                           std::optional<int64_t> given_length, int64_t given,
                           bool inverse, bool onesided) {
  ABSL_RETURN_IF_ERROR(CheckSignal(b, x));
  ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
  const int part = x.rank() - 1;
  if (axis == part) return Invalid("cannot transform the last axis");
  ABSL_ASSIGN_OR_RETURN(const int64_t input, FixedExtent(b, x, axis));
  // Half a spectrum stands for its mirror image too, and gives a real signal.
  const bool mirrored = inverse && onesided;
  const int64_t length =
      given_length.value_or(mirrored ? 2 * input - 2 : input);
  if (length < 1 || length > kMaxTransformLength) {
    return Unsupported("needs a length from 1 to ", kMaxTransformLength,
                       ", not ", length);
  }
  const int64_t half = length / 2 + 1;
  const Shape from = {Index(std::min(input, mirrored ? half : length)),
                      x.shape[part]};
  const Shape to = {Index(onesided && !inverse ? half : length),
                    Index(mirrored ? 1 : 2)};
  const Tensor matrix =
      b.Map("twiddles", Join({from, to}), [&](const Indices& i) {
        // An imaginary part is a quarter turn ahead.
        const Expr turns = i[0] * i[2] * (inverse ? 4 : -4);
        Expr w = Cosine(turns + (i[1] - i[3]) * length, length);
        if (inverse) w = w / length;
        if (mirrored) w = Select(Eq(Mod(2 * i[0], length), 0), w, 2 * w);
        return Cast(Accumulator(x.type), w);
      });
  const std::vector<int> axes = {axis, part};
  const Tensor y =
      b.Reduce("dft", Merge(Drop(x.shape, axes), axes, to), from, Op::kAdd,
               [&](const Indices& i, const Indices& k) {
                 return WideProduct(x.At(Merge(Drop(i, axes), axes, k)),
                                    matrix.At(Join({k, Pick(i, axes)})));
               });
  return CastTo(b, y, x.type);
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
          "The Fourier transform of up to 4,096 points, as a matrix product. "
          "The last axis holds a real part, or that and an imaginary one.",
          Dft),
      Define("stft",
             "signal, frame_step, window = none, frame_length = none, onesided "
             "= true",
             "`dft` of each frame of `signal: [batch, time, 1 or 2]`.", Stft),
  };
}

}  // namespace kiln
