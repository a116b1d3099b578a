#include "generator/tune/tuner.h"

#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <utility>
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
#include "generator/run/timing.h"
#include "generator/tune/measurer.h"
#include "generator/tune/process.h"
#include "generator/tune/search.h"
#include "generator/tune/task_tuner.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/program.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// More than any core's share of the last cache.
constexpr int64_t kMostOtherBytes = int64_t{48} << 20;
// The share of a task's time that a search is expected to save at first.
constexpr double kFirstHope = 0.1;

// One key on one target.
struct Unit {
  const Task* task;
  Target target;
  Choice choice;
  int64_t other_bytes = 0;
  TunedTask row;
  std::unique_ptr<TaskTuner> tuner = nullptr;
  double spent = 0;  // seconds of searching
  double hope = kFirstHope;
  int batches = 0;
};

size_t CountCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                         : 1;
}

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

// Largest first.
std::vector<Unit> UnitsOf(Job& job, const Target& target,
                          const TuneOptions& options) {
  std::vector<Unit> all;
  std::map<std::pair<std::string, bool>, size_t> positions;
  for (const Function& function : job.functions) {
    const std::vector<const Task*> tasks = job.graph(function, target).tasks();
    const std::vector<int64_t> other_bytes = OtherBytes(tasks, target);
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
      } else {
        ++all[it->second].row.uses;
      }
    }
  }
  std::ranges::stable_sort(all, std::greater(), [](const Unit& unit) {
    return CountPoints(*unit.task) * unit.row.uses;
  });
  std::vector<Unit> share;
  for (size_t i = options.shard; i < all.size(); i += options.shards) {
    share.push_back(std::move(all[i]));
  }
  return share;
}

BinaryBuilder Compiler(const TuneOptions& options, int max_threads,
                       const Measurer& measurer) {
  return [&, max_threads](const Task& task, const Schedule& steps,
                          const Target& target) -> absl::StatusOr<Binary> {
    ABSL_ASSIGN_OR_RETURN(const Program program,
                          CompileTask(task, steps, target, max_threads));
    ABSL_ASSIGN_OR_RETURN(
        std::string object,
        ObjectOf(program, target, options.tools, measurer.architecture()));
    return Binary{std::move(object), program.workspace_bytes()};
  };
}

class Tuner {
 public:
  Tuner(Job& job, const TuneOptions& options)
      : job_(job),
        options_(options),
        shop_{job.scheduler,
              {options.runner, options.threads,
               std::ranges::any_of(job.targets, &Target::gpu)},
              options.build,
              CountCores(),
              options.patience,
              options.deadline} {
    if (!shop_.build) {
      shop_.build = Compiler(options, job.max_threads, shop_.measurer);
    }
  }

  absl::StatusOr<TuneReport> Run() && {
    ABSL_RETURN_IF_ERROR(shop_.measurer.Start());
    for (const Target& target : job_.targets) {
      ABSL_ASSIGN_OR_RETURN(const bool runs, Runs(target));
      if (runs) {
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

    for (Unit& unit : units_) report_.tasks.push_back(std::move(unit.row));
    report_.failures = std::move(shop_.failures);
    report_.interrupted = InterruptScope::interrupted();
    return std::move(report_);
  }

 private:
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
      before += unit.row.before * unit.row.uses;
      after += unit.row.after * unit.row.uses;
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

  absl::Status Save(const Unit& unit) const {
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

  Substitution SizesOf(const Task& task) const {
    Substitution sizes;
    for (size_t i = 0; i < task.sizes.size(); ++i) {
      const auto given = options_.sizes.find(task.outer_sizes[i].name());
      const int64_t bound = Bound(task.sizes[i]);
      sizes.emplace_back(task.sizes[i],
                         Index(given == options_.sizes.end()
                                   ? bound
                                   : std::min(given->second, bound)));
    }
    return sizes;
  }

  absl::Status Start(Unit& unit) {
    const Choice& choice = unit.choice;
    if (choice.pinned) {
      unit.row.note = "pinned";
      return absl::OkStatus();
    }
    if (!TimeIsUp()) {
      ShowProgress(unit);
      unit.tuner =
          std::make_unique<TaskTuner>(shop_, *unit.task, unit.target,
                                      SizesOf(*unit.task), unit.other_bytes);
      Update(unit, unit.tuner->Start(choice.steps, WasMeasuredHere(unit)));
    }
    if (unit.row.failed) return absl::OkStatus();
    if (unit.tuner == nullptr) {
      unit.row.note = "no time to measure it";
      if (choice.source == Choice::Source::kRecord) return absl::OkStatus();
      return options_.save(
          MakeRecord(*unit.task, unit.target.name(), choice.steps));
    }
    const bool kept = TextOf(unit.tuner->best()) == TextOf(choice.steps);
    if (!kept) unit.row.note = absl::StrCat(choice.where, " no longer works");
    // A new time for the same steps would only be noise in a diff.
    return kept && WasMeasuredHere(unit) ? absl::OkStatus() : Save(unit);
  }

  // The most time saved, by past experience, for each second of searching.
  Unit* MostPromising() {
    if (TimeIsUp()) return nullptr;
    Unit* best = nullptr;
    double best_rate = 0;
    for (Unit& unit : units_) {
      if (unit.tuner == nullptr || unit.tuner->exhausted()) continue;
      const double batch_seconds = (unit.spent + 1) / (unit.batches + 1);
      const double rate =
          unit.row.after * unit.row.uses * unit.hope / batch_seconds;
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
    ++unit.batches;
    if (!improved.value_or(false)) {
      // After n barren batches, about 1 / n of what it was.
      unit.hope /= 1 + unit.hope / kFirstHope / 2;
      return absl::OkStatus();
    }
    unit.hope =
        std::max(unit.hope, 1 - speedup * unit.row.after / unit.row.before);
    return Save(unit);
  }

  Job& job_;
  const TuneOptions& options_;
  InterruptScope interrupts_;
  Workshop shop_;
  std::vector<Unit> units_;
  TuneReport report_;
};

}  // namespace

absl::StatusOr<TuneReport> Tune(Job& job, const TuneOptions& options) {
  return Tuner(job, options).Run();
}

}  // namespace kiln
