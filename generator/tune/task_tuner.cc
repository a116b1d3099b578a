#include "generator/tune/task_tuner.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "generator/run/call.h"
#include "generator/schedules/match.h"
#include "generator/tune/measurer.h"
#include "generator/tune/process.h"
#include "generator/tune/search.h"
#include "generator/tune/spot_check.h"
#include "generator/worker/protocol.h"
#include "ir/array.h"
#include "ir/reference/compare.h"
#include "ir/reference/random_inputs.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr int kRuleCandidates = 48;
constexpr size_t kNearestRecords = 3;
constexpr size_t kSmallestBatch = 4;

// One contender's turn in a round.
constexpr double kTurnSeconds = 0.004;
constexpr int kHeatRounds = 2;
constexpr int kFinalRounds = 5;
// A contender this much slower than the leader leaves a race.
constexpr double kHopeless = 1.25;
// Smaller gains are noise, and would only churn the database.
constexpr double kWorthwhile = 0.99;
// Times the usual, for a compilation or a call to count as hung.
constexpr int kPatienceFactor = 10;
// For the default schedule, of which nothing is known yet.
constexpr absl::Duration kFirstPatience = absl::Minutes(5);

Message Encode(const absl::StatusOr<Binary>& binary) {
  if (!binary.ok()) return Message().Put(-1).Put(binary.status().message());
  return Message().Put(binary->workspace_bytes).Put(binary->object);
}

absl::StatusOr<Binary> Decode(absl::StatusOr<Message> message) {
  ABSL_RETURN_IF_ERROR(message.status());
  const int64_t workspace_bytes = message->TakeInteger();
  std::string text = message->TakeString();
  if (workspace_bytes < 0) return absl::InvalidArgumentError(text);
  return Binary{std::move(text), workspace_bytes};
}

}  // namespace

TaskTuner::TaskTuner(Workshop& shop, const Task& task, const Target& target,
                     Substitution sizes, int64_t other_bytes)
    : shop_(shop),
      task_(task),
      target_(target),
      sizes_(std::move(sizes)),
      other_bytes_(other_bytes) {}

void TaskTuner::Fail(Contender& contender, const std::string& reason,
                     const absl::Status& status) {
  contender.binary = nullptr;
  contender.failure = status;
  if (absl::IsCancelled(status) || absl::IsUnimplemented(status)) return;
  Failures& failures = shop_.failures[reason];
  if (failures.count++ == 0) {
    const auto message = status.message();
    failures.example =
        absl::StrCat(task_.name, ": ", message.substr(0, message.find('\n')));
  }
}

void TaskTuner::FailCall(Contender& contender, const absl::Status& status) {
  Fail(contender,
       absl::IsDeadlineExceeded(status) ? "hung"
       : absl::IsAborted(status)        ? "crashed"
                                        : "failed when run",
       status);
}

absl::Duration TaskTuner::CallLimit() const {
  if (best_.seconds == 0) return kFirstPatience;
  return shop_.patience + kPatienceFactor * absl::Seconds(first_.seconds);
}

// Nothing is timed meanwhile, so every core can compile.
std::vector<TaskTuner::Contender> TaskTuner::Build(
    const std::vector<Schedule>& schedules, absl::Time deadline) {
  struct Job {
    absl::StatusOr<std::unique_ptr<Process>> process;
    absl::Time limit;
  };
  std::vector<Job> jobs;
  std::vector<Contender> contenders;
  for (size_t i = 0; i < schedules.size(); ++i) {
    while (jobs.size() < std::min(i + shop_.builders, schedules.size())) {
      const auto build = [&] {
        // A crash is counted; its report would only bury the progress line.
        std::freopen("/dev/null", "w", stderr);
        return Encode(shop_.build(task_, schedules[jobs.size()], target_));
      };
      jobs.push_back(
          {Process::Compute(build),
           absl::Now() + shop_.patience + kPatienceFactor * build_time_});
    }
    const Job job = std::move(jobs[i]);
    absl::StatusOr<Binary> binary =
        Decode(job.process.ok()
                   ? (*job.process)->Receive(std::min(job.limit, deadline))
                   : job.process.status());
    Contender& contender = contenders.emplace_back(schedules[i]);
    const absl::Status& status = binary.status();
    if (binary.ok()) {
      contender.binary = std::make_shared<Binary>(*std::move(binary));
    } else if (!absl::IsDeadlineExceeded(status)) {
      Fail(contender,
           absl::IsInvalidArgument(status) ? "refused" : "crashed the compiler",
           status);
    } else if (job.limit < deadline) {
      Fail(contender, "took too long to compile", status);
    }
  }
  return contenders;
}

