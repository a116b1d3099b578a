#ifndef KILN_TARGETS_COMMON_MATH_FLOATS_H_
#define KILN_TARGETS_COMMON_MATH_FLOATS_H_

// The bits of f32 and f64 expressions, and polynomials in them.

#include <cstdint>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"

namespace kiln::math {

inline bool IsSingle(Expr x) { return x.type() == DType::kF32; }
inline int FractionBits(Expr x) { return IsSingle(x) ? 23 : 52; }
inline int ExponentBias(Expr x) { return IsSingle(x) ? 127 : 1023; }

// A float's bits as a signed integer, and back.
Expr Bits(Expr x);
Expr FromBits(Expr bits);
Expr ShiftLeft(Expr bits, int count);
Expr ShiftRight(Expr bits, int count);
Expr Mask(Expr bits, int64_t mask);

Expr Abs(Expr x);
Expr Sqrt(Expr x);
Expr IsFinite(Expr x);
Expr NaN(Expr like);
// `value`, negated where the sign bit of `sign` is set.
Expr TimesSignOf(Expr value, Expr sign);
// NaN stays NaN.
Expr Clamp(Expr x, double low, double high);

// x * factor rounded to an integer, which must be below 2^22 in size.
struct Rounded {
  Expr real;
  Expr low_bits;  // those of the integer plus `offset`; the top ones are junk
};
Rounded RoundProduct(Expr x, double factor, int offset = 0);

// The coefficients start with the constant term.
Expr Polynomial(Expr x, const std::vector<double>& coefficients);
// The series with the terms x^i / (first + step * i)!, for i below `terms`.
Expr FactorialSeries(Expr x, int first, int step, int terms);
// The series with the terms x^i / (first + 2 * i), for i below `terms`.
Expr OddSeries(Expr x, int first, int terms);

}  // namespace kiln::math

#endif  // KILN_TARGETS_COMMON_MATH_FLOATS_H_
