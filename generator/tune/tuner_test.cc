#include "generator/tune/tuner.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/compile/compile.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"
#include "generator/database/record.h"
#include "generator/files/files.h"
#include "generator/run/executable.h"
#include "generator/tune/measurer.h"
#include "generator/tune/mutations.h"
#include "generator/tune/search.h"
#include "generator/tune/spot_check.h"
#include "gtest/gtest.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/program.h"
#include "ir/reference/random_inputs.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"
#include "targets/cuda/testing/fake_driver.h"

namespace kiln {
namespace {

Job Open(const std::string& spec, const std::string& schedules = "",
         const std::vector<std::string>& targets = {}) {
  const std::string path = testing::TempDir() + "/k";
  EXPECT_TRUE(WriteFiles({{path + ".kiln", spec}, {path, schedules}}).ok());
  return Job::Open({.sources = {{path + ".kiln"}},
                    .targets = targets,
                    .schedules = {path}})
      .value();
}

Task Product(int rows, int columns) {
  const Job job =
      Open(absl::StrCat("func f(a: f32[", rows, ", 256], b: f32[256, ", columns,
                        "]) -> (y) { y = matmul(a, b) + 1 }"));
  return *job.tasks(Target::Host()).front();
}

Step Split(const std::string& loop, int64_t factor) {
  return {{loop + "o", loop + "i"}, "split", {loop, factor}};
}

int64_t FactorOf(const Step& split) {
  return std::get<int64_t>(split.operands[1]);
}

// Runs a search to its end, or for `most` trials, and returns the best.
Schedule Explore(Search& search, int most,
                 absl::FunctionRef<double(const Schedule&)> cost_of) {
  Schedule best;
  double least = 1;
  for (int i = 0; i < most; ++i) {
    const std::optional<Trial> trial = search.Next();
    if (!trial) break;
    const double cost = cost_of(trial->steps);
    search.Report(*trial, cost, cost < least);
    if (cost < least) std::tie(best, least) = std::pair(trial->steps, cost);
  }
  return best;
}

TEST(Search, TriesEverySettingOfARuleOnceAndFindsTheBestEarly) {
  const Task task = Product(8, 8);
  const DecisionSpace space = {
      {}, [](Decisions& decisions) {
        Candidate candidate;
        for (const char* loop : {"a", "b", "c"}) {
          candidate.schedule.push_back(
              Split(loop, static_cast<int64_t>(decisions.Pick(loop, 5))));
        }
        return candidate;
      }};
  const Schedule wanted = {Split("a", 4), Split("b", 2), Split("c", 3)};
  Search search(task,
                {.in_force = {Split("a", 0), Split("b", 0), Split("c", 0)},
                 .space = space});
  int trials = 0;
  const auto cost_of = [&](const Schedule& steps) {
    ++trials;
    double cost = 1;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (FactorOf(steps[i]) == FactorOf(wanted[i])) cost *= 0.9;
    }
    return cost;
  };
  EXPECT_EQ(ToString(Explore(search, 16, cost_of)), ToString(wanted));
  Explore(search, 1000, cost_of);
  EXPECT_EQ(trials, 5 * 5 * 5 - 1);
}

// No one change gets there, and the model knows nothing of these costs.
TEST(Search, CombinesDecisionsAndMutations) {
  const Task task = Product(96, 192);
  const Target target = Target::Parse("x86-64-v3").value();
  const Schedule first = target.Candidates(task, 1)[0].schedule;
  const auto count = [](const Schedule& steps, const char* action) {
    return std::ranges::count(steps, action, &Step::action);
  };
  ASSERT_EQ(count(first, "inline"), 1);
  ASSERT_EQ(count(first, "prefetch"), 0);
  Search search(task, {.in_force = first,
                       .space = target.Space(task),
                       .mutate_for = Hardware{target}});
  const Schedule best = Explore(search, 80, [&](const Schedule& steps) {
    return (count(steps, "inline") == 0 ? 0.9 : 1) *
           (count(steps, "prefetch") > 0 ? 0.9 : 1);
  });
  EXPECT_EQ(count(best, "inline"), 0);
  EXPECT_GT(count(best, "prefetch"), 0);
}

TEST(Mutations, ATileAndItsPackingChangeTogether) {
  Job job = Open(
      "func f(a: f32[32, 64], b: f32[64, 96]) -> (y) { y = matmul(a, b) }", R"(
schedule "f/y" {
  jo, ji = split(y.j, 16)
  vo, vi = split(ji, 8)
  reorder(jo, y.i, y.k, vo, vi)
  unroll(vo)
  vectorize(vi)
  p = cache(y, b)
  po, pi = split(p.i1, 16)
  layout(p, po, p.i0, pi)
  compute_at(p, jo)
})");
  const Task& task = *job.tasks(Target::Host()).front();
  const Schedule first = job.scheduler.Choose(task, Target::Host()).steps;
  std::set<int64_t> widths;
  for (const Mutation& mutation :
       Mutations(task, first, {Target::Parse("x86-64-v3").value()})) {
    Schedule steps = first;
    mutation.apply(steps);
    const auto pack =
        std::ranges::find(steps, first[6].results, &Step::results);
    if (mutation.label.starts_with(task.stages[0].name()) &&
        FactorOf(steps[0]) != 16) {
      widths.insert(FactorOf(steps[0]));
      EXPECT_EQ(FactorOf(*pack), FactorOf(steps[0]));
    }
  }
  EXPECT_EQ(widths, (std::set<int64_t>{8, 24, 32}));
}

TEST(Mutations, LeaveAStageThatOptsOut) {
  const Job job = Open(R"(
func f(x: f32[256, 256]) -> (y) {
  @schedule_rule(none)
  y[i] = sum[j](x[i, j])
})");
  EXPECT_TRUE(
      Mutations(*job.tasks(Target::Host()).front(), {}, {Target::Host(), 2})
          .empty());
}

TEST(Search, StartsFromTheNearestShapes) {
  const Record near = MakeRecord(Product(32, 48), "t", {Split("a", 1)});
  const Record far = MakeRecord(Product(512, 8), "t", {Split("a", 2)});
  Record unlike = near;
  unlike.text += "something else";
  const std::vector<Schedule> seeds =
      NearestRecords(Product(32, 64), {&far, &unlike, &near}, 3);
  ASSERT_EQ(seeds.size(), 2);
  EXPECT_EQ(ToString(seeds[0]), ToString(near.steps));
}

TEST(SpotCheck, ChecksACornerOfALargeTask) {
  const Task task = Product(400, 300);
  std::vector<Array> inputs = RandomInputs(task);
  inputs[0] = Array(DType::kF32, inputs[0].shape());
  const Array ones = Array::FromReals(DType::kF32, {400, 300},
                                      std::vector<double>(400 * 300, 1));
  EXPECT_EQ(SpotCheck(task, inputs, {ones}, {}), absl::OkStatus());
  ones.SetReal(300 * 5 + 7, 2);
  EXPECT_TRUE(absl::IsDataLoss(SpotCheck(task, inputs, {ones}, {})));
}

// Misbehaves according to the rule's knob.
absl::StatusOr<Binary> Sabotage(const Task& task, const Schedule& steps,
                                const Target& target) {
  Program program = CompileTask(task, steps, target).value();
  const auto repeat = [&](int64_t turns) {
    program.actions = {{Repeat{Var("turn", Index(turns)), program.actions}}};
  };
  const Address input{Address::Space::kArgument, 0};
  Address output{Address::Space::kArgument, 1};
  switch (steps.size() == 2 && steps[0].results[0] == "knob"
              ? FactorOf(steps[0])
              : 0) {
    case 2:
      repeat(20);
      break;
    case 3:
      return absl::InvalidArgumentError("no");
    case 4:
      std::abort();
    case 5:
      pause();
      break;
    case 6:
      repeat(int64_t{1} << 40);
      break;
    case 7:
      output.offset = Index(int64_t{1} << 60);
      program.actions.push_back({Copy{input, output, Index(4)}});
      break;
    case 9:
      program.actions = {{Copy{input, output, Index(16384)}}};
      break;
    case 10:
      program.actions.push_back({Copy{output, input, Index(4)}});
      break;
    default:
      break;
  }
  return Binary{ObjectOf(program, target).value(), program.workspace_bytes()};
}

TEST(Tune, CountsBadCandidatesAndGoesOn) {
  Job job = Open(R"(
func f(x: f32[4096]) -> (y) {
  @schedule_rule("r")
  y[i] = x[i] * 3
})",
                 R"(
rule "r" {
  knob, lanes = split(self.i, choose(2, 3, 4, 5, 6, 7, 9, 10, 8))
  vectorize(lanes)
})");
  Record saved;
  const TuneReport report =
      Tune(job, {.deadline = absl::Now() + absl::Minutes(4),
                 .save =
                     [&](const Record& record) {
                       saved = record;
                       return absl::OkStatus();
                     },
                 .threads = 1,
                 .build = Sabotage,
                 .patience = absl::Seconds(2)})
          .value();
  std::string failures;
  for (const auto& [reason, failure] : report.failures) {
    absl::StrAppend(&failures, failure.count, " ", reason, "; ");
  }
  EXPECT_EQ(failures,
            "1 crashed; 1 crashed the compiler; 1 failed when run; 1 gave a "
            "wrong result; 1 hung; 1 refused; 1 took too long to compile; ");
  EXPECT_EQ(FactorOf(saved.steps.at(0)), 8);
  ASSERT_EQ(report.tasks.size(), 1);
  EXPECT_GT(report.tasks[0].before, 3 * report.tasks[0].after);
}

