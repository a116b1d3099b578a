#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "generator/cli/commands.h"
#include "generator/compile/compile.h"
#include "generator/compile/job.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/database/database.h"
#include "generator/database/record.h"
#include "generator/run/timing.h"
#include "ir/task.h"

namespace kiln {
namespace {

std::string CountRecords(size_t count) {
  return absl::StrCat(count, count == 1 ? " record" : " records");
}

// Indented, with the columns aligned.
std::string Table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    // The last column needs no padding.
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&table, "  %-*s", widths[i], row[i]);
    }
    table += "\n";
  }
  return table;
}

// The invocation's options, with each operand that is no source as a database.
absl::StatusOr<JobOptions> SortOperands(const Invocation& invocation) {
  JobOptions options = invocation.flags.job;
  for (const std::string& path : invocation.operands) {
    (path.ends_with(".kiln") || path.ends_with(".onnx") ? options.sources.paths
                                                        : options.databases)
        .push_back(path);
  }
  if (options.databases.empty()) {
    return absl::InvalidArgumentError("name a database with --database");
  }
  return options;
}

// What a library's sources make of the records in its databases.
class Audit {
 public:
  // Without --target, it covers every target that has a record.
  static absl::StatusOr<Audit> Create(JobOptions options) {
    if (options.targets.empty()) {
      std::set<std::string> names;
      for (const std::string& path : options.databases) {
        ABSL_ASSIGN_OR_RETURN(const Database database, Database::Read(path));
        for (const Record* record : database.records()) {
          names.insert(record->target);
        }
      }
      for (const std::string& name : names) {
        if (Target::Parse(name).ok()) options.targets.push_back(name);
      }
    }
    Audit audit;
    ABSL_ASSIGN_OR_RETURN(audit.job_, Job::Open(options));
    for (const Target& target : audit.job_.targets) {
      auto& tasks = audit.tasks_[std::string(target.name())];
      for (const Task* task : audit.job_.tasks(target)) {
        tasks.emplace(KeyOf(*task), task);
        if (const Record* record =
                audit.job_.scheduler.FindRecord(*task, target)) {
          tasks.emplace(record->key, task);
        }
      }
    }
    return audit;
  }

  // kNotFound if the record matches no task, and another error if its steps do
  // not apply. A record for a target that is not covered passes.
  absl::Status Check(const Record& record) const {
    const auto tasks = tasks_.find(record.target);
    if (tasks == tasks_.end()) return absl::OkStatus();
    const auto task = tasks->second.find(record.key);
    if (task == tasks->second.end()) {
      return absl::NotFoundError(absl::StrCat(record.where,
                                              ": warning: the record made for ",
                                              record.name, " matches no task"));
    }
    ABSL_ASSIGN_OR_RETURN(const Target target, Target::Parse(record.target));
    const Choice choice{.steps = record.steps,
                        .source = Choice::Source::kRecord,
                        .where = record.where};
    return LowerChoice(*task->second, choice, target).status();
  }

 private:
  Job job_;
  // By target, then key.
  std::map<std::string, std::map<std::string, const Task*>> tasks_;
};

}  // namespace

absl::Status DbListCommand(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobOptions options, SortOperands(invocation));
  for (const std::string& path : options.databases) {
    ABSL_ASSIGN_OR_RETURN(const Database database, Database::Read(path));
    const std::vector<const Record*> records = database.records();
    invocation.out << path << ": " << CountRecords(records.size()) << "\n";
    std::vector<std::vector<std::string>> rows = {{"task", "target", "key",
                                                   "steps", "time", "threads",
                                                   "machine", "in force"}};
    for (const Record* record : records) {
      const auto& time = record->measurement;
      rows.push_back(
          {record->name, record->target, record->key,
           absl::StrCat(record->steps.size()),
           time ? FormatSeconds(time->seconds) : "not measured",
           time ? absl::StrCat(time->threads) : "-", time ? time->machine : "-",
           database.Find(record->target, record->key) == record ? "yes"
                                                                : "no"});
    }
    if (!records.empty()) invocation.out << Table(rows);
  }
  return absl::OkStatus();
}

