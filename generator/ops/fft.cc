// Stockham's algorithm, decimating in time. Between passes a signal is held as
// [outer..., rest, part, digit, high, low, inner...]: the spectra, along the
// three middle axes, of `rest` interleaved subsequences. `low` never changes,
// so vectors run along it with no shuffle.

#include "generator/ops/fft.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <vector>

#include "generator/ops/elementwise.h"
#include "generator/ops/product.h"
#include "generator/ops/shapes.h"
#include "ir/among.h"
#include "ir/dtype.h"
#include "ir/index.h"

namespace kiln {
namespace {

constexpr int64_t kLanes = 8;
// In multiply-adds for each point.
constexpr int64_t kPassCost = 14;

struct Complex {
  Expr Part(Expr part) const { return Select(Eq(part, 0), re, im); }

  Expr re;
  Expr im;
};

Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
Complex operator*(Complex a, double k) { return {a.re * k, a.im * k}; }
Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// a + sign * i * b.
Complex AddTurned(Complex a, int sign, Complex b) {
  return sign > 0 ? Complex{a.re - b.im, a.im + b.re}
                  : Complex{a.re + b.im, a.im - b.re};
}

// The element of `x` whose indices are `at` with a part inserted at `position`.
Complex ComplexAt(const Tensor& x, const Indices& at, int position) {
  const auto part = [&](int p) {
    return Widen(x.At(Merge(at, {position}, {Index(p)})));
  };
  return {part(0), x.shape[position] == Index(2) ? part(1) : Like(part(0), 0)};
}

// The transform of a few values, by exp(sign * 2 pi i / their number).
std::vector<Complex> Butterfly(const std::vector<Complex>& x, int sign) {
  const size_t n = x.size();
  const double step = 2 * std::numbers::pi / static_cast<double>(n);
  std::vector<Complex> y(n, x[0]);
  if (n % 2 == 1) {
    for (size_t r = 1; 2 * r < n; ++r) y[0] = y[0] + (x[r] + x[n - r]);
    for (size_t q = 1; 2 * q < n; ++q) {
      Complex even = x[0];
      Complex odd;
      for (size_t r = 1; 2 * r < n; ++r) {
        const double angle = step * static_cast<double>(q * r);
        even = even + (x[r] + x[n - r]) * std::cos(angle);
        const Complex term = (x[r] - x[n - r]) * std::sin(angle);
        odd = r == 1 ? term : odd + term;
      }
      y[q] = AddTurned(even, sign, odd);
      y[n - q] = AddTurned(even, -sign, odd);
    }
    return y;
  }
  std::vector<Complex> evens;
  std::vector<Complex> odds;
  for (size_t r = 0; r < n; ++r) (r % 2 == 0 ? evens : odds).push_back(x[r]);
  evens = Butterfly(evens, sign);
  odds = Butterfly(odds, sign);
  for (size_t q = 0; q < n / 2; ++q) {
    Complex odd = odds[q];
    if (4 * q == n) {
      y[q] = AddTurned(evens[q], sign, odd);
      y[q + n / 2] = AddTurned(evens[q], -sign, odd);
      continue;
    }
    if (q > 0) {
      const double angle = sign * step * static_cast<double>(q);
      odd = odd * Complex{Like(odd.re, std::cos(angle)),
                          Like(odd.re, std::sin(angle))};
    }
    y[q] = evens[q] + odd;
    y[q + n / 2] = evens[q] - odd;
  }
  return y;
}

// The first pass is a matrix product, which takes any prime and leaves its
// results along `low`. The others are butterflies.
struct Factors {
  int64_t low = 0;
  std::vector<int64_t> radices = {};
  int64_t cost = 0;
};

Factors FactorsOf(int64_t length, int64_t parts) {
  Factors best = {length, {1}, 2 * parts * RoundUp(length, kLanes) + kPassCost};
  for (int64_t low = 2; low < length && 2 * parts * low < best.cost; ++low) {
    if (length % low != 0) continue;
    Factors factors = {.low = low};
    int64_t rest = length / low;
    for (const int64_t radix : {7, 5, 3, 4, 2}) {
      for (; rest % radix == 0; rest /= radix) {
        if (radix == 2 && !factors.radices.empty() &&
            factors.radices.back() <= 4) {
          factors.radices.back() *= 2;
        } else {
          factors.radices.push_back(radix);
        }
      }
    }
    // The last pass also interleaves the parts, and has the fewest registers to
    // spare.
    std::ranges::sort(factors.radices, std::greater<>());
    factors.cost = (2 * parts * low + kPassCost * std::ssize(factors.radices)) *
                   RoundUp(low, kLanes) / low;
    if (rest == 1 && factors.cost < best.cost) best = factors;
  }
  return best;
}

// Bluestein's algorithm makes any length a cyclic convolution of this one.
int64_t ChirpLength(int64_t length) {
  int64_t best = 0;
  for (const int64_t odd : {1, 3, 5, 7}) {
    int64_t padded = kLanes * odd;
    while (padded < 2 * length - 1) padded *= 2;
    if (best == 0 || padded < best) best = padded;
  }
  return best;
}

int64_t ChirpCost(int64_t length) {
  const int64_t padded = ChirpLength(length);
  return (2 * FactorsOf(padded, 2).cost + 3 * kPassCost) * padded / length;
}

class Transform {
 public:
  Transform(Builder& b, const Tensor& x, int axis, bool inverse)
      : b_(b),
        x_(x),
        axis_(axis),
        length_(x.shape[axis].integer()),
        sign_(inverse ? 1 : -1),
        type_(Accumulator(x.type)),
        outer_(Part(x.shape, 0, axis)),
        inner_(Part(x.shape, axis + 1, x.rank() - 1)) {}

