#include "ir/reference/rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "absl/log/log.h"

namespace kiln::reference {
namespace {

template <typename T>
T Get(Cell cell) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(cell.real);
  } else {
    return static_cast<T>(cell.integer);
  }
}

template <typename T>
Cell ToCell(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return {.real = value};
  } else {
    return {.integer = static_cast<int64_t>(value)};
  }
}

// Applies functions to operands that are read as T.
template <typename T>
struct Operands {
  const Cell* a;
  const Cell* b;
  Cell* out;
  int64_t n;

  template <typename F>
  void Unary(F f) const {
    std::transform(a, a + n, out, [f](Cell x) { return ToCell(f(Get<T>(x))); });
  }
  template <typename F>
  void Binary(F f) const {
    std::transform(a, a + n, b, out, [f](Cell x, Cell y) {
      return ToCell(f(Get<T>(x), Get<T>(y)));
    });
  }
};

using RealFunction = double (*)(double);

RealFunction LibmFunction(Op op) {
  switch (op) {
    case Op::kSqrt:
      return ::sqrt;
    case Op::kFloor:
      return ::floor;
    case Op::kCeil:
      return ::ceil;
    case Op::kRound:
      return ::nearbyint;
    case Op::kTrunc:
      return ::trunc;
    case Op::kExp:
      return ::exp;
    case Op::kExpm1:
      return ::expm1;
    case Op::kLog:
      return ::log;
    case Op::kLog1p:
      return ::log1p;
    case Op::kSin:
      return ::sin;
    case Op::kCos:
      return ::cos;
    case Op::kTan:
      return ::tan;
    case Op::kAsin:
      return ::asin;
    case Op::kAcos:
      return ::acos;
    case Op::kAtan:
      return ::atan;
    case Op::kSinh:
      return ::sinh;
    case Op::kCosh:
      return ::cosh;
    case Op::kTanh:
      return ::tanh;
    case Op::kAsinh:
      return ::asinh;
    case Op::kAcosh:
      return ::acosh;
    case Op::kAtanh:
      return ::atanh;
    case Op::kErf:
      return ::erf;
    case Op::kSigmoid:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    default:
      LOG(FATAL) << Name(op) << " has no meaning for floats";
  }
}

// Turns the remainder of a truncating division into that of a flooring one.
template <typename T>
T WithSignOf(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0)
             ? remainder + divisor
             : remainder;
}

void ApplyToReals(Op op, const Operands<double>& row) {
  using T = double;
  switch (op) {
    case Op::kAdd:
      return row.Binary([](T x, T y) { return x + y; });
    case Op::kSub:
      return row.Binary([](T x, T y) { return x - y; });
    case Op::kMul:
      return row.Binary([](T x, T y) { return x * y; });
    case Op::kDiv:
      return row.Binary([](T x, T y) { return x / y; });
    case Op::kRem:
      return row.Binary([](T x, T y) { return std::fmod(x, y); });
    case Op::kMod:
      return row.Binary(
          [](T x, T y) { return WithSignOf(std::fmod(x, y), y); });
    case Op::kMin:
      return row.Binary(
          [](T x, T y) { return x < y || std::isnan(x) ? x : y; });
    case Op::kMax:
      return row.Binary(
          [](T x, T y) { return x > y || std::isnan(x) ? x : y; });
    case Op::kPow:
      return row.Binary([](T x, T y) { return std::pow(x, y); });
    case Op::kEq:
      return row.Binary([](T x, T y) { return x == y; });
    case Op::kLt:
      return row.Binary([](T x, T y) { return x < y; });
    case Op::kLe:
      return row.Binary([](T x, T y) { return x <= y; });
    case Op::kNeg:
      return row.Unary([](T x) { return -x; });
    case Op::kAbs:
      return row.Unary([](T x) { return std::abs(x); });
    default:
      return row.Unary(LibmFunction(op));
  }
}

template <typename T>
T Negate(T x) {
  return static_cast<T>(-static_cast<uint64_t>(x));
}

// Dividing the least integer by -1 traps, so that divisor is a case of its own.
template <typename T>
T Quotient(T x, T y) {
  if (std::is_signed_v<T> && y == T(-1)) return Negate(x);
  return y == 0 ? 0 : x / y;
}

template <typename T>
T Remainder(T x, T y) {
  return y == 0 || (std::is_signed_v<T> && y == T(-1)) ? 0 : x % y;
}