absl::Status DbVerifyCommand(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobOptions options, SortOperands(invocation));
  Audit audit;
  if (!options.sources.paths.empty()) {
    ABSL_ASSIGN_OR_RETURN(audit, Audit::Create(options));
  }
  std::vector<std::string> errors;
  for (const std::string& path : options.databases) {
    ABSL_ASSIGN_OR_RETURN(const Database database, Database::Read(path));
    size_t sound = 0;
    for (const Record* record : database.records()) {
      const absl::Status target = Target::Parse(record->target).status();
      const absl::Status status = audit.Check(*record);
      if (!target.ok()) {
        errors.push_back(
            absl::StrCat(record->where, ": error: ", target.message()));
      } else if (absl::IsNotFound(status)) {
        invocation.err << status.message() << "\n";
      } else if (!status.ok()) {
        errors.emplace_back(status.message());
      } else {
        ++sound;
      }
    }
    invocation.out << path << ": " << sound << " of "
                   << CountRecords(database.records().size()) << " ok\n";
  }
  if (errors.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrJoin(errors, "\n"));
}

absl::Status DbMergeCommand(const Invocation& invocation) {
  const std::string& out = invocation.flags.out;
  if (out.empty()) {
    return absl::InvalidArgumentError("`kiln db merge` needs --out");
  }
  ABSL_ASSIGN_OR_RETURN(const JobOptions options, SortOperands(invocation));
  std::vector<Database> parts;
  for (const std::string& path : options.databases) {
    ABSL_ASSIGN_OR_RETURN(parts.emplace_back(), Database::Read(path));
  }
  size_t count = 0;
  ABSL_RETURN_IF_ERROR(Database::Update(out, [&](Database& merged) {
    for (const Database& part : parts) {
      for (const Record* record : part.records()) merged.Merge(*record);
    }
    count = merged.records().size();
  }));
  invocation.out << out << ": " << CountRecords(count) << "\n";
  return absl::OkStatus();
}

absl::Status DbPruneCommand(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobOptions options, SortOperands(invocation));
  ABSL_ASSIGN_OR_RETURN(const Audit audit, Audit::Create(options));
  for (const std::string& path : options.databases) {
    std::string report;
    size_t count = 0;
    ABSL_RETURN_IF_ERROR(Database::Update(path, [&](Database& database) {
      database.EraseIf([&](const Record& record) {
        const absl::Status status = audit.Check(record);
        const bool known = Target::Parse(record.target).ok();
        if (status.ok() && (known || !options.targets.empty())) return false;
        ++count;
        absl::StrAppend(&report, "  ", record.target, "  ", record.name, "  ",
                        !known ? "is for no target that exists\n"
                        : absl::IsNotFound(status) ? "matches no task\n"
                                                   : "no longer applies\n");
        return true;
      });
    }));
    invocation.out << path << ": removed " << CountRecords(count) << "\n"
                   << report;
  }
  return absl::OkStatus();
}

absl::Status DbAddCommand(const Invocation& invocation) {
  JobOptions options = invocation.job_options();
  if (options.schedules.empty() || options.databases.size() != 1) {
    return absl::InvalidArgumentError(
        "`kiln db add` needs --schedules, and one --database");
  }
  // The records that are there now would shadow the schedules.
  const std::string path = std::exchange(options.databases, {}).front();
  ABSL_ASSIGN_OR_RETURN(Job job, Job::Open(options));
  ABSL_RETURN_IF_ERROR(invocation.Review(job));

  Database added;
  for (const Target& target : job.targets) {
    for (const Task* task : job.tasks(target)) {
      const Choice choice = job.scheduler.Choose(*task, target);
      if (choice.source != Choice::Source::kFixed ||
          added.Find(target.name(), choice.key) != nullptr) {
        continue;
      }
      ABSL_RETURN_IF_ERROR(LowerChoice(*task, choice, target).status());
      added.Replace(MakeRecord(*task, target.name(), choice.steps));
    }
  }
  const std::vector<const Record*> records = added.records();
  if (records.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "no schedule matches a task on ", job.targets.front().name(),
        "; --target names other targets"));
  }
  ABSL_RETURN_IF_ERROR(Database::Update(path, [&](Database& database) {
    for (const Record* record : records) database.Replace(*record);
  }));
  invocation.out << path << ": stored " << CountRecords(records.size()) << "\n";
  return absl::OkStatus();
}

}  // namespace kiln
