#ifndef KILN_GENERATOR_COMPILE_JOB_H_
#define KILN_GENERATOR_COMPILE_JOB_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/compile/build_program.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/sources.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/task.h"

namespace kiln {

// The flags that every command shares.
struct JobOptions {
  Sources sources;
  std::vector<std::string> targets = {};  // none means "host"
  std::vector<std::string> databases = {};
  std::vector<std::string> schedules = {};
  bool allow_extern = false;
  int max_threads = kDefaultMaxThreads;
};

// A library's inputs, read and formed into tasks.
struct Job {
  static absl::StatusOr<Job> Open(const JobOptions& options);

  const TaskGraph& graph(const Function& function, const Target& target) const {
    return graphs.at({function.name, target.gpu()});
  }
  // Every function's tasks, in order.
  std::vector<const Task*> tasks(const Target& target) const;
  absl::StatusOr<Program> Compile(const Function& function,
                                  const Target& target);

  std::vector<Function> functions;  // as the front ends made them
  std::vector<Target> targets;      // no two alike
  Scheduler scheduler;
  int max_threads = kDefaultMaxThreads;
  bool external_weights = false;
  std::map<std::pair<std::string, bool>, TaskGraph> graphs;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_JOB_H_
