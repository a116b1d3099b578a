#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <ostream>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/cli/samples.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"
#include "generator/database/database.h"
#include "generator/database/record.h"
#include "generator/files/files.h"
#include "generator/run/timing.h"
#include "generator/schedules/schedule_file.h"
#include "generator/tune/task_tuner.h"
#include "generator/tune/tuner.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr double kDefaultSeconds = 30;
constexpr size_t kProgressWidth = 79;
constexpr char kLogHeading[] =
    "elapsed\ttask\ttarget\tkept\ttime\tparent\tpromise\tchange\tsteps\n";

// The file for each target's records.
using Destinations = std::map<std::string, std::string>;

absl::StatusOr<Destinations> FindDestinations(const Flags& flags) {
  const std::vector<std::string>& databases = flags.job.databases;
  if (databases.empty() && flags.out.empty()) {
    return absl::InvalidArgumentError(
        "`kiln tune` needs --database=FILE or --out=FOLDER");
  }
  Destinations paths;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Target> targets,
                        Target::ParseAll(flags.job.targets));
  for (const Target& target : targets) {
    const std::string name(target.name());
    paths[name] = flags.out.empty()
                      ? databases.back()
                      : (fs::path(flags.out) / (name + ".jsonl")).string();
    for (const std::string& path : databases) {
      if (fs::path(path).stem() == name) paths[name] = path;
    }
  }
  return paths;
}

std::string LogLine(const Timing& timing, absl::Duration elapsed) {
  const auto& [task, target, trial, cost, kept] = timing;
  const std::string steps = absl::StrJoin(
      WithAliases(task, trial.steps), "; ",
      [](std::string* out, const Step& step) { *out += ToString(step); });
  return absl::StrFormat("%.2f\t%s\t%s\t%d\t%.4f\t%.4f\t%.4f\t%s\t%s\n",
                         absl::ToDoubleSeconds(elapsed),
                         absl::Utf8SafeCEscape(task.name), target.name(), kept,
                         cost, trial.parent_cost, trial.promise,
                         WithAliases(task, trial.change), steps);
}

// Stores the records that other runs found, as a search here would.
absl::Status Import(const Invocation& invocation,
                    const Destinations& destinations) {
  Database found;
  for (const std::string& path : invocation.flags.imported_records) {
    ABSL_ASSIGN_OR_RETURN(const Database part, Database::Read(path));
    for (const Record* record : part.records()) found.Merge(*record);
  }
  std::map<std::string, std::vector<const Record*>> files;
  for (const Record* record : found.records()) {
    const auto path = destinations.find(record->target);
    if (path == destinations.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          record->where, ": error: no --target is ", record->target));
    }
    files[path->second].push_back(found.Find(record->target, record->key));
  }
  for (const auto& [path, records] : files) {
    ABSL_RETURN_IF_ERROR(Database::Update(path, [&](Database& database) {
      for (const Record* record : records) database.Replace(*record);
    }));
    invocation.out << "wrote " << path << "\n";
  }
  return absl::OkStatus();
}

void PrintRow(std::ostream& out, int width, const TunedTask& row) {
  const bool timed = row.after > 0;
  out << absl::StrFormat(
      "%-*s  %-15s %4s %10s %10s %8s %8d%s%s\n", width, row.name, row.target,
      row.uses > 0 ? absl::StrCat(row.uses) : "",
      timed ? FormatSeconds(row.before) : "-",
      timed ? FormatSeconds(row.after) : "-",
      timed ? absl::StrFormat("%.2fx", row.before / row.after) : "-",
      row.measured, row.note.empty() ? "" : "  ",
      (row.failed ? "FAILED: " : "") + row.note);
}

void PrintReport(std::ostream& out, const TuneReport& report) {
  int width = 5;
  std::map<std::string, TunedTask> totals;
  for (const TunedTask& row : report.tasks) {
    width = std::max(width, static_cast<int>(row.name.size()));
    TunedTask& total =
        totals.try_emplace(row.target, "total", row.target, 0).first->second;
    total.before += row.before * static_cast<double>(row.uses);
    total.after += row.after * static_cast<double>(row.uses);
    total.measured += row.measured;
  }
  out << absl::StrFormat("%-*s  %-15s %4s %10s %10s %8s %8s\n", width, "task",
                         "target", "uses", "before", "after", "speed-up",
                         "measured");
  for (const TunedTask& row : report.tasks) PrintRow(out, width, row);
  for (const auto& [target, total] : totals) PrintRow(out, width, total);
  for (const std::string& target : report.skipped_targets) {
    out << target << ": SKIPPED: the measuring machine cannot run it\n";
  }
  out << "failed candidates:" << (report.failures.empty() ? " none\n" : "\n");
  for (const auto& [reason, failures] : report.failures) {
    out << "  " << failures.count << " " << reason << ", such as "
        << failures.example << "\n";
  }
  if (report.interrupted) out << "interrupted; what was found is saved\n";
}

