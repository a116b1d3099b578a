#ifndef KILN_GENERATOR_REPORT_TASK_LIST_H_
#define KILN_GENERATOR_REPORT_TASK_LIST_H_

// The report's lists of tasks. Task i has the id `<anchor>-<i>`.

#include <string>
#include <string_view>

#include "generator/report/report.h"

namespace kiln {

// The graph: a row for each task, in order, which opens to show its stages, its
// schedule and its loops.
std::string TaskList(const FunctionReport& function, std::string_view anchor);

// The few tasks that take longest, and those that are furthest below the roof.
// Empty if the function was not timed, or its whole list is seen at a glance.
std::string Rankings(const FunctionReport& function, std::string_view anchor);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_TASK_LIST_H_