TEST(Tune, SharesItsTimeWithSmallFunctions) {
  Job job = Open(R"(
func large(a: f32[192, 192]) -> (y) { y = matmul(a, a) }
func small(x: f32[64]) -> (y) { y = x * 3 }
)");
  // Ends as soon as both have been searched.
  std::set<std::string> searched;
  const auto log = [&](const Timing& timing) {
    searched.insert(timing.task.name);
    if (searched.size() == 2) std::raise(SIGINT);
  };
  const TuneReport report =
      Tune(job, {.deadline = absl::Now() + absl::Minutes(4),
                 .save = [](const Record&) { return absl::OkStatus(); },
                 .log = log,
                 .threads = 1})
          .value();
  EXPECT_TRUE(report.interrupted);
  for (const TunedTask& task : report.tasks) EXPECT_LE(task.measured, 40);
}

constexpr int kGpuElements = 4096;

// Doubles a vector, and is slow with the first size of block that it meets.
void StandInKernel(unsigned block_threads, void** parameters) {
  static const unsigned slow = block_threads;
  const float* x = *static_cast<float**>(parameters[0]);
  float* y = *static_cast<float**>(parameters[1]);
  for (int i = 0; i < kGpuElements; ++i) y[i] = 2 * x[i];
  if (block_threads == slow) absl::SleepFor(absl::Milliseconds(1));
}