absl::StatusOr<TuneOptions> OptionsFrom(const Flags& flags, absl::Time start) {
  TuneOptions options;
  options.deadline =
      start + absl::Seconds(flags.seconds.value_or(kDefaultSeconds));
  if (!flags.task.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.tasks, Pattern::Create(flags.task),
                          _.SetPrepend() << "--task: ");
  }
  options.shard = flags.shard;
  options.shards = flags.shards;
  options.sizes = flags.sizes;
  options.runner = flags.runner;
  options.threads = flags.threads.value_or(0);
  options.tools = flags.library.tools;
  return options;
}

// A search would be wasted if what it finds could not be kept.
absl::Status CheckOutputs(const Invocation& invocation,
                          const Destinations& destinations) {
  const std::string& log = invocation.flags.log;
  std::error_code ignored;
  for (const auto& [target, path] : destinations) {
    ABSL_RETURN_IF_ERROR(CheckWritable(path));
    if (!log.empty() &&
        fs::weakly_canonical(fs::absolute(log, ignored), ignored) ==
            fs::weakly_canonical(fs::absolute(path, ignored), ignored)) {
      return absl::InvalidArgumentError(absl::StrCat(
          log, ": error: it cannot hold both the log and the records"));
    }
  }
  return log.empty() ? absl::OkStatus() : invocation.CheckOutput(log);
}

// The files that tuning writes are read last, and need not exist yet.
absl::StatusOr<Job> OpenForTuning(Invocation invocation,
                                  const Destinations& destinations) {
  std::vector<std::string>& databases = invocation.flags.job.databases;
  for (const auto& [target, path] : destinations) {
    std::erase(databases, path);
    if (std::error_code error; fs::exists(path, error)) {
      databases.push_back(path);
    }
  }
  invocation.flags.require_records = false;
  ABSL_ASSIGN_OR_RETURN(Job job, invocation.OpenJob());
  ABSL_RETURN_IF_ERROR(CheckSizes(invocation.flags.sizes, job.functions));
  return job;
}

// Fails if the flags left the search with nothing to do.
absl::Status CheckSearched(const Flags& flags, const Job& job,
                           const TuneReport& report) {
  if (report.skipped_targets.size() == job.targets.size()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the measuring machine cannot run ",
                     absl::StrJoin(report.skipped_targets, " or "),
                     "; --runner measures on another"));
  }
  if (report.tasks.empty() && !flags.task.empty() && flags.shards == 1) {
    return absl::InvalidArgumentError("--task matches no task");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TuneCommand(const Invocation& invocation) {
  const Flags& flags = invocation.flags;
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(TuneOptions options, OptionsFrom(flags, start));
  ABSL_ASSIGN_OR_RETURN(const Destinations destinations,
                        FindDestinations(flags));
  if (!flags.imported_records.empty()) return Import(invocation, destinations);
  ABSL_RETURN_IF_ERROR(CheckOutputs(invocation, destinations));
  ABSL_ASSIGN_OR_RETURN(Job job, OpenForTuning(invocation, destinations));

  std::set<std::string> seen;
  for (const Target& target : job.targets) {
    for (const Record* record : job.scheduler.RecordsFor(target)) {
      seen.insert(ToJson(*record));
    }
  }
  std::set<std::string> written;
  options.save = [&](const Record& record) {
    const std::string& path = destinations.at(record.target);
    written.insert(path);
    seen.insert(ToJson(record));
    return Database::Update(
        path, [&](Database& database) { database.Supersede(record, seen); });
  };
  std::string log = kLogHeading;
  if (!flags.log.empty()) {
    options.log = [&](const Timing& timing) {
      log += LogLine(timing, absl::Now() - start);
    };
  }
  if (isatty(STDERR_FILENO) != 0) {
    options.progress = [&](const std::string& line) {
      invocation.err << "\r\x1b[K" << line.substr(0, kProgressWidth);
    };
  }
  const absl::StatusOr<TuneReport> report = Tune(job, options);
  options.progress("");
  ABSL_RETURN_IF_ERROR(report.status());
  ABSL_RETURN_IF_ERROR(CheckSearched(flags, job, *report));
  PrintReport(invocation.out, *report);
  for (const std::string& path : written) {
    const bool listed = std::ranges::count(flags.job.databases, path) > 0;
    invocation.out << "wrote " << path
                   << (listed ? "\n" : "; list it in `databases` to use it\n");
  }
  if (!flags.log.empty()) ABSL_RETURN_IF_ERROR(WriteFiles({{flags.log, log}}));
  if (std::ranges::none_of(report->tasks, &TunedTask::failed)) {
    return absl::OkStatus();
  }
  return absl::InternalError("some tasks could not be tuned");
}

}  // namespace kiln
