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
#include "generator/frontend/onnx/import.h"
#include "generator/ops/builder.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// A graph's input, as the model declares it.
struct OnnxInput {
  std::string name;
  DType type = DType::kF32;
  std::vector<std::variant<int64_t, std::string>> sizes;  // fixed or symbolic
};

// Turns a model's inputs into a function's, as the options bind them.
class Signature {
 public:
  // Problems are added to `errors`, each once.
  Signature(Builder& b, const OnnxOptions& options,
            std::vector<absl::Status>& errors)
      : b_(b), options_(options), errors_(errors) {}

  // An input or a constant; nullopt if there is a problem with it.
  std::optional<Tensor> Add(const OnnxInput& input);

  // The names of the inputs whose values `tensor` depends on.
  std::set<std::string> InputsBehind(const std::string& tensor) const;

 private:
  Expr SizeNamed(const std::string& name, const std::string& input);

  Builder& b_;
  const OnnxOptions& options_;
  std::vector<absl::Status>& errors_;
  std::map<std::string, Expr> sizes_;          // empty where unbound
  std::map<std::string, std::string> inputs_;  // by their tensors' names
};

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_SIGNATURE_H_