void TaskTuner::Check(Contender& contender) {
  if (contender.binary == nullptr) return;
  const absl::StatusOr<std::vector<Array>> outputs =
      shop_.measurer.Run(contender.binary, workload_, CallLimit());
  if (!outputs.ok()) return FailCall(contender, outputs.status());
  absl::Status same;
  if (expected_.empty()) {
    same = SpotCheck(task_, inputs_, *outputs, sizes_);
    expected_ = *outputs;
  }
  for (size_t i = 0; i < expected_.size(); ++i) {
    same.Update(CompareArrays(expected_[i], (*outputs)[i]));
  }
  if (!same.ok()) Fail(contender, "gave a wrong result", same);
}

// Contenders take turns, so that a slow spell of the machine hits all alike.
// `wins`, if given, counts the rounds in which field[0] clearly led. The best
// so far stays to the end.
void TaskTuner::Race(const std::vector<Contender*>& field, int rounds,
                     int* wins) {
  constexpr double kUntimed = std::numeric_limits<double>::infinity();
  std::vector<double> least(field.size(), kUntimed);
  for (int round = 0; round < rounds; ++round) {
    const double cutoff = kHopeless * std::ranges::min(least);
    std::vector<double> turns(field.size(), kUntimed);
    for (size_t i = 0; i < field.size(); ++i) {
      Contender& contender = *field[i];
      if (contender.binary == nullptr ||
          (least[i] > cutoff && &contender != &best_)) {
        continue;
      }
      const absl::StatusOr<double> seconds = shop_.measurer.Time(
          contender.binary, workload_, kTurnSeconds, CallLimit());
      if (seconds.ok()) {
        turns[i] = *seconds;
        contender.seconds = least[i] = std::min(least[i], *seconds);
      } else {
        FailCall(contender, seconds.status());
      }
    }
    if (wins != nullptr &&
        turns[0] <
            kWorthwhile * *std::min_element(turns.begin() + 1, turns.end())) {
      ++*wins;
    }
  }
}

bool TaskTuner::Displaces(Contender& challenger) {
  std::vector<Contender*> field = {&challenger, &best_};
  if (first_.binary != best_.binary) field.push_back(&first_);
  int wins = 0;
  Race(field, kFinalRounds, &wins);
  if (field.size() == 2) first_.seconds = best_.seconds;
  return challenger.binary != nullptr && best_.binary != nullptr &&
         2 * wins > kFinalRounds &&
         challenger.seconds <
             kWorthwhile * std::min(best_.seconds, first_.seconds);
}

void TaskTuner::PlanSearch() {
  // A second search would otherwise only repeat the first.
  const unsigned random_seed = resumed_ ? std::random_device()() : 1;
  if (std::optional<ScheduleSpace> space =
          shop_.scheduler.RuleSpace(task_, target_)) {
    search_.emplace(space->Enumerate(kRuleCandidates), space->knobs,
                    random_seed);
    return;
  }
  std::vector<Schedule> seeds = NearestRecords(
      task_, shop_.scheduler.RecordsFor(target_), kNearestRecords);
  const auto model = std::ssize(seeds);
  for (Candidate& candidate : target_.Candidates(task_, kRuleCandidates)) {
    seeds.push_back(std::move(candidate.schedule));
  }
  if (resumed_) {
    std::shuffle(seeds.begin() + model + 1, seeds.end(),
                 std::mt19937(random_seed));
  }
  search_.emplace(std::move(seeds), std::nullopt, random_seed);
}

