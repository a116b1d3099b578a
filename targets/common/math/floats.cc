#include "targets/common/math/floats.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"

namespace kiln::math {

Expr Bits(Expr x) {
  return Bitcast(IsSingle(x) ? DType::kI32 : DType::kI64, x);
}

Expr FromBits(Expr bits) {
  return Bitcast(ByteSize(bits.type()) == 4 ? DType::kF32 : DType::kF64, bits);
}

Expr ShiftLeft(Expr bits, int count) {
  return Apply(Op::kShl, {bits, Like(bits, count)});
}

Expr ShiftRight(Expr bits, int count) {
  return Apply(Op::kShr, {bits, Like(bits, count)});
}

Expr Mask(Expr bits, int64_t mask) { return And(bits, Like(bits, mask)); }

Expr Abs(Expr x) { return Apply(Op::kAbs, {x}); }

Expr Sqrt(Expr x) { return Apply(Op::kSqrt, {x}); }

Expr IsFinite(Expr x) { return Lt(Abs(x), Highest(x.type())); }

Expr NaN(Expr like) {
  return Like(like, std::numeric_limits<double>::quiet_NaN());
}

Expr TimesSignOf(Expr value, Expr sign) {
  const Expr bits = Bits(sign);
  return FromBits(
      Apply(Op::kXor, {Bits(value), And(bits, Lowest(bits.type()))}));
}

Expr Clamp(Expr x, double low, double high) { return Min(Max(x, low), high); }

Rounded RoundProduct(Expr x, double factor, int offset) {
  // A sum this large has no room for a fraction.
  const Expr shift = Like(x, std::ldexp(1.5, FractionBits(x)) + offset);
  const Expr shifted = Fma(x, Like(x, factor), shift);
  return {shifted - shift, Bits(shifted)};
}

Expr Polynomial(Expr x, const std::vector<double>& coefficients) {
  Expr sum = Like(x, coefficients.back());
  for (auto c = coefficients.rbegin() + 1; c != coefficients.rend(); ++c) {
    sum = sum == Like(x, 1) ? x + *c : Fma(sum, x, Like(x, *c));
  }
  return sum;
}

Expr FactorialSeries(Expr x, int first, int step, int terms) {
  std::vector<double> coefficients;
  double factorial = 1;
  for (int n = 0; n < first + step * terms; factorial *= ++n) {
    if (n >= first && (n - first) % step == 0) {
      coefficients.push_back(1 / factorial);
    }
  }
  return Polynomial(x, coefficients);
}

Expr OddSeries(Expr x, int first, int terms) {
  std::vector<double> coefficients(terms);
  for (int i = 0; i < terms; ++i) coefficients[i] = 1.0 / (first + 2 * i);
  return Polynomial(x, coefficients);
}

}  // namespace kiln::math
