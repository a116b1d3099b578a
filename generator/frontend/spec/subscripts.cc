// Reading elements and NumPy's slices.

#include <algorithm>
#include <span>

#include "absl/status/status_macros.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/frontend/spec/ranges.h"
#include "generator/ops/view.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::spec {
namespace {

using enum Syntax::Kind;

bool IsOneValue(const Value& value) {
  const Tensor* tensor = value.As<Tensor>();
  return tensor == nullptr
             ? value.As<Expr>() != nullptr || value.As<Real>() != nullptr
             : tensor->rank() == 0;
}

// NumPy's meaning of a negative constant.
Value FromTheEnd(const Value& index, Expr extent) {
  const Expr* scalar = index.As<Expr>();
  const bool wraps = scalar != nullptr && scalar->type() == DType::kIndex &&
                     scalar->AsInt().value_or(0) < 0;
  return wraps ? *scalar + extent : index;
}

}  // namespace

absl::Status Elaborator::NeedsAllIndices(const Syntax& subscript,
                                         const Tensor& tensor) const {
  return Error(subscript,
               "expected one index for each axis: ", builder_.Describe(tensor));
}

// The value of what comes before the brackets.
Elaborator::Result Elaborator::Subscripted(const Syntax& subscript) {
  const Syntax& base = subscript.parts[0];
  if (base.kind == kName) return Evaluate(base);
  if (auto it = subscripted_.find(&base); it != subscripted_.end()) {
    return it->second;
  }
  Result value = Evaluate(base);
  if (value.ok() && value->As<Tensor>() != nullptr)
    subscripted_[&base] = *value;
  return value;
}

Elaborator::Result Elaborator::Subscript(const Syntax& subscript) {
  ABSL_ASSIGN_OR_RETURN(const Value base, Subscripted(subscript));
  const auto items = std::span(subscript.parts).subspan(1);
  List indices(items.size());
  int axes = 0;
  int ellipses = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].kind == kEllipsis) {
      ++ellipses;
      continue;
    }
    if (items[i].kind != kSlice) {
      ABSL_ASSIGN_OR_RETURN(indices[i], Evaluate(items[i]));
    }
    if (items[i].kind == kSlice || !indices[i].IsNone()) ++axes;
  }

  if (const auto* list = base.As<List>()) {
    return ListElement(subscript, *list, indices);
  }
  ABSL_ASSIGN_OR_RETURN(const Tensor tensor, AsTensor(subscript, base));
  const bool is_element = std::ssize(indices) == tensor.rank() &&
                          std::ranges::all_of(indices, IsOneValue);
  if (is_element) return Element(subscript, tensor, indices);
  if (axes > tensor.rank() || ellipses > 1 || Varies(indices)) {
    return NeedsAllIndices(subscript, tensor);
  }
  if (std::ranges::count_if(indices, [](const Value& index) {
        return !index.IsNone() && !IsOneValue(index);
      }) > 1) {
    return Error(subscript,
                 "only one index can be a whole tensor; use index "
                 "notation or `gather_nd`");
  }
  return Section(subscript, tensor, indices, tensor.rank() - axes);
}

Elaborator::Result Elaborator::ListElement(const Syntax& subscript,
                                           const List& list,
                                           const List& indices) const {
  const Value index = FromTheEnd(indices.size() == 1 ? indices[0] : Value(),
                                 Index(std::ssize(list)));
  const int64_t at =
      index.As<Expr>() == nullptr ? -1 : index.As<Expr>()->AsInt().value_or(-1);
  if (at >= 0 && at < std::ssize(list)) return list[at];
  return Error(
      subscript, "a list of ", list.size(),
      " needs one constant index within it; `array` makes it a tensor");
}

Elaborator::Result Elaborator::Section(const Syntax& subscript, Tensor tensor,
                                       const List& indices, int skipped) {
  const auto items = std::span(subscript.parts).subspan(1);
  int axis = 0;
  std::vector<size_t> picks;  // the items that are integers or tensors
  std::vector<int> gathered;  // the axes that a tensor of indices gives
  for (size_t i = 0; i < items.size(); ++i) {
    const int after = tensor.rank() - axis;
    if (items[i].kind == kEllipsis) {
      axis += skipped;
    } else if (items[i].kind == kSlice) {
      ABSL_ASSIGN_OR_RETURN(tensor, Slice(items[i], tensor, axis++));
    } else if (indices[i].IsNone()) {
      ABSL_ASSIGN_OR_RETURN(
          const Value wider,
          Apply(items[i], "expand_dims", {{tensor, IntegerValue(axis++)}}));
      tensor = std::get<Tensor>(wider);
    } else {
      ABSL_ASSIGN_OR_RETURN(tensor, Pick(items[i], indices[i], tensor, axis));
      for (; axis <= tensor.rank() - after; ++axis) gathered.push_back(axis);
      picks.push_back(i);
    }
  }
  if (picks.empty() || picks.back() - picks.front() + 1 == picks.size()) {
    return tensor;
  }
  // NumPy puts those axes first if anything else stands between the picks.
  for (axis = 0; axis < tensor.rank(); ++axis) {
    if (std::ranges::count(gathered, axis) == 0) gathered.push_back(axis);
  }
  return Permuted(builder_, tensor, gathered);
}

