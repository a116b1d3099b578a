// Runs the cases in steps.kiln for x86-64-v3, whose comments may also say:
//
//   #step TEXT       a step for the last task, which otherwise gets the default
//   #refused TEXT    part of the error that the steps give
//   #tasks N         how many tasks the function has
//   #large           the function is not run
//
// `#has` and `#lacks` look at that task's steps and loops.

#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/compile/compile.h"
#include "generator/compile/task_graph.h"
#include "generator/frontend/lexer.h"
#include "generator/run/executable.h"
#include "generator/schedules/parse_step.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/reference/compare.h"
#include "targets/cpu/jit.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

Target TestedTarget() { return *Target::Parse("x86-64-v3"); }

absl::StatusOr<Schedule> StepsOf(const Case& c, const Task& task) {
  if (c.Lines("step").empty()) {
    return TestedTarget().Candidates(task, 1).front().schedule;
  }
  ABSL_ASSIGN_OR_RETURN(
      Lexer lexer, Lexer::Create("steps", absl::StrJoin(c.Lines("step"), "\n"),
                                 Lexer::Names::kDotted));
  ABSL_ASSIGN_OR_RETURN(Schedule steps, ParseSteps(lexer));
  return WithPositionalNames(task, std::move(steps));
}

class Steps : public testing::TestWithParam<Case> {};

TEST_P(Steps, DoWhatTheCaseSays) {
  const Case& c = GetParam();
  const auto functions = c.Read();
  ASSERT_TRUE(functions.ok()) << functions.status();
  const auto graph = FormTasks(functions->front(), {});
  ASSERT_TRUE(graph.ok()) << graph.status();
  for (const std::string& count : c.Lines("tasks")) {
    EXPECT_EQ(absl::StrCat(graph->tasks().size()), count);
  }
  const Task& task = *graph->tasks().back();
  const auto steps = StepsOf(c, task);
  ASSERT_TRUE(steps.ok()) << steps.status();
  const auto kernel = TestedTarget().Lower(task, *steps);
  for (const std::string& reason : c.Lines("refused")) {
    EXPECT_THAT(kernel.status().message(),
                testing::ContainsRegex("^steps:[0-9]+:1: error: `"));
    EXPECT_THAT(kernel.status().message(), testing::HasSubstr(reason));
    return;
  }
  ASSERT_TRUE(kernel.ok()) << kernel.status();
  EXPECT_EQ(
      c.CheckText(WithAliases(task, ToString(*steps) + ToString(*kernel))),
      absl::OkStatus());

  for (const bool evaluate : {true, false}) {
    if (!c.Lines("large").empty()) break;
    const auto run =
        [&](const Function& function, const std::vector<Array>& inputs,
            const Substitution& sizes) -> absl::StatusOr<std::vector<Array>> {
      // A function of one task takes the same arguments as that task.
      ABSL_ASSIGN_OR_RETURN(Program program,
                            c.Lines("step").empty()
                                ? Compile(function, TestedTarget())
                                : CompileTask(task, *steps, TestedTarget()));
      ABSL_ASSIGN_OR_RETURN(
          const Executable executable,
          Executable::Load(function, std::move(program), TestedTarget(),
                           {.evaluate = evaluate}));
      return executable.Run(inputs, sizes, {.threads = 2});
    };
    EXPECT_EQ(c.CheckValues(run), absl::OkStatus());
  }
}

INSTANTIATE_TEST_SUITE_P(, Steps, testing::ValuesIn(ReadCases({"steps"})),
                         testing::PrintToStringParamName());

TEST(Winograd, SpoilsNoMoreOutputsThanADirectConvolution) {
  const Case c = {"", R"(
func f(x: f32[1, 32, 12, 12], w: f32[32, 32, 3, 3]) -> (y) { y = conv(x, w, pads = 1) }
#constant w
)"};
  const Function function = c.Read()->front();
  const auto executable = Executable::Compile(function, TestedTarget());
  ASSERT_TRUE(executable.ok()) << executable.status();
  ASSERT_THAT(ToString(executable->program().kernels.front()),
              testing::HasSubstr("products"));
  for (const double odd : {std::numeric_limits<double>::quiet_NaN(),
                           std::numeric_limits<double>::infinity()}) {
    const std::vector<Array> inputs = c.Inputs(function);
    inputs[0].SetReal(5 * 12 + 6, odd);
    const Array y = executable->Run(inputs)->front();
    int spoilt = 0;
    for (int64_t i = 0; i < y.size(); ++i) {
      spoilt += std::isfinite(y.Real(i)) ? 0 : 1;
    }
    EXPECT_EQ(spoilt, 32 * 3 * 3);
  }
}

// With the most channels that the step takes: every pattern of extremes that
// a transform could weigh most, and then the sum that is farthest from zero.
TEST(Winograd, IsExactForTheLargestIntegers) {
  for (const int size : {2, 4}) {
    const Case c = {"", absl::StrCat(R"(
func f(x: u8[1, 1827, 6, 6], w: i8[1, 1827, 3, 3]) -> (y) {
  y[n, o < 1, i < 4, j < 4] = sum[c, r < 3, s < 3](i32(x[n, c, i + r, j + s]) * i32(w[o, c, r, s]))
}
#step a, b, c, d = winograd(y, )",
                                     size, ")")};
    const Function function = c.Read()->front();
    const auto graph = FormTasks(function, {});
    const Task& task = *graph->tasks().back();
    const auto program = CompileTask(task, *StepsOf(c, task), TestedTarget());
    ASSERT_TRUE(program.ok()) << program.status();
    const auto executable =
        Executable::Load(function, *program, TestedTarget(), {});
    const std::vector<Array> inputs = c.Inputs(function);
    for (const int patterns : {128, 1}) {
      const auto fill = [&](const Array& array, int side, int low, int high) {
        for (int64_t i = 0; i < array.size(); ++i) {
          const int64_t bits = i / side / side % patterns;
          const int64_t sign =
              (bits >> i % side) ^ (bits >> i / side % side) ^ (bits >> 6);
          array.SetInteger(i, sign % 2 == 0 ? low : high);
        }
      };
      fill(inputs[0], 6, 255, 0);
      fill(inputs[1], 3, -128, 127);
      EXPECT_EQ(CheckFunction(function, inputs, *executable->Run(inputs)),
                absl::OkStatus());
    }
  }
}

TEST(Offsets, ReachPastTwoToThe31) {
  const Case c = {"",
                  "func f(x: u8[46341, 46341]) -> (y) { y = "
                  "reduce_max(x[46339:], axis = 1) }"};
  const auto object =
      ObjectOf(*Compile(c.Read()->front(), Target::Host()), Target::Host(), {});
  const auto loaded = cpu::LoadedObject::Load(*object);
  ASSERT_TRUE(loaded.ok()) << loaded.status();
  // Only the pages that are touched take any memory.
  constexpr size_t kElements = size_t{46341} * 46341;
  const std::unique_ptr<uint8_t, decltype(&std::free)> x(
      static_cast<uint8_t*>(std::calloc(kElements, 1)), std::free);
  x.get()[kElements - 1] = 7;
  std::array<uint8_t, 2> y = {1, 1};
  const std::array<void*, 2> buffers = {x.get(), y.data()};
  std::vector<char> workspace(1 << 20);
  EXPECT_EQ(loaded->Find(kEntrySymbol)
                .value()(buffers.data(), workspace.data(), nullptr),
            0);
  EXPECT_THAT(y, testing::ElementsAre(0, 7));
}

}  // namespace
}  // namespace kiln
