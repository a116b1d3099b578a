#include "generator/passes/skip_masked.h"

#include <variant>
#include <vector>

#include "generator/passes/walk.h"
#include "ir/masked_terms.h"

namespace kiln {

Function SkipMaskedTerms(Function function) {
  std::vector<Stage*> stages;
  for (Node* node : AllNodes(function.nodes)) {
    if (auto* stage = std::get_if<Stage>(&node->op)) stages.push_back(stage);
  }
  EndBeforeMaskedTerms(stages);
  return function;
}

}  // namespace kiln
