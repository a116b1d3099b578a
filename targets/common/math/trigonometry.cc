#include "targets/common/math/trigonometry.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numbers>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"
#include "targets/common/math/expand.h"
#include "targets/common/math/floats.h"

namespace kiln::math {
namespace {

using std::numbers::pi;

// Parts that sum to pi / 2. All but the last are so short that their products
// with a small number of quarter turns are exact.
constexpr std::array kQuarterTurnF32 = {0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24,
                                        0x1.68c234p-39};
constexpr std::array kQuarterTurnF64 = {
    0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};

// The bits of 2 / pi, after 64 zeros.
constexpr auto kTwoOverPi = std::to_array<int64_t>(
    {0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0,
     0xdb629599, 0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0,
     0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484,
     0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
     0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7,
     0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea,
     0x6bfb5fb1, 0x1f8d5d08, 0x56033046});
constexpr int64_t kWordMask = 0xffffffff;
constexpr int kWindowWords = 6;

// An angle of `quarters` * pi / 2 + `rest`, with |rest| <= pi / 4. Only the two
// low bits of `quarters` count.
struct Angle {
  Expr quarters;
  Expr rest;
};

Angle ReduceSmall(Expr x) {
  const Rounded turns = RoundProduct(x, 2 / pi);
  Expr rest = x;
  for (const double part : IsSingle(x) ? kQuarterTurnF32 : kQuarterTurnF64) {
    rest = Fma(turns.real, Like(x, -part), rest);
  }
  return {turns.low_bits, rest};
}

// kWindowWords words of kTwoOverPi from the bit `offset` on, which is at most
// `max_offset`. Each bit of the word's number moves the table or leaves it.
std::vector<Expr> Window(Expr offset, int max_offset) {
  const int stages = std::bit_width(static_cast<unsigned>(max_offset / 32));
  std::vector<Expr> words((1 << stages) + kWindowWords, Like(offset, 0));
  for (size_t i = 0; i < std::min(words.size(), kTwoOverPi.size()); ++i) {
    words[i] = Like(offset, kTwoOverPi[i]);
  }
  for (int step = 1 << (stages - 1); step > 0; step /= 2) {
    const Expr stays = Eq(Mask(offset, int64_t{32} * step), 0);
    for (int i = 0; i < step + kWindowWords; ++i) {
      words[i] = Select(stays, words[i], words[i + step]);
    }
  }
  const Expr down = 32 - Mask(offset, 31);
  for (int i = 0; i < kWindowWords; ++i) {
    const Expr pair = Or(ShiftLeft(words[i], 32), words[i + 1]);
    words[i] = Mask(Apply(Op::kShr, {pair, down}), kWordMask);
  }
  words.resize(kWindowWords);
  return words;
}

// Payne and Hanek's reduction of a large positive x: an integer product with
// just those bits of 2 / pi that decide the fraction of a whole turn.
Angle ReduceLarge(Expr x) {
  const Expr bits = Bitcast(DType::kU64, Cast(DType::kF64, x));
  const Expr low = Mask(bits, kWordMask);
  const Expr high = Mask(ShiftRight(bits, 32), 0xfffff) + 0x100000;
  // The exponent of x's last bit, less two for quarters, plus the zeros.
  constexpr int kBias = 1023 + 52 + 2 - 64;
  const std::vector<Expr> window =
      Window(ShiftRight(bits, 52) - kBias, 1023 + ExponentBias(x) - kBias);

  std::array<Expr, kWindowWords> turn;
  Expr carry = Like(bits, 0);
  for (int i = kWindowWords - 1; i >= 0; --i) {
    const Expr product = low * window[i];
    const Expr column = Mask(product, kWordMask) + carry;
    turn[i] = Mask(column, kWordMask);
    carry = ShiftRight(column, 32) + ShiftRight(product, 32) + high * window[i];
  }
  const Expr top = Cast(DType::kI32, turn[0]);
  const Expr quarters = ShiftRight(top + (1 << 29), 30);
  // From the top down, so that a cancellation is exact.
  Expr rest = Cast(DType::kF64, top - ShiftLeft(quarters, 30));
  for (int i = 1; i < 4; ++i) {
    rest = rest * 0x1p32 + Cast(DType::kF64, Cast(DType::kI64, turn[i]));
  }
  return {quarters, Cast(x.type(), rest * (pi * 0x1p-127))};
}

Expr OfAngle(Op op, const Angle& angle) {
  const Expr r = angle.rest;
  const Expr z = -(r * r);
  const Expr sine = r * FactorialSeries(z, 1, 2, IsSingle(r) ? 5 : 9);
  const Expr cosine = FactorialSeries(z, 0, 2, IsSingle(r) ? 6 : 10);
  const Expr quarters = op == Op::kCos ? angle.quarters + 1 : angle.quarters;
  const Expr even = Eq(Mask(quarters, 1), 0);
  const Expr value = Select(even, sine, cosine);
  if (op == Op::kTan) return value / Select(even, cosine, -sine);
  return Select(Eq(Mask(quarters, 2), 0), value, -value);
}

}  // namespace

Expansion Circular(Op op, Expr x) {
  const Expr large = OfAngle(op, ReduceLarge(Abs(x)));
  return {
      .value = OfAngle(op, ReduceSmall(x)),
      .rare = Lt(IsSingle(x) ? 6000 : 0x1p20, Abs(x)),
      .rare_value = Select(
          IsFinite(x), op == Op::kCos ? large : TimesSignOf(large, x), NaN(x))};
}

Expr Atan(Expr x) {
  // Turns the angle by a multiple of pi / 4 to within pi / 8 of zero.
  const Expr a = Abs(x);
  const Expr steep = Lt(std::numbers::sqrt2 + 1, a);
  const Expr diagonal = Lt(std::numbers::sqrt2 - 1, a);
  const auto pick = [&](Expr if_steep, Expr if_diagonal, Expr otherwise) {
    return Select(steep, if_steep, Select(diagonal, if_diagonal, otherwise));
  };
  const Expr t = pick(Like(x, -1), a - 1, a) / pick(a, a + 1, Like(x, 1));
  const Expr z = -(t * t);
  const Expr rest = Fma(t * z, OddSeries(z, 3, IsSingle(x) ? 8 : 19), t);
  return TimesSignOf(rest + pick(Like(x, pi / 2), Like(x, pi / 4), Like(x, 0)),
                     x);
}

}  // namespace kiln::math