  Tensor InPasses(const Factors& factors) {
    Tensor y = FirstPass(factors.low);
    for (size_t i = 0; i < factors.radices.size(); ++i) {
      y = NextPass(y, factors.radices[i], i + 1 == factors.radices.size());
    }
    const Shape shape = Join({outer_, {Index(length_)}, inner_, {Index(2)}});
    return b_.View("spectrum", y, shape, [&](const Indices& i) {
      return Join({Part(i, 0, axis_),
                   Unflatten(i[axis_], Part(y.shape, axis_, axis_ + 4)),
                   Part(i, axis_ + 1)});
    });
  }

  Tensor ByChirps() {
    const int64_t padded = ChirpLength(length_);
    const auto chirp = [&](Expr n, int sign, Expr part) {
      return Root(n * n * sign, 2 * length_, part);
    };
    const Tensor chirps =
        b_.Map("chirp", {Index(length_), Index(2)}, [&](const Indices& i) {
          return Cast(type_, chirp(i[0], sign_, i[1]));
        });
    const Tensor filter =
        b_.Map("filter", {Index(padded), Index(2)}, [&](const Indices& i) {
          return Cast(type_,
                      Scaled(chirp(Min(i[0], padded - i[0]), -sign_, i[1])));
        });
    const Tensor y = Times(x_, chirps, padded);
    const Tensor spectrum =
        Times(Fft(b_, y, axis_, false), Fft(b_, filter, 0, false), padded);
    return Times(Fft(b_, spectrum, axis_, true), chirps, length_);
  }

 private:
  // A part of exp(2 pi i * turns / period).
  static Expr Root(Expr turns, int64_t period, Expr part) {
    return Cosine(turns * 4 - part * period, period);
  }

  Expr Scaled(Expr weight) const {
    return sign_ > 0 ? weight / length_ : weight;
  }

  // `x` times `factors` along the axis, cut or filled with zeros to `extent`.
  Tensor Times(const Tensor& x, const Tensor& factors, int64_t extent) {
    const int last = x.rank() - 1;
    const Shape shape = Join({outer_, {Index(extent)}, inner_, {Index(2)}});
    return b_.Map("modulate", shape, [&](const Indices& i) {
      const Complex product = ComplexAt(x, Part(i, 0, last), last) *
                              ComplexAt(factors, {i[axis_]}, 1);
      return Select(Lt(i[axis_], x.shape[axis_]), product.Part(i[last]),
                    Constant(type_, 0));
    });
  }

  // A pass's result, with `lengths` for rest, digit, high and low. The last
  // pass has its parts last, as callers do.
  int PartAxis(bool last) const { return last ? x_.rank() + 2 : axis_ + 1; }
  Shape PassShape(const Integers& lengths, bool last) const {
    return Merge(Join({outer_, ToShape(lengths), inner_}), {PartAxis(last)},
                 {Index(2)});
  }

