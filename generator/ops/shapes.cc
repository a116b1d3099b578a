#include "generator/ops/shapes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/ops/builder.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {

std::string ShapeString(const Shape& shape) {
  const auto format = [](std::string* out, Expr e) { *out += ToString(e); };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", format), "]");
}

Shape ToShape(const Integers& extents) {
  Shape shape;
  for (const int64_t extent : extents) shape.push_back(Index(extent));
  return shape;
}

absl::Status CheckShape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return Unsupported("has ", shape.size(), " axes, and the limit is ",
                       kMaxRank);
  }
  double elements = 1;
  for (const Expr extent : shape) {
    if (!ProveLe(Index(0), extent)) {
      return Invalid("has the shape ", ShapeString(shape), ", where ",
                     ToString(extent), extent.AsInt() ? " is" : " can be",
                     " negative");
    }
    elements *= static_cast<double>(std::max<int64_t>(Bound(extent), 1));
  }
  if (elements > static_cast<double>(kMaxElements)) {
    return Unsupported("has the shape ", ShapeString(shape),
                       ", and the limit is 2^40 elements");
  }
  return absl::OkStatus();
}

absl::Status CheckRank(const Builder& b, const Tensor& x, int least, int most) {
  if (x.rank() >= least && x.rank() <= most) return absl::OkStatus();
  const bool few = x.rank() < least;
  const char* side = few ? "at least " : "at most ";
  return Invalid("needs a rank of ", least == most ? "" : side,
                 few ? least : most, ", but ", b.Describe(x));
}

absl::Status CheckShapeIs(const Builder& b, const Tensor& x, const Shape& shape,
                          std::string_view role) {
  if (x.shape == shape) return absl::OkStatus();
  return Invalid("needs ", role, " of shape ", ShapeString(shape), ", but ",
                 b.Describe(x));
}

absl::Status CheckFloat(const Builder& b, const Tensor& x) {
  if (IsFloat(x.type)) return absl::OkStatus();
  return Invalid("needs floats, but ", b.Describe(x));
}

absl::Status CheckNumber(const Builder& b, const Tensor& x) {
  if (x.type != DType::kBool) return absl::OkStatus();
  return Invalid("needs numbers, but ", b.Describe(x));
}

absl::Status CheckIndices(const Builder& b, const Tensor& x) {
  if (IsInteger(x.type)) return absl::OkStatus();
  return Invalid("needs integer indices, but ", b.Describe(x));
}

absl::Status CheckSameType(const Builder& b, const Tensor& x, const Tensor& y) {
  if (x.type == y.type) return absl::OkStatus();
  return Invalid("needs operands of one type, but ", b.Describe(x), " and ",
                 b.Describe(y), "; `cast` converts");
}

absl::StatusOr<int> Choose(std::string_view name, std::string_view word,
                           const std::vector<std::string_view>& choices) {
  const auto it = absl::c_find(choices, word);
  if (it != choices.end()) return static_cast<int>(it - choices.begin());
  return Invalid("has no ", name, " \"", word, "\"; there are \"",
                 absl::StrJoin(choices, "\", \""), "\"");
}

absl::StatusOr<int64_t> FixedExtent(const Builder& b, const Tensor& x,
                                    int axis) {
  if (const std::optional<int64_t> size = x.shape[axis].AsInt()) return *size;
  return Unsupported("needs a fixed size on axis ", axis, ", but ",
                     b.Describe(x));
}

absl::StatusOr<int> ResolveAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return Invalid("has no axis ", axis, " in a tensor of rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<std::vector<int>> ResolveAxes(
    const std::optional<Integers>& axes, int rank) {
  if (!axes) return AxisRange(0, rank);
  std::vector<int> resolved;
  for (const int64_t given : *axes) {
    ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, rank));
    if (absl::c_linear_search(resolved, axis)) {
      return Invalid("is given axis ", axis, " twice");
    }
    resolved.push_back(axis);
  }
  return resolved;
}

std::vector<int> AxisRange(int first, int end) {
  std::vector<int> axes(end - first);
  absl::c_iota(axes, first);
  return axes;
}

Indices Part(const Indices& list, int first, int end) {
  return {list.begin() + first, end < 0 ? list.end() : list.begin() + end};
}

Indices Join(const std::vector<Indices>& lists) {
  Indices joined;
  for (const Indices& list : lists) {
    joined.insert(joined.end(), list.begin(), list.end());
  }
  return joined;
}

Indices With(Indices list, int position, Expr value) {
  list[position] = value;
  return list;
}

Indices Pick(const Indices& list, const std::vector<int>& positions) {
  Indices picked;
  for (const int position : positions) picked.push_back(list[position]);
  return picked;
}

Indices Drop(const Indices& list, const std::vector<int>& positions) {
  Indices others = list;
  for (const int position : positions) others[position] = {};
  std::erase(others, Expr());
  return others;
}

Indices Merge(const Indices& others, const std::vector<int>& positions,
              const Indices& picked) {
  Indices list(others.size() + picked.size());
  for (size_t p = 0; p < picked.size(); ++p) list[positions[p]] = picked[p];
  size_t next = 0;
  for (Expr& element : list) {
    if (!element) element = others[next++];
  }
  return list;
}

std::optional<Shape> BroadcastShapes(const Shape& x, const Shape& y) {
  if (x.size() < y.size()) return BroadcastShapes(y, x);
  Shape shape = x;
  for (size_t d = 0; d < y.size(); ++d) {
    Expr& extent = shape[x.size() - y.size() + d];
    if (extent == Index(1)) extent = y[d];
    if (y[d] != extent && y[d] != Index(1)) return std::nullopt;
  }
  return shape;
}

absl::StatusOr<Shape> BroadcastShapes(const Builder& b,
                                      const Tensors& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    const std::optional<Shape> both = BroadcastShapes(shape, tensor.shape);
    if (!both) {
      const Tensor& other = *absl::c_find_if(tensors, [&](const Tensor& t) {
        return !BroadcastShapes(t.shape, tensor.shape);
      });
      return Invalid("cannot broadcast its operands together: ",
                     b.Describe(other), " and ", b.Describe(tensor));
    }
    shape = *both;
  }
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

absl::Status CheckBroadcastsTo(const Builder& b, const Tensor& x,
                               const Shape& shape) {
  if (BroadcastShapes(x.shape, shape) == shape) return absl::OkStatus();
  return Invalid("needs an operand that broadcasts to ", ShapeString(shape),
                 ", but ", b.Describe(x));
}

Indices BroadcastIndices(const Shape& shape, const Indices& i) {
  Indices at = Part(i, static_cast<int>(i.size() - shape.size()));
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == Index(1)) at[d] = Index(0);
  }
  return at;
}

Expr BroadcastRead(const Tensor& x, const Indices& i) {
  return x.At(BroadcastIndices(x.shape, i));
}

Expr InRange(Expr index, Expr extent) {
  return And(Le(0, index), Lt(index, extent));
}

DType Accumulator(DType type) {
  if (ByteSize(type) >= 4) return type;
  return IsFloat(type) ? DType::kF32 : DType::kI32;
}

DType PositionType(Expr extent) {
  return Bound(extent) < INT32_MAX ? DType::kI32 : DType::kI64;
}

Tensor CastTo(Builder& b, const Tensor& x, DType type) {
  if (x.type == type) return x;
  return b.Map("cast", x.shape,
               [&](const Indices& i) { return Cast(type, x.At(i)); });
}

}  // namespace kiln
