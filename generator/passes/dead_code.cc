#include "generator/passes/dead_code.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace kiln {
namespace {

using Names = absl::flat_hash_set<std::string>;

void Prune(std::vector<Node>& nodes, Names& live);

// A carry is live if its result is, or if a live part of the body reads it.
void Prune(LoopNode& loop, const Names& live) {
  std::erase_if(loop.stacks, [&](const LoopNode::Stack& stack) {
    return !live.contains(stack.result.name);
  });
  Names inside;
  for (const LoopNode::Stack& stack : loop.stacks) inside.insert(stack.element);
  const auto is_live = [&](const LoopNode::Carry& carry) {
    return live.contains(carry.result) || inside.contains(carry.current.name);
  };
  std::vector<Node> body;
  for (bool grew = true; grew;) {
    body = loop.body;
    Prune(body, inside);
    grew = false;
    for (const LoopNode::Carry& carry : loop.carries) {
      if (is_live(carry)) grew |= inside.insert(carry.next).second;
    }
  }
  loop.body = std::move(body);
  std::erase_if(loop.carries,
                [&](const auto& carry) { return !is_live(carry); });
}

// Keeps the nodes that `live` needs, and adds their operands to it.
void Prune(std::vector<Node>& nodes, Names& live) {
  std::vector<Node> kept;
  for (Node& node : nodes | std::views::reverse) {
    if (std::ranges::none_of(node.results(), [&](const Tensor& result) {
          return live.contains(result.name);
        })) {
      continue;
    }
    if (auto* loop = std::get_if<LoopNode>(&node.op)) Prune(*loop, live);
    for (const std::string& name : node.operands()) live.insert(name);
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  nodes = std::move(kept);
}

}  // namespace

Function EliminateDeadCode(Function function) {
  Names live;
  for (const Argument& output : function.outputs)
    live.insert(output.tensor.name);
  for (const Update& update : function.updates) live.insert(update.tensor);
  Prune(function.nodes, live);
  return function;
}

}  // namespace kiln
