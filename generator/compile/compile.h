#ifndef KILN_GENERATOR_COMPILE_COMPILE_H_
#define KILN_GENERATOR_COMPILE_COMPILE_H_

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/compile/build_program.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "generator/emit/library.h"
#include "ir/graph.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/program.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// Target::Lower, but a refusal also says whose schedule it was and what to do.
absl::StatusOr<Kernel> LowerChoice(const Task& task, const Choice& choice,
                                   const Target& target,
                                   const LowerOptions& options = {});

// Schedules and lowers every task. An extern's body replaces its call if a
// record or a fixed schedule exists for one of the body's tasks.
absl::StatusOr<Program> Compile(const TaskGraph& graph, const Target& target,
                                Scheduler& scheduler,
                                int max_threads = kDefaultMaxThreads);

// The whole pipeline for a front end's function, with default schedules.
absl::StatusOr<Program> Compile(const Function& function, const Target& target);

// What Compile asks of the lowering of each of the function's own tasks.
absl::StatusOr<std::map<const Task*, LowerOptions>> LowerOptionsOf(
    const TaskGraph& graph, const Target& target);

// The program for FunctionOfTask(task, options.in_place) under one schedule.
absl::StatusOr<Program> CompileTask(const Task& task, const Schedule& steps,
                                    const Target& target,
                                    int max_threads = kDefaultMaxThreads,
                                    const LowerOptions& options = {});

// What Compile runs, in order, as the manifest lists it.
std::vector<TaskInfo> DescribeTasks(const TaskGraph& graph,
                                    const Target& target, Scheduler& scheduler);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_COMPILE_H_
