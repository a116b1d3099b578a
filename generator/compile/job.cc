#include "generator/compile/job.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/compile/compile.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/sources.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/task.h"

namespace kiln {

absl::StatusOr<Job> Job::Open(const JobOptions& options) {
  Job job;
  job.max_threads = options.max_threads;
  job.external_weights = options.sources.options.external_weights;
  ABSL_ASSIGN_OR_RETURN(job.targets, Target::ParseAll(options.targets));
  // The layout of the weights must not depend on the order of the flags.
  if (job.external_weights) std::ranges::sort(job.targets, {}, &Target::name);
  ABSL_ASSIGN_OR_RETURN(
      job.scheduler, Scheduler::Create(options.databases, options.schedules));
  ABSL_ASSIGN_OR_RETURN(job.functions, ReadSources(options.sources));
  for (const Function& function : job.functions) {
    for (const Target& target : job.targets) {
      const std::pair key(function.name, target.gpu());
      if (job.graphs.contains(key)) continue;
      ABSL_ASSIGN_OR_RETURN(
          job.graphs[key],
          FormTasks(function, {.gpu = target.gpu(),
                               .allow_extern = options.allow_extern}));
    }
  }
  return job;
}

std::vector<const Task*> Job::tasks(const Target& target) const {
  std::vector<const Task*> tasks;
  for (const Function& function : functions) {
    std::ranges::copy(graph(function, target).tasks(),
                      std::back_inserter(tasks));
  }
  return tasks;
}

absl::StatusOr<Program> Job::Compile(const Function& function,
                                     const Target& target) {
  return kiln::Compile(graph(function, target), target, scheduler, max_threads);
}

}  // namespace kiln
