#include "ir/reference/stages.h"

#include <string>
#include <variant>

#include "ir/views.h"
#include "ir/visit.h"

namespace kiln::reference {
namespace {

Stage WithOuterNames(const Stage& stage, const Task& task) {
  const auto outer = [&](const std::string& name) {
    const auto it = task.outer_tensors.find(name);
    return it == task.outer_tensors.end() ? task.name + name : it->second;
  };
  Stage renamed = stage.Map([&](Expr root) {
    return Rewrite(root, [&](Expr e) {
      return e.Is(Op::kRead) ? Read(outer(e.name()), e.type(), e.args()) : e;
    });
  });
  for (std::string& result : renamed.results) result = outer(result);
  return renamed;
}

void Append(const std::vector<Node>& nodes, std::vector<Stage>& stages) {
  for (const Node& node : nodes) {
    if (const auto* stage = std::get_if<Stage>(&node.op)) {
      stages.push_back(*stage);
    } else if (const auto* view = std::get_if<ViewNode>(&node.op)) {
      stages.push_back(AsStage(*view));
    } else if (const auto* call = std::get_if<ExternNode>(&node.op)) {
      Append(call->body, stages);
    } else if (const auto* loop = std::get_if<LoopNode>(&node.op)) {
      const auto copy = [&](const std::string& to, const std::string& from,
                            DType type) {
        stages.push_back({.results = {to}, .values = {Read(from, type, {})}});
      };
      for (const auto& [current, initial, next, result] : loop->carries) {
        copy(current.name, initial, current.type);
      }
      Append(loop->body, stages);
      for (const auto& [current, initial, next, result] : loop->carries) {
        copy(result, next, current.type);
      }
      for (const auto& [element, result] : loop->stacks) {
        copy(result.name, element, result.type);
      }
    } else if (const auto* task = std::get_if<Task>(&node.op)) {
      for (const Stage& inner : task->stages) {
        stages.push_back(WithOuterNames(inner, *task));
      }
    }
  }
}

}  // namespace

std::vector<Stage> AllStages(const std::vector<Node>& nodes) {
  std::vector<Stage> stages;
  Append(nodes, stages);
  return stages;
}

}  // namespace kiln::reference
