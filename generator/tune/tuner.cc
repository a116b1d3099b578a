#include "generator/tune/tuner.h"

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/compile/compile.h"
#include "generator/compile/job.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/database/record.h"
#include "generator/run/executable.h"
#include "generator/run/work.h"
#include "generator/tune/builders.h"
#include "generator/tune/measurer.h"
#include "generator/tune/process.h"
#include "generator/tune/search.h"
#include "generator/tune/task_tuner.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/lower/lower.h"
#include "ir/program.h"
#include "ir/sizes.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// More than any core's share of the last cache.
constexpr int64_t kMostOtherBytes = int64_t{48} << 20;
// The share of a task's time that a search may save, however it has fared.
constexpr double kLeastHope = 0.03;
// What a gain still counts for after another batch.
constexpr double kFading = 0.85;
// Counted as spent on every task, so that none comes first for ever.
constexpr double kHeadStartSeconds = 0.1;

// One key on one target.
struct Unit {
  const Task* task;
  Target target;
  Choice choice;
  int64_t other_bytes = 0;
  TunedTask row;
  std::unique_ptr<TaskTuner> tuner = nullptr;
  std::map<std::string, double> uses = {};  // by function
  double spent = kHeadStartSeconds;         // on searching
  double recent_gain = 0;
  bool saved = false;
};

// What passes through the caches between one call of each task and the next:
// the other tasks' constants, and the largest of their other operands.
std::vector<int64_t> OtherBytes(const std::vector<const Task*>& tasks,
                                const Target& target) {
  std::vector<int64_t> bytes(tasks.size());
  if (target.gpu() || tasks.size() == 1) return bytes;
  int64_t constants = 0;
  int64_t largest = 0;
  for (size_t i = 0; i < tasks.size(); ++i) {
    int64_t operands = 0;
    for (const auto& [tensor, constant] : tasks[i]->inputs) {
      (constant ? bytes[i] : operands) += tensor.MaxBytes();
    }
    for (const Tensor& output : tasks[i]->outputs)
      operands += output.MaxBytes();
    constants += bytes[i];
    largest = std::max(largest, operands);
  }
  const int64_t total = constants + largest;
  for (int64_t& own : bytes) {
    own = total <= target.cpu().l2_bytes
              ? 0
              : std::min(total - own, kMostOtherBytes);
  }
  return bytes;
}

// Adds how many times each task in `nodes` runs, at most, if they run `times`.
void CountCalls(const std::vector<Node>& nodes, int64_t times,
                std::map<const Task*, int64_t>& calls) {
  for (const Node& node : nodes) {
    if (const auto* task = std::get_if<Task>(&node.op)) calls[task] = times;
    if (const auto* loop = std::get_if<LoopNode>(&node.op)) {
      CountCalls(loop->body, times * Bound(loop->var.arg(0)), calls);
    }
  }
}

// Largest first.
std::vector<Unit> UnitsOf(Job& job, const Target& target,
                          const TuneOptions& options) {
  std::vector<Unit> all;
  std::map<std::pair<std::string, bool>, size_t> positions;
  for (const Function& function : job.functions) {
    const std::vector<const Task*> tasks = job.graph(function, target).tasks();
    const std::vector<int64_t> other_bytes = OtherBytes(tasks, target);
    std::map<const Task*, int64_t> calls;
    CountCalls(job.graph(function, target).function.nodes, 1, calls);
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (!options.tasks.Matches(tasks[i]->name)) continue;
      const Choice choice = job.scheduler.Choose(*tasks[i], target);
      const auto [it, added] =
          positions.try_emplace({choice.key, choice.pinned}, all.size());
      if (added) {
        all.push_back({tasks[i],
                       target,
                       choice,
                       other_bytes[i],
                       {tasks[i]->name, std::string(target.name())}});
      }
      const int64_t uses = std::max<int64_t>(calls[tasks[i]], 1);
      all[it->second].row.uses += uses;
      all[it->second].uses[function.name] += static_cast<double>(uses);
    }
  }
  std::ranges::stable_sort(all, std::greater(), [](const Unit& unit) {
    return CountPoints(*unit.task) * static_cast<double>(unit.row.uses);
  });
  std::vector<Unit> share;
  for (size_t i = options.shard; i < all.size(); i += options.shards) {
    share.push_back(std::move(all[i]));
  }
  return share;
}

class Tuner {
 public:
  Tuner(Job& job, const TuneOptions& options)
      : job_(job),
        options_(options),
        shop_{job.scheduler,
              {options.runner, options.threads,
               std::ranges::any_of(job.targets, &Target::gpu)},
              Builders(options.build ? options.build : Compiler()),
              options.patience,
              options.deadline,
              options.log} {}

