#include "generator/quantize/replace.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/builder.h"
#include "generator/ops/rename.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Replace =
    absl::FunctionRef<std::optional<Tensor>(const Node&, Replacement&)>;

// The body of a loop or an extern, or null. `N` is Node, perhaps const.
template <typename N>
auto BodyOf(N& node) -> decltype(&std::get<LoopNode>(node.op).body) {
  if (auto* loop = std::get_if<LoopNode>(&node.op)) return &loop->body;
  if (auto* call = std::get_if<ExternNode>(&node.op)) return &call->body;
  return nullptr;
}

// The value that the integers defined by `node` have everywhere, if plainly so.
std::optional<int64_t> UniformValue(const Node* node,
                                    const Replacement& replacement) {
  if (node == nullptr) return std::nullopt;
  if (const auto* view = std::get_if<ViewNode>(&node->op)) {
    return UniformValue(replacement.Definition(view->source.name), replacement);
  }
  if (const auto* stage = std::get_if<Stage>(&node->op)) {
    const bool is_map =
        stage->kind == StageKind::kMap && stage->values.size() == 1;
    return is_map ? stage->values[0].AsInt() : std::nullopt;
  }
  const auto* constant = std::get_if<ConstantNode>(&node->op);
  if (constant == nullptr || constant->values.size() == 0 ||
      constant->values.replaceable())
    return std::nullopt;
  const Array& values = constant->values;
  for (int64_t i = 1; i < values.size(); ++i) {
    if (values.Integer(i) != values.Integer(0)) return std::nullopt;
  }
  return values.Integer(0);
}

class Replacer {
 public:
  Replacer(const Function& function, Replace replace) : replace_(replace) {
    for (const Expr size : function.sizes) names_.insert(size.name());
    for (const Argument& input : function.inputs) {
      names_.insert(input.tensor.name);
    }
    Record(function.nodes);
  }

  std::vector<Node> Run(const std::vector<Node>& nodes) {
    std::vector<Node> result;
    for (const Node& node : nodes) {
      Replacement replacement(node, definitions_);
      if (const std::optional<Tensor> tensor = replace_(node, replacement)) {
        Splice(replacement, *tensor, node.results()[0], result);
      } else if (std::vector<Node>* body = BodyOf(result.emplace_back(node))) {
        *body = Run(*BodyOf(node));
      }
    }
    return result;
  }

 private:
  void Record(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      if (const std::vector<Node>* body = BodyOf(node)) Record(*body);
      if (const auto* loop = std::get_if<LoopNode>(&node.op)) {
        names_.insert(loop->var.name());
        for (const auto& carry : loop->carries)
          names_.insert(carry.current.name);
      }
      // After the body, so that an extern hides how its body gets its results.
      for (const Tensor& result : node.results()) {
        names_.insert(result.name);
        definitions_[result.name] = &node;
      }
    }
  }

  std::string Unique(const std::string& stem) {
    std::string name = stem;
    for (int n = 2; !names_.insert(name).second; ++n) {
      name = absl::StrCat(stem, "_", n);
    }
    return name;
  }

  void Splice(Replacement& replacement, const Tensor& tensor,
              const Tensor& original, std::vector<Node>& into) {
    CHECK(tensor.type == original.type && tensor.shape == original.shape)
        << original.name;
    Renaming renaming = replacement.imports();
    CHECK(renaming.emplace(tensor.name, original.name).second) << original.name;
    replacement.builder().AddOutput(original.name, tensor);
    Function built = std::move(replacement.builder()).Finish();
    for (Node& node : built.nodes) {
      for (const Tensor& result : node.results()) {
        if (!renaming.contains(result.name)) {
          renaming[result.name] = Unique(result.name);
        }
      }
      RenameTensors(renaming, node);
      into.push_back(std::move(node));
    }
  }

  Replace replace_;
  Definitions definitions_;
  absl::flat_hash_set<std::string> names_;
};

}  // namespace

Replacement::Replacement(const Node& node, const Definitions& definitions)
    : definitions_(definitions), builder_("") {
  const std::vector<Tensor> results = node.results();
  builder_.BeginAssignment(results.empty() ? "" : results[0].name, node.where);
}

const Node* Replacement::Definition(const std::string& tensor) const {
  const auto found = definitions_.find(tensor);
  return found == definitions_.end() ? nullptr : found->second;
}

Tensor Replacement::Import(const Tensor& tensor) {
  const auto [place, is_new] = imported_.try_emplace(tensor.name);
  if (is_new) {
    place->second = builder_.AddInput(tensor.name, tensor.type, tensor.shape);
    imports_[place->second.name] = tensor.name;
  }
  return place->second;
}

Tensor Replacement::ImportZeroPoint(const Tensor& tensor) {
  const std::optional<int64_t> value =
      UniformValue(Definition(tensor.name), *this);
  if (!value || (*value != 0 && *value != 128 && *value != -128)) {
    return Import(tensor);
  }
  return builder_.Literal(IntConstant(tensor.type, *value));
}

Function ReplaceNodes(const Function& function, Replace replace) {
  Function result = function;
  result.nodes = Replacer(function, replace).Run(function.nodes);
  return result;
}

}  // namespace kiln
