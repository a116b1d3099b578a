#ifndef KILN_GENERATOR_FRONTEND_ONNX_SIGNATURE_H_
#define KILN_GENERATOR_FRONTEND_ONNX_SIGNATURE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/frontend/onnx/import.h"
#include "generator/ops/builder.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace onnx {
class ValueInfoProto;
}  // namespace onnx

namespace kiln {

// A graph's input, as the model declares it.
struct OnnxInput {
  std::string name;
  DType type = DType::kF32;
  std::vector<std::variant<int64_t, std::string>> sizes;  // fixed or symbolic
};

// An error's message continues a sentence that begins with the name.
absl::StatusOr<OnnxInput> Declaration(const onnx::ValueInfoProto& info);

// Turns a model's inputs into a function's, as the options bind them.
class Signature {
 public:
  // Problems are added to `errors`, each once.
  Signature(Builder& b, const OnnxOptions& options,
            std::vector<absl::Status>& errors)
      : b_(b), options_(options), errors_(errors) {}

  // An input or a constant; nullopt if there is a problem with it.
  std::optional<Tensor> Add(const OnnxInput& input);
  // An input with the name, type and shape of `like`.
  Tensor AddInput(const Tensor& like);
  Tensor AddInitializer(const std::string& name, const Array& values);

  // The names of the inputs, or of the replaceable initializers, whose values
  // `tensor` depends on.
  std::set<std::string> InputsBehind(const std::string& tensor) const {
    return Behind(tensor, inputs_);
  }
  std::set<std::string> WeightsBehind(const std::string& tensor) const {
    return Behind(tensor, weights_);
  }

 private:
  std::set<std::string> Behind(
      const std::string& tensor,
      const std::map<std::string, std::string>& sources) const;
  Expr SizeNamed(const std::string& name, const std::string& input);

  Builder& b_;
  const OnnxOptions& options_;
  std::vector<absl::Status>& errors_;
  std::map<std::string, Expr> sizes_;           // empty where unbound
  std::map<std::string, std::string> inputs_;   // by their tensors' names
  std::map<std::string, std::string> weights_;  // likewise
};

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_SIGNATURE_H_
