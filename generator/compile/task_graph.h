#ifndef KILN_GENERATOR_COMPILE_TASK_GRAPH_H_
#define KILN_GENERATOR_COMPILE_TASK_GRAPH_H_

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "generator/passes/optimize.h"
#include "ir/graph.h"
#include "ir/task.h"

namespace kiln {

// A function after the graph passes and fusion.
struct TaskGraph {
  Function function;
  // With `allow_extern`: the fused body of each extern that has one, by the
  // name of the extern's first result. Its inputs are named as the extern's.
  std::map<std::string, Function> extern_bodies = {};

  // Every task that can be scheduled, in order, those of bodies too.
  std::vector<const Task*> tasks() const;
};

// Compiling, tuning and reporting all get their tasks from here.
absl::StatusOr<TaskGraph> FormTasks(const Function& function,
                                    const OptimizeOptions& options);

// Calls `visit` for each node in order, and for the nodes inside loops.
void VisitNodes(const std::vector<Node>& nodes,
                absl::FunctionRef<void(const Node&)> visit);

// A fused function that runs `task` alone. It takes the inputs that are not
// constants. An output that `in_place` maps to an input, as in LowerOptions,
// updates that input instead; the updates are in the inputs' order.
Function FunctionOfTask(
    Task task, const std::map<std::string, std::string>& in_place = {});

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_TASK_GRAPH_H_
