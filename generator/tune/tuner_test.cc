#include "generator/tune/tuner.h"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <variant>
#include <vector>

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

namespace kiln {
namespace {

Job Open(const std::string& spec, const std::string& schedules = "") {
  const std::string path = testing::TempDir() + "/k";
  EXPECT_TRUE(WriteFiles({{path + ".kiln", spec}, {path, schedules}}).ok());
  return Job::Open({.sources = {{path + ".kiln"}}, .schedules = {path}})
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

TEST(Search, DescendsToTheBestOperands) {
  Search search({{Split("a", 2), Split("b", 64)}}, std::nullopt, 1);
  for (int i = 0; i < 100; ++i) {
    const Schedule next = search.Next().value();
    const int64_t distance =
        std::abs(FactorOf(next[0]) - 6) + std::abs(FactorOf(next[1]) - 16);
    if (distance == 0) return;
    search.Report(next, static_cast<double>(distance));
  }
  FAIL() << "the search did not reach 6 and 16";
}

TEST(Search, StartsFromTheNearestShapes) {
  const Record near = MakeRecord(Product(32, 48), "t", {Split("a", 1)});
  const Record far = MakeRecord(Product(512, 8), "t", {Split("a", 2)});
  Record unlike = near;
  unlike.text += "something else";
  const std::vector<Schedule> seeds =
      NearestRecords(Product(32, 64), {&far, &unlike, &near}, 3);
  ASSERT_EQ(seeds.size(), 2);
  EXPECT_EQ(TextOf(seeds[0]), TextOf(near.steps));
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

}  // namespace
}  // namespace kiln
