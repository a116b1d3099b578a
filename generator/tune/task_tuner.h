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
#include "generator/tune/builders.h"
#include "generator/tune/measurer.h"
#include "generator/tune/search.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/lower/lower.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// The candidates that failed for one reason.
struct Failures {
  int count = 0;
  std::string example;
};

// A candidate that was timed.
struct Timing {
  const Task& task;
  const Target& target;
  const Trial& trial;
  double cost = 0;  // as in Search
  bool kept = false;
};

// What the tuners of all tasks share.
struct Workshop {
  const Scheduler& scheduler;
  Measurer measurer;
  Builders builders;
  // The least time that a compilation, and a call, get before they count as
  // hung. Slow tasks get more.
  absl::Duration patience;
  absl::Time deadline;
  std::function<void(const Timing&)> log;
  std::map<std::string, Failures> failures = {};
};

// How a task is called inside its function.
struct Surroundings {
  Substitution sizes = {};  // all of the task's
  int64_t other_bytes = 0;  // as in Workload
  LowerOptions lowering = {};
};

// Looks for the fastest schedule of one task on one target. Its errors are for
// what ends that search; a candidate that fails is only counted.
class TaskTuner {
 public:
  TaskTuner(Workshop& shop, const Task& task, const Target& target,
            Surroundings around);

  // Checks the default schedule against the reference and times `in_force`, or
  // the default if that fails. kUnimplemented means that the worker's CPU
  // cannot run the target. `resumed` says that an earlier search ended there.
  absl::Status Start(const Choice& in_force, bool resumed);
  // Measures a few more candidates. True if the best is now another.
  absl::StatusOr<bool> Advance();

  bool exhausted() const { return exhausted_; }
  int measured() const { return measured_; }
  const Schedule& best() const { return best_.trial.steps; }
  // For one call, taken side by side.
  double best_seconds() const { return best_.seconds; }
  double first_seconds() const { return first_.seconds; }

 private:
  struct Contender {
    Trial trial;
    std::shared_ptr<const Binary> binary = nullptr;  // null once it has failed
    double seconds = 0;
    absl::Status failure = absl::OkStatus();
  };

  std::vector<Contender> Build(std::vector<Trial> trials, absl::Duration limit,
                               absl::Time deadline);
  std::vector<Array> InTaskOrder(const std::vector<Array>& results) const;
  void Check(Contender& contender);
  double TakeTurn(Contender& contender, double budget);
  double Heat(const std::vector<Contender*>& field);
  bool Wins(Contender& challenger, double share);
  bool Displaces(Contender& challenger);
  bool TakesBack();
  void Fail(Contender& contender, const std::string& reason,
            const absl::Status& status);
  void FailCall(Contender& contender, const absl::Status& status);
  absl::Duration CallLimit() const;
  void PlanSearch();

  Workshop& shop_;
  const Task& task_;
  Target target_;
  Surroundings around_;
  Function alone_;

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
