#ifndef KILN_GENERATOR_TUNE_TUNER_H_
#define KILN_GENERATOR_TUNE_TUNER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "generator/compile/job.h"
#include "generator/database/record.h"
#include "generator/schedules/schedule_file.h"
#include "generator/tune/builders.h"
#include "generator/tune/task_tuner.h"
#include "targets/cuda/assembler.h"

namespace kiln {

struct TuneOptions {
  absl::Time deadline;
  // Called with each task's record, and again whenever it improves.
  std::function<absl::Status(const Record&)> save;
  std::function<void(const std::string&)> progress = [](const std::string&) {};
  std::function<void(const Timing&)> log = [](const Timing&) {};

  Pattern tasks = {};
  int shard = 0;
  int shards = 1;
  // Run-time sizes to measure at, by name; the others are at their bounds.
  std::map<std::string, int64_t> sizes = {};
  // As for Measurer.
  std::string runner = {};
  int threads = 0;
  cuda::Tools tools = {};

  // The builder defaults to the compiler, and `patience` is as in Workshop.
  BinaryBuilder build = nullptr;
  absl::Duration patience = absl::Seconds(3);
};

struct TunedTask {
  std::string name;
  std::string target;
  int64_t uses = 0;  // calls of tasks with its key
  // For one call; 0 if it was not measured.
  double before = 0;
  double after = 0;
  int measured = 0;
  std::string note = {};
  bool failed = false;
};

struct TuneReport {
  std::vector<TunedTask> tasks;
  std::vector<std::string> skipped_targets;  // the worker cannot run them
  std::map<std::string, Failures> failures;  // by reason
  bool interrupted = false;
};

// Tunes the job's tasks for each of its targets that the worker runs, until the
// deadline, SIGINT or SIGTERM, or the end of the search. Time goes where the
// most gain is expected. Every task that is not pinned ends with a record: one
// that there was no time to measure keeps the schedule in force.
//
// It forks, so this process must not have used a GPU.
absl::StatusOr<TuneReport> Tune(Job& job, const TuneOptions& options);

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_TUNER_H_
