#ifndef KILN_IR_TASK_H_
#define KILN_IR_TASK_H_

#include <map>
#include <string>
#include <vector>

#include "ir/array.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

struct TaskInput {
  Tensor tensor;
  Array constant;  // empty unless the values are known at build time
};

// The most that may be fused: a small DAG of stages, scheduled as one.
//
// Everything in it has a positional name. Tensors are %0, %1 and so on, inputs
// first; a stage's variables are i0, i1... and r0, r1...; sizes are n0, n1....
// So two tasks that differ only in names and weight values have equal `stages`.
struct Task {
  std::string name;  // <func>/<its first result>
  std::vector<TaskInput> inputs;
  std::vector<Stage> stages;  // producers first
  std::vector<Tensor> outputs;
  std::vector<Expr> sizes;

  // What the function around the task calls each tensor, and each of `sizes`.
  // The latter may be the variable of a loop node.
  std::map<std::string, std::string> outer_tensors;
  std::vector<Expr> outer_sizes;
  // Users' names for tensors and loops: "%2" is "y", and "%2.i0" is "y.i".
  std::map<std::string, std::string> aliases;
};

// Makes a task of `stages`, which use the function's names. `inputs` holds at
// least the tensors that they read and do not compute.
Task MakeTask(std::string name, const std::vector<TaskInput>& inputs,
              const std::vector<Stage>& stages,
              const std::vector<std::string>& outputs);

// The task's meaning and shapes, blind to names and to weight values. A
// record's key is a hash of this text.
std::string CanonicalText(const Task& task);

// `text` with each positional tensor or loop name replaced by its alias.
std::string WithAliases(const Task& task, const std::string& text);

}  // namespace kiln

#endif  // KILN_IR_TASK_H_
