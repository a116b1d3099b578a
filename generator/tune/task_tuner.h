#ifndef KILN_GENERATOR_TUNE_TASK_TUNER_H_
#define KILN_GENERATOR_TUNE_TASK_TUNER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/tune/measurer.h"
#include "generator/tune/search.h"
#include "ir/array.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// Compiles a candidate. It runs in a child process, so it may crash or hang.
using BinaryBuilder = std::function<absl::StatusOr<Binary>(
    const Task&, const Schedule&, const Target&)>;

// The candidates that failed for one reason.
struct Failures {
  int count = 0;
  std::string example;
};

// What the tuners of all tasks share.
struct Workshop {
  const Scheduler& scheduler;
  Measurer measurer;
  BinaryBuilder build;
  size_t builders = 1;  // that may run at once
  // The least time that a compilation, and a call, get before they count as
  // hung. Slow tasks get more.
  absl::Duration patience;
  absl::Time deadline;
  std::map<std::string, Failures> failures = {};
};

// Looks for the fastest schedule of one task on one target. Its errors are for
// what ends that search; a candidate that fails is only counted.
class TaskTuner {
 public:
  // `sizes` gives all of the task's, and `other_bytes` is as in Workload.
  TaskTuner(Workshop& shop, const Task& task, const Target& target,
            Substitution sizes, int64_t other_bytes);

  // Checks the default schedule against the reference and times `in_force`, or
  // the default if that fails. kUnimplemented means that the worker's CPU
  // cannot run the target. `resumed` says that an earlier search ended there.
  absl::Status Start(const Schedule& in_force, bool resumed);
  // Measures a few more candidates. True if one of them is now the best.
  absl::StatusOr<bool> Advance();

  bool exhausted() const { return exhausted_; }
  int measured() const { return measured_; }
  const Schedule& best() const { return best_.steps; }
  // For one call, taken side by side.
  double best_seconds() const { return best_.seconds; }
  double first_seconds() const { return first_.seconds; }

 private:
  struct Contender {
    Schedule steps;
    std::shared_ptr<const Binary> binary = nullptr;  // null once it has failed
    double seconds = 0;
    absl::Status failure = absl::OkStatus();
  };

  std::vector<Contender> Build(const std::vector<Schedule>& schedules,
                               absl::Time deadline);
  void Check(Contender& contender);
  void Race(const std::vector<Contender*>& field, int rounds, int* wins);
  bool Displaces(Contender& challenger);
  void Fail(Contender& contender, const std::string& reason,
            const absl::Status& status);
  void FailCall(Contender& contender, const absl::Status& status);
  absl::Duration CallLimit() const;
  void PlanSearch();

  Workshop& shop_;
  const Task& task_;
  Target target_;
  Substitution sizes_;
  int64_t other_bytes_;

  std::vector<Array> inputs_;
  std::vector<Array> expected_;
  std::shared_ptr<const Workload> workload_;
  absl::Duration build_time_;
  Contender first_;
  Contender best_;
  double best_cost_ = 1;  // as a share of the first's time
  std::optional<Search> search_;
  std::set<size_t> objects_;  // hashes of those built so far
  bool resumed_ = false;
  bool exhausted_ = false;
  int measured_ = 0;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_TASK_TUNER_H_
