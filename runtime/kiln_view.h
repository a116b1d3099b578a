// Kernel arguments: dense, row-major views of memory that the caller owns.
#ifndef KILN_RUNTIME_KILN_VIEW_H_
#define KILN_RUNTIME_KILN_VIEW_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace kiln {

// Stands for an extent that is known only at run time.
inline constexpr std::int64_t kDynamic = -1;

namespace internal {

enum class Memory : std::uint8_t { kHost, kDevice };

template <bool kCondition>
using If = std::enable_if_t<kCondition, int>;

// Whether a From* may be viewed as To: the same type, perhaps made const.
template <class From, class To>
inline constexpr bool kViewsAs =
    std::is_same_v<From, To> || std::is_same_v<const From, To>;

// Views are not plain containers: they must keep their shape.
struct ViewBase {};

// A view stores its shape only if that can vary, so a fixed one travels in two
// registers.
template <bool kIsFixed, std::int64_t... kExtents>
struct ShapeStorage : ViewBase {
  std::array<std::int64_t, sizeof...(kExtents)> extents = {kExtents...};
};
template <std::int64_t... kExtents>
struct ShapeStorage<true, kExtents...> : ViewBase {
  static constexpr std::array<std::int64_t, sizeof...(kExtents)> extents = {
      kExtents...};
};

template <class C>
using ElementOf =
    std::remove_pointer_t<decltype(std::data(std::declval<C&>()))>;

template <class C, class T>
using IfContainerOf =
    If<kViewsAs<ElementOf<C>, T> &&
       !std::is_base_of_v<ViewBase, std::remove_reference_t<C>>>;

// Arrays do not count, so that their length is always checked.
template <class P, class T>
using IfPointerTo =
    If<std::is_pointer_v<std::remove_reference_t<P>> &&
       kViewsAs<std::remove_pointer_t<std::remove_reference_t<P>>, T>>;

// Making a view never fails. One whose memory does not fit its shape is
// reported by the call that receives it.
template <Memory kMemory, class T, std::int64_t... kExtents>
class BasicView : ShapeStorage<((kExtents != kDynamic) && ...), kExtents...> {
  static constexpr bool kIsHost = kMemory == Memory::kHost;
  static constexpr std::size_t kRank = sizeof...(kExtents);
  static constexpr std::size_t kNumDynamic =
      (std::size_t{0} + ... + std::size_t{kExtents == kDynamic});
  static constexpr std::int64_t kFixedSize =
      (std::int64_t{1} * ... * (kExtents == kDynamic ? 1 : kExtents));
  // The size of a view that can match no shape.
  static constexpr std::int64_t kMisfit = -1;

  template <class... Sizes>
  static constexpr bool kAreDynamicExtents =
      sizeof...(Sizes) == kNumDynamic && (std::is_integral_v<Sizes> && ...);

 public:
  using element_type = T;
  using Shape = std::array<std::int64_t, kRank>;

  // From a vector, array or span. A single dynamic extent follows from its
  // length. Several stay kDynamic, for the call's other arguments to settle.
  template <class C, bool kEnable = kIsHost, If<kEnable> = 0,
            IfContainerOf<C, T> = 0>
  BasicView(C&& container)
      : data_(std::data(container)),
        size_(static_cast<std::int64_t>(std::size(container))) {
    if constexpr (kNumDynamic == 1 && kFixedSize != 0) {
      SetDynamic({size_ / kFixedSize});
    }
  }

  // From a container and every dynamic extent: `{ids, batch, length}`.
  template <class C, class... Sizes, IfContainerOf<C, T> = 0,
            If<kIsHost && kAreDynamicExtents<Sizes...> && kNumDynamic != 0> = 0>
  BasicView(C&& container, Sizes... sizes)
      : BasicView(std::data(container), sizes...) {
    if (size_ != static_cast<std::int64_t>(std::size(container))) {
      size_ = kMisfit;
    }
  }

  // From a pointer to enough elements, and every dynamic extent.
  template <class P, class... Sizes, IfPointerTo<P, T> = 0,
            If<kAreDynamicExtents<Sizes...>> = 0>
  explicit BasicView(P&& pointer, Sizes... sizes)
      : data_(pointer), size_(kFixedSize) {
    if constexpr (kNumDynamic != 0) {
      const std::array<std::int64_t, kNumDynamic> dynamic = {
          static_cast<std::int64_t>(sizes)...};
      SetDynamic(dynamic);
      for (const std::int64_t extent : dynamic) {
        if (extent < 0 || __builtin_mul_overflow(size_, extent, &size_)) {
          size_ = kMisfit;
          break;
        }
      }
    }
  }

  // A scalar, from its variable or (if it is only read) its value.
  template <class U, If<kIsHost && kRank == 0 &&
                        kViewsAs<std::remove_reference_t<U>, T> &&
                        std::is_convertible_v<U, T&>> = 0>
  BasicView(U&& scalar) : data_(&scalar), size_(1) {}

  // From a view whose extents are equal to these wherever both are fixed.
  template <
      class U, std::int64_t... kOther,
      If<kViewsAs<U, T> && sizeof...(kOther) == kRank> = 0,
      If<((kOther == kExtents || kOther == kDynamic || kExtents == kDynamic) &&
          ...)> = 0>
  BasicView(const BasicView<kMemory, U, kOther...>& other)
      : data_(other.data()), size_(other.size()) {
    for (std::size_t axis = 0; axis != kRank; ++axis) {
      const std::int64_t extent = other.shape()[axis];
      if (shape()[axis] == kDynamic) {
        if constexpr (kNumDynamic != 0) this->extents[axis] = extent;
      } else if (extent != shape()[axis] && extent != kDynamic) {
        size_ = kMisfit;
      }
    }
  }

  T* data() const { return data_; }
  // The number of elements; negative if the given extents did not fit.
  std::int64_t size() const { return size_; }
  // An entry is kDynamic if that extent was neither given nor deduced.
  const Shape& shape() const { return this->extents; }

  // Whether this view can be a tensor of `shape`.
  bool Fits(const Shape& shape) const {
    return Fits(shape, std::make_index_sequence<kRank>());
  }

 private:
  // Folds rather than loops, so that checks of fixed extents vanish at -O2.
  template <std::size_t... kAxes>
  bool Fits([[maybe_unused]] const Shape& shape,
            std::index_sequence<kAxes...> /*axes*/) const {
    return size_ >= 0 && ((shape[kAxes] >= 0) && ...) &&
           ((this->extents[kAxes] == shape[kAxes] ||
             this->extents[kAxes] == kDynamic) &&
            ...) &&
           size_ == (std::int64_t{1} * ... * shape[kAxes]) &&
           (data_ != nullptr || size_ == 0);
  }

  void SetDynamic(const std::array<std::int64_t, kNumDynamic>& dynamic) {
    std::size_t next = 0;
    this->extents = {(kExtents == kDynamic ? dynamic[next++] : kExtents)...};
  }

  T* data_;
  std::int64_t size_;
};

}  // namespace internal

// A tensor in host memory, such as View<const float, kDynamic, 768>.
template <class T, std::int64_t... kExtents>
using View = internal::BasicView<internal::Memory::kHost, T, kExtents...>;

// A tensor in CUDA device memory. It is made only from a pointer, and never
// converts to or from a View.
template <class T, std::int64_t... kExtents>
using DeviceView =
    internal::BasicView<internal::Memory::kDevice, T, kExtents...>;

}  // namespace kiln

#endif  // KILN_RUNTIME_KILN_VIEW_H_
