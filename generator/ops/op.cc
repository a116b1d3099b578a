#include "generator/ops/op.h"

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/stage.h"

namespace kiln {

absl::StatusOr<Value> BuildOp(Builder& builder, const OpDef& op,
                              OpArguments arguments) {
  const std::vector<Parameter>& parameters = op.parameters;
  std::vector<Value>& values = arguments.positional;
  if (op.variadic && values.size() > parameters.size()) {
    const auto last = values.begin() + std::ssize(parameters) - 1;
    *last = std::vector<Value>(last, values.end());
  } else if (values.size() > parameters.size()) {
    return Invalid("is given ", values.size(), " arguments, but takes (",
                   op.signature, ")");
  }
  values.resize(parameters.size());
  for (auto& [keyword, value] : arguments.keywords) {
    const auto it = absl::c_find_if(parameters, [&](const Parameter& p) {
      return p.name == keyword || absl::c_linear_search(p.aliases, keyword);
    });
    if (it == parameters.end()) {
      return Invalid("has no parameter `", keyword, "`; it takes (",
                     op.signature, ")");
    }
    Value& slot = values[it - parameters.begin()];
    if (!slot.IsNone()) return Invalid("is given `", keyword, "` twice");
    slot = std::move(value);
  }
  for (size_t p = 0; p < parameters.size(); ++p) {
    if (!values[p].IsNone()) continue;
    const std::optional<Value>& fallback = parameters[p].default_value;
    if (!fallback) {
      return Invalid("is not given `", parameters[p].name, "`; it takes (",
                     op.signature, ")");
    }
    values[p] = *fallback;
  }
  ABSL_ASSIGN_OR_RETURN(Value result, op.build(builder, parameters, values));
  if (const auto* tensor = result.As<Tensor>()) {
    ABSL_RETURN_IF_ERROR(CheckShape(tensor->shape));
  }
  return result;
}

absl::StatusOr<Value> CallOp(Builder& builder, const OpDef& op,
                             OpArguments arguments) {
  absl::StatusOr<Value> result = BuildOp(builder, op, std::move(arguments));
  ABSL_RETURN_IF_ERROR(result.status()).SetPrepend() << "`" << op.name << "` ";
  return result;
}

}  // namespace kiln
