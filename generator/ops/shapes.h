#ifndef KILN_GENERATOR_OPS_SHAPES_H_
#define KILN_GENERATOR_OPS_SHAPES_H_

// Checks and arithmetic on shapes and types, which ops share. An error's
// message continues a sentence that begins with the op's name.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/builder.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

using Integers = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

// The input is wrong.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}
// The input makes sense, but kiln cannot compile it.
template <typename... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// "[T, 16]".
std::string ShapeString(const Shape& shape);
Shape ToShape(const Integers& extents);

// No extent is negative, and kMaxRank and kMaxElements hold.
absl::Status CheckShape(const Shape& shape);
absl::Status CheckRank(const Builder& b, const Tensor& x, int least,
                       int most = kMaxRank);
// `x` has `shape`, which `role` needs.
absl::Status CheckShapeIs(const Builder& b, const Tensor& x, const Shape& shape,
                          std::string_view role);
absl::Status CheckFloat(const Builder& b, const Tensor& x);
absl::Status CheckNumber(const Builder& b, const Tensor& x);
absl::Status CheckIndices(const Builder& b, const Tensor& x);
absl::Status CheckSameType(const Builder& b, const Tensor& x, const Tensor& y);
// The position of `word` in `choices`, for the parameter `name`.
absl::StatusOr<int> Choose(std::string_view name, std::string_view word,
                           const std::vector<std::string_view>& choices);
// The value of an extent that may not be a run-time size.
absl::StatusOr<int64_t> FixedExtent(const Builder& b, const Tensor& x,
                                    int axis);

// An axis of `rank`, which counts from the end if negative, made non-negative.
absl::StatusOr<int> ResolveAxis(int64_t axis, int rank);
// Likewise for distinct axes, in the order given; all of them for nullopt.
absl::StatusOr<std::vector<int>> ResolveAxes(
    const std::optional<Integers>& axes, int rank);
// first, first + 1, ..., end - 1.
std::vector<int> AxisRange(int first, int end);

// Lists of extents or of indices. Positions are in range.

// Elements from `first` up to `end`; to the last for -1.
Indices Part(const Indices& list, int first, int end = -1);
Indices Join(const std::vector<Indices>& lists);
Indices With(Indices list, int position, Expr value);
Indices Pick(const Indices& list, const std::vector<int>& positions);
Indices Drop(const Indices& list, const std::vector<int>& positions);
// The list for which Drop gives `others` and Pick gives `picked`.
Indices Merge(const Indices& others, const std::vector<int>& positions,
              const Indices& picked);

// NumPy's broadcast of two shapes; nullopt if they disagree.
std::optional<Shape> BroadcastShapes(const Shape& x, const Shape& y);
absl::StatusOr<Shape> BroadcastShapes(const Builder& b, const Tensors& tensors);
// `x` broadcasts to `shape` without changing that.
absl::Status CheckBroadcastsTo(const Builder& b, const Tensor& x,
                               const Shape& shape);
// The indices into `shape` for position `i` of a broadcast of it.
Indices BroadcastIndices(const Shape& shape, const Indices& i);
Expr BroadcastRead(const Tensor& x, const Indices& i);

// Whether 0 <= index < extent.
Expr InRange(Expr index, Expr extent);
// The type that sums of products of `type` are kept in: at least 32 bits wide.
DType Accumulator(DType type);
// i32 if that holds `extent`, and otherwise i64.
DType PositionType(Expr extent);
// `x` as `type`: `x` itself, or a new map.
Tensor CastTo(Builder& b, const Tensor& x, DType type);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_SHAPES_H_
