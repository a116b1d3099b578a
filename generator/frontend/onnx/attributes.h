#ifndef KILN_GENERATOR_FRONTEND_ONNX_ATTRIBUTES_H_
#define KILN_GENERATOR_FRONTEND_ONNX_ATTRIBUTES_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/value.h"
#include "onnx/onnx_pb.h"

namespace kiln {

// By name.
using Attributes = std::map<std::string, const onnx::AttributeProto*>;

// `node` with the caller's attributes in place of references to them. A
// reference to one that the caller lacks is dropped.
onnx::NodeProto Resolved(const onnx::NodeProto& node,
                         const Attributes& callers);

// The value of an attribute that is not a graph, in the model at `path`. An
// error's message continues a sentence that begins with the node's op.
absl::StatusOr<Value> ValueOf(const onnx::AttributeProto& attribute, Builder& b,
                              const std::string& path);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_ATTRIBUTES_H_
