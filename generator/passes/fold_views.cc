#include "generator/passes/fold_views.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/index.h"
#include "ir/keep_checks.h"
#include "ir/views.h"
#include "ir/visit.h"

namespace kiln {
namespace {

bool IsKnown(const Node& node, const absl::flat_hash_set<std::string>& known) {
  if (std::holds_alternative<ConstantNode>(node.op)) return true;
  const std::vector<std::string> operands = node.operands();
  return (std::holds_alternative<Stage>(node.op) ||
          std::holds_alternative<ViewNode>(node.op)) &&
         !operands.empty() && Product(node.results()[0].shape).AsInt() &&
         std::ranges::all_of(operands, [&](const std::string& name) {
           return known.contains(name);
         });
}

// Weights that are read through divisions cannot be packed into panels.
bool IsBetterWrittenOut(const ViewNode& view) {
  return Points(Stage{.axes = view.axes}) <=
             static_cast<double>(view.source.MaxElements()) &&
         std::ranges::any_of(view.indices, [](Expr index) {
           return !Collect(index, Op::kFloorDiv).empty();
         });
}

void Fold(std::vector<Node>& nodes) {
  // The source of each of these is not a view.
  absl::flat_hash_map<std::string, const ViewNode*> views;
  absl::flat_hash_set<std::string> known;  // at build time
  for (Node* node : AllNodes(nodes)) {
    if (IsKnown(*node, known)) {
      for (const Tensor& result : node->results()) known.insert(result.name);
    }
    if (auto* stage = std::get_if<Stage>(&node->op)) {
      *stage = ChangeReads(*stage, [&](Expr read) {
        const auto it = views.find(read.name());
        if (it == views.end()) return read;
        return KeepChecks(read, ReadThrough(*it->second, read.args()));
      });
    } else if (auto* view = std::get_if<ViewNode>(&node->op)) {
      if (const auto it = views.find(view->source.name); it != views.end()) {
        const ViewNode& inner = *it->second;
        view->indices =
            Substitute(inner.indices, Zip(inner.axes, view->indices));
        view->source = inner.source;
      }
      if (known.contains(view->result) && IsBetterWrittenOut(*view)) {
        node->op = AsStage(*view);
      } else {
        views[view->result] = view;
      }
    } else if (auto* call = std::get_if<ExternNode>(&node->op)) {
      // A body sees nothing beyond the extern's inputs.
      Fold(call->body);
    }
  }
}

}  // namespace

Function FoldViews(Function function) {
  Fold(function.nodes);
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
