#include "targets/common/math/expand.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <numbers>
#include <vector>

#include "absl/log/log.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "targets/common/math/floats.h"
#include "targets/common/math/trigonometry.h"

namespace kiln {
namespace math {
namespace {

using std::numbers::ln2;

// ln 2 in two parts, the first so short that its product with an exponent is
// exact.
double Ln2High(Expr x) { return IsSingle(x) ? 0x1.62e4p-1 : 0x1.62e42feep-1; }
double Ln2Low(Expr x) {
  return IsSingle(x) ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
}

// e^x = 2^power * e^rest, with |rest| <= ln(2) / 2.
struct Exponential {
  Expr rest;
  Expr scale;  // 2^(power - halvings)
};

// The halvings keep the scale finite for the largest finite results. The least
// scale that x may lead to is 2^-bias, which comes out as 0.
Exponential Reduce(Expr x, int halvings, bool one_step = false) {
  const Rounded power =
      RoundProduct(x, std::numbers::log2e, ExponentBias(x) - halvings);
  const auto less = [&](Expr from, double part) {
    return Fma(power.real, Like(x, -part), from);
  };
  return {one_step ? less(x, ln2) : less(less(x, Ln2High(x)), Ln2Low(x)),
          FromBits(ShiftLeft(power.low_bits, FractionBits(x)))};
}

// (e^r - 1 - r) / r^2, for a reduced r.
Expr ExpTail(Expr r) { return FactorialSeries(r, 2, 1, IsSingle(r) ? 6 : 12); }

// e^r, for a reduced r.
Expr ExpSeries(Expr r) { return Fma(r * r, ExpTail(r), r) + 1; }

// Beyond these, e^x comes out as 0 or infinity.
double ExpLow(Expr x) { return (1 - ExponentBias(x)) * ln2; }
double ExpHigh(Expr x) { return (ExponentBias(x) + 1.25) * ln2; }

// Of an x that lies between ExpLow and ExpHigh.
Expr ClampedExp(Expr x, bool fused) {
  const auto [rest, half_scale] = Reduce(x, 1, fused && IsSingle(x));
  if (!IsSingle(x)) return ExpSeries(rest) * 2 * half_scale;
  // Twice the polynomial with the least relative error, 9e-8, that is exact at
  // zero.
  return Polynomial(rest, {2, 1.9999994, 0.999982954, 0.333352744, 0.0837961956,
                           0.0165805668}) *
         half_scale;
}

Expr Exp(Expr x, bool fused) {
  return ClampedExp(Clamp(x, ExpLow(x), ExpHigh(x)), fused);
}

Expr Sigmoid(Expr x, bool fused) {
  return 1 / (1 + ClampedExp(-Clamp(x, -ExpHigh(x), -ExpLow(x)), fused));
}

Expr Expm1(Expr x) {
  const auto [r, half_scale] = Reduce(Clamp(x, -40, ExpHigh(x)), 1);
  const Expr half =
      Fma(half_scale, Fma(r * r, ExpTail(r), r), half_scale - 0.5);
  // Halving would cost a subnormal its last bit, and a zero its sign.
  return Select(Lt(Abs(x), 0x1p-60), x, half * 2);
}

// e^a / 2 for a >= 0, which is finite for longer than e^a.
Expr HalfExp(Expr a) {
  const auto [r, quarter_scale] = Reduce(Min(a, ExpHigh(a) + ln2), 2);
  return ExpSeries(r) * 2 * quarter_scale;
}

Expr Sinh(Expr x) {
  const Expr half = HalfExp(Abs(x));
  return Select(Lt(Abs(x), 1),
                x * FactorialSeries(x * x, 1, 2, IsSingle(x) ? 6 : 10),
                TimesSignOf(half - 0.25 / half, x));
}

Expr Cosh(Expr x) {
  const Expr half = HalfExp(Abs(x));
  return half + 0.25 / half;
}

// An odd function that rises to 1, as x * p(x^2) / q(x^2). `end` is the least
// number for which that comes to exactly 1.
Expr SaturatingRatio(Expr x, double end, const std::vector<double>& p,
                     const std::vector<double>& q) {
  x = Clamp(x, -end, end);
  return x * Polynomial(x * x, p) / Polynomial(x * x, q);
}

Expr Tanh(Expr x, bool fused) {
  if (IsSingle(x)) {
    return SaturatingRatio(x, fused ? 7.64952278 : 7.6000042,
                           {4066329.5, 525600.25, 11999.8496, 46.4718628},
                           {4066330, 1881038.75, 96841.9531, 970.509277, 1});
  }
  const Expr t = Expm1(2 * Min(Abs(x), 20));
  return TimesSignOf(t / (t + 2), x);
}

Expr Erf(Expr x, bool fused) {
  if (IsSingle(x)) {
    return SaturatingRatio(
        x, fused ? 3.58202314 : 3.54569769,
        {74366.6406, 17899.3066, 4032.32178, 440.677521, 16.3576145},
        {65905.7266, 37831.1211, 9594.90723, 1371.8009, 111.166634, 1});
  }
  std::vector<double> taylor;
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n < 18; term /= -++n) taylor.push_back(term / (2 * n + 1));
  const Expr a = Min(Abs(x), 6);
  // A Chebyshev fit of erfc(a) * e^(a^2) for a from 1 to 6.
  const Expr scaled = Polynomial(
      (a - 2.5) / (a + 2.5),
      {0.2108063640611436, -0.37173673394897294, 0.2517131932174488,
       -0.12503305237891782, 0.03992253907546523, -0.003993701160123029,
       -0.0026423659518134547, 0.0008759152875774328, 0.0002283799633257643,
       -0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05,
       7.499735050763299e-06, -2.2328516517555215e-06, -1.587633893127344e-06});
  return Select(Lt(a, 1), x * Polynomial(x * x, taylor),
                TimesSignOf(1 - scaled * ClampedExp(-(a * a), fused), x));
}

// A positive finite x = 2^power * (1 + fraction), the second factor being
// within a factor of the square root of 2 from 1.
struct Logarithm {
  Expr power;
  Expr fraction;
};

Logarithm Decompose(Expr x) {
  constexpr double kLeast = 1 / std::numbers::sqrt2;
  const int64_t least = IsSingle(x)
                            ? std::bit_cast<int32_t>(static_cast<float>(kLeast))
                            : std::bit_cast<int64_t>(kLeast);
  const Expr subnormal = Lt(x, std::ldexp(1.0, 1 - ExponentBias(x)));
  const Expr bits = Bits(Select(subnormal, x * 0x1p64, x)) - least;
  const Expr power = Cast(DType::kI32, ShiftRight(bits, FractionBits(x)));
  const int64_t fraction = (int64_t{1} << FractionBits(x)) - 1;
  return {Cast(x.type(), power) - Select(subnormal, Like(x, 64), Like(x, 0)),
          FromBits(Mask(bits, fraction) + least) - 1};
}

// `logarithm` if x is positive and finite, else what log x is.
Expr WithLogEdges(Expr x, Expr logarithm) {
  return Select(Lt(0, x), Select(IsFinite(x), logarithm, x),
                Select(Eq(x, 0), Lowest(x.type()), NaN(x)));
}

// log(1 + f) = 2 atanh(s) for s = f / (2 + f). This is 2 atanh(s) / s - 2.
Expr LogTail(Expr s, int terms) {
  const Expr z = s * s;
  return (z + z) * OddSeries(z, 3, terms);
}

// log x + `extra`, for a small `extra`.
Expr Log(Expr x, Expr extra = {}) {
  const auto [power, f] = Decompose(x);
  const Expr s = f / (f + 2);
  Expr small = power * Ln2Low(x);
  if (extra) small = small + extra;
  const Expr rest = Fma(s, LogTail(s, IsSingle(x) ? 4 : 10) - f, small) + f;
  return WithLogEdges(x, Fma(power, Like(x, Ln2High(x)), rest));
}

Expr Log1p(Expr x) {
  const Expr sum = x + 1;
  const Expr lost = x - (sum - 1);
  return Select(Eq(sum, 1), x, Log(sum, lost / sum));
}

Expr Asinh(Expr x) {
  const Expr a = Abs(x);
  const Expr large = Lt(0x1p30, a);
  const Expr excess = a + a * a / (1 + Sqrt(a * a + 1));
  return TimesSignOf(Log1p(Select(large, a - 1, excess)) +
                         Select(large, Like(x, ln2), Like(x, 0)),
                     x);
}

Expr Acosh(Expr x) {
  const Expr t = x - 1;
  const Expr large = Lt(0x1p30, x);
  const Expr excess = Select(Lt(t, 0), NaN(x), t + Sqrt(t * (t + 2)));
  return Log1p(Select(large, t, excess)) +
         Select(large, Like(x, ln2), Like(x, 0));
}

Expr Atanh(Expr x) {
  const Expr a = Abs(x);
  return TimesSignOf(0.5 * Log1p((a + a) / (1 - a)), x);
}

// The f64 `x` cut to 26 bits, so that the product of two such is exact.
Expr Head(Expr x) { return FromBits(Mask(Bits(x), -(int64_t{1} << 27))); }

// a^y for an f64 a >= 0. e^(y log a) magnifies the error of its exponent up to
// 700 times, so that is carried in two parts.
Expr PrecisePower(Expr a, Expr y) {
  const auto [power, f] = Decompose(a);
  const Expr s = f / (f + 2);
  const Expr divisor = Head(f + 2);
  const Expr s_low =
      (f - Head(s) * divisor - Head(s) * (f - (divisor - 2))) / (f + 2);
  const Expr first = power * Ln2High(a);
  const Expr second = 2 * Head(s);
  const Expr third = (power * Ln2Low(a) + 2 * s_low) + s * LogTail(s, 11);
  const Expr log_high = WithLogEdges(a, Head(first + second + third));
  const Expr log_low = first - log_high + second + third;

  const Expr high = Select(IsFinite(log_high), Head(y), y) * log_high;
  const Expr low = (y - Head(y)) * log_high + y * log_low;
  const Expr clamped = Clamp(high, ExpLow(a), ExpHigh(a));
  const auto [rest, half_scale] = Reduce(clamped, 1);
  return ExpSeries(rest + Select(Eq(clamped, high), low, Like(a, 0))) * 2 *
         half_scale;
}

// x to the power of `quarters` / 4, which is no whole number, through roots.
Expr RootPower(Expr x, int quarters) {
  // Such a power of -0 or of minus infinity is that of its magnitude.
  const Expr base = Select(And(Lt(x, 0), IsFinite(x)), NaN(x), Abs(x));
  const int size = std::abs(quarters);
  const Expr root = Sqrt(base);
  Expr power = size % 2 == 0   ? root
               : size % 4 == 1 ? Sqrt(root)
                               : Sqrt(root) * root;
  for (int i = 0; i < size / 4; ++i) power = power * base;
  return quarters < 0 ? 1 / power : power;
}

Expr Pow(Expr x, Expr y, bool fused) {
  const Expr exponent = y.Is(Op::kBroadcast) ? y.arg(0) : y;
  if (exponent == Like(y, 1)) return x;
  if (exponent == Like(y, 2)) return x * x;
  if (exponent == Like(y, 3)) return x * x * x;
  if (exponent == Like(y, 4)) return (x * x) * (x * x);
  if (exponent == Like(y, -1)) return 1 / x;
  for (const int quarters : {-6, -3, -1, 1, 3, 6}) {
    if (exponent == Like(y, quarters / 4.0)) return RootPower(x, quarters);
  }

  const Expr a = Abs(x);
  const auto wide = [](Expr e) { return Cast(DType::kF64, e); };
  Expr size = IsSingle(x) ? Cast(x.type(), Exp(wide(y) * Log(wide(a)), fused))
                          : PrecisePower(a, y);
  size = Select(Or(Eq(y, 0), And(Eq(a, 1), Or(Eq(x, 1), Eq(y, y)))), Like(x, 1),
                size);
  const auto is_whole = [](Expr e) { return Eq(Apply(Op::kTrunc, {e}), e); };
  const Expr odd = And(is_whole(y), Not(is_whole(y * 0.5)));
  return Select(And(And(Lt(x, 0), IsFinite(x)), Not(is_whole(y))), NaN(x),
                Select(odd, TimesSignOf(size, x), size));
}

Expr Expand(Expr e, bool fused) {
  const Expr x = e.arg(0);
  switch (e.op()) {
    case Op::kExp:
      return Exp(x, fused);
    case Op::kExpm1:
      return Expm1(x);
    case Op::kLog:
      return Log(x);
    case Op::kLog1p:
      return Log1p(x);
    case Op::kPow:
      return Pow(x, e.arg(1), fused);
    case Op::kAsin:
      return Atan(x / Sqrt((1 - x) * (1 + x)));
    case Op::kAcos:
      return 2 * Atan(Sqrt((1 - x) / (1 + x)));
    case Op::kAtan:
      return Atan(x);
    case Op::kSinh:
      return Sinh(x);
    case Op::kCosh:
      return Cosh(x);
    case Op::kTanh:
      return Tanh(x, fused);
    case Op::kAsinh:
      return Asinh(x);
    case Op::kAcosh:
      return Acosh(x);
    case Op::kAtanh:
      return Atanh(x);
    case Op::kErf:
      return Erf(x, fused);
    case Op::kSigmoid:
      return Sigmoid(x, fused);
    default:
      LOG(FATAL) << Name(e.op()) << " is not transcendental";
  }
}

}  // namespace
}  // namespace math

Expansion ExpandMath(Expr e, bool fused) {
  if (e.Is(Op::kSin) || e.Is(Op::kCos) || e.Is(Op::kTan)) {
    return math::Circular(e.op(), e.arg(0));
  }
  return {.value = math::Expand(e, fused)};
}

}  // namespace kiln
