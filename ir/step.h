#ifndef KILN_IR_STEP_H_
#define KILN_IR_STEP_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "ir/task.h"

namespace kiln {

// A number, or a name: of a tensor ("%2", "packed"), a loop ("%2.i0", "io") or
// a keyword ("thread.x").
using Operand = std::variant<int64_t, std::string>;

// One line of a schedule: `results = action(operands)`.
struct Step {
  std::vector<std::string> results = {};
  std::string action;
  std::vector<Operand> operands = {};
  // The start of a diagnostic about it, such as "layers.schedule:3:3".
  std::string where = {};
};

// Steps use the task's positional names, and the names that earlier steps gave.
using Schedule = std::vector<Step>;

// "io, ii = split(%2.i0, 6)".
std::string ToString(const Step& step);
// Each step, and then a line break.
std::string ToString(const Schedule& schedule);

// Translate between positional names and the task's aliases. A name with no
// translation stays; a step's result that would hide an alias is renamed.
Schedule WithPositionalNames(const Task& task, Schedule schedule);
Schedule WithAliases(const Task& task, Schedule schedule);

// A schedule that the rules propose, and its estimated time.
struct Candidate {
  Schedule schedule;
  double cost = 0;
};

}  // namespace kiln

#endif  // KILN_IR_STEP_H_
