#include "generator/frontend/onnx/attributes.h"

#include <cstdint>
#include <vector>

#include "absl/status/status_macros.h"
#include "generator/frontend/onnx/node.h"
#include "generator/frontend/onnx/tensor_data.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"

namespace kiln {
namespace {

using onnx::AttributeProto;
using onnx::NodeProto;
using List = std::vector<Value>;

}  // namespace

NodeProto Resolved(const NodeProto& node, const Attributes& callers) {
  NodeProto resolved = node;
  resolved.clear_attribute();
  for (const AttributeProto& attribute : node.attribute()) {
    if (attribute.ref_attr_name().empty()) {
      *resolved.add_attribute() = attribute;
    } else if (const auto it = callers.find(attribute.ref_attr_name());
               it != callers.end()) {
      AttributeProto* copy = resolved.add_attribute();
      *copy = *it->second;
      copy->set_name(attribute.name());
    }
  }
  return resolved;
}

absl::StatusOr<Value> ValueOf(const AttributeProto& attribute, Builder& b,
                              const std::string& path) {
  const auto constant = [&](const auto& proto) -> absl::StatusOr<Value> {
    ABSL_ASSIGN_OR_RETURN(const Array values, ReadOnnxTensor(proto, path));
    return AddConstant(b, values);
  };
  List list;
  switch (attribute.type()) {
    case AttributeProto::INT:
      return IntegerValue(attribute.i());
    case AttributeProto::FLOAT:
      return RealValue(attribute.f());
    case AttributeProto::STRING:
      return attribute.s();
    case AttributeProto::TENSOR:
      return constant(attribute.t());
    case AttributeProto::SPARSE_TENSOR:
      return constant(attribute.sparse_tensor());
    case AttributeProto::INTS:
      for (const int64_t i : attribute.ints()) list.push_back(IntegerValue(i));
      return list;
    case AttributeProto::FLOATS:
      for (const float f : attribute.floats()) list.push_back(RealValue(f));
      return list;
    case AttributeProto::STRINGS:
      return List(attribute.strings().begin(), attribute.strings().end());
    default:
      return Unsupported("has an attribute `", attribute.name(),
                         "` of a kind that kiln lacks");
  }
}

}  // namespace kiln
