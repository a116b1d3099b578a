#include "generator/compile/scheduler.h"

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/compile/target.h"
#include "generator/database/database.h"
#include "generator/database/record.h"
#include "generator/files/files.h"
#include "generator/schedules/match.h"
#include "generator/schedules/schedule_file.h"
#include "ir/lower/lower.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"

namespace kiln {
namespace {

constexpr size_t kListedRecords = 5;

bool IsFor(const ScheduleEntry& entry, std::span<const Target> targets) {
  return absl::c_any_of(targets, [&](const Target& target) {
    return absl::c_any_of(target.lineage(), [&](std::string_view name) {
      return entry.target.Matches(name);
    });
  });
}

// Why an entry that matched nothing is worth reporting; else empty. One that is
// for a target of some other build is not.
std::string Mismatch(const ScheduleEntry& entry,
                     std::span<const Target> targets) {
  if (!IsFor(entry, Target::All())) return "names no target that exists";
  if (!IsFor(entry, targets)) return "";
  return entry.is_rule
             ? "applies to no stage; name it with `@schedule_rule`"
             : "matches no task; `kiln show --stage=tasks` lists them";
}

std::string Describe(const ScheduleEntry& entry) {
  return absl::StrCat(entry.pin ? "pinned " : "",
                      entry.is_rule ? "rule" : "schedule", " \"", entry.name,
                      "\" ");
}

std::string Shadowing(const Task& task, const Target& target,
                      const Choice& choice) {
  return absl::StrCat(
      "is shadowed for ", task.name, " on ", target.name(), " by the ",
      choice.source == Choice::Source::kRecord ? "record" : "schedule", " at ",
      choice.where);
}

// Whether the steps do what the stage's built-in rule asks. Those that only
// forbid something are always obeyed.
bool Obeys(const Schedule& steps, const Stage& stage) {
  if (stage.rule != "inline" && stage.rule != "winograd") return true;
  return absl::c_any_of(steps, [&](const Step& step) {
    return step.action == stage.rule &&
           (stage.rule == "winograd" ||
            step.operands[0] == Operand(stage.name()));
  });
}

}  // namespace

std::string_view Name(Choice::Source source) {
  constexpr std::string_view kNames[] = {"record", "fixed", "default"};
  return kNames[static_cast<int>(source)];
}

absl::StatusOr<Scheduler> Scheduler::Create(
    const std::vector<std::string>& database_paths,
    const std::vector<std::string>& schedule_paths) {
  Scheduler scheduler;
  for (const std::string& path : database_paths) {
    ABSL_ASSIGN_OR_RETURN(Database database, Database::Read(path));
    scheduler.AddDatabase(path, std::move(database));
  }
  for (const std::string& path : schedule_paths) {
    ABSL_ASSIGN_OR_RETURN(const std::string text,
                          ReadFile(path, kMaxSourceBytes));
    ABSL_ASSIGN_OR_RETURN(auto entries, ParseScheduleFile(path, text));
    scheduler.AddSchedules(std::move(entries));
  }
  return scheduler;
}

void Scheduler::AddDatabase(std::string path, Database database) {
  databases_.push_back({std::move(path), std::move(database)});
}

void Scheduler::AddSchedules(std::vector<ScheduleEntry> entries) {
  for (ScheduleEntry& entry : entries) entries_.push_back({std::move(entry)});
}

const Record* Scheduler::FindRecord(const Task& task, const Target& target) {
  if (databases_.empty()) return nullptr;
  const std::string text = CanonicalText(task);
  const std::string key = KeyOfText(text);
  for (const std::string_view name : target.lineage()) {
    for (const DatabaseFile& file : std::views::reverse(databases_)) {
      if (const Record* record = file.records.Find(name, key)) return record;
    }
  }
  const std::string outline = WithoutNumbers(text);
  for (const std::string_view name : target.lineage()) {
    for (DatabaseFile& file : std::views::reverse(databases_)) {
      if (file.alike.empty()) {
        for (const Record* record : file.records.records()) {
          file.alike.try_emplace({record->target, WithoutNumbers(record->text)},
                                 record);
        }
      }
      const auto it = file.alike.find({std::string(name), outline});
      if (it != file.alike.end() &&
          CheckSchedule(task, it->second->steps, target.gpu()).ok()) {
        return it->second;
      }
    }
  }
  return nullptr;
}

// Best first.
std::vector<Scheduler::Entry*> Scheduler::FindSchedules(const Task& task,
                                                        const Target& target) {
  std::vector<Entry*> found;
  for (const std::string_view name : target.lineage()) {
    for (Entry& entry : entries_) {
      if (!entry.is_rule && entry.target.Matches(name) &&
          entry.task.Matches(task.name) && ConditionHolds(entry, task)) {
        found.push_back(&entry);
      }
    }
  }
  absl::c_stable_partition(found, [](Entry* entry) { return entry->pin; });
  return found;
}

// A position in entries_, or -1.
int Scheduler::FindRule(const Task& task, const Stage& stage,
                        const Target& target) const {
  if (stage.rule.empty()) return -1;
  for (const std::string_view name : target.lineage()) {
    for (int i = 0; std::cmp_less(i, entries_.size()); ++i) {
      const Entry& entry = entries_[i];
      if (entry.is_rule && entry.name == stage.rule &&
          entry.target.Matches(name) && ConditionHolds(entry, task, &stage)) {
        return i;
      }
    }
  }
  return -1;
}

std::optional<DecisionSpace> Scheduler::RuleSpace(const Task& task,
                                                  const Target& target) const {
  std::vector<std::pair<const Entry*, const Stage*>> rules;
  Task others = task;
  for (size_t i = task.stages.size(); i-- > 0;) {
    if (const int rule = FindRule(task, task.stages[i], target); rule >= 0) {
      rules.emplace_back(&entries_[rule], &task.stages[i]);
      others.stages[i].rule = "none";
    }
  }
  if (rules.empty()) return std::nullopt;
  const auto after = [&](Schedule steps) {
    ScheduleSpace space{std::move(steps), {}};
    for (const auto& [rule, stage] : rules) space.AddRule(*rule, task, *stage);
    return space;
  };
  // The built-in rules serve the other stages, unless the user's claim them.
  ScheduleSpace space = after(target.Candidates(others, 1).front().schedule);
  if (rules.size() == task.stages.size() ||
      !CheckSchedule(task, space.steps, target.gpu()).ok()) {
    space = after({});
  }
  return DecisionSpace{{}, [space](Decisions& decisions) {
                         return Candidate{space.Write(decisions)};
                       }};
}

// Notes which rules the task's stages name, and fills in `choice` if it is
// still the default.
void Scheduler::ChooseByRules(const Task& task, const Target& target,
                              Choice& choice) {
  const bool open = choice.source == Choice::Source::kDefault;
  const auto note = [&](const auto&... words) {
    choice.note = absl::StrCat(words..., " on ", target.name(),
                               ", so the generic rules apply");
    noticed_.insert(
        absl::StrCat("kiln: warning: ", task.name, ": ", choice.note));
  };
  for (const Stage& stage : task.stages) {
    if (const int rule = FindRule(task, stage, target); rule >= 0) {
      entries_[rule].used = true;
      if (choice.where.empty()) choice.where = entries_[rule].where;
      // A record that came from tuning the rule is no surprise.
      if (choice.record != nullptr && !Follows(choice.steps, entries_[rule])) {
        noticed_.insert(absl::StrCat(entries_[rule].where,
                                     ": warning: ", Describe(entries_[rule]),
                                     Shadowing(task, target, choice)));
      }
    } else if (!stage.rule.empty() && !target.HasRule(stage.rule)) {
      note("there is no rule \"", stage.rule, "\" for `",
           WithAliases(task, stage.name()), "`");
    }
  }
  if (!open) return;
  if (const std::optional<DecisionSpace> space = RuleSpace(task, target)) {
    Decisions first;
    choice.source = Choice::Source::kFixed;
    choice.steps = space->write(first).schedule;
    return;
  }
  // A key is blind to the rules that stages name, but a default is not.
  std::vector<std::string> rules(task.stages.size());
  absl::c_transform(task.stages, rules.begin(), std::mem_fn(&Stage::rule));
  const auto [it, added] =
      defaults_.try_emplace({target.name(), choice.key, std::move(rules)});
  if (added) it->second = target.Candidates(task, 1).front().schedule;
  choice.steps = it->second;
  for (const Stage& stage : task.stages) {
    if (target.HasRule(stage.rule) && !Obeys(choice.steps, stage)) {
      note("the rule \"", stage.rule, "\" does not suit `",
           WithAliases(task, stage.name()), "`");
    }
  }
}

Choice Scheduler::Choose(const Task& task, const Target& target) {
  Choice choice;
  choice.key = KeyOf(task);
  for (const std::string_view name : target.lineage()) {
    asked_.emplace(name, choice.key);
  }
  const Record* record = FindRecord(task, target);
  if (record != nullptr) asked_.emplace(record->target, record->key);
  const std::vector<Entry*> schedules = FindSchedules(task, target);
  choice.pinned = !schedules.empty() && schedules.front()->pin;

  if (record != nullptr && !choice.pinned) {
    choice.source = Choice::Source::kRecord;
    choice.steps = record->steps;
    choice.where = record->where;
    choice.record = record;
  } else if (!schedules.empty()) {
    choice.source = Choice::Source::kFixed;
    choice.steps = WithPositionalNames(task, schedules.front()->steps);
    choice.where = schedules.front()->where;
    schedules.front()->used = true;
  }
  for (Entry* entry : schedules) {
    entry->shadow = Shadowing(task, target, choice);
    if (choice.source == Choice::Source::kRecord) {
      noticed_.insert(absl::StrCat(
          entry->where, ": warning: ", Describe(*entry), entry->shadow));
    }
  }
  if (record == nullptr && !choice.pinned) {
    uncovered_[target.name()].insert(task.name);
  }
  ChooseByRules(task, target, choice);
  return choice;
}

std::vector<const Record*> Scheduler::RecordsFor(const Target& target) const {
  std::vector<const Record*> records;
  const std::vector<std::string_view> lineage = target.lineage();
  for (const DatabaseFile& file : databases_) {
    for (const Record* record : file.records.records()) {
      if (absl::c_contains(lineage, record->target)) records.push_back(record);
    }
  }
  return records;
}

absl::Status Scheduler::CheckPins(std::span<const Target> targets) const {
  for (const Entry& entry : entries_) {
    if (!entry.pin || entry.used) continue;
    const std::string problem =
        entry.shadow.empty() ? Mismatch(entry, targets) : entry.shadow;
    if (!problem.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(entry.where, ": error: ", Describe(entry), problem));
    }
  }
  return absl::OkStatus();
}

