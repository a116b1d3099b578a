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

// Whether `extent` may be 0 while a tensor of `shape` has elements.
bool MayBeEmpty(Expr extent, const std::vector<Expr>& shape) {
  if (extent.bounds().min > 0 || std::ranges::count(shape, extent) > 0)
    return false;
  return !extent.Is(Op::kMin) || MayBeEmpty(extent.arg(0), shape) ||
         MayBeEmpty(extent.arg(1), shape);
}

// An element of `sums` times `factor`. The reciprocal of an empty sum is
// infinite, yet a sum of no terms must stay 0.
Expr Scaled(const Stage& sums, Expr factor) {
  const Expr sum = sums.result().At(sums.axes);
  const bool may_be_empty = std::ranges::any_of(
      sums.domain,
      [&](const DomainAxis& k) { return MayBeEmpty(k.extent, sums.shape()); });
  if (!may_be_empty) return sum * factor;
  return Select(And(Eq(sum, 0), Eq(factor, Highest(factor.type()))), sum,
                sum * factor);
}

class Hoister {
 public:
  explicit Hoister(Function& function)
      : tensors_(AllTensors(function)),
        exposed_(ExposedTensors(function)),
        readers_(CountReaders(function)),
        maps_(function) {}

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
                    .values = {Scaled(sums, factor)}};
          result.push_back({std::move(sums), node.where});
        }
      }
      result.push_back(std::move(node));
    }
    nodes = std::move(result);
  }

 private:
  // Takes the factor out of the terms of `sum` and returns it, if there is one.
  // Other factors stay, since one may be all that keeps the sums in range.
  Expr TakeFactor(Stage& sum) {
    std::vector<Expr> operands = sum.values[0].args();
    for (Expr& operand : operands) {
      const Expr product = maps_.Behind(operand);
      if (!product || !product.Is(Op::kMul) || readers_[operand.name()] > 1 ||
          exposed_.contains(operand.name()) ||
          tensors_.at(operand.name()).MaxElements() <=
              sum.result().MaxElements()) {
        continue;
      }
      const Expr terms = maps_.Behind(product.arg(0));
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
  Maps maps_;
};

}  // namespace

Function HoistFactors(Function function) {
  Hoister(function).Run(function.nodes);
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
