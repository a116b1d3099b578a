#include "generator/ops/define.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "generator/ops/builder.h"
#include "generator/ops/known.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {
namespace {

constexpr int64_t kMaxInteger = int64_t{1} << 48;

Value ParseDefault(std::string_view text) {
  if (text == "none") return {};
  if (text == "true" || text == "false") return Bool(text == "true");
  if (text == "[]") return std::vector<Value>();
  if (text[0] == '"') return std::string(text.substr(1, text.size() - 2));
  if (const std::optional<DType> type = ParseDType(text)) return *type;
  int64_t integer = 0;
  if (absl::SimpleAtoi(text, &integer)) return IntegerValue(integer);
  double real = 0;
  CHECK(absl::SimpleAtod(text, &real)) << "bad default " << text;
  return RealValue(real);
}

// The number that `value` is or holds; an empty Expr if there is none.
absl::StatusOr<Expr> ToNumber(Builder& b, const Value& value) {
  if (const auto* real = value.As<Real>()) return real->value;
  if (const auto* scalar = value.As<Expr>()) return *scalar;
  const auto* tensor = value.As<Tensor>();
  if (tensor == nullptr || tensor->MaxElements() != 1) return Expr();
  ABSL_ASSIGN_OR_RETURN(const std::vector<Expr> elements,
                        KnownElements(b, *tensor));
  return elements[0];
}

template <typename T>
absl::Status Take(const Builder& b, const Value& value, std::string_view what,
                  T& out) {
  const T* found = value.As<T>();
  if (found == nullptr) {
    return Invalid("needs ", what, ", but ", Describe(b, value));
  }
  out = *found;
  return absl::OkStatus();
}

}  // namespace

absl::Status Convert(Builder& /*b*/, const Value& value, Value& out) {
  out = value;
  return absl::OkStatus();
}

absl::Status Convert(Builder& b, const Value& value, Tensor& out) {
  ABSL_ASSIGN_OR_RETURN(out, ToTensor(b, value));
  return absl::OkStatus();
}

absl::Status Convert(Builder& b, const Value& value, Expr& out) {
  ABSL_ASSIGN_OR_RETURN(out, ToNumber(b, value));
  if (out && IsInteger(out.type()) && out.Is(Op::kConstant)) {
    out = Index(std::clamp(out.integer(), -kMaxInteger, kMaxInteger));
  }
  if (!out || out.type() != DType::kIndex) {
    return Invalid("needs an integer, but ", Describe(b, value));
  }
  if (IsComputed(out)) {
    return Invalid("needs an integer that has no indices");
  }
  return absl::OkStatus();
}

absl::Status Convert(Builder& b, const Value& value, int64_t& out) {
  Expr integer;
  ABSL_RETURN_IF_ERROR(Convert(b, value, integer));
  if (!integer.Is(Op::kConstant)) {
    return Unsupported("needs a fixed integer, but ", ToString(integer),
                       " is known only at run time");
  }
  out = integer.integer();
  return absl::OkStatus();
}

absl::Status Convert(Builder& b, const Value& value, double& out) {
  ABSL_ASSIGN_OR_RETURN(const Expr number, ToNumber(b, value));
  if (!number || !number.Is(Op::kConstant)) {
    return Invalid("needs a fixed number, but ", Describe(b, value));
  }
  out = Cast(DType::kF64, number).real();
  return absl::OkStatus();
}

absl::Status Convert(Builder& b, const Value& value, bool& out) {
  ABSL_ASSIGN_OR_RETURN(const Expr number, ToNumber(b, value));
  if (!number || !number.AsInt()) {
    return Invalid("needs true or false, but ", Describe(b, value));
  }
  out = number.integer() != 0;
  return absl::OkStatus();
}

absl::Status Convert(Builder& b, const Value& value, std::string& out) {
  return Take(b, value, "a string", out);
}

absl::Status Convert(Builder& b, const Value& value, DType& out) {
  return Take(b, value, "a type", out);
}

absl::StatusOr<std::vector<Value>> ToList(Builder& b, const Value& value) {
  if (const auto* list = value.As<std::vector<Value>>()) return *list;
  const auto* tensor = value.As<Tensor>();
  if (tensor == nullptr) return std::vector<Value>{value};
  ABSL_ASSIGN_OR_RETURN(const std::vector<Expr> elements,
                        KnownElements(b, *tensor));
  return std::vector<Value>(elements.begin(), elements.end());
}

absl::Status Convert(Builder& b, const Value& value, std::vector<Tensor>& out) {
  using List = std::vector<Value>;
  const List list =
      value.As<List>() == nullptr ? List{value} : *value.As<List>();
  std::optional<DType> type;
  for (const Value& element : list) {
    if (const auto* tensor = element.As<Tensor>(); tensor != nullptr && !type) {
      type = tensor->type;
    }
  }
  out.clear();
  for (const Value& element : list) {
    ABSL_ASSIGN_OR_RETURN(out.emplace_back(), ToTensor(b, element, type));
  }
  return absl::OkStatus();
}

OpDef Declare(std::string_view names, std::string_view signature,
              std::string_view doc) {
  OpDef op;
  op.aliases = absl::StrSplit(names, '|');
  op.name = op.aliases.front();
  op.aliases.erase(op.aliases.begin());
  op.signature = signature;
  op.doc = doc;
  for (const std::string_view text : absl::StrSplit(signature, ", ")) {
    const std::pair<std::string_view, std::string_view> sides =
        absl::StrSplit(text, " = ");
    Parameter& parameter = op.parameters.emplace_back();
    parameter.aliases = absl::StrSplit(sides.first, '|');
    parameter.name = parameter.aliases.front();
    parameter.aliases.erase(parameter.aliases.begin());
    if (!sides.second.empty()) {
      parameter.default_value = ParseDefault(sides.second);
    }
  }
  return op;
}

OpDef Variadic(OpDef op) {
  op.variadic = true;
  return op;
}

absl::Status define_internal::About(const Parameter& parameter,
                                    absl::Status status) {
  ABSL_RETURN_IF_ERROR(std::move(status)).SetAppend()
      << " (for `" << parameter.name << "`)";
  return absl::OkStatus();
}

}  // namespace kiln
