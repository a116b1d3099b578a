#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Reals = std::vector<double>;

// In the order in which their names are given to Choose.
enum Mode : uint8_t { kNearest, kLinear, kCubic };
enum Transform : uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kTfCropAndResize,
  kTfHalfPixelForNn,
};
enum Rounding : uint8_t { kPreferFloor, kPreferCeil, kFloor, kCeil };
enum Policy : uint8_t { kStretch, kNotLarger, kNotSmaller };
enum Border : uint8_t { kZeros, kRepeat, kReflect };

constexpr int64_t kMaxResizedExtent = 1 << 20;
// More taps than this are a reduction, and fewer a sum within one map.
constexpr int64_t kMaxUnrolledTaps = 4;
constexpr double kDefaultCubic = -0.75;

// Keys's cubic convolution kernel, on numbers or on expressions, for distances
// up to 1 and from 1 to 2.
template <typename T>
T NearCubic(T d, double a) {
  return ((a + 2) * d - (a + 3)) * d * d + 1;
}
template <typename T>
T FarCubic(T d, double a) {
  return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

struct Filter {
  int mode = kNearest;
  int transform = kHalfPixel;
  int rounding = kPreferFloor;
  double cubic = kDefaultCubic;
  bool antialias = false;
  bool exclude_outside = false;
  double outside = 0;

  double Weight(double d) const {
    if (mode == kLinear) return std::max(1 - d, 0.0);
    if (d <= 1) return NearCubic(d, cubic);
    return d < 2 ? FarCubic(d, cubic) : 0;
  }
  double Nearest(double x) const {
    // Scales are f32 in ONNX, so a coordinate that near to a tie is on it.
    const double tie = std::round(2 * x) / 2;
    if (std::abs(x - tie) <= 0x1p-24 * (std::abs(x) + 1)) x = tie;
    const double rounded[] = {std::ceil(x - 0.5), std::floor(x + 0.5),
                              std::floor(x), std::ceil(x)};
    return rounded[rounding];
  }
};

// How one axis is resized. Run-time sizes are at their bounds.
struct Stretch {
  int axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  double scale = 1;
  double start = 0;  // the region of interest
  double end = 1;

  // The input coordinate of output position `o`.
  double Source(int transform, int64_t position) const {
    const auto o = static_cast<double>(position);
    const auto in = static_cast<double>(input);
    const double exact = scale * in;  // the output's size before rounding
    const double centred = (o + 0.5) / scale - 0.5;
    switch (transform) {
      case kHalfPixelSymmetric:
        return in / 2 * (1 - static_cast<double>(output) / exact) + centred;
      case kPytorchHalfPixel:
        return output == 1 ? 0 : centred;
      case kAlignCorners:
        return output == 1 ? 0 : o * (in - 1) / (exact - 1);
      case kAsymmetric:
        return o / scale;
      case kTfCropAndResize:
        return (in - 1) *
               (start + (end - start) * (output == 1 ? 0.5 : o / (exact - 1)));
      case kTfHalfPixelForNn:
        return centred + 0.5;
      default:
        return centred;
    }
  }
};

// For each output position, `count` input positions and their weights.
struct Taps {
  int64_t count = 1;
  Integers positions;
  Reals weights;
};

Taps TapsFor(const Filter& filter, const Stretch& s) {
  const double shrink = filter.antialias ? std::min(s.scale, 1.0) : 1;
  const double radius = std::ceil((filter.mode == kCubic ? 2 : 1) / shrink);
  const auto last = static_cast<double>(s.input - 1);
  Taps taps;
  if (filter.mode != kNearest) taps.count = 2 * static_cast<int64_t>(radius);
  for (int64_t o = 0; o < s.output; ++o) {
    const double x = s.Source(filter.transform, o);
    const double first = filter.mode == kNearest ? filter.Nearest(x)
                                                 : std::floor(x) - radius + 1;
    Reals weights;
    for (int64_t t = 0; t < taps.count; ++t) {
      const double p = first + static_cast<double>(t);
      const double clamped = std::fmin(std::fmax(p, 0), last);
      const bool excluded = filter.exclude_outside && clamped != p;
      taps.positions.push_back(static_cast<int64_t>(clamped));
      weights.push_back(excluded ? 0 : filter.Weight(std::abs(p - x) * shrink));
    }
    const double total = absl::c_accumulate(weights, 0.0);
    for (const double w : weights) taps.weights.push_back(w / total);
  }
  return taps;
}

// Whether output position o takes input position o * input / output.
bool IsProportional(const Taps& taps, const Stretch& s) {
  for (int64_t o = 0; o < s.output; ++o) {
    if (taps.positions[o] != o * s.input / s.output) return false;
  }
  return true;
}

absl::StatusOr<Tensor> ResizeAxis(Builder& b, const Tensor& x,
                                  const Filter& filter, const Stretch& s) {
  const Taps taps = TapsFor(filter, s);
  const Expr extent = x.shape[s.axis];
  const bool copies = filter.mode == kNearest && IsProportional(taps, s);
  if (copies && s.output % s.input == 0) {
    const int64_t factor = s.output / s.input;
    return b.View("resize", x, With(x.shape, s.axis, extent * factor),
                  [&](const Indices& i) {
                    return With(i, s.axis, FloorDiv(i[s.axis], factor));
                  });
  }
  ABSL_RETURN_IF_ERROR(FixedExtent(b, x, s.axis).status());
  const Shape shape = With(x.shape, s.axis, Index(s.output));
  const Integers table = {s.output, taps.count};
  const Tensor positions =
      b.Constant(Array::FromIntegers(DType::kI32, table, taps.positions));
  const auto read = [&](const Indices& i, Expr t) {
    return x.At(
        With(i, s.axis, CheckedIndex(positions.At({i[s.axis], t}), extent)));
  };
  if (filter.mode == kNearest) {
    return b.Map("resize", shape,
                 [&](const Indices& i) { return read(i, Index(0)); });
  }
  const DType type = x.type == DType::kF64 ? x.type : DType::kF32;
  const Tensor weights =
      b.Constant(Array::FromReals(type, table, taps.weights));
  const auto term = [&](const Indices& i, Expr t) {
    return Cast(type, read(i, t)) * weights.At({i[s.axis], t});
  };
  if (taps.count > kMaxUnrolledTaps) {
    return b.Reduce(
        "resize", shape, {Index(taps.count)}, Op::kAdd,
        [&](const Indices& i, const Indices& k) { return term(i, k[0]); });
  }
  return b.Map("resize", shape, [&](const Indices& i) {
    Expr sum = term(i, Index(0));
    for (int64_t t = 1; t < taps.count; ++t) sum = sum + term(i, Index(t));
    return sum;
  });
}

// Interpolated values as `type`; integers are rounded and saturate.
Tensor Restore(Builder& b, const Tensor& y, DType type) {
  if (y.type == type || IsFloat(type)) return CastTo(b, y, type);
  return b.Map("round", y.shape, [&](const Indices& i) {
    return Cast(type, Unary(Op::kRound, y.At(i)));
  });
}

// `y` with `value` where a crop reaches outside the input.
Tensor Extrapolate(Builder& b, const Tensor& y, const Stretch& s,
                   double value) {
  Integers inside;
  for (int64_t o = 0; o < s.output; ++o) {
    const double x = s.Source(kTfCropAndResize, o);
    inside.push_back(x >= 0 && x <= static_cast<double>(s.input - 1) ? 1 : 0);
  }
  if (!absl::c_linear_search(inside, 0)) return y;
  const Tensor mask =
      b.Constant(Array::FromIntegers(DType::kBool, {s.output}, inside));
  return b.Map("extrapolate", y.shape, [&](const Indices& i) {
    return Select(mask.At({i[s.axis]}), y.At(i), Constant(y.type, value));
  });
}

// The scale of each of `axes` that makes it `sizes`, as far as `policy` allows.
absl::StatusOr<Reals> ScalesFor(const Builder& b, const Tensor& x,
                                const std::vector<int>& axes,
                                const Shape& sizes, int policy) {
  Reals scales;
  for (size_t a = 0; a < axes.size(); ++a) {
    const Expr extent = x.shape[axes[a]];
    const int64_t input = std::max<int64_t>(Bound(extent), 1);
    if (sizes[a] != extent * (Bound(sizes[a]) / input)) {
      ABSL_RETURN_IF_ERROR(FixedExtent(b, x, axes[a]).status());
      if (!sizes[a].AsInt()) {
        return Unsupported("cannot resize to ", ToString(sizes[a]));
      }
    }
    scales.push_back(sizes[a] == extent ? 1
                                        : static_cast<double>(Bound(sizes[a])) /
                                              static_cast<double>(input));
  }
  if (policy != kStretch) {
    absl::c_fill(scales, policy == kNotLarger ? std::ranges::min(scales)
                                              : std::ranges::max(scales));
  }
  return scales;
}

absl::StatusOr<Tensor> ResizeAxes(Builder& b, const Tensor& x,
                                  const Filter& filter,
                                  std::vector<Stretch> stretches) {
  // Shrinking first leaves less for the other axes to do.
  absl::c_stable_sort(stretches, [](const Stretch& s, const Stretch& t) {
    return s.scale < t.scale;
  });
  Tensor y = x;
  for (const Stretch& s : stretches) {
    ABSL_ASSIGN_OR_RETURN(y, ResizeAxis(b, y, filter, s));
    ABSL_RETURN_IF_ERROR(CheckShape(y.shape));
  }
  y = Restore(b, y, x.type);
  if (filter.transform != kTfCropAndResize) return y;
  for (const Stretch& s : stretches) y = Extrapolate(b, y, s, filter.outside);
  return y;
}

absl::StatusOr<Tensor> Resize(
    Builder& b, const Tensor& x, Reals scales, const Shape& sizes,
    const std::optional<Integers>& given_axes, const std::string& mode,
    const std::string& transform, const std::string& rounding, double cubic,
    bool antialias, bool exclude_outside, const std::string& policy_name,
    const Reals& roi, double outside) {
  Filter filter = {.cubic = cubic,
                   .antialias = antialias,
                   .exclude_outside = exclude_outside,
                   .outside = outside};
  ABSL_ASSIGN_OR_RETURN(filter.mode,
                        Choose("mode", mode, {"nearest", "linear", "cubic"}));
  ABSL_ASSIGN_OR_RETURN(
      filter.transform,
      Choose("coordinate transformation", transform,
             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
              "align_corners", "asymmetric", "tf_crop_and_resize",
              "tf_half_pixel_for_nn"}));
  ABSL_ASSIGN_OR_RETURN(
      filter.rounding,
      Choose("nearest mode", rounding,
             {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  ABSL_ASSIGN_OR_RETURN(const int policy,
                        Choose("aspect ratio policy", policy_name,
                               {"stretch", "not_larger", "not_smaller"}));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        ResolveAxes(given_axes, x.rank()));
  const size_t count = axes.size();
  const bool crops = filter.transform == kTfCropAndResize && !roi.empty();
  if (scales.empty() == sizes.empty() ||
      scales.size() + sizes.size() != count ||
      (crops && roi.size() != 2 * count)) {
    return Invalid("needs either a scale or a size for each of its ", count,
                   " axes, and two values each of any `roi`");
  }
  if (!sizes.empty()) {
    ABSL_ASSIGN_OR_RETURN(scales, ScalesFor(b, x, axes, sizes, policy));
  }
  std::vector<Stretch> stretches;
  for (size_t a = 0; a < count; ++a) {
    Stretch s = {
        axes[a],   Bound(x.shape[axes[a]]), 0,
        scales[a], crops ? roi[a] : 0,      crops ? roi[count + a] : 1};
    if (s.scale == 1 && s.start == 0 && s.end == 1) continue;
    // Scales are f32 in ONNX, where 0.7 of 10 is 7.
    const double exact = s.scale * static_cast<double>(s.input);
    const double output = sizes.empty() ? std::floor(static_cast<float>(exact))
                                        : std::floor(exact + 0.5);
    if (!(output >= 1 && output <= kMaxResizedExtent) ||
        s.input > kMaxResizedExtent) {
      return Unsupported("needs sizes from 1 to ", kMaxResizedExtent,
                         ", but takes axis ", s.axis, " from ", s.input, " to ",
                         output);
    }
    s.output = static_cast<int64_t>(output);
    stretches.push_back(s);
  }
  return ResizeAxes(b, x, filter, stretches);
}

// One of the samples along an axis that a grid point blends.
struct Sample {
  Expr position;  // in range
  Expr weight;
  Expr counts;  // false if it is padding
};

// `x` mirrored into [low, high].
Expr Reflect(Expr x, Expr low, Expr high) {
  const Expr period = 2 * (high - low);
  const Expr t = x - low - Unary(Op::kFloor, (x - low) / period) * period;
  return Select(Lt(0, period), low + Min(t, period - t), low);
}

// `g` runs from -1 to 1 across the axis.
std::vector<Sample> SamplesAt(Expr g, Expr extent, int mode, int border,
                              bool align_corners) {
  const Expr last = Cast(g.type(), extent - 1);
  const Expr margin = Like(g, align_corners ? 0 : 0.5);
  const auto bring_in = [&](Expr p) {
    if (border == kReflect) p = Reflect(p, -margin, last + margin);
    return Min(Max(p, 0), last);
  };
  Expr x = align_corners ? (g + 1) / 2 * last : ((g + 1) * (last + 1) - 1) / 2;
  if (border != kZeros && mode != kCubic) x = bring_in(x);
  const Expr base = Unary(mode == kNearest ? Op::kRound : Op::kFloor, x);
  const Expr f = x - base;
  std::vector<Expr> weights = {Like(g, 1)};
  if (mode == kLinear) weights = {1 - f, f};
  if (mode == kCubic) {
    weights = {FarCubic(f + 1, kDefaultCubic), NearCubic(f, kDefaultCubic),
               NearCubic(1 - f, kDefaultCubic), FarCubic(2 - f, kDefaultCubic)};
  }
  std::vector<Sample> samples;
  for (const Expr weight : weights) {
    const Expr p = base + (std::ssize(samples) - (mode == kCubic ? 1 : 0));
    samples.push_back(
        {CheckedIndex(Cast(PositionType(extent), bring_in(p)), extent), weight,
         border == kZeros ? And(Le(0, p), Le(p, last)) : Bool(true)});
  }
  return samples;
}

// Blends `x` over the axes that `at` does not reach yet.
Expr Blend(const Tensor& x, const Indices& at,
           const std::vector<std::vector<Sample>>& samples, DType type) {
  if (at.size() == x.shape.size()) return Cast(type, x.At(at));
  Expr sum;
  for (const Sample& sample : samples[at.size() - 2]) {
    const Expr value = Blend(x, Join({at, {sample.position}}), samples, type);
    const Expr term =
        Select(sample.counts, value * sample.weight, Constant(type, 0));
    sum = sum ? sum + term : term;
  }
  return sum;
}

absl::StatusOr<Tensor> GridSample(Builder& b, const Tensor& x,
                                  const Tensor& grid,
                                  const std::string& mode_name,
                                  const std::string& padding,
                                  bool align_corners) {
  ABSL_ASSIGN_OR_RETURN(
      const int choice,
      Choose("mode", mode_name,
             {"nearest", "linear", "cubic", "nearest", "bilinear", "bicubic"}));
  ABSL_ASSIGN_OR_RETURN(
      const int border,
      Choose("padding mode", padding, {"zeros", "border", "reflection"}));
  ABSL_RETURN_IF_ERROR(CheckFloat(b, x));
  ABSL_RETURN_IF_ERROR(CheckFloat(b, grid));
  ABSL_RETURN_IF_ERROR(CheckRank(b, x, 3, 5));
  ABSL_RETURN_IF_ERROR(CheckRank(b, grid, x.rank(), x.rank()));
  const int rank = x.rank() - 2;
  const Shape points = Part(grid.shape, 1, rank + 1);
  ABSL_RETURN_IF_ERROR(CheckShapeIs(
      b, grid, Join({{x.shape[0]}, points, {Index(rank)}}), "a grid"));
  if (x.MaxElements() == 0) {
    return Invalid("has nothing to sample: ", b.Describe(x));
  }
  const DType type = Accumulator(x.type);
  return b.Map(
      "grid_sample", Join({Part(x.shape, 0, 2), points}),
      [&](const Indices& i) {
        std::vector<std::vector<Sample>> samples;
        for (int d = 0; d < rank; ++d) {
          // A point's coordinates run from the last axis to the first.
          const Expr g = grid.At(Join({Drop(i, {1}), {Index(rank - 1 - d)}}));
          samples.push_back(SamplesAt(Cast(type, g), x.shape[d + 2], choice % 3,
                                      border, align_corners));
        }
        return Cast(x.type, Blend(x, Part(i, 0, 2), samples, type));
      });
}

}  // namespace

std::vector<OpDef> ResamplingOps() {
  return {
      Define(
          "resize",
          "x, scales = [], sizes = [], axes = none, mode = \"nearest\", "
          "coordinate_transformation_mode = \"half_pixel\", nearest_mode = "
          "\"round_prefer_floor\", cubic_coeff_a = -0.75, antialias = false, "
          "exclude_outside = false, keep_aspect_ratio_policy = \"stretch\", "
          "roi = [], extrapolation_value = 0.0",
          "ONNX's Resize: `nearest`, `linear` or `cubic`, an axis at a time. "
          "A run-time size can only be repeated a whole number of times.",
          Resize),
      Define("grid_sample",
             "x, grid, mode = \"linear\", padding_mode = \"zeros\", "
             "align_corners = false",
             "Samples `x` at the points of `grid`, whose coordinates run from "
             "-1 to 1.",
             GridSample),
  };
}

}  // namespace kiln