  absl::StatusOr<TuneReport> Run() && {
    ABSL_RETURN_IF_ERROR(shop_.measurer.Start());
    for (const Target& target : job_.targets) {
      ABSL_ASSIGN_OR_RETURN(const bool runs, Runs(target));
      if (runs) {
        ABSL_RETURN_IF_ERROR(NoteUpdates(target));
        std::ranges::move(UnitsOf(job_, target, options_),
                          std::back_inserter(units_));
      } else {
        report_.skipped_targets.emplace_back(target.name());
      }
    }
    // What an earlier search had no time for comes first.
    for (const bool measured : {false, true}) {
      for (Unit& unit : units_) {
        if (WasMeasuredHere(unit) == measured)
          ABSL_RETURN_IF_ERROR(Start(unit));
      }
    }
    while (Unit* unit = MostPromising()) ABSL_RETURN_IF_ERROR(Advance(*unit));

    for (Unit& unit : units_) {
      // Later contests have timed it better than when it was saved.
      if (unit.saved && unit.tuner != nullptr) ABSL_RETURN_IF_ERROR(Save(unit));
      report_.tasks.push_back(std::move(unit.row));
    }
    report_.failures = std::move(shop_.failures);
    report_.interrupted = InterruptScope::interrupted();
    return std::move(report_);
  }

 private:
  BinaryBuilder Compiler() {
    return [this](const Task& task, const Schedule& steps,
                  const Target& target) -> absl::StatusOr<Binary> {
      ABSL_ASSIGN_OR_RETURN(
          const Program program,
          CompileTask(task, steps, target, job_.max_threads, lowering_[&task]));
      ABSL_ASSIGN_OR_RETURN(std::string object,
                            ObjectOf(program, target, options_.tools,
                                     shop_.measurer.architecture()));
      return Binary{std::move(object), program.workspace_bytes()};
    };
  }

  // A task that updates a tensor in place is timed so, or a schedule that has
  // to copy it would seem no slower.
  absl::Status NoteUpdates(const Target& target) {
    for (const Function& function : job_.functions) {
      ABSL_ASSIGN_OR_RETURN(
          auto asked, LowerOptionsOf(job_.graph(function, target), target));
      lowering_.merge(asked);
    }
    // A position that is advanced in place would run out of range when timed.
    for (auto& [task, options] : lowering_) {
      for (const Tensor& output : task->outputs) {
        if (output.type == DType::kI32 || output.type == DType::kI64) {
          options.in_place.erase(output.name);
        }
      }
    }
    return absl::OkStatus();
  }

  bool TimeIsUp() const {
    return InterruptScope::interrupted() || absl::Now() >= options_.deadline;
  }

  // Asks an empty program, whose object checks the CPU as any other does.
  absl::StatusOr<bool> Runs(const Target& target) {
    if (!shop_.measurer.MayRun(target)) return false;
    if (target.gpu()) return true;
    ABSL_ASSIGN_OR_RETURN(std::string object, ObjectOf({}, target));
    absl::Status status =
        shop_.measurer
            .Run(std::make_shared<Binary>(std::move(object)),
                 std::make_shared<Workload>(), absl::Minutes(1))
            .status();
    if (status.ok() || absl::IsUnimplemented(status)) return status.ok();
    return status;
  }

  void ShowProgress(const Unit& current) const {
    double before = 0;
    double after = 0;
    int measured = 0;
    for (const Unit& unit : units_) {
      before += unit.row.before * static_cast<double>(unit.row.uses);
      after += unit.row.after * static_cast<double>(unit.row.uses);
      measured += unit.row.measured;
    }
    options_.progress(absl::StrFormat(
        "%.0f s left, %d measured, %.2fx: %s",
        absl::ToDoubleSeconds(options_.deadline - absl::Now()), measured,
        after > 0 ? before / after : 1, current.task->name));
  }

  Measurement Setting(const Target& target) const {
    const int threads = std::min(shop_.measurer.threads(), job_.max_threads);
    return {.threads = target.gpu() ? 1 : threads,
            .machine = shop_.measurer.MachineName(target)};
  }

  bool WasMeasuredHere(const Unit& unit) const {
    const Record* record = unit.choice.record;
    const Measurement here = Setting(unit.target);
    return record != nullptr && record->target == unit.target.name() &&
           record->measurement &&
           record->measurement->threads == here.threads &&
           record->measurement->machine == here.machine;
  }

  absl::Status Save(Unit& unit) const {
    unit.saved = true;
    Measurement measurement = Setting(unit.target);
    // Three digits are all that a time has.
    measurement.seconds =
        std::stod(absl::StrFormat("%.3g", unit.tuner->best_seconds()));
    return options_.save(MakeRecord(*unit.task, unit.target.name(),
                                    unit.tuner->best(), measurement));
  }

