#include "generator/compile/task_graph.h"

#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/fusion/fuse.h"
#include "generator/passes/optimize.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "ir/task.h"

namespace kiln {
namespace {

// The bodies of the externs in `outer`, each as a function of its own, so that
// its tasks do not depend on whether its neighbours are called or compiled.
std::map<std::string, Function> ExternBodies(const Function& outer) {
  std::map<std::string, Function> bodies;
  std::map<std::string, const Node*> constants;
  VisitNodes(outer.nodes, [&](const Node& node) {
    if (const auto* constant = std::get_if<ConstantNode>(&node.op)) {
      constants[constant->result] = &node;
    }
    const auto* call = std::get_if<ExternNode>(&node.op);
    if (call == nullptr || call->body.empty()) return;
    Function& body = bodies[call->results.front().name];
    body.name = outer.name;
    body.sizes = outer.sizes;
    body.where = node.where;
    std::set<std::string> seen;
    for (const Tensor& input : call->inputs) {
      if (!seen.insert(input.name).second) continue;
      if (constants.contains(input.name)) {
        body.nodes.push_back(*constants[input.name]);
      } else {
        body.inputs.push_back({input.name, input});
      }
    }
    body.nodes.insert(body.nodes.end(), call->body.begin(), call->body.end());
    for (const Tensor& result : call->results) {
      body.outputs.push_back({result.name, result});
    }
  });
  return bodies;
}

}  // namespace

std::vector<const Task*> TaskGraph::tasks() const {
  std::vector<const Task*> tasks;
  const auto add = [&](const Node& node) {
    if (const auto* task = std::get_if<Task>(&node.op)) tasks.push_back(task);
  };
  VisitNodes(function.nodes, [&](const Node& node) {
    add(node);
    if (const auto* call = std::get_if<ExternNode>(&node.op)) {
      const auto body = extern_bodies.find(call->results.front().name);
      if (body != extern_bodies.end()) VisitNodes(body->second.nodes, add);
    }
  });
  return tasks;
}

absl::StatusOr<TaskGraph> FormTasks(const Function& function,
                                    const OptimizeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Function optimized,
                        Optimize(function, {.gpu = options.gpu}));
  TaskGraph graph;
  ABSL_ASSIGN_OR_RETURN(graph.function, Fuse(optimized, options.gpu));
  if (!options.allow_extern) return graph;
  for (auto& [name, body] : ExternBodies(optimized)) {
    ABSL_ASSIGN_OR_RETURN(body, Optimize(std::move(body), options));
    ABSL_ASSIGN_OR_RETURN(graph.extern_bodies[name], Fuse(body, options.gpu));
  }
  return graph;
}

void VisitNodes(const std::vector<Node>& nodes,
                absl::FunctionRef<void(const Node&)> visit) {
  for (const Node& node : nodes) {
    visit(node);
    if (const auto* loop = std::get_if<LoopNode>(&node.op)) {
      VisitNodes(loop->body, visit);
    }
  }
}

Function FunctionOfTask(Task task,
                        const std::map<std::string, std::string>& in_place) {
  Function function;
  function.name = task.name;
  function.sizes = task.outer_sizes = task.sizes;
  const auto outer = [&](const Tensor& tensor) {
    const std::string& name = task.outer_tensors.at(tensor.name);
    return Argument{name, {name, tensor.type, tensor.shape}};
  };
  for (const TaskInput& input : task.inputs) {
    if (input.constant) continue;
    for (const auto& [output, old] : in_place) {
      if (old != input.tensor.name) continue;
      function.updates.push_back({static_cast<int>(function.inputs.size()),
                                  task.outer_tensors.at(output)});
    }
    function.inputs.push_back(outer(input.tensor));
  }
  for (const Tensor& output : task.outputs) {
    if (in_place.contains(output.name)) continue;
    function.outputs.push_back(outer(output));
  }
  function.nodes.push_back({std::move(task)});
  return function;
}

}  // namespace kiln
