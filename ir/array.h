#ifndef KILN_IR_ARRAY_H_
#define KILN_IR_ARRAY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ir/dtype.h"

namespace kiln {

// The values of a tensor: dense, row-major and 64-byte aligned. Copies share
// their bytes, so write only to an array that you have just made.
class Array {
 public:
  Array() = default;
  // All zeros.
  Array(DType type, std::vector<int64_t> shape);
  static Array FromReals(DType type, std::vector<int64_t> shape,
                         const std::vector<double>& values);
  static Array FromIntegers(DType type, std::vector<int64_t> shape,
                            const std::vector<int64_t>& values);

  // False for a default-constructed array.
  explicit operator bool() const { return bytes_ != nullptr; }
  DType type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  std::span<std::byte> bytes() const {
    return {bytes_.get(), static_cast<size_t>(size_ * ByteSize(type_))};
  }
  template <typename T>
  T* data() const {
    return reinterpret_cast<T*>(bytes_.get());
  }

  // The element at a row-major offset, of any type, converted as C++ would.
  double Real(int64_t offset) const;
  int64_t Integer(int64_t offset) const;
  void SetReal(int64_t offset, double value) const;
  void SetInteger(int64_t offset, int64_t value) const;

  // The same bytes under another shape with as many elements.
  Array Reshaped(std::vector<int64_t> shape) const;
  Array Clone() const;

  // Whether these are external weights, or were computed from some. Other
  // values will take their place after the build, so no code may depend on
  // them.
  bool replaceable() const { return origin_ != 0; }
  // The same bytes, replaceable. `origin` tells them from any other such array.
  Array WithOrigin(std::string_view origin) const;
  // A hash of the type, the shape, and the origin if there is one or else the
  // bytes. It is the same in every run.
  uint64_t Identity() const;

 private:
  DType type_ = DType::kF32;
  std::vector<int64_t> shape_;
  int64_t size_ = 0;
  uint64_t origin_ = 0;
  std::shared_ptr<std::byte> bytes_;
};

}  // namespace kiln

#endif  // KILN_IR_ARRAY_H_