absl::Status TaskTuner::Start(const Schedule& in_force, bool resumed) {
  inputs_ = RandomInputs(task_, sizes_);
  std::vector<Array> passed;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!task_.inputs[i].constant) passed.push_back(inputs_[i]);
  }
  ABSL_ASSIGN_OR_RETURN(Arguments arguments,
                        Arguments::Bind(FunctionOfTask(task_), passed, sizes_));
  workload_ = std::make_shared<Workload>(std::move(arguments), target_.gpu(),
                                         other_bytes_);

  std::vector<Schedule> schedules = {
      target_.Candidates(task_, 1).front().schedule};
  if (TextOf(schedules[0]) != TextOf(in_force)) schedules.push_back(in_force);
  const absl::Time start = absl::Now();
  build_time_ = kFirstPatience / kPatienceFactor;
  std::vector<Contender> contenders = Build(schedules, absl::InfiniteFuture());
  build_time_ = absl::Now() - start;
  Check(contenders.front());
  ABSL_RETURN_IF_ERROR(contenders.front().failure);
  if (contenders.size() > 1) Check(contenders.back());

  best_ = contenders.back().binary ? contenders.back() : contenders.front();
  Race({&best_}, kHeatRounds, nullptr);
  ABSL_RETURN_IF_ERROR(best_.failure);
  first_ = best_;
  measured_ = 1;
  objects_.insert(std::hash<std::string>()(best_.binary->object));
  resumed_ = resumed;
  return absl::OkStatus();
}

absl::StatusOr<bool> TaskTuner::Advance() {
  // Not in Start: proposing takes time that most small tasks never get.
  if (!search_) {
    PlanSearch();
    search_->Report(best_.steps, best_cost_);
  }
  std::vector<Schedule> batch;
  while (batch.size() < std::max(kSmallestBatch, shop_.builders)) {
    std::optional<Schedule> next = search_->Next();
    if (!next) break;
    batch.push_back(*std::move(next));
  }
  exhausted_ = batch.empty();

  std::vector<Contender> contenders = Build(batch, shop_.deadline);
  std::vector<Contender*> field;
  for (Contender& contender : contenders) {
    if (contender.binary == nullptr || absl::Now() > shop_.deadline ||
        !objects_.insert(std::hash<std::string>()(contender.binary->object))
             .second) {
      continue;
    }
    Check(contender);
    if (contender.binary != nullptr) field.push_back(&contender);
  }
  if (field.empty()) return false;

  // Only a final changes the times that are reported.
  const double reported = best_.seconds;
  field.push_back(&best_);
  Race(field, kHeatRounds, nullptr);
  field.pop_back();
  ABSL_RETURN_IF_ERROR(best_.failure);
  const double to_beat = std::exchange(best_.seconds, reported);
  Contender* leader = nullptr;
  for (Contender* contender : field) {
    if (contender->binary == nullptr) continue;
    ++measured_;
    if (leader == nullptr || contender->seconds < leader->seconds) {
      leader = contender;
    }
  }
  const bool won = leader != nullptr &&
                   leader->seconds < kWorthwhile * to_beat &&
                   absl::Now() < shop_.deadline && Displaces(*leader);
  ABSL_RETURN_IF_ERROR(best_.failure);
  // One that did not win may not rank above the best, however it was timed.
  for (const Contender* contender : field) {
    if (contender->binary == nullptr || (won && contender == leader)) continue;
    search_->Report(contender->steps,
                    best_cost_ * std::max(1.0, contender->seconds / to_beat));
  }
  if (!won) return false;
  best_cost_ *= leader->seconds / best_.seconds;
  best_ = *leader;
  search_->Report(best_.steps, best_cost_);
  return true;
}

}  // namespace kiln