// The last database that is named after the target or has a record for it.
std::string Scheduler::DatabaseOf(const Target& target) const {
  for (const std::string_view name : target.lineage()) {
    for (const auto& [path, records, alike] : std::views::reverse(databases_)) {
      if (std::filesystem::path(path).stem() == name ||
          absl::c_any_of(records.records(), [&](const Record* record) {
            return record->target == name;
          })) {
        return path;
      }
    }
  }
  return "";
}

absl::Status Scheduler::RequireRecords(std::span<const Target> targets,
                                       TuneCommandFor tune_command) const {
  const bool any = absl::c_any_of(targets, [&](const Target& target) {
    return !DatabaseOf(target).empty();
  });
  std::string message;
  for (const Target& target : targets) {
    std::string path = DatabaseOf(target);
    const auto tasks = uncovered_.find(target.name());
    if ((any && path.empty()) || tasks == uncovered_.end()) continue;
    if (path.empty()) path = absl::StrCat(target.name(), ".jsonl");
    absl::StrAppend(&message, "\n", target.name(), " has no record for:");
    for (const std::string& task : tasks->second) {
      absl::StrAppend(&message, "\n  ", task);
    }
    absl::StrAppend(&message, "\nto tune them: ", tune_command(target, path));
  }
  if (any && message.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("require_records is set, but ",
                   any ? "some tasks have no record"
                       : "no database is for any of the targets",
                   message));
}

