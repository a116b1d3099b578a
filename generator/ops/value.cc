#include "generator/ops/value.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using List = std::vector<Value>;

// Appends the elements of nested lists, which must have `shape` from `depth`
// on.
absl::Status AppendLeaves(const Value& value, const Integers& shape,
                          size_t depth, List& leaves) {
  const List* list = value.As<List>();
  if (list == nullptr && depth == shape.size()) {
    leaves.push_back(value);
    return absl::OkStatus();
  }
  if (list == nullptr || depth == shape.size() ||
      std::ssize(*list) != shape[depth]) {
    return Invalid("needs lists of equal lengths to make a tensor");
  }
  for (const Value& element : *list) {
    ABSL_RETURN_IF_ERROR(AppendLeaves(element, shape, depth + 1, leaves));
  }
  return absl::OkStatus();
}

DType DefaultType(const List& leaves) {
  DType type = leaves.empty() ? DType::kF32 : DType::kI64;
  for (const Value& leaf : leaves) {
    const Expr* scalar = leaf.As<Expr>();
    if (scalar == nullptr) {
      type = DType::kF32;
    } else if (scalar->type() != DType::kIndex) {
      return scalar->type();
    }
  }
  return type;
}

Tensor FromElements(Builder& b, const std::vector<Expr>& elements, DType type,
                    const Integers& extents) {
  const Shape shape = ToShape(extents);
  if (elements.size() == 1) return b.Literal(elements[0], shape);
  if (absl::c_all_of(elements, [](Expr e) { return e.Is(Op::kConstant); })) {
    const Array array(type, extents);
    for (int64_t e = 0; e < array.size(); ++e) {
      if (IsFloat(type)) {
        array.SetReal(e, elements[e].real());
      } else {
        array.SetInteger(e, elements[e].integer());
      }
    }
    return b.Constant(array);
  }
  return b.Map("list", shape, [&](const Indices& i) {
    Expr value = elements[0];
    for (size_t e = 1; e < elements.size(); ++e) {
      value = Select(Lt(Flatten(i, shape), e), value, elements[e]);
    }
    return value;
  });
}

}  // namespace

Value IntegerValue(int64_t value) { return Index(value); }

Value RealValue(double value) { return Real{Constant(DType::kF64, value)}; }

bool IsComputed(Expr e) {
  return e.node().reads_memory || !Collect(e, Op::kVar).empty();
}

std::string Describe(const Builder& builder, const Value& value) {
  if (const auto* tensor = value.As<Tensor>()) return builder.Describe(*tensor);
  if (const auto* scalar = value.As<Expr>()) {
    return scalar->type() == DType::kIndex
               ? absl::StrCat("it is the integer ", ToString(*scalar))
               : absl::StrCat("it is a scalar of type ", Name(scalar->type()));
  }
  if (value.As<Real>() != nullptr) return "it is a real number";
  if (value.As<std::string>() != nullptr) return "it is a string";
  if (value.As<DType>() != nullptr) return "it is a type";
  return value.IsNone() ? "it is none" : "it is a list";
}

absl::StatusOr<Expr> ToScalar(const Value& value, DType type) {
  if (const auto* real = value.As<Real>()) {
    if (IsFloat(type)) return Cast(type, real->value);
    return Invalid("has a real number where it needs ",
                   type == DType::kIndex ? "an integer" : Name(type));
  }
  const auto* scalar = value.As<Expr>();
  if (scalar == nullptr) return Invalid("needs a number");
  if (scalar->type() != DType::kIndex) return *scalar;
  const std::optional<int64_t> integer = scalar->AsInt();
  if (integer && !IsFloat(type) &&
      (WrapToType(type, *integer) != *integer ||
       (IsUnsigned(type) && *integer < 0))) {
    return Invalid("has the number ", *integer, ", which does not fit in ",
                   Name(type));
  }
  return Cast(type, *scalar);
}

absl::StatusOr<Tensor> ToTensor(Builder& builder, const Value& value,
                                std::optional<DType> type) {
  if (const auto* tensor = value.As<Tensor>()) return *tensor;
  Integers extents;
  for (const List* list = value.As<List>(); list != nullptr;
       list = list->empty() ? nullptr : list->front().As<List>()) {
    extents.push_back(std::ssize(*list));
  }
  ABSL_RETURN_IF_ERROR(CheckShape(ToShape(extents)));
  List leaves;
  ABSL_RETURN_IF_ERROR(AppendLeaves(value, extents, 0, leaves));
  const DType wanted = type.value_or(DefaultType(leaves));
  std::vector<Expr> elements;
  for (const Value& leaf : leaves) {
    if (leaf.As<Tensor>() != nullptr) {
      return Invalid("needs one tensor, but has a list of ", leaves.size(),
                     "; unpack several results, as in `a, b = ...`, or join "
                     "tensors with `stack`");
    }
    if (leaf.As<Expr>() == nullptr && leaf.As<Real>() == nullptr) {
      return Invalid("needs a tensor or numbers, but ",
                     Describe(builder, leaf));
    }
    ABSL_ASSIGN_OR_RETURN(const Expr element, ToScalar(leaf, wanted));
    if (IsComputed(element)) {
      return Invalid(
          "needs a whole tensor, not a value that has indices",
          value.As<List>() == nullptr ? "" : "; `stack` joins elements");
    }
    elements.push_back(element);
    if (element.type() != elements[0].type()) {
      return Invalid("needs numbers of one type to make a tensor");
    }
  }
  return FromElements(builder, elements,
                      elements.empty() ? wanted : elements[0].type(), extents);
}

}  // namespace kiln
