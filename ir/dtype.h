#ifndef KILN_IR_DTYPE_H_
#define KILN_IR_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

// The type of one element. A bool is stored as a byte, 0 or 1.
enum class DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  // A position or a size: a signed 64-bit integer that never overflows, so the
  // laws of algebra hold for it. No tensor has this type.
  kIndex,
};

// "f32", "u8", "bool", "index".
std::string_view Name(DType type);
// The tensor type called `name`; nullopt for "index" and unknown names.
std::optional<DType> ParseDType(std::string_view name);
int ByteSize(DType type);

constexpr bool IsFloat(DType t) { return t >= DType::kF16 && t <= DType::kF64; }
constexpr bool IsHalf(DType t) { return t == DType::kF16 || t == DType::kBF16; }
constexpr bool IsUnsigned(DType t) {
  return t >= DType::kU8 && t <= DType::kU64;
}
constexpr bool IsSigned(DType t) {
  return (t >= DType::kI8 && t <= DType::kI64) || t == DType::kIndex;
}
constexpr bool IsInteger(DType t) { return IsSigned(t) || IsUnsigned(t); }

// `value` wrapped into the integer or bool `type`. A u64 keeps its bits.
int64_t WrapToType(DType type, int64_t value);
// `value` rounded to the floating-point `type`, ties to even.
double RoundToType(DType type, double value);
// Conversions between a half type's bits and the number that they mean.
uint16_t HalfBits(DType type, double value);
float HalfValue(DType type, uint16_t bits);

}  // namespace kiln

#endif  // KILN_IR_DTYPE_H_
