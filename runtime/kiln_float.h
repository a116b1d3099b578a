// Storage types for half-precision tensors. They convert, and do no arithmetic.
#ifndef KILN_RUNTIME_KILN_FLOAT_H_
#define KILN_RUNTIME_KILN_FLOAT_H_

#include <cstdint>
#include <cstring>

namespace kiln {
namespace internal {

template <class To, class From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Returns bits / 2^shift, rounded to nearest with ties to even.
constexpr std::uint32_t ShiftToEven(std::uint32_t bits, std::uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

// Returns the f16 nearest to the non-negative float with these bits.
constexpr std::uint32_t NarrowToF16(std::uint32_t bits) {
  const std::uint32_t exponent = bits >> 23;
  if (bits > 0x7f800000) return 0x7e00;
  if (exponent >= 127 + 16) return 0x7c00;
  if (exponent >= 127 - 14) return ShiftToEven(bits - (112U << 23), 13);
  if (exponent < 127 - 25) return 0;
  return ShiftToEven((bits & 0x7fffff) | 0x800000, 126 - exponent);
}

}  // namespace internal

// IEEE 754 binary16.
struct f16 {
  f16() = default;
  // Rounds to nearest, ties to even.
  explicit f16(float value) {
    const auto wide = internal::BitCast<std::uint32_t>(value);
    bits = static_cast<std::uint16_t>(((wide >> 16) & 0x8000) |
                                      internal::NarrowToF16(wide & 0x7fffffff));
  }

  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t rebias = magnitude >= 0x7c00 ? 224 : 112;
    const float value =
        magnitude < 0x400
            ? static_cast<float>(magnitude) * 0x1p-24F
            : internal::BitCast<float>((magnitude << 13) + (rebias << 23));
    return bits != magnitude ? -value : value;
  }

  std::uint16_t bits;
};

// The upper half of a float.
struct bf16 {
  bf16() = default;
  // Rounds to nearest, ties to even.
  explicit bf16(float value) {
    const auto wide = internal::BitCast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = static_cast<std::uint16_t>(is_nan ? (wide >> 16) | 0x40
                                             : internal::ShiftToEven(wide, 16));
  }

  explicit operator float() const {
    return internal::BitCast<float>(std::uint32_t{bits} << 16);
  }

  std::uint16_t bits;
};

}  // namespace kiln

#endif  // KILN_RUNTIME_KILN_FLOAT_H_
