#ifndef KILN_GENERATOR_COMPILE_SCHEDULER_H_
#define KILN_GENERATOR_COMPILE_SCHEDULER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/compile/target.h"
#include "generator/database/database.h"
#include "generator/database/record.h"
#include "generator/schedules/schedule_file.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"

namespace kiln {

// A task's schedule, and where it came from.
struct Choice {
  enum class Source : uint8_t { kRecord, kFixed, kDefault };

  Schedule steps;
  Source source = Source::kDefault;
  bool pinned = false;
  const Record* record = nullptr;  // if that is the source
  std::string key;
  std::string where;  // of the record, the schedule or the first rule
  std::string note;   // anything else that the user should know
};

// "record", "fixed" or "default".
std::string_view Name(Choice::Source source);

// Chooses schedules: a pinned one, else a record, else a fixed schedule, else
// the user's rules for the task's stages, else the default. It remembers what
// it was asked, to report what went unused.
class Scheduler {
 public:
  // Chooses defaults.
  Scheduler() = default;
  // Later databases beat earlier ones; earlier schedules beat later ones.
  static absl::StatusOr<Scheduler> Create(
      const std::vector<std::string>& database_paths,
      const std::vector<std::string>& schedule_paths);
  void AddDatabase(std::string path, Database database);
  void AddSchedules(std::vector<ScheduleEntry> entries);

  Choice Choose(const Task& task, const Target& target);
  // The record for `task`; else one for a task that differs only in its
  // numbers, if its steps apply; else null.
  const Record* FindRecord(const Task& task, const Target& target);
  // What the user's rules allow for `task`; nullopt if none applies.
  std::optional<DecisionSpace> RuleSpace(const Task& task,
                                         const Target& target) const;
  // Every record that serves `target`, whatever its task.
  std::vector<const Record*> RecordsFor(const Target& target) const;

  // The rest are for when every task has been chosen for each of `targets`.

  // Fails if a pinned schedule for one of the targets matched no task.
  absl::Status CheckPins(std::span<const Target> targets) const;
  // Fails unless some target has a database, and each such target has a record
  // for every task that is not pinned. The message quotes `tune_command`.
  using TuneCommandFor = absl::FunctionRef<std::string(
      const Target& target, const std::string& database)>;
  absl::Status RequireRecords(std::span<const Target> targets,
                              TuneCommandFor tune_command) const;
  // A line for each schedule, rule, record or `@schedule_rule` that had no
  // effect.
  std::vector<std::string> Warnings(std::span<const Target> targets) const;

 private:
  struct Entry : ScheduleEntry {
    bool used = false;
    std::string shadow = {};  // why it lost a task that it matched
  };
  struct DatabaseFile {
    std::string path;
    Database records;
    // By target and by WithoutNumbers of their text. Empty until needed.
    std::map<std::pair<std::string, std::string>, const Record*> alike = {};
  };

  std::vector<Entry*> FindSchedules(const Task& task, const Target& target);
  int FindRule(const Task& task, const Stage& stage,
               const Target& target) const;
  void ChooseByRules(const Task& task, const Target& target, Choice& choice);
  std::string DatabaseOf(const Target& target) const;

  std::vector<DatabaseFile> databases_;
  std::vector<Entry> entries_;

  // By target, key and the rule that each stage names.
  std::map<std::tuple<std::string_view, std::string, std::vector<std::string>>,
           Schedule>
      defaults_;
  // Targets and keys.
  std::set<std::pair<std::string_view, std::string>> asked_;
  // By target: the names of the tasks with neither a record nor a pin.
  std::map<std::string_view, std::set<std::string>> uncovered_;
  std::set<std::string> noticed_;  // warnings that arose while choosing
};

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_SCHEDULER_H_