Elaborator::Result Elaborator::Element(const Syntax& subscript,
                                       const Tensor& tensor,
                                       const List& indices) {
  Indices at;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Expr extent = tensor.shape[axis];
    const Value index =
        indices_.empty() ? FromTheEnd(indices[axis], extent) : indices[axis];
    ABSL_ASSIGN_OR_RETURN(at.emplace_back(),
                          Position(subscript.parts[axis + 1], index, extent));
  }
  const Expr read = tensor.At(at);
  read_sites_.insert_or_assign(read, ReadSite{&subscript, tensor.shape});
  return read;
}

// An index that is checked when the kernel runs, or else is yet to be proved.
absl::StatusOr<Expr> Elaborator::Position(const Syntax& at, const Value& index,
                                          Expr extent) {
  const Expr* scalar = index.As<Expr>();
  const Tensor* tensor = index.As<Tensor>();
  if (!(scalar != nullptr && IsInteger(scalar->type())) &&
      !(tensor != nullptr && IsInteger(tensor->type))) {
    return Error(at, "an index must be an integer, but ",
                 Describe(builder_, index));
  }
  ABSL_ASSIGN_OR_RETURN(const Expr value, AsScalar(at, index, DType::kIndex));
  if (value.type() == DType::kIndex) return value;
  if (extent == Index(0)) return Error(at, "this axis is empty");
  if (value.node().reads_memory) {
    const bool has_index = std::ranges::any_of(
        Collect(value, Op::kCast),
        [](Expr cast) { return cast.arg(0).type() == DType::kIndex; });
    return CheckedIndex(has_index ? WithoutWrapping(value) : value, extent);
  }
  if (value.Is(Op::kConstant)) return Index(value.integer());
  return CheckedIndex(NeverNegative(value), extent);
}

absl::StatusOr<Tensor> Elaborator::Slice(const Syntax& slice,
                                         const Tensor& tensor, int axis) {
  ABSL_ASSIGN_OR_RETURN(List parts, EvaluateAll(slice.parts));
  if (parts[2].IsNone()) parts[2] = IntegerValue(1);
  const Expr* step = parts[2].As<Expr>();
  const bool backward = step != nullptr && step->AsInt().value_or(0) < 0;
  const Expr extent = tensor.shape[axis];
  if (parts[0].IsNone()) parts[0] = IntegerValue(backward ? -1 : 0);
  if (parts[1].IsNone()) parts[1] = backward ? -1 - extent : extent;
  const Expr* first = parts[0].As<Expr>();
  const Expr* end = parts[1].As<Expr>();
  if (first != nullptr && end != nullptr && first->type() == DType::kIndex &&
      end->type() == DType::kIndex && !Varies(parts) &&
      !(Collect(*first, Op::kVar).empty() && Collect(*end, Op::kVar).empty())) {
    const Expr length = *end - *first;
    if (step != nullptr && *step == Index(1) && length.AsInt() > 0 &&
        ProveInRange(*first, extent) && ProveInRange(*end - 1, extent)) {
      return Sliced(builder_, tensor, axis, *first, length);
    }
    return Error(slice,
                 "a slice that moves with a scan needs a fixed length "
                 "and a step of 1, and must stay inside its axis");
  }
  // Going backward from before the axis gives nothing, where ONNX's `slice`
  // gives the first element.
  if (backward && first != nullptr && end != nullptr &&
      first->type() == DType::kIndex && end->type() == DType::kIndex &&
      first->bounds().min < -1) {
    parts[1] = Select(Lt(*first + extent, 0), Index(0), *end);
  }
  ABSL_ASSIGN_OR_RETURN(const Value sliced,
                        Apply(slice, "slice",
                              {{tensor, List{parts[0]}, List{parts[1]},
                                List{IntegerValue(axis)}, List{parts[2]}}}));
  return std::get<Tensor>(sliced);
}

// Replaces an axis with the axes of `index`.
absl::StatusOr<Tensor> Elaborator::Pick(const Syntax& at, const Value& index,
                                        const Tensor& tensor, int axis) {
  const Expr* scalar = index.As<Expr>();
  if (scalar == nullptr || scalar->type() != DType::kIndex) {
    ABSL_ASSIGN_OR_RETURN(
        const Value gathered,
        Apply(at, "gather", {{tensor, index, IntegerValue(axis)}}));
    return std::get<Tensor>(gathered);
  }
  const Expr position = std::get<Expr>(FromTheEnd(index, tensor.shape[axis]));
  if (!ProveInRange(position, tensor.shape[axis])) {
    return Error(at, "the index ", ToString(*scalar), " may be outside axis ",
                 axis, ": ", builder_.Describe(tensor));
  }
  return Selected(builder_, tensor, axis, position);
}

}  // namespace kiln::spec
