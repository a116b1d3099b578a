#include "generator/passes/externs.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln {
namespace {

absl::Status Inline(std::vector<Node>& nodes, bool gpu, bool always) {
  std::vector<Node> result;
  for (Node& node : nodes) {
    if (auto* loop = std::get_if<LoopNode>(&node.op)) {
      ABSL_RETURN_IF_ERROR(Inline(loop->body, gpu, always));
    }
    auto* call = std::get_if<ExternNode>(&node.op);
    const bool lacks_symbol =
        call != nullptr && gpu && call->cuda_symbol.empty();
    if (lacks_symbol && call->body.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(node.where, ": error: for CUDA, the extern `",
                       call->symbol, "` needs `cuda = \"symbol\"` or a body"));
    }
    if (lacks_symbol || (always && call != nullptr && !call->body.empty())) {
      ABSL_RETURN_IF_ERROR(Inline(call->body, gpu, always));
      std::ranges::move(call->body, std::back_inserter(result));
    } else {
      result.push_back(std::move(node));
    }
  }
  nodes = std::move(result);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Function> InlineExterns(Function function, bool gpu,
                                       bool always) {
  ABSL_RETURN_IF_ERROR(Inline(function.nodes, gpu, always));
  return function;
}

}  // namespace kiln
