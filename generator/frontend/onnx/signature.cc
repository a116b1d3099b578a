#include "generator/frontend/onnx/signature.h"

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "onnx/onnx_pb.h"

namespace kiln {

absl::StatusOr<OnnxInput> Declaration(const onnx::ValueInfoProto& info) {
  if (!info.type().has_tensor_type()) {
    return Unsupported("is a sequence, map or optional, not a tensor");
  }
  const onnx::TypeProto::Tensor& type = info.type().tensor_type();
  OnnxInput input = {info.name(), {}, {}};
  ABSL_ASSIGN_OR_RETURN(input.type, FromOnnxType(type.elem_type()));
  if (!type.has_shape()) return Unsupported("has no declared rank");
  for (const auto& size : type.shape().dim()) {
    if (size.has_dim_value() && size.dim_value() >= 0) {
      input.sizes.emplace_back(size.dim_value());
    } else if (!size.dim_param().empty()) {
      input.sizes.emplace_back(size.dim_param());
    } else {
      input.sizes.emplace_back(
          absl::StrCat(input.name, ":", input.sizes.size()));
    }
  }
  return input;
}

std::optional<Tensor> Signature::Add(const OnnxInput& input) {
  if (options_.input_names != nullptr) {
    options_.input_names->push_back(input.name);
  }
  Shape shape;
  for (const auto& size : input.sizes) {
    const auto* fixed = std::get_if<int64_t>(&size);
    shape.push_back(fixed != nullptr
                        ? Index(*fixed)
                        : SizeNamed(std::get<std::string>(size), input.name));
  }
  if (absl::c_linear_search(shape, Expr())) return std::nullopt;
  if (const absl::Status status = CheckShape(shape); !status.ok()) {
    errors_.push_back(Invalid("input `", input.name, "` ", status.message()));
    return std::nullopt;
  }
  const auto constant = options_.constant_inputs.find(input.name);
  if (constant == options_.constant_inputs.end()) {
    return AddInput({input.name, input.type, shape});
  }
  Tensor tensor = AddConstant(b_, constant->second);
  if (tensor.type != input.type || tensor.shape != shape) {
    errors_.push_back(Invalid("input `", input.name, "` is ",
                              TypeString({{}, input.type, shape}),
                              ", but its constant is ", TypeString(tensor)));
    return std::nullopt;
  }
  return tensor;
}

Tensor Signature::AddInput(const Tensor& like) {
  Tensor tensor = b_.AddInput(like.name, like.type, like.shape);
  inputs_[tensor.name] = like.name;
  return tensor;
}

Tensor Signature::AddInitializer(const std::string& name, const Array& values) {
  Tensor tensor = AddConstant(b_, values);
  if (values.replaceable()) weights_[tensor.name] = name;
  return tensor;
}

Expr Signature::SizeNamed(const std::string& name, const std::string& input) {
  const auto [entry, is_new] = sizes_.try_emplace(name);
  if (!is_new) return entry->second;
  const auto param = options_.params.find(name);
  if (param == options_.params.end()) {
    errors_.push_back(Invalid("the size `", name, "` of input `", input,
                              "` is unbound; set the param `", name,
                              "` to a number, or to a bound such as <=256"));
    return {};
  }
  if (options_.used_params != nullptr) options_.used_params->insert(name);
  Bindings bindings;
  const absl::Status status = bindings.AddParam(name, param->second);
  const auto [size, range] =
      bindings.FindParam(name).value_or(Bindings::Param());
  if (!status.ok()) {
    errors_.push_back(Invalid(absl::StripPrefix(status.message(), "error: ")));
    return {};
  }
  return entry->second = range ? b_.AddSize(name, *range) : Index(size);
}

std::set<std::string> Signature::Behind(
    const std::string& tensor,
    const std::map<std::string, std::string>& sources) const {
  std::set<std::string> found;
  std::set<std::string> seen;
  std::vector<std::string> pending = {tensor};
  while (!pending.empty()) {
    const std::string name = pending.back();
    pending.pop_back();
    if (!seen.insert(name).second) continue;
    if (const auto it = sources.find(name); it != sources.end()) {
      found.insert(it->second);
    } else if (const Node* node = b_.Definition(name)) {
      for (const std::string& operand : node->operands()) {
        pending.push_back(operand);
      }
    }
  }
  return found;
}

}  // namespace kiln
