#include "generator/passes/fold_views.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/visit.h"

namespace kiln {
namespace {

void Fold(std::vector<Node>& nodes) {
  // The source of each of these is not a view.
  absl::flat_hash_map<std::string, const ViewNode*> views;
  for (Node* node : AllNodes(nodes)) {
    if (auto* stage = std::get_if<Stage>(&node->op)) {
      *stage = ChangeReads(*stage, [&](Expr read) {
        const auto it = views.find(read.name());
        if (it == views.end()) return read;
        const ViewNode& view = *it->second;
        return view.source.At(
            Substitute(view.indices, Zip(view.axes, read.args())));
      });
    } else if (auto* view = std::get_if<ViewNode>(&node->op)) {
      if (const auto it = views.find(view->source.name); it != views.end()) {
        const ViewNode& inner = *it->second;
        view->indices =
            Substitute(inner.indices, Zip(inner.axes, view->indices));
        view->source = inner.source;
      }
      views[view->result] = view;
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
