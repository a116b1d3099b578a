// Whatever its graph and its steps, a kernel is refused with a reason or
// matches the reference.
//
// KILN_SEEDS=<first>,<count> runs other seeds than the usual few, and prints
// each case before it runs.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "generator/compile/compile.h"
#include "generator/compile/task_graph.h"
#include "generator/compile/testing/dice.h"
#include "generator/compile/testing/fenced_call.h"
#include "generator/compile/testing/random_graph.h"
#include "generator/compile/testing/random_schedule.h"
#include "generator/quantize/quantize.h"
#include "generator/run/executable.h"
#include "gtest/gtest.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "re2/re2.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

auto Seeds(uint64_t count) {
  uint64_t first = 0;
  if (const char* seeds = std::getenv("KILN_SEEDS")) {
    EXPECT_TRUE(RE2::FullMatch(seeds, R"((\d+),(\d+))", &first, &count));
  }
  return std::views::iota(first, first + count);
}

// The draws of one seed for one spec.
class Trial {
 public:
  explicit Trial(uint64_t seed) : seed_(seed), dice_(seed) {}

  Dice& dice() { return dice_; }

  // Tries the whole function with its defaults, then other schedules on each of
  // its tasks, or on one.
  void Try(const Case& spec, bool every_task) {
    const auto functions = spec.Read();
    ASSERT_EQ(functions.status(), absl::OkStatus()) << spec.text;
    // The reference has no value for a symbolic op.
    const Function function = Legalize(functions->front()).value();
    const Target target = dice_.Of(Target::All());
    const std::string title =
        absl::StrCat("seed ", seed_, " on ", target.name(), "\n", spec.text);
    Expect(title,
           [&] { return Check(function, Compile(function, target), target); });
    const auto graph = FormTasks(function, {.gpu = target.gpu()});
    if (!graph.ok() || graph->tasks().empty()) return;
    for (const Task* task :
         every_task ? graph->tasks() : std::vector{dice_.Of(graph->tasks())}) {
      TrySchedules(*task, target, title + CanonicalText(*task));
    }
  }

 private:
  void TrySchedules(const Task& task, const Target& target,
                    const std::string& title) {
    for (int i = seed_ % 4 == 0 ? 0 : 1; i < 3; ++i) {
      const absl::StatusOr<Schedule> schedule =
          i == 0 ? dice_.Of(target.Candidates(task, 6)).schedule
                 : RandomSchedule(task, target, dice_);
      ASSERT_EQ(schedule.status(), absl::OkStatus()) << title;
      Expect(title + ToString(*schedule), [&] {
        absl::StatusOr<Program> program = CompileTask(task, *schedule, target);
        // Only a GPU's last passes can still refuse it.
        return target.gpu() && absl::IsInvalidArgument(program.status())
                   ? absl::OkStatus()
                   : Check(FunctionOfTask(task), std::move(program), target);
      });
    }
  }

  static void Expect(const std::string& text,
                     absl::FunctionRef<absl::Status()> check) {
    // A crash then leaves the case behind it.
    if (std::getenv("KILN_SEEDS") != nullptr) std::cerr << text;
    EXPECT_EQ(check(), absl::OkStatus()) << text;
  }

  absl::Status Check(const Function& function, absl::StatusOr<Program> program,
                     const Target& target) {
    ABSL_RETURN_IF_ERROR(program.status());
    // Machine code takes longer to make, and the evaluator sees more.
    const bool evaluate = target.gpu() || dice_.Below(3) > 0;
    ABSL_ASSIGN_OR_RETURN(const Executable executable,
                          Executable::Load(function, *std::move(program),
                                           target, {.evaluate = evaluate}));
    Substitution sizes;
    for (const Expr size : function.sizes) {
      const auto [least, bound] = size.bounds();
      sizes.emplace_back(
          size,
          Index(least + static_cast<int64_t>(dice_.Below(bound - least + 1))));
    }
    const std::vector<Array> inputs = RandomInputs(function, sizes);
    ABSL_ASSIGN_OR_RETURN(Arguments arguments,
                          Arguments::Bind(function, inputs, sizes));
    const absl::StatusOr<std::vector<Array>> results =
        evaluate ? executable.Run(inputs, sizes)
                 : CallFenced(executable.code(), std::move(arguments),
                              dice_.Below(3) > 0);
    // No index is in range for an empty axis.
    if (absl::IsOutOfRange(
            EvaluateFunction(function, inputs, sizes).status()) &&
        (results.ok() || absl::IsOutOfRange(results.status()))) {
      return absl::OkStatus();
    }
    ABSL_RETURN_IF_ERROR(results.status())
        << (evaluate ? "evaluated" : "native");
    ABSL_RETURN_IF_ERROR(CheckFunction(function, inputs, *results, sizes))
        << (evaluate ? "evaluated" : "native");
    return absl::OkStatus();
  }

  uint64_t seed_;
  Dice dice_;
};

class RandomSchedules : public testing::TestWithParam<Case> {};

TEST_P(RandomSchedules, KeepTheAnswer) {
  for (const uint64_t seed : Seeds(3)) {
    Trial trial(seed * 1000 + GetParam().text.size());
    Case spec = GetParam();
    for (const char* name : {"M", "N", "K"}) {
      const int size =
          trial.dice().Of<int>({1, 2, 3, 5, 7, 8, 9, 12, 13, 16, 17, 25, 33});
      absl::StrReplaceAll({{absl::StrCat(name, " = 1\n"),
                            absl::StrCat(name, " = ", size, "\n")}},
                          &spec.text);
    }
    trial.Try(spec, /*every_task=*/true);
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomSchedules,
                         testing::ValuesIn(ReadCases({"schedules"})),
                         testing::PrintToStringParamName());

TEST(RandomGraphs, MatchTheReference) {
  for (const uint64_t seed : Seeds(100)) {
    Trial trial(seed);
    const absl::StatusOr<Case> spec = RandomGraph(trial.dice());
    ASSERT_EQ(spec.status(), absl::OkStatus()) << "seed " << seed;
    trial.Try(*spec, /*every_task=*/false);
  }
}

}  // namespace
}  // namespace kiln
