#include "ir/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>

namespace kiln {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
};

constexpr std::array<Traits, 14> kTraits = {{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
    {"index", 8},
}};

// Going through f32 would round twice, so this rounds to the last place of a
// bf16 directly.
float RoundToBf16(double value) {
  if (!std::isfinite(value) || value == 0) return static_cast<float>(value);
  const int last_place =
      std::max(std::ilogb(value),
               std::numeric_limits<float>::min_exponent - 1) -
      7;
  return static_cast<float>(
      std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place));
}

}  // namespace

std::string_view Name(DType type) {
  return kTraits[static_cast<size_t>(type)].name;
}

std::optional<DType> ParseDType(std::string_view name) {
  for (size_t i = 0; i < static_cast<size_t>(DType::kIndex); ++i) {
    if (kTraits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int ByteSize(DType type) { return kTraits[static_cast<size_t>(type)].bytes; }

int64_t WrapToType(DType type, int64_t value) {
  if (type == DType::kBool) return value != 0 ? 1 : 0;
  const int spare = 64 - 8 * ByteSize(type);
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  return IsUnsigned(type) ? static_cast<int64_t>(high >> spare)
                          : static_cast<int64_t>(high) >> spare;
}

double RoundToType(DType type, double value) {
  if (IsHalf(type)) return HalfValue(type, HalfBits(type, value));
  return type == DType::kF32 ? static_cast<float>(value) : value;
}

uint16_t HalfBits(DType type, double value) {
  if (type == DType::kF16) {
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  }
  return std::bit_cast<uint32_t>(RoundToBf16(value)) >> 16;
}

float HalfValue(DType type, uint16_t bits) {
  return type == DType::kF16 ? static_cast<float>(std::bit_cast<_Float16>(bits))
                             : std::bit_cast<float>(uint32_t{bits} << 16);
}

}  // namespace kiln
