#include "generator/passes/hoist_factors.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/visit.h"

namespace kiln {
namespace {

class Hoister {
 public:
  explicit Hoister(Function& function)
      : tensors_(AllTensors(function)), exposed_(ExposedTensors(function)) {
    for (const Node* node : AllNodes(function.nodes)) {
      for (const std::string& name : node->operands()) ++readers_[name];
      const auto* stage = std::get_if<Stage>(&node->op);
      if (stage != nullptr && stage->kind == StageKind::kMap &&
          stage->values.size() == 1) {
        maps_.emplace(stage->name(), *stage);
      }
    }
  }

  void Run(std::vector<Node>& nodes) {
    std::vector<Node> result;
    for (Node& node : nodes) {
      if (auto* loop = std::get_if<LoopNode>(&node.op)) Run(loop->body);
      auto* stage = std::get_if<Stage>(&node.op);
      if (stage != nullptr && IsSumOfProducts(*stage) && stage->rule.empty()) {
        if (const Expr factor = TakeFactor(*stage)) {
          Stage sums = *stage;
          do sums.results[0] += "_sum";
          while (!tensors_.emplace(sums.name(), sums.result()).second);
          *stage = {.results = stage->results,
                    .axes = sums.axes,
                    .values = {sums.result().At(sums.axes) * factor}};
          result.push_back({std::move(sums), node.where});
        }
      }
      result.push_back(std::move(node));
    }
    nodes = std::move(result);
  }

 private:
  // The value of the map that `read` reads, if it is one.
  Expr ValueOf(Expr read) const {
    const auto it = read.Is(Op::kRead) ? maps_.find(read.name()) : maps_.end();
    return it == maps_.end() ? Expr() : ValuesAt(it->second, read.args())[0];
  }

  // Takes the factor out of the terms of `sum` and returns it, if there is one.
  // Other factors stay, since one may be all that keeps the sums in range.
  Expr TakeFactor(Stage& sum) {
    std::vector<Expr> operands = sum.values[0].args();
    for (Expr& operand : operands) {
      const Expr product = ValueOf(operand);
      if (!product || !product.Is(Op::kMul) || readers_[operand.name()] > 1 ||
          exposed_.contains(operand.name()) ||
          tensors_.at(operand.name()).MaxElements() <=
              sum.result().MaxElements()) {
        continue;
      }
      const Expr terms = ValueOf(product.arg(0));
      const auto in_factor = [&](Expr var) {
        return Uses(product.arg(1), var);
      };
      if (!terms || !terms.Is(Op::kExp) || !terms.arg(0).Is(Op::kSub) ||
          std::ranges::any_of(sum.domain, in_factor, &DomainAxis::var)) {
        continue;
      }
      operand = product.arg(0);
      sum.values = {operands[0] * operands[1]};
      return product.arg(1);
    }
    return {};
  }

  absl::flat_hash_map<std::string, Tensor> tensors_;
  absl::flat_hash_set<std::string> exposed_;
  absl::flat_hash_map<std::string, int> readers_;
  absl::flat_hash_map<std::string, Stage> maps_;
};

}  // namespace

Function HoistFactors(Function function) {
  Hoister(function).Run(function.nodes);
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
