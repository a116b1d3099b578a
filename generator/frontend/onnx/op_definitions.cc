#include "generator/frontend/onnx/op_definitions.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/ops/shapes.h"

namespace kiln {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::NodeProto;
using onnx::OpSchemaRegistry;

constexpr int kOldestOpset = 7;

std::string DomainOf(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

// The ONNX library reports a node that breaks its schema by throwing.
template <typename Action>
absl::Status Catching(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return Invalid("is malformed: ", error.what());
  }
  return absl::OkStatus();
}

// For an op of the default domain. One from an older opset will do if it did
// not change before the oldest that kiln reads.
absl::Status CheckOpset(const std::string& op_type,
                        const OpDefinition& definition) {
  const int newest =
      OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  const int opset = definition.opset;
  if (opset > newest ||
      definition.schema !=
          OpSchemaRegistry::Schema(op_type, std::max(opset, kOldestOpset))) {
    return Unsupported("is from opset ", opset, ", and kiln reads ",
                       kOldestOpset, " to ", newest);
  }
  if (definition.schema == nullptr) return Invalid("is no op of opset ", opset);
  return absl::OkStatus();
}

}  // namespace

void Import(const onnx::OperatorSetIdProto& opset, Opsets& opsets) {
  opsets[DomainOf(opset.domain())] =
      static_cast<int>(std::clamp<int64_t>(opset.version(), 0, INT32_MAX));
}

std::string OpOf(const NodeProto& node) {
  const std::string domain = DomainOf(node.domain());
  return absl::StrCat(domain, domain.empty() ? "" : ".", node.op_type());
}

int OpDefinition::Version() const {
  return schema != nullptr ? schema->SinceVersion() : opset;
}

Attributes OpDefinition::AttributesOf(const NodeProto& node) const {
  Attributes all;
  if (schema != nullptr) {
    for (const auto& [name, attribute] : schema->attributes()) {
      if (attribute.default_value.has_type()) {
        all[name] = &attribute.default_value;
      }
    }
  } else if (function != nullptr) {
    for (const AttributeProto& a : function->attribute_proto()) {
      all[a.name()] = &a;
    }
  }
  for (const AttributeProto& a : node.attribute()) all[a.name()] = &a;
  return all;
}

absl::StatusOr<FunctionProto> OpDefinition::SchemaBody(
    const NodeProto& node, const std::vector<Value>& inputs) const {
  if (!schema->HasContextDependentFunction()) {
    // A body may be written in a later opset than the one that began its op.
    const FunctionProto* body = schema->GetFunction(opset);
    return *(body != nullptr
                 ? body
                 : schema->GetFunction(schema->function_opset_versions()[0]));
  }
  std::vector<onnx::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = inputs[i].As<Tensor>();
    if (tensor == nullptr) continue;
    onnx::TypeProto::Tensor* type = types[i].mutable_tensor_type();
    type->set_elem_type(ToOnnxType(tensor->type));
    onnx::TensorShapeProto* shape = type->mutable_shape();
    for (const Expr extent : tensor->shape) {
      onnx::TensorShapeProto::Dimension* dimension = shape->add_dim();
      if (extent.AsInt()) dimension->set_dim_value(extent.integer());
    }
  }
  const int version =
      std::max(opset, schema->context_dependent_function_opset_versions()[0]);
  FunctionProto body;
  bool built = false;
  ABSL_RETURN_IF_ERROR(Catching([&] {
    built = schema->BuildContextDependentFunction(
        onnx::FunctionBodyBuildContextImpl(node, types), body, version);
  }));
  if (!built) return Unsupported("has no definition for these operands");
  return body;
}

OpDefinitions::OpDefinitions(const onnx::ModelProto& model) {
  for (const FunctionProto& f : model.functions()) {
    functions_[{DomainOf(f.domain()), f.name(), f.overload()}] = &f;
  }
}

const FunctionProto* OpDefinitions::FunctionOf(const NodeProto& node) const {
  const auto it = functions_.find(
      {DomainOf(node.domain()), node.op_type(), node.overload()});
  return it == functions_.end() ? nullptr : it->second;
}

int64_t OpDefinitions::CountNodes(const FunctionProto& function, int depth) {
  const auto [it, fresh] = counts_.try_emplace(&function, function.node_size());
  if (!fresh || depth == 0) return it->second;
  int64_t count = it->second;
  for (const NodeProto& node : function.node()) {
    if (const FunctionProto* callee = FunctionOf(node)) {
      count =
          std::min(count + CountNodes(*callee, depth - 1), int64_t{1} << 40);
    }
  }
  return it->second = count;
}

absl::StatusOr<OpDefinition> OpDefinitions::Find(const NodeProto& node,
                                                 const Opsets& opsets) const {
  if (const FunctionProto* function = FunctionOf(node)) {
    return OpDefinition{.function = function};
  }
  const std::string domain = DomainOf(node.domain());
  OpDefinition definition;
  if (const auto it = opsets.find(domain); it != opsets.end()) {
    definition.opset = it->second;
  }
  const onnx::OpSchema* schema = definition.schema =
      OpSchemaRegistry::Schema(node.op_type(), definition.opset, domain);
  if (domain.empty()) {
    ABSL_RETURN_IF_ERROR(CheckOpset(node.op_type(), definition));
  }
  if (const auto it = AllConverters().find(OpOf(node));
      it != AllConverters().end()) {
    definition.converter = &it->second;
  } else if (schema == nullptr || !(schema->HasFunction() ||
                                    schema->HasContextDependentFunction())) {
    return Unsupported("is not supported");
  }
  if (schema != nullptr) {
    ABSL_RETURN_IF_ERROR(Catching([&] { schema->Verify(node); }));
  }
  return definition;
}

}  // namespace kiln
