#include "generator/tune/task_tuner.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "generator/run/call.h"
#include "generator/tune/measurer.h"
#include "generator/tune/mutations.h"
#include "generator/tune/search.h"
#include "generator/tune/spot_check.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/reference/compare.h"
#include "ir/reference/random_inputs.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"
#include "targets/common/rules/decisions.h"

namespace kiln {
namespace {

constexpr size_t kNearestRecords = 3;
constexpr size_t kSmallestBatch = 4;

// One contender's turn in a round.
constexpr double kHeatSeconds = 0.002;
constexpr double kFinalSeconds = 0.004;
constexpr int kHeatRounds = 2;
constexpr int kContests = 3;
constexpr int kFinalRounds = 3;
// A contender this much slower than the leader leaves a heat.
constexpr double kHopeless = 1.05;
// Smaller gains are noise, and would only churn the database.
constexpr double kWorthwhile = 0.99;
// What the search is told of a candidate that failed.
constexpr double kFailedCost = 2;
// Times the usual, for a compilation or a call to count as hung.
constexpr int kPatienceFactor = 10;
// For the default schedule, of which nothing is known yet.
constexpr absl::Duration kFirstPatience = absl::Minutes(5);
constexpr double kUntimed = std::numeric_limits<double>::infinity();

}  // namespace

TaskTuner::TaskTuner(Workshop& shop, const Task& task, const Target& target,
                     Surroundings around)
    : shop_(shop),
      task_(task),
      target_(target),
      around_(std::move(around)),
      alone_(FunctionOfTask(task, around_.lowering.in_place)) {}

void TaskTuner::Fail(Contender& contender, const std::string& reason,
                     const absl::Status& status) {
  contender.binary = nullptr;
  contender.failure = status;
  if (absl::IsCancelled(status) || absl::IsUnimplemented(status)) return;
  Failures& failures = shop_.failures[reason];
  if (failures.count++ == 0) {
    const auto message = status.message();
    const std::string change = WithAliases(task_, contender.trial.change);
    failures.example =
        absl::StrCat(task_.name, " on ", target_.name(),
                     change.empty() ? "" : " with `" + change + "`", ": ",
                     message.substr(0, message.find('\n')));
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
std::vector<TaskTuner::Contender> TaskTuner::Build(std::vector<Trial> trials,
                                                   absl::Duration limit,
                                                   absl::Time deadline) {
  std::vector<Schedule> schedules;
  schedules.reserve(trials.size());
  for (const Trial& trial : trials) schedules.push_back(trial.steps);
  std::vector<Contender> contenders;
  for (absl::StatusOr<Binary>& binary :
       shop_.builders.Build(task_, target_, schedules, limit, deadline)) {
    Contender& contender =
        contenders.emplace_back(std::move(trials[contenders.size()]));
    if (binary.ok()) {
      contender.binary = std::make_shared<Binary>(*std::move(binary));
      continue;
    }
    const absl::Status& status = binary.status();
    Fail(contender,
         absl::IsInvalidArgument(status)    ? "refused"
         : absl::IsDeadlineExceeded(status) ? "took too long to compile"
                                            : "crashed the compiler",
         status);
  }
  return contenders;
}

// A call gives its outputs, and then what it has updated in place.
std::vector<Array> TaskTuner::InTaskOrder(
    const std::vector<Array>& results) const {
  std::map<std::string, Array> named;
  auto next = results.begin();
  for (const Argument& output : alone_.outputs) named[output.name] = *next++;
  for (const Update& update : alone_.updates) named[update.tensor] = *next++;
  std::vector<Array> ordered;
  ordered.reserve(results.size());
  for (const Tensor& output : task_.outputs) {
    ordered.push_back(named.at(task_.outer_tensors.at(output.name)));
  }
  return ordered;
}

void TaskTuner::Check(Contender& contender) {
  if (contender.binary == nullptr) return;
  const absl::StatusOr<std::vector<Array>> outputs =
      shop_.measurer.Run(contender.binary, workload_, CallLimit());
  if (!outputs.ok()) return FailCall(contender, outputs.status());
  absl::Status same;
  if (expected_.empty()) {
    same = SpotCheck(task_, inputs_, InTaskOrder(*outputs), around_.sizes);
    expected_ = *outputs;
  }
  for (size_t i = 0; i < expected_.size(); ++i) {
    // Most schedules add in the default's order, and bytes compare far faster.
    const auto bytes = expected_[i].bytes();
    if (std::memcmp(bytes.data(), (*outputs)[i].bytes().data(), bytes.size()) !=
        0) {
      same.Update(CompareArrays(expected_[i], (*outputs)[i]));
    }
  }
  if (!same.ok()) Fail(contender, "gave a wrong result", same);
}

// The seconds of a call, or kUntimed if it has failed.
double TaskTuner::TakeTurn(Contender& contender, double budget) {
  if (contender.binary == nullptr) return kUntimed;
  const absl::StatusOr<double> seconds =
      shop_.measurer.Time(contender.binary, workload_, budget, CallLimit());
  if (!seconds.ok()) FailCall(contender, seconds.status());
  return seconds.value_or(kUntimed);
}

// Gives each of `field` its seconds, and returns those of the best so far. They
// take turns, so that a slow spell of the machine hits all alike.
double TaskTuner::Heat(const std::vector<Contender*>& field) {
  double to_beat = kUntimed;
  double least = kUntimed;
  for (Contender* contender : field) contender->seconds = kUntimed;
  for (int round = 0; round < kHeatRounds; ++round) {
    const double cutoff = kHopeless * std::min(least, to_beat);
    for (Contender* contender : field) {
      if (contender->seconds > cutoff) continue;
      contender->seconds =
          std::min(contender->seconds, TakeTurn(*contender, kHeatSeconds));
      least = std::min(least, contender->seconds);
    }
    if (least <= kHopeless * to_beat) {
      to_beat = std::min(to_beat, TakeTurn(best_, kHeatSeconds));
    }
  }
  return to_beat;
}

// A contest against the best so far and the schedule that was in force. It
// leaves all three with new times. To win is to take under `share` of theirs.
bool TaskTuner::Wins(Contender& challenger, double share) {
  const bool improved = first_.binary != best_.binary;
  double own = kUntimed;
  double best = kUntimed;
  double first = kUntimed;
  int losses = 0;
  for (int round = 0; round < kFinalRounds && 2 * losses < kFinalRounds;
       ++round) {
    const double turn = TakeTurn(challenger, kFinalSeconds);
    const double rival = TakeTurn(best_, kFinalSeconds);
    const double old = improved ? TakeTurn(first_, kFinalSeconds) : rival;
    losses += turn < share * std::min(rival, old) ? 0 : 1;
    own = std::min(own, turn);
    best = std::min(best, rival);
    first = std::min(first, old);
  }
  if (!challenger.binary || !best_.binary || !first_.binary) return false;
  challenger.seconds = own;
  best_.seconds = best;
  first_.seconds = first;
  return 2 * losses < kFinalRounds && own < share * std::min(best, first);
}

// Of hundreds of candidates, some lead only by where code and data happen to
// lie. So each contest runs copies, which the worker puts in new places.
bool TaskTuner::Displaces(Contender& challenger) {
  std::vector<std::shared_ptr<const Binary>> places_taken;
  const auto relocate = [&](Contender& contender) {
    places_taken.push_back(contender.binary);
    contender.binary = std::make_shared<Binary>(*contender.binary);
  };
  const bool improved = first_.binary != best_.binary;
  for (int contest = 0; contest < kContests; ++contest) {
    relocate(challenger);
    if (contest > 0) {
      relocate(best_);
      if (!improved) first_.binary = best_.binary;
      workload_ = std::make_shared<Workload>(*workload_);
    }
    if (!Wins(challenger, contest == 0 ? kWorthwhile : 1)) return false;
  }
  return true;
}

// A winner may have had luck in all its contests. If later ones put it behind
// the schedule that was in force, and a longer look agrees, that one returns.
bool TaskTuner::TakesBack() {
  if (first_.binary == best_.binary || best_.seconds < first_.seconds)
    return false;
  double best = kUntimed;
  double first = kUntimed;
  for (int round = 0; round < kContests * kFinalRounds; ++round) {
    best = std::min(best, TakeTurn(best_, kFinalSeconds));
    first = std::min(first, TakeTurn(first_, kFinalSeconds));
  }
  best_.seconds = best;
  first_.seconds = first;
  if (best < first) return false;
  best_ = first_;
  best_cost_ = 1;
  return true;
}

void TaskTuner::PlanSearch() {
  Search::Options options = {
      .in_force = best(),
      // A second search would otherwise only repeat the first.
      .random_seed = resumed_ ? std::random_device()() : 0};
  if (std::optional<DecisionSpace> space =
          shop_.scheduler.RuleSpace(task_, target_)) {
    options.space = *std::move(space);
  } else {
    options.space = target_.Space(task_);
    options.seeds = NearestRecords(task_, shop_.scheduler.RecordsFor(target_),
                                   kNearestRecords);
    options.mutate_for = Hardware{target_, shop_.measurer.threads()};
  }
  search_.emplace(task_, std::move(options));
}

absl::Status TaskTuner::Start(const Choice& in_force, bool resumed) {
  inputs_ = RandomInputs(task_, around_.sizes);
  std::vector<Array> passed;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!task_.inputs[i].constant) passed.push_back(inputs_[i]);
  }
  ABSL_ASSIGN_OR_RETURN(Arguments arguments,
                        Arguments::Bind(alone_, passed, around_.sizes));
  workload_ = std::make_shared<Workload>(std::move(arguments), target_.gpu(),
                                         around_.other_bytes);

  std::vector<Trial> trials = {{in_force.steps}};
  if (in_force.source != Choice::Source::kDefault) {
    trials.insert(trials.begin(), {target_.Candidates(task_, 1)[0].schedule});
    if (ToString(trials[0].steps) == ToString(in_force.steps))
      trials.pop_back();
  }
  const absl::Time start = absl::Now();
  std::vector<Contender> contenders =
      Build(std::move(trials), kFirstPatience, absl::InfiniteFuture());
  build_time_ = absl::Now() - start;
  Check(contenders.front());
  ABSL_RETURN_IF_ERROR(contenders.front().failure);
  if (contenders.size() > 1) Check(contenders.back());

  best_ = contenders.back().binary ? contenders.back() : contenders.front();
  best_.seconds = TakeTurn(best_, kHeatRounds * kFinalSeconds);
  ABSL_RETURN_IF_ERROR(best_.failure);
  first_ = best_;
  measured_ = 1;
  objects_.insert(absl::HashOf(best_.binary->object));
  resumed_ = resumed;
  return absl::OkStatus();
}

absl::StatusOr<bool> TaskTuner::Advance() {
  // Not in Start: proposing takes time that most small tasks never get.
  if (!search_) PlanSearch();
  Search& search = search_.value();
  std::vector<Trial> batch;
  while (batch.size() < std::max(kSmallestBatch, shop_.builders.size()) &&
         absl::Now() < shop_.deadline) {
    std::optional<Trial> next = search.Next();
    exhausted_ = !next && batch.empty();
    if (!next) break;
    batch.push_back(*std::move(next));
  }

  std::vector<Contender> contenders =
      Build(std::move(batch), shop_.patience + kPatienceFactor * build_time_,
            shop_.deadline);
  std::vector<Contender*> field;
  for (Contender& contender : contenders) {
    if (absl::Now() > shop_.deadline) break;
    if (contender.binary != nullptr &&
        !objects_.insert(absl::HashOf(contender.binary->object)).second) {
      search.Report(contender.trial, contender.trial.parent_cost * kHopeless);
      continue;
    }
    Check(contender);
    field.push_back(&contender);
  }
  if (field.empty()) return false;

  const double to_beat = Heat(field);
  Contender& leader =
      **std::ranges::min_element(field, {}, &Contender::seconds);
  const bool challenges = leader.binary != nullptr && best_.binary != nullptr &&
                          leader.seconds < kWorthwhile * to_beat &&
                          absl::Now() < shop_.deadline;
  const bool won = challenges && Displaces(leader);
  ABSL_RETURN_IF_ERROR(best_.failure);
  ABSL_RETURN_IF_ERROR(first_.failure);

  const double unit = best_cost_;
  for (const Contender* contender : field) {
    if (contender->binary == nullptr) {
      search.Report(contender->trial, kFailedCost);
      continue;
    }
    const bool leads = contender == &leader;
    const double cost = unit * contender->seconds /
                        (leads && challenges ? best_.seconds : to_beat);
    search.Report(contender->trial, cost, leads && won);
    shop_.log({task_, target_, contender->trial, cost, leads && won});
    if (leads && won) best_cost_ = cost;
    ++measured_;
  }
  if (won) best_ = leader;
  const bool changed = won || TakesBack();
  ABSL_RETURN_IF_ERROR(best_.failure);
  ABSL_RETURN_IF_ERROR(first_.failure);
  return changed;
}

}  // namespace kiln