// The ops for which signedness matters.
template <typename T>
void ApplyWithSign(Op op, uint64_t bits, const Operands<T>& row) {
  switch (op) {
    case Op::kDiv:
      return row.Binary([](T x, T y) { return Quotient(x, y); });
    case Op::kRem:
      return row.Binary([](T x, T y) { return Remainder(x, y); });
    case Op::kFloorDiv:
      return row.Binary([](T x, T y) {
        const T remainder = Remainder(x, y);
        return Quotient(x, y) - (WithSignOf(remainder, y) != remainder ? 1 : 0);
      });
    case Op::kMod:
      return row.Binary(
          [](T x, T y) { return WithSignOf(Remainder(x, y), y); });
    case Op::kMin:
      return row.Binary([](T x, T y) { return std::min(x, y); });
    case Op::kMax:
      return row.Binary([](T x, T y) { return std::max(x, y); });
    case Op::kLt:
      return row.Binary([](T x, T y) { return x < y; });
    case Op::kLe:
      return row.Binary([](T x, T y) { return x <= y; });
    case Op::kAbs:
      return row.Unary([](T x) { return x < 0 ? Negate(x) : x; });
    case Op::kShr:
      return row.Binary([bits](T x, T y) -> T {
        if (static_cast<uint64_t>(y) < bits) return x >> y;
        return x < 0 ? -1 : 0;
      });
    default:
      LOG(FATAL) << Name(op) << " has no meaning for integers";
  }
}

void ApplyToIntegers(Op op, DType type, const Operands<uint64_t>& row) {
  using T = uint64_t;
  const T bits = T{8} * ByteSize(type);
  const T ones = type == DType::kBool ? 1 : ~T{0};
  switch (op) {
    case Op::kAdd:
      return row.Binary([](T x, T y) { return x + y; });
    case Op::kSub:
      return row.Binary([](T x, T y) { return x - y; });
    case Op::kMul:
      return row.Binary([](T x, T y) { return x * y; });
    case Op::kAnd:
      return row.Binary([](T x, T y) { return x & y; });
    case Op::kOr:
      return row.Binary([](T x, T y) { return x | y; });
    case Op::kXor:
      return row.Binary([](T x, T y) { return x ^ y; });
    case Op::kEq:
      return row.Binary([](T x, T y) { return x == y; });
    case Op::kShl:
      return row.Binary([bits](T x, T y) { return y < bits ? x << y : 0; });
    case Op::kNeg:
      return row.Unary([](T x) { return -x; });
    case Op::kNot:
      return row.Unary([ones](T x) { return x ^ ones; });
    default:
      if (type == DType::kU64) return ApplyWithSign(op, bits, row);
      return ApplyWithSign<int64_t>(op, bits, {row.a, row.b, row.out, row.n});
  }
}

// Calls `use` with a value of the C++ type that holds `type`, which is no half.
template <typename Use>
void WithStorage(DType type, Use use) {
  switch (type) {
    case DType::kI8:
      return use(int8_t{});
    case DType::kI16:
      return use(int16_t{});
    case DType::kI32:
      return use(int32_t{});
    case DType::kBool:
    case DType::kU8:
      return use(uint8_t{});
    case DType::kU16:
      return use(uint16_t{});
    case DType::kU32:
      return use(uint32_t{});
    case DType::kU64:
      return use(uint64_t{});
    case DType::kF32:
      return use(float{});
    case DType::kF64:
      return use(double{});
    default:
      return use(int64_t{});
  }
}

template <typename T>
T Saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::lowest())) return Limits::lowest();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(value);
}

template <typename T>
void IntegersToReals(DType to, const Operands<T>& row) {
  // Going through f64 would round a large integer twice.
  if (to == DType::kF32) {
    return row.Unary([](T x) { return static_cast<float>(x); });
  }
  row.Unary([](T x) { return static_cast<double>(x); });
}

// HalfBits, with a short cut for values that are merely being copied.
uint16_t ToHalf(DType type, double value) {
  const auto single = static_cast<float>(value);
  const auto bits = std::bit_cast<uint32_t>(single);
  if (type == DType::kBF16 && single == value && bits % 0x10000 == 0) {
    return bits >> 16;
  }
  return HalfBits(type, value);
}

uint64_t BitsOf(DType type, Cell cell) {
  if (IsHalf(type)) return ToHalf(type, cell.real);
  if (type == DType::kF32) return std::bit_cast<uint32_t>(Get<float>(cell));
  return std::bit_cast<uint64_t>(cell);
}