std::vector<std::string> Scheduler::Warnings(
    std::span<const Target> targets) const {
  std::vector<std::string> warnings(noticed_.begin(), noticed_.end());
  for (const Entry& entry : entries_) {
    if (entry.used) continue;
    const std::string problem =
        entry.shadow.empty() ? Mismatch(entry, targets) : entry.shadow;
    const std::string warning =
        absl::StrCat(entry.where, ": warning: ", Describe(entry), problem);
    if (!problem.empty() && !noticed_.contains(warning)) {
      warnings.push_back(warning);
    }
  }

  for (const DatabaseFile& file : databases_) {
    std::set<std::string> seen;
    for (const Record* record : file.records.records()) {
      if (seen.insert(record->target).second &&
          !Target::Parse(record->target).ok()) {
        warnings.push_back(absl::StrCat(
            record->where, ": warning: there is no target `", record->target,
            "`, so its records are ignored; `kiln db prune` removes them"));
      }
    }
  }

  std::set<const Record*> stale;
  for (const Target& target : targets) {
    for (const Record* record : RecordsFor(target)) {
      if (!asked_.contains({record->target, record->key}) &&
          stale.insert(record).second && stale.size() <= kListedRecords) {
        warnings.push_back(absl::StrCat(
            record->where, ": warning: the record made for ", record->name,
            " matches no task; `kiln db prune` removes such records"));
      }
    }
  }
  if (stale.size() > kListedRecords) {
    warnings.push_back(
        absl::StrCat("kiln: warning: ", stale.size() - kListedRecords,
                     " more records match no task"));
  }
  return warnings;
}

}  // namespace kiln