  // Both parts are along one axis of the product, to fill a register tile.
  Tensor FirstPass(int64_t low) {
    const int64_t rest = length_ / low;
    const Shape from = {Index(low), x_.shape.back()};
    const Shape to = {Index(2 * low)};
    const Tensor matrix =
        b_.Map("twiddles", Join({from, to}), [&](const Indices& i) {
          // An imaginary part is a quarter turn ahead.
          return Cast(type_, Scaled(Root(i[0] * Mod(i[2], low) * sign_, low,
                                         FloorDiv(i[2], low) - i[1])));
        });
    const Tensor y =
        b_.Reduce("dft", Join({outer_, {Index(rest)}, to, inner_}), from,
                  Op::kAdd, [&](const Indices& i, const Indices& k) {
                    return WideProduct(x_.At(Join({Part(i, 0, axis_),
                                                   {k[0] * rest + i[axis_]},
                                                   Part(i, axis_ + 2),
                                                   {k[1]}})),
                                       matrix.At(Join({k, {i[axis_ + 1]}})));
                  });
    return b_.View("parts", y, PassShape({rest, 1, 1, low}, /*last=*/false),
                   [&](const Indices& i) {
                     return Join({Part(i, 0, axis_ + 1),
                                  {i[axis_ + 1] * low + i[axis_ + 4]},
                                  Part(i, axis_ + 5)});
                   });
  }

  Tensor NextPass(const Tensor& x, int64_t radix, bool last) {
    const int64_t rest = x.shape[axis_].integer() / radix;
    const Shape digits = Part(x.shape, axis_ + 2, axis_ + 4);
    const int64_t high = Product(digits).integer();
    const int64_t low = x.shape[axis_ + 4].integer();
    const Tensor twiddles = b_.Map(
        "twiddles", ToShape({high, radix - 1, 2, low}), [&](const Indices& i) {
          const Expr turns = (i[0] * low + i[3]) * (i[1] + 1) * sign_;
          return Cast(type_, Root(turns, radix * high * low, i[2]));
        });
    return b_.Map("butterfly", PassShape({rest, radix, high, low}, last),
                  [&](const Indices& all) {
                    const Indices i = Drop(all, {PartAxis(last)});
                    std::vector<Complex> terms;
                    for (int64_t r = 0; r < radix; ++r) {
                      const Complex term =
                          ComplexAt(x,
                                    Join({Part(i, 0, axis_),
                                          {r * rest + i[axis_]},
                                          Unflatten(i[axis_ + 2], digits),
                                          Part(i, axis_ + 3)}),
                                    PartAxis(false));
                      terms.push_back(
                          r == 0 ? term
                                 : term * ComplexAt(twiddles,
                                                    {i[axis_ + 2], Index(r - 1),
                                                     i[axis_ + 3]},
                                                    2));
                    }
                    std::vector<Expr> formulas;
                    for (const Complex& y : Butterfly(terms, sign_)) {
                      formulas.push_back(y.Part(all[PartAxis(last)]));
                    }
                    return Among(i[axis_ + 1], formulas);
                  });
  }

  Builder& b_;
  const Tensor& x_;
  int axis_;
  int64_t length_;
  int sign_;
  DType type_;
  Shape outer_;
  Shape inner_;
};

}  // namespace

Expr Cosine(Expr quarters, int64_t length) {
  const Expr angle = Cast(DType::kF64, Mod(quarters, 4 * length)) *
                     (std::numbers::pi / 2 / static_cast<double>(length));
  return Select(Eq(Mod(quarters, 2 * length), length), Like(angle, 0),
                Unary(Op::kCos, angle));
}

int64_t FftCost(int64_t length, int64_t parts) {
  return std::min(FactorsOf(length, parts).cost, ChirpCost(length));
}

Tensor Fft(Builder& b, const Tensor& x, int axis, bool inverse) {
  const int64_t length = x.shape[axis].integer();
  const Factors factors = FactorsOf(length, x.shape.back().integer());
  Transform transform(b, x, axis, inverse);
  return factors.cost <= ChirpCost(length) ? transform.InPasses(factors)
                                           : transform.ByChirps();
}

}  // namespace kiln
