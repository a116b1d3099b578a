#include "generator/passes/walk.h"

#include <algorithm>
#include <iterator>
#include <variant>

#include "ir/visit.h"

namespace kiln {

std::vector<Node*> AllNodes(std::vector<Node>& nodes) {
  std::vector<Node*> all;
  for (Node& node : nodes) {
    if (auto* loop = std::get_if<LoopNode>(&node.op)) {
      std::ranges::copy(AllNodes(loop->body), std::back_inserter(all));
    }
    all.push_back(&node);
  }
  return all;
}

absl::flat_hash_set<std::string> ExposedTensors(Function& function) {
  absl::flat_hash_set<std::string> names;
  for (const Argument& output : function.outputs)
    names.insert(output.tensor.name);
  for (const Update& update : function.updates) names.insert(update.tensor);
  for (const Node* node : AllNodes(function.nodes)) {
    if (const auto* loop = std::get_if<LoopNode>(&node->op)) {
      for (const auto& carry : loop->carries)
        names.insert({carry.initial, carry.next});
      for (const auto& stack : loop->stacks) names.insert(stack.element);
    } else if (!std::holds_alternative<Stage>(node->op)) {
      for (const std::string& name : node->operands()) names.insert(name);
    }
  }
  return names;
}

absl::flat_hash_map<std::string, Tensor> AllTensors(Function& function) {
  absl::flat_hash_map<std::string, Tensor> tensors;
  const auto add = [&](const Tensor& tensor) { tensors[tensor.name] = tensor; };
  for (const Argument& input : function.inputs) add(input.tensor);
  for (const Node* node : AllNodes(function.nodes)) {
    std::ranges::for_each(node->results(), add);
    if (const auto* loop = std::get_if<LoopNode>(&node->op)) {
      for (const LoopNode::Carry& carry : loop->carries) add(carry.current);
    }
  }
  return tensors;
}

absl::flat_hash_map<std::string, Array> AllConstants(Function& function) {
  absl::flat_hash_map<std::string, Array> constants;
  for (const Node* node : AllNodes(function.nodes)) {
    if (const auto* constant = std::get_if<ConstantNode>(&node->op)) {
      constants[constant->result] = constant->values;
    }
  }
  return constants;
}

Maps::Maps(Function& function) {
  for (const Node* node : AllNodes(function.nodes)) {
    const auto* stage = std::get_if<Stage>(&node->op);
    if (stage != nullptr && stage->kind == StageKind::kMap &&
        stage->values.size() == 1) {
      maps_.emplace(stage->name(), *stage);
    }
  }
}

Expr Maps::Behind(Expr e) const {
  const auto it = e.Is(Op::kRead) ? maps_.find(e.name()) : maps_.end();
  return it == maps_.end() ? Expr() : ValuesAt(it->second, e.args())[0];
}

absl::flat_hash_map<std::string, int> CountReaders(Function& function) {
  absl::flat_hash_map<std::string, int> readers;
  for (const Node* node : AllNodes(function.nodes)) {
    for (const std::string& name : node->operands()) ++readers[name];
  }
  return readers;
}

Stage ChangeReads(const Stage& stage, absl::FunctionRef<Expr(Expr)> change) {
  return stage.Map([&](Expr root) {
    return Rewrite(root,
                   [&](Expr e) { return e.Is(Op::kRead) ? change(e) : e; });
  });
}

bool IsGather(Expr read) {
  return std::ranges::any_of(
      read.args(), [](Expr index) { return index.node().reads_memory; });
}

bool IsSumOfProducts(const Stage& stage) {
  const Expr value = stage.values[0];
  return stage.kind == StageKind::kReduce && value.Is(Op::kMul) &&
         stage.combiner == Combiner::Of(Op::kAdd, value.type()) &&
         value.arg(0).node().reads_memory && value.arg(1).node().reads_memory;
}

}  // namespace kiln
