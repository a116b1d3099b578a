#include "generator/passes/common_subexpressions.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/rename.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Key =
    std::tuple<StageKind, int, std::string, std::vector<std::vector<Expr>>>;

Key KeyOf(const Stage& stage) {
  Substitution positional;
  for (Expr var : stage.vars()) {
    positional.emplace_back(
        var, Var(absl::StrCat("%", positional.size()), var.arg(0)));
  }
  return {stage.kind,
          stage.along,
          stage.rule,
          {stage.shape(),
           Substitute(stage.vars(), positional),
           Substitute(stage.expressions(), positional),
           stage.combiner.identity,
           stage.combiner.combine,
           {stage.before}}};
}

// The tensors in `kept` must stay defined by nodes of their own.
void Merge(std::vector<Node>& nodes,
           const absl::flat_hash_set<std::string>& kept, Renaming& renaming) {
  absl::flat_hash_map<Key, std::vector<std::string>> stages;
  absl::flat_hash_map<
      std::tuple<const std::byte*, DType, std::vector<int64_t>, uint64_t>,
      std::string>
      constants;
  std::vector<Node> distinct;
  for (Node& node : nodes) {
    RenameTensors(renaming, node);
    if (auto* loop = std::get_if<LoopNode>(&node.op)) {
      absl::flat_hash_set<std::string> ends;
      for (const auto& carry : loop->carries) ends.insert(carry.next);
      for (const auto& stack : loop->stacks) ends.insert(stack.element);
      Merge(loop->body, ends, renaming);
    } else if (const auto* constant = std::get_if<ConstantNode>(&node.op)) {
      const Array& values = constant->values;
      const auto [it, is_new] = constants.try_emplace(
          {values.bytes().data(), values.type(), values.shape(),
           values.replaceable() ? values.Identity() : 0},
          constant->result);
      if (!is_new && !kept.contains(constant->result)) {
        renaming[constant->result] = it->second;
        continue;
      }
    } else if (const auto* stage = std::get_if<Stage>(&node.op)) {
      const auto [it, is_new] =
          stages.try_emplace(KeyOf(*stage), stage->results);
      if (!is_new &&
          std::ranges::none_of(stage->results, [&](const auto& name) {
            return kept.contains(name);
          })) {
        for (size_t i = 0; i < stage->results.size(); ++i) {
          renaming[stage->results[i]] = it->second[i];
        }
        continue;
      }
    }
    distinct.push_back(std::move(node));
  }
  nodes = std::move(distinct);
}

}  // namespace

Function EliminateCommonSubexpressions(Function function) {
  Renaming renaming;
  std::vector<Node> nodes = std::exchange(function.nodes, {});
  Merge(nodes, {}, renaming);
  RenameTensors(renaming, function);
  function.nodes = std::move(nodes);
  return function;
}

}  // namespace kiln
