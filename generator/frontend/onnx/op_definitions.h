#ifndef KILN_GENERATOR_FRONTEND_ONNX_OP_DEFINITIONS_H_
#define KILN_GENERATOR_FRONTEND_ONNX_OP_DEFINITIONS_H_

// What the op of a node means. An error's message continues a sentence that
// begins with the op.

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/onnx/attributes.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/value.h"
#include "onnx/defs/schema.h"
#include "onnx/onnx_pb.h"

namespace kiln {

// The version in force of each domain; the default domain is "".
using Opsets = std::map<std::string, int>;

void Import(const onnx::OperatorSetIdProto& opset, Opsets& opsets);

// The op's type, or "<domain>.<type>" outside the default domain.
std::string OpOf(const onnx::NodeProto& node);

// An op is defined by a converter if there is one, else by a function of the
// model's or of the schema's.
struct OpDefinition {
  int opset = 0;
  const onnx::OpSchema* schema = nullptr;
  const Converter* converter = nullptr;
  const onnx::FunctionProto* function = nullptr;  // the model's

  // The opset in which the op last changed, as far as that is known.
  int Version() const;
  // The node's attributes, over the defaults.
  Attributes AttributesOf(const onnx::NodeProto& node) const;
  // The schema's function for `node`, which may depend on its inputs' types.
  absl::StatusOr<onnx::FunctionProto> SchemaBody(
      const onnx::NodeProto& node, const std::vector<Value>& inputs) const;
};

class OpDefinitions {
 public:
  // `model` must outlive this.
  explicit OpDefinitions(const onnx::ModelProto& model);

  // Fails if nothing defines the op, or if `node` breaks its schema.
  absl::StatusOr<OpDefinition> Find(const onnx::NodeProto& node,
                                    const Opsets& opsets) const;

  // How many nodes a call of `function` builds at least, looking through
  // `depth` further calls. It stops counting at 2^40.
  int64_t CountNodes(const onnx::FunctionProto& function, int depth);

 private:
  const onnx::FunctionProto* FunctionOf(const onnx::NodeProto& node) const;

  std::map<const onnx::FunctionProto*, int64_t> counts_;
  // By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>,
           const onnx::FunctionProto*>
      functions_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_OP_DEFINITIONS_H_
