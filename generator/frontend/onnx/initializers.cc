#include "generator/frontend/onnx/initializers.h"

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/onnx/tensor_data.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/stage.h"
#include "onnx/onnx_pb.h"

namespace kiln {
namespace {

std::string TypeOf(const Array& values) {
  return TypeString({"", values.type(), ToShape(values.shape())});
}

}  // namespace

std::vector<Initializer> ReadInitializers(const onnx::GraphProto& graph,
                                          const std::string& path) {
  std::vector<Initializer> all;
  for (const auto& proto : graph.initializer()) {
    all.push_back({proto.name(), ReadOnnxTensor(proto, path)});
  }
  for (const auto& proto : graph.sparse_initializer()) {
    all.push_back({proto.values().name(), ReadOnnxTensor(proto, path)});
  }
  return all;
}

void Override(std::vector<Initializer>& initializers, Bindings& bindings) {
  for (auto& [name, values] : initializers) {
    const std::optional<Bindings::Weight> weight = bindings.FindOverride(name);
    if (!weight || !values.ok()) continue;
    if (TypeOf(*values) == TypeOf(weight->values)) {
      values = weight->values;
    } else {
      values = Invalid("is ", TypeOf(*values), ", but in ", weight->path,
                       " it is ", TypeOf(weight->values));
    }
  }
}

void MakeReplaceable(std::vector<Initializer>& initializers,
                     const onnx::GraphProto& graph, int model,
                     std::set<std::string> needed) {
  std::string fixed;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Pow" && node.input_size() == 2) {
      needed.insert(node.input(1));
    }
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      fixed += attribute.SerializeAsString();
    }
  }
  std::map<std::string, Array*> weights;
  for (auto& [name, values] : initializers) {
    if (!values.ok()) continue;
    if (needed.contains(name) || values->type() == DType::kI64 ||
        values->type() == DType::kBool) {
      absl::StrAppend(&fixed, name, values->Identity());
    } else {
      weights[name] = &*values;
    }
  }
  const uint64_t digest = std::hash<std::string>()(fixed);
  for (const auto& [name, values] : weights) {
    *values = values->WithOrigin(absl::StrCat(model, " ", digest, " ", name));
  }
}

}  // namespace kiln
