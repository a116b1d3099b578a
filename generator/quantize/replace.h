#ifndef KILN_GENERATOR_QUANTIZE_REPLACE_H_
#define KILN_GENERATOR_QUANTIZE_REPLACE_H_

// Replaces nodes of a finished function with nodes that a Builder makes.

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "generator/ops/builder.h"
#include "generator/ops/rename.h"
#include "ir/graph.h"
#include "ir/stage.h"

namespace kiln {

using Definitions = absl::flat_hash_map<std::string, const Node*>;

// The nodes that will stand for one node.
class Replacement {
 public:
  Replacement(const Node& node, const Definitions& definitions);

  Builder& builder() { return builder_; }
  // The node of the function that defines `tensor`; null for an input.
  const Node* Definition(const std::string& tensor) const;

  // A tensor of the function, as the builder knows it.
  Tensor Import(const Tensor& tensor);
  // Likewise, but a literal if it is all 0, 128 or -128, the zero points of
  // symmetric or non-negative ranges, for which code can be simpler. Others
  // stay data, so that tasks do not depend on calibration.
  Tensor ImportZeroPoint(const Tensor& tensor);

  // The builder's names for imported tensors, and the function's.
  const Renaming& imports() const { return imports_; }

 private:
  const Definitions& definitions_;
  Builder builder_;
  absl::flat_hash_map<std::string, Tensor> imported_;
  Renaming imports_;
};

// Calls `replace` for each node of `function`, in nested bodies too. For a node
// with one result it may build a new tensor and return it, to take that place.
Function ReplaceNodes(
    const Function& function,
    absl::FunctionRef<std::optional<Tensor>(const Node&, Replacement&)>
        replace);

}  // namespace kiln

#endif  // KILN_GENERATOR_QUANTIZE_REPLACE_H_