Cell FromBits(DType type, uint64_t bits) {
  if (IsHalf(type)) return ToCell(HalfValue(type, static_cast<uint16_t>(bits)));
  if (type == DType::kF32) {
    return ToCell(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  if (type == DType::kF64) return std::bit_cast<Cell>(bits);
  return ToCell(WrapToType(type, static_cast<int64_t>(bits)));
}

template <typename T, typename Factor>
void Accumulate(const Cell* __restrict a, Factor b, Cell* __restrict sums,
                int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    sums[i] = ToCell(Get<T>(sums[i]) + Get<T>(a[i]) * Get<T>(b(i)));
  }
}

template <typename Factor>
void Accumulate(DType type, const Cell* a, Factor b, Cell* sums, int64_t n) {
  if (IsFloat(type)) return Accumulate<double>(a, b, sums, n);
  Accumulate<uint64_t>(a, b, sums, n);
}

}  // namespace

void ApplyRow(Op op, DType type, const Cell* a, const Cell* b, Cell* out,
              int64_t n) {
  if (IsFloat(type)) return ApplyToReals(op, {a, b, out, n});
  ApplyToIntegers(op, type, {a, b, out, n});
}

void NarrowRow(DType type, Cell* row, int64_t n) {
  if (IsHalf(type)) {
    for (int64_t i = 0; i < n; ++i)
      row[i].real = RoundToType(type, row[i].real);
  } else if (type == DType::kBool) {
    for (int64_t i = 0; i < n; ++i) row[i] = ToCell(row[i].integer != 0);
  } else {
    WithStorage(type, [&]<typename T>(T) {
      for (int64_t i = 0; i < n; ++i) row[i] = ToCell(Get<T>(row[i]));
    });
  }
}

void CastRow(DType from, DType to, const Cell* in, Cell* out, int64_t n) {
  const Operands<double> reals = {in, nullptr, out, n};
  if (IsFloat(from) == IsFloat(to)) {
    std::copy_n(in, n, out);
  } else if (to == DType::kBool) {
    reals.Unary([](double x) { return x != 0; });
  } else if (IsFloat(from)) {
    WithStorage(to, [&]<typename T>(T) {
      reals.Unary([](double x) { return Saturate<T>(x); });
    });
  } else if (from == DType::kU64) {
    IntegersToReals<uint64_t>(to, {in, nullptr, out, n});
  } else {
    IntegersToReals<int64_t>(to, {in, nullptr, out, n});
  }
  NarrowRow(to, out, n);
}

void BitcastRow(DType from, DType to, const Cell* in, Cell* out, int64_t n) {
  for (int64_t i = 0; i < n; ++i) out[i] = FromBits(to, BitsOf(from, in[i]));
}

void AddProducts(DType type, const Cell* a, const Cell* b, Cell* sums,
                 int64_t n) {
  Accumulate(type, a, [b](int64_t i) { return b[i]; }, sums, n);
}

void AddScaled(DType type, const Cell* a, Cell b, Cell* sums, int64_t n) {
  Accumulate(type, a, [b](int64_t) { return b; }, sums, n);
}

void LoadRow(const Array& array, int64_t base, const Cell* offsets, Cell* out,
             int64_t n) {
  const DType type = array.type();
  if (IsHalf(type)) {
    const uint16_t* data = array.data<uint16_t>();
    for (int64_t i = 0; i < n; ++i) {
      out[i].real = HalfValue(type, data[base + offsets[i].integer]);
    }
    return;
  }
  WithStorage(type, [&]<typename T>(T) {
    const T* data = array.data<T>();
    std::transform(offsets, offsets + n, out, [data, base](Cell offset) {
      return ToCell(data[base + offset.integer]);
    });
  });
}

void StoreRow(const Array& array, int64_t base, const Cell* offsets,
              const Cell* in, int64_t n) {
  const DType type = array.type();
  if (IsHalf(type)) {
    uint16_t* data = array.data<uint16_t>();
    for (int64_t i = 0; i < n; ++i) {
      data[base + offsets[i].integer] = ToHalf(type, in[i].real);
    }
    return;
  }
  WithStorage(type, [&]<typename T>(T) {
    T* data = array.data<T>();
    for (int64_t i = 0; i < n; ++i) {
      data[base + offsets[i].integer] = Get<T>(in[i]);
    }
  });
}

}  // namespace kiln::reference
