#ifndef KILN_GENERATOR_REPORT_DESCRIBE_H_
#define KILN_GENERATOR_REPORT_DESCRIBE_H_

#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "generator/report/report.h"
#include "ir/program.h"
#include "ir/visit.h"

namespace kiln {

// All but the times and the command. `program` was compiled from `graph` by
// `scheduler`.
FunctionReport Describe(const TaskGraph& graph, const Program& program,
                        const Target& target, Scheduler& scheduler,
                        const Substitution& sizes);

}  // namespace kiln

#endif  // KILN_GENERATOR_REPORT_DESCRIBE_H_