TEST(Tune, AssemblesChecksAndTimesGpuCandidates) {
  cuda::Fake().kernel = StandInKernel;
  Job job = Open(
      absl::StrCat("func f(x: f32[", kGpuElements, "]) -> (y) { y = 2 * x }"),
      "", {"sm_90"});
  std::vector<Record> saved;
  const auto save = [&](const Record& record) {
    saved.push_back(record);
    if (saved.size() == 2) std::raise(SIGINT);
    return absl::OkStatus();
  };
  const TuneReport report =
      Tune(job, {.deadline = absl::Now() + absl::Minutes(4),
                 .save = save,
                 .tools = {std::getenv("PTXAS"), std::getenv("FATBINARY")},
                 .patience = absl::Minutes(1)})
          .value();
  ASSERT_GE(saved.size(), 2) << report.tasks.at(0).note;
  EXPECT_EQ(saved[1].target, "sm_90");
  EXPECT_TRUE(saved[1]
                  .measurement.value_or(Measurement())
                  .machine.starts_with("a stand-in"));
  EXPECT_NE(ToString(saved[0].steps), ToString(saved[1].steps));
  EXPECT_GT(report.tasks[0].before, 3 * report.tasks[0].after);
  EXPECT_FALSE(report.failures.contains("gave a wrong result"));
}

}  // namespace
}  // namespace kiln
