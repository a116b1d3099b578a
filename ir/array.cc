#include "ir/array.h"

#include <algorithm>
#include <functional>
#include <new>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln {
namespace {

constexpr std::align_val_t kAlignment{64};

// Abseil's hashes differ from run to run.
uint64_t Hash(std::string_view text) {
  return std::hash<std::string_view>()(text);
}

int64_t ElementsIn(const std::vector<int64_t>& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1},
                     std::multiplies<>());
}

// Calls `use` with a pointer to the elements, typed. Halves come as their bits.
template <typename Use>
auto WithElements(const Array& array, Use use) {
  switch (array.type()) {
    case DType::kI8:
      return use(array.data<int8_t>());
    case DType::kI16:
      return use(array.data<int16_t>());
    case DType::kI32:
      return use(array.data<int32_t>());
    case DType::kBool:
    case DType::kU8:
      return use(array.data<uint8_t>());
    case DType::kU16:
    case DType::kF16:
    case DType::kBF16:
      return use(array.data<uint16_t>());
    case DType::kU32:
      return use(array.data<uint32_t>());
    case DType::kU64:
      return use(array.data<uint64_t>());
    case DType::kF32:
      return use(array.data<float>());
    case DType::kF64:
      return use(array.data<double>());
    default:
      return use(array.data<int64_t>());
  }
}

template <typename To>
To Get(const Array& array, int64_t offset) {
  if (IsHalf(array.type())) {
    return static_cast<To>(
        HalfValue(array.type(), array.data<uint16_t>()[offset]));
  }
  return WithElements(array,
                      [&](auto* p) { return static_cast<To>(p[offset]); });
}

template <typename From>
void Set(const Array& array, int64_t offset, From value) {
  if (IsHalf(array.type())) {
    array.data<uint16_t>()[offset] =
        HalfBits(array.type(), static_cast<double>(value));
  } else if (array.type() == DType::kBool) {
    array.data<uint8_t>()[offset] = value != 0 ? 1 : 0;
  } else {
    WithElements(array,
                 [&]<typename T>(T* p) { p[offset] = static_cast<T>(value); });
  }
}

template <typename From>
Array Filled(Array array, const std::vector<From>& values) {
  CHECK_EQ(std::ssize(values), array.size());
  for (int64_t i = 0; i < array.size(); ++i) Set(array, i, values[i]);
  return array;
}

}  // namespace

Array::Array(DType type, std::vector<int64_t> shape)
    : type_(type),
      shape_(std::move(shape)),
      size_(ElementsIn(shape_)),
      bytes_(static_cast<std::byte*>(
                 ::operator new(size_* ByteSize(type), kAlignment)),
             [](std::byte* p) { ::operator delete(p, kAlignment); }) {
  std::ranges::fill(bytes(), std::byte{0});
}

Array Array::FromReals(DType type, std::vector<int64_t> shape,
                       const std::vector<double>& values) {
  return Filled(Array(type, std::move(shape)), values);
}

Array Array::FromIntegers(DType type, std::vector<int64_t> shape,
                          const std::vector<int64_t>& values) {
  return Filled(Array(type, std::move(shape)), values);
}

double Array::Real(int64_t offset) const { return Get<double>(*this, offset); }

int64_t Array::Integer(int64_t offset) const {
  return Get<int64_t>(*this, offset);
}

void Array::SetReal(int64_t offset, double value) const {
  Set(*this, offset, value);
}

void Array::SetInteger(int64_t offset, int64_t value) const {
  Set(*this, offset, value);
}

Array Array::Reshaped(std::vector<int64_t> shape) const {
  CHECK_EQ(ElementsIn(shape), size_);
  Array result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Array Array::Clone() const {
  Array result(type_, shape_);
  std::ranges::copy(bytes(), result.bytes().begin());
  return result;
}

Array Array::WithOrigin(std::string_view origin) const {
  Array result = *this;
  result.origin_ = Hash(origin) | 1U;
  return result;
}

uint64_t Array::Identity() const {
  return Hash(absl::StrCat(
      replaceable() ? origin_ : Hash({data<char>(), bytes().size()}),
      Name(type_), absl::StrJoin(shape_, ",")));
}

}  // namespace kiln
