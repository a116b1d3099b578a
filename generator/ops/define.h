#ifndef KILN_GENERATOR_OPS_DEFINE_H_
#define KILN_GENERATOR_OPS_DEFINE_H_

// Makes an OpDef of a C++ function, converting arguments to its parameters'
// types.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/op.h"
#include "generator/ops/value.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// A tensor serves as a number, or a list of them, if it is known at build time.
// An Expr is an integer that may use run-time sizes; it is clamped to +-2^48,
// past any real size, so that ONNX's INT64_MAX cannot overflow.
absl::Status Convert(Builder& b, const Value& value, Value& out);
absl::Status Convert(Builder& b, const Value& value, Tensor& out);
absl::Status Convert(Builder& b, const Value& value, Expr& out);
absl::Status Convert(Builder& b, const Value& value, int64_t& out);
absl::Status Convert(Builder& b, const Value& value, double& out);
absl::Status Convert(Builder& b, const Value& value, bool& out);
absl::Status Convert(Builder& b, const Value& value, std::string& out);
absl::Status Convert(Builder& b, const Value& value, DType& out);

// The elements of a list or of a known tensor, or else `value` alone.
absl::StatusOr<std::vector<Value>> ToList(Builder& b, const Value& value);

// Numbers in the list take the type of its first tensor.
absl::Status Convert(Builder& b, const Value& value, std::vector<Tensor>& out);

template <typename T>
absl::Status Convert(Builder& b, const Value& value, std::vector<T>& out) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Value> list, ToList(b, value));
  out.clear();
  for (const Value& element : list) {
    ABSL_RETURN_IF_ERROR(Convert(b, element, out.emplace_back()));
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status Convert(Builder& b, const Value& value, std::optional<T>& out) {
  return value.IsNone() ? absl::OkStatus() : Convert(b, value, out.emplace());
}

// An op with no `build`. `names` and each parameter of `signature` list aliases
// after a `|`, as in "x, axis|axes = none". A default is none, true, false, a
// number, a "string", a type or []. The strings must outlive the op.
OpDef Declare(std::string_view names, std::string_view signature,
              std::string_view doc);

// `op`, marked as taking any number of arguments for its last parameter.
OpDef Variadic(OpDef op);

namespace define_internal {

inline Value ToValue(Value value) { return value; }
inline Value ToValue(const Tensor& tensor) { return tensor; }
inline Value ToValue(const std::vector<Tensor>& tensors) {
  return std::vector<Value>(tensors.begin(), tensors.end());
}

// `status`, saying which parameter it is about.
absl::Status About(const Parameter& parameter, absl::Status status);

template <typename Result, typename... Types>
OpDef Bind(OpDef op, std::function<Result(Builder&, Types...)> function) {
  CHECK_EQ(op.parameters.size(), sizeof...(Types)) << op.name;
  op.build = [function](
                 Builder& b, const std::vector<Parameter>& parameters,
                 const std::vector<Value>& values) -> absl::StatusOr<Value> {
    const auto call = [&](auto&&... arguments) -> absl::StatusOr<Value> {
      absl::Status status;
      size_t p = 0;
      ((status.Update(About(parameters[p], Convert(b, values[p], arguments))),
        ++p),
       ...);
      ABSL_RETURN_IF_ERROR(status);
      ABSL_ASSIGN_OR_RETURN(auto result, function(b, arguments...));
      return ToValue(std::move(result));
    };
    return call(std::decay_t<Types>()...);
  };
  return op;
}

}  // namespace define_internal

// `function` takes a Builder and then an argument for each parameter, of a type
// that Convert knows. It returns a StatusOr of a Tensor, of several, or of a
// Value.
template <typename Function>
OpDef Define(std::string_view names, std::string_view signature,
             std::string_view doc, Function function) {
  return define_internal::Bind(Declare(names, signature, doc),
                               std::function(std::move(function)));
}

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_DEFINE_H_
