#include "generator/fusion/fuse.h"

#include <cstddef>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/fusion/groups.h"
#include "generator/passes/fold_views.h"
#include "generator/passes/guard_masked.h"
#include "ir/views.h"

namespace kiln {
namespace {

using Names = absl::flat_hash_set<std::string>;

class Fuser {
 public:
  Fuser(const Function& function, bool gpu) : name_(function.name), gpu_(gpu) {
    for (const Argument& input : function.inputs) Define(input.tensor);
  }

  // `kept` names the tensors that are needed after `nodes`.
  absl::StatusOr<std::vector<Node>> Run(std::vector<Node> nodes,
                                        const Names& kept) {
    for (Node& node : nodes) ABSL_RETURN_IF_ERROR(Prepare(node));
    const std::vector<std::vector<size_t>> groups =
        GroupNodes(nodes, tensors_, kept, gpu_);

    Names leaving = kept;
    for (const std::vector<size_t>& group : groups) {
      Names inside;
      for (const size_t i : group) {
        for (const std::string& name : nodes[i].operands()) {
          if (!inside.contains(name)) leaving.insert(name);
        }
        for (const Tensor& result : nodes[i].results())
          inside.insert(result.name);
      }
    }
    // Constants come first, since groups move without regard to them.
    std::vector<Node> fused;
    for (const Node& node : nodes) {
      if (std::holds_alternative<ConstantNode>(node.op)) fused.push_back(node);
    }
    for (const std::vector<size_t>& group : groups) {
      Node& first = nodes[group.front()];
      if (std::holds_alternative<Stage>(first.op)) {
        AddTask(nodes, group, leaving, fused);
      } else if (!std::holds_alternative<ConstantNode>(first.op)) {
        fused.push_back(std::move(first));
      }
    }
    return fused;
  }

 private:
  void Define(const Tensor& tensor) { tensors_[tensor.name] = {tensor, {}}; }

  absl::Status Prepare(Node& node) {
    for (const Tensor& result : node.results()) Define(result);
    if (const auto* constant = std::get_if<ConstantNode>(&node.op)) {
      tensors_[constant->result].constant = constant->values;
    } else if (const auto* view = std::get_if<ViewNode>(&node.op)) {
      if (view->IsReshape()) return absl::OkStatus();
      node.op = AsStage(*view);
    } else if (auto* call = std::get_if<ExternNode>(&node.op)) {
      call->body.clear();
    } else if (auto* loop = std::get_if<LoopNode>(&node.op)) {
      Names kept;
      for (const LoopNode::Carry& carry : loop->carries) {
        Define(carry.current);
        kept.insert(carry.next);
      }
      for (const LoopNode::Stack& stack : loop->stacks)
        kept.insert(stack.element);
      ABSL_ASSIGN_OR_RETURN(loop->body, Run(std::move(loop->body), kept));
    } else if (const auto* op = std::get_if<SymbolicNode>(&node.op)) {
      return absl::FailedPreconditionError(absl::StrCat(
          node.where, ": error: `", op->op,
          "` is a symbolic op with no computation; the `legalize` pass must "
          "replace it before it is lowered"));
    }
    return absl::OkStatus();
  }

  void AddTask(const std::vector<Node>& nodes, const std::vector<size_t>& group,
               const Names& leaving, std::vector<Node>& fused) const {
    std::vector<TaskInput> inputs;
    std::vector<Stage> stages;
    std::vector<std::string> outputs;
    std::string where;
    for (const size_t i : group) {
      stages.push_back(std::get<Stage>(nodes[i].op));
      if (stages.back().rule == kOwnTask) stages.back().rule.clear();
      for (const std::string& name : nodes[i].operands()) {
        inputs.push_back(tensors_.at(name));
      }
      for (const std::string& name : stages.back().results) {
        if (!leaving.contains(name)) continue;
        if (outputs.empty()) where = nodes[i].where;
        outputs.push_back(name);
      }
    }
    if (outputs.empty()) return;
    fused.push_back({MakeTask(absl::StrCat(name_, "/", outputs.front()), inputs,
                              stages, outputs),
                     where});
  }

  std::string name_;
  bool gpu_;
  TensorTable tensors_;
};

}  // namespace

absl::StatusOr<Function> Fuse(const Function& function, bool gpu) {
  Function fused = FoldViews(function);
  Names kept;
  for (const Argument& output : fused.outputs) kept.insert(output.tensor.name);
  for (const Update& update : fused.updates) kept.insert(update.tensor);
  ABSL_ASSIGN_OR_RETURN(fused.nodes,
                        Fuser(fused, gpu).Run(std::move(fused.nodes), kept));
  return fused;
}

}  // namespace kiln
