#include "ir/evaluator/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <type_traits>

namespace kiln::evaluator {
namespace {

template <typename T>
T Unpack(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else {
    return std::bit_cast<T>(bits);
  }
}

template <typename T>
uint64_t Pack(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// Integers are computed in 64 bits, and narrowed afterwards.
void Narrow(const Operands& x) {
  if (x.to == DType::kIndex || IsFloat(x.to)) return;
  if (x.to == DType::kBool) {
    for (size_t i = 0; i < x.count; ++i) x.result[i] &= 1;
    return;
  }
  for (size_t i = 0; i < x.count; ++i) {
    x.result[i] = WrapToType(x.to, static_cast<int64_t>(x.result[i]));
  }
}

// The Operation that applies `F`, a lambda of one to three T, to each element.
template <typename T, typename F>
Operation Each(F /*function*/) {
  return [](const Operands& x) {
    const Operands local = x;  // so that stores to `result` cannot change it
    for (size_t i = 0; i < local.count; ++i) {
      const T a = Unpack<T>(local.a[i]);
      if constexpr (std::is_invocable_v<F, T>) {
        local.result[i] = Pack(F{}(a));
      } else if constexpr (std::is_invocable_v<F, T, T>) {
        local.result[i] = Pack(F{}(a, Unpack<T>(local.b[i])));
      } else {
        local.result[i] =
            Pack(F{}(a, Unpack<T>(local.b[i]), Unpack<T>(local.c[i])));
      }
    }
    Narrow(x);
  };
}

template <typename T>
Operation Comparison(Op op) {
  switch (op) {
    case Op::kEq:
      return Each<T>(std::equal_to<T>());
    case Op::kLt:
      return Each<T>(std::less<T>());
    case Op::kLe:
      return Each<T>(std::less_equal<T>());
    default:
      return nullptr;
  }
}

template <typename T>
Operation MathFunction(Op op) {
  switch (op) {
#define KILN_MATH(op, value) \
  case Op::op:               \
    return Each<T>([](T x) -> T { return value; })
    KILN_MATH(kNeg, -x);
    KILN_MATH(kAbs, std::abs(x));
    KILN_MATH(kSqrt, std::sqrt(x));
    KILN_MATH(kFloor, std::floor(x));
    KILN_MATH(kCeil, std::ceil(x));
    KILN_MATH(kRound, std::nearbyint(x));
    KILN_MATH(kTrunc, std::trunc(x));
    KILN_MATH(kExp, std::exp(x));
    KILN_MATH(kExpm1, std::expm1(x));
    KILN_MATH(kLog, std::log(x));
    KILN_MATH(kLog1p, std::log1p(x));
    KILN_MATH(kSin, std::sin(x));
    KILN_MATH(kCos, std::cos(x));
    KILN_MATH(kTan, std::tan(x));
    KILN_MATH(kAsin, std::asin(x));
    KILN_MATH(kAcos, std::acos(x));
    KILN_MATH(kAtan, std::atan(x));
    KILN_MATH(kSinh, std::sinh(x));
    KILN_MATH(kCosh, std::cosh(x));
    KILN_MATH(kTanh, std::tanh(x));
    KILN_MATH(kAsinh, std::asinh(x));
    KILN_MATH(kAcosh, std::acosh(x));
    KILN_MATH(kAtanh, std::atanh(x));
    KILN_MATH(kErf, std::erf(x));
    KILN_MATH(kSigmoid, 1 / (1 + std::exp(-x)));
#undef KILN_MATH
    default:
      return Comparison<T>(op);
  }
}

// A remainder with the dividend's sign, given the divisor's.
template <typename T>
T Floored(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0)
             ? remainder + divisor
             : remainder;
}

template <typename T>
Operation FloatOperation(Op op) {
  switch (op) {
    case Op::kAdd:
      return Each<T>(std::plus<T>());
    case Op::kSub:
      return Each<T>(std::minus<T>());
    case Op::kMul:
      return Each<T>(std::multiplies<T>());
    case Op::kDiv:
      return Each<T>(std::divides<T>());
    case Op::kRem:
      return Each<T>([](T a, T b) { return std::fmod(a, b); });
    case Op::kMod:
      return Each<T>([](T a, T b) { return Floored(std::fmod(a, b), b); });
    case Op::kMin:
      return Each<T>([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
    case Op::kMax:
      return Each<T>([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
    case Op::kFma:
      return Each<T>([](T a, T b, T c) { return a * b + c; });
    case Op::kPow:
      return Each<T>([](T a, T b) { return std::pow(a, b); });
    default:
      return MathFunction<T>(op);
  }
}

// These three avoid the divisions that trap: by 0, and of the least value by
// -1.
template <typename T>
bool IsMinusOne(T b) {
  return std::is_signed_v<T> && b == static_cast<T>(-1);
}
template <typename T>
T Quotient(T a, T b) {
  if (b == 0) return 0;
  return IsMinusOne(b) ? static_cast<T>(0 - static_cast<uint64_t>(a)) : a / b;
}
template <typename T>
T Remainder(T a, T b) {
  return b == 0 || IsMinusOne(b) ? 0 : a % b;
}

// A narrow value is extended, so shifting by its width or more already loses
// all of it.
template <typename T>
T ShiftRight(T a, T count) {
  return static_cast<uint64_t>(count) < 64 ? a >> count : a >> 63 >> 1;
}

template <typename T>
Operation IntegerOperation(Op op) {
  using U = uint64_t;
  switch (op) {
    case Op::kAdd:
      return Each<U>(std::plus<U>());
    case Op::kSub:
      return Each<U>(std::minus<U>());
    case Op::kMul:
      return Each<U>(std::multiplies<U>());
    case Op::kFma:
      return Each<U>([](U a, U b, U c) { return a * b + c; });
    case Op::kNeg:
      return Each<U>(std::negate<U>());
    case Op::kAbs:
      return Each<T>([](T a) { return a < 0 ? 0 - Pack(a) : Pack(a); });
    case Op::kDiv:
      return Each<T>([](T a, T b) { return Quotient(a, b); });
    case Op::kRem:
      return Each<T>([](T a, T b) { return Remainder(a, b); });
    case Op::kFloorDiv:
      return Each<T>([](T a, T b) {
        const T remainder = Remainder(a, b);
        return Quotient(a, b) - (Floored(remainder, b) != remainder ? 1 : 0);
      });
    case Op::kMod:
      return Each<T>([](T a, T b) { return Floored(Remainder(a, b), b); });
    case Op::kMin:
      return Each<T>([](T a, T b) { return std::min(a, b); });
    case Op::kMax:
      return Each<T>([](T a, T b) { return std::max(a, b); });
    case Op::kAnd:
      return Each<U>(std::bit_and<U>());
    case Op::kOr:
      return Each<U>(std::bit_or<U>());
    case Op::kXor:
      return Each<U>(std::bit_xor<U>());
    case Op::kNot:
      return Each<U>(std::bit_not<U>());
    case Op::kShl:
      return Each<U>([](U a, U count) { return count < 64 ? a << count : 0; });
    case Op::kShr:
      return Each<T>([](T a, T count) { return ShiftRight(a, count); });
    default:
      return Comparison<T>(op);
  }
}

uint64_t Saturated(DType type, double value) {
  if (std::isnan(value)) return 0;
  const int magnitude = 8 * ByteSize(type) - (IsSigned(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, magnitude);
  const uint64_t highest = ~uint64_t{0} >> (64 - magnitude);
  if (value >= limit) return highest;
  if (!IsSigned(type)) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~highest : Pack(static_cast<int64_t>(value));
}

template <typename T>
uint64_t IntegerToFloat(DType type, T value) {
  // By way of a double, a wide integer would be rounded twice.
  return type == DType::kF32 ? Pack(static_cast<float>(value))
                             : RealBits(type, static_cast<double>(value));
}

uint64_t Converted(DType from, DType to, uint64_t bits) {
  if (IsFloat(from)) {
    const double value = RealValue(from, bits);
    if (to == DType::kBool) return Pack(value != 0);
    return IsFloat(to) ? RealBits(to, value) : Saturated(to, value);
  }
  if (to == DType::kBool) return Pack(bits != 0);
  if (!IsFloat(to)) return bits;
  return IsSigned(from) ? IntegerToFloat(to, Unpack<int64_t>(bits))
                        : IntegerToFloat(to, bits);
}

void CastEach(const Operands& x) {
  for (size_t i = 0; i < x.count; ++i) {
    x.result[i] = Converted(x.from, x.to, x.a[i]);
  }
  Narrow(x);
}

void BitcastEach(const Operands& x) {
  const uint64_t mask = ~uint64_t{0} >> (64 - 8 * ByteSize(x.to));
  for (size_t i = 0; i < x.count; ++i) x.result[i] = x.a[i] & mask;
  Narrow(x);
}

void SelectEach(const Operands& x) {
  for (size_t i = 0; i < x.count; ++i) {
    x.result[i] = x.a[i] != 0 ? x.b[i] : x.c[i];
  }
}

}  // namespace

Operation OperationFor(Expr e) {
  if (e.Is(Op::kCast)) return CastEach;
  if (e.Is(Op::kBitcast)) return BitcastEach;
  if (e.Is(Op::kSelect)) return SelectEach;
  const DType type = e.arg(0).type();
  if (IsHalf(type)) return nullptr;
  if (type == DType::kF32) return FloatOperation<float>(e.op());
  if (type == DType::kF64) return FloatOperation<double>(e.op());
  return IsSigned(type) ? IntegerOperation<int64_t>(e.op())
                        : IntegerOperation<uint64_t>(e.op());
}

uint64_t RealBits(DType type, double value) {
  if (IsHalf(type)) return HalfBits(type, value);
  return type == DType::kF32 ? Pack(static_cast<float>(value)) : Pack(value);
}

double RealValue(DType type, uint64_t bits) {
  if (IsHalf(type)) return HalfValue(type, static_cast<uint16_t>(bits));
  return type == DType::kF32 ? Unpack<float>(bits) : Unpack<double>(bits);
}

}  // namespace kiln::evaluator