  // Notes how `unit` stands after a step that ended with `status`.
  static void Update(Unit& unit, const absl::Status& status) {
    if (status.ok()) {
      unit.row.before = unit.tuner->first_seconds();
      unit.row.after = unit.tuner->best_seconds();
      unit.row.measured = unit.tuner->measured();
      return;
    }
    unit.tuner = nullptr;
    unit.row.failed = !absl::IsCancelled(status);
    unit.row.note = status.message();
  }

  // The middle one of the typical settings, but for the sizes that are given.
  Substitution SizesOf(const Task& task) const {
    const std::vector<Substitution> settings = TypicalSettings(task.sizes);
    Substitution sizes = settings[settings.size() / 2];
    for (size_t i = 0; i < sizes.size(); ++i) {
      const auto given = options_.sizes.find(task.outer_sizes[i].name());
      if (given == options_.sizes.end()) continue;
      const auto [least, bound] = task.sizes[i].bounds();
      sizes[i].second = Index(std::clamp(given->second, least, bound));
    }
    return sizes;
  }

  absl::Status Start(Unit& unit) {
    const Choice& choice = unit.choice;
    if (choice.pinned) {
      unit.row.note = "pinned";
      return absl::OkStatus();
    }
    // A record that no longer applies would fail the next build.
    const bool broken =
        choice.record != nullptr && !InterruptScope::interrupted() &&
        !CheckSchedule(*unit.task, choice.steps, unit.target.gpu()).ok();
    if (!TimeIsUp() || broken) {
      ShowProgress(unit);
      unit.tuner = std::make_unique<TaskTuner>(
          shop_, *unit.task, unit.target,
          Surroundings{SizesOf(*unit.task), unit.other_bytes,
                       lowering_[unit.task]});
      Update(unit, unit.tuner->Start(choice, WasMeasuredHere(unit)));
    }
    if (unit.row.failed) return absl::OkStatus();
    if (unit.tuner == nullptr) {
      unit.row.note = "no time to measure it";
      if (choice.source == Choice::Source::kRecord) return absl::OkStatus();
      return options_.save(
          MakeRecord(*unit.task, unit.target.name(), choice.steps));
    }
    const bool kept = ToString(unit.tuner->best()) == ToString(choice.steps);
    if (!kept) unit.row.note = absl::StrCat(choice.where, " no longer works");
    // A new time for the same steps would only be noise in a diff.
    return kept && WasMeasuredHere(unit) ? absl::OkStatus() : Save(unit);
  }

  // The most gain to expect for each second of searching. A gain is a share of
  // one function's time on one target, so that a GPU's tasks, or a small
  // function's, are not starved by those that take longer.
  Unit* MostPromising() {
    if (TimeIsUp()) return nullptr;
    std::map<std::pair<std::string, std::string>, double> totals;
    for (const Unit& unit : units_) {
      for (const auto& [function, uses] : unit.uses) {
        totals[{unit.row.target, function}] += uses * unit.row.after;
      }
    }
    Unit* best = nullptr;
    double best_rate = 0;
    for (Unit& unit : units_) {
      if (unit.tuner == nullptr || unit.tuner->exhausted()) continue;
      double share = 0;
      for (const auto& [function, uses] : unit.uses) {
        share += uses * unit.row.after / totals[{unit.row.target, function}];
      }
      const double rate = share * (kLeastHope + unit.recent_gain) / unit.spent;
      if (rate >= best_rate) {
        best = &unit;
        best_rate = rate;
      }
    }
    return best;
  }

  absl::Status Advance(Unit& unit) {
    ShowProgress(unit);
    const absl::Time start = absl::Now();
    const double speedup = unit.row.before / unit.row.after;
    const absl::StatusOr<bool> improved = unit.tuner->Advance();
    Update(unit, improved.status());
    unit.spent += absl::ToDoubleSeconds(absl::Now() - start);
    unit.recent_gain *= kFading;
    if (!improved.value_or(false)) return absl::OkStatus();
    unit.recent_gain +=
        std::max(1 - speedup * unit.row.after / unit.row.before, 0.0);
    return Save(unit);
  }

  Job& job_;
  const TuneOptions& options_;
  InterruptScope interrupts_;
  Workshop shop_;
  std::map<const Task*, LowerOptions> lowering_;
  std::vector<Unit> units_;
  TuneReport report_;
};

}  // namespace

absl::StatusOr<TuneReport> Tune(Job& job, const TuneOptions& options) {
  // Each candidate's weights pass through several buffers, in this process and
  // its children. Fresh pages for those would take longer than compiling.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  return Tuner(job, options).Run();
}

}  // namespace kiln
