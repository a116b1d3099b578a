// Whatever its steps, a schedule is refused with a reason or keeps the answer.
//
// KILN_SEEDS=<first>,<count> runs other seeds than the usual few, and prints
// each case before it runs.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "generator/compile/compile.h"
#include "generator/compile/task_graph.h"
#include "generator/run/executable.h"
#include "gtest/gtest.h"
#include "ir/lower/lower.h"
#include "ir/reference/compare.h"
#include "ir/reference/random_inputs.h"
#include "ir/schedule/apply.h"
#include "re2/re2.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  size_t Below(size_t n) { return engine_() % n; }
  template <typename T>
  T Of(const std::vector<T>& options) {
    return options[Below(options.size())];
  }

 private:
  std::mt19937_64 engine_;
};

std::vector<std::string> LoopsOf(const PlannedStage& stage) {
  std::vector<std::string> loops;
  loops.reserve(stage.order.size());
  for (const int loop : stage.order) loops.push_back(stage.loops[loop].name);
  if (loops.empty()) loops.emplace_back("none");
  return loops;
}

// A step that names things that exist, and may or may not be legal. Those that
// must come first are drawn while `progress` is small.
Step RandomStep(const Plan& plan, Dice& dice, const std::string& name,
                double progress) {
  const PlannedStage& stage = plan.stages[dice.Below(plan.stages.size())];
  const std::vector<const PlannedStage*> readers = plan.Readers(stage);
  const PlannedStage& other = readers.empty() || dice.Below(4) == 0
                                  ? plan.stages[dice.Below(plan.stages.size())]
                                  : *dice.Of(readers);
  std::vector<std::string> loops = LoopsOf(stage);
  const size_t at = dice.Below(loops.size());
  const std::string loop = loops[at];
  const auto factor = dice.Of<int64_t>({1, 2, 3, 4, 4, 5, 8, 8, 16});
  const std::vector<Expr> reads = stage.reads();
  const std::string tensor = reads.empty() ? "none" : dice.Of(reads).name();
  std::vector<Operand> shuffled;
  std::vector<Operand> layout = {stage.name()};
  for (std::vector<std::string> left = loops; !left.empty();) {
    const auto it = left.begin() + static_cast<int>(dice.Below(left.size()));
    shuffled.emplace_back(*it);
    const int position = stage.PositionOf(*it);
    if (position >= 0 && !stage.loops[stage.order[position]].domain) {
      layout.emplace_back(*it);
    }
    left.erase(it);
  }
  if (progress < 0.15) {
    return dice.Of<Step>(
        {{{}, "inline", {stage.name()}},
         {{}, "inline", {stage.name()}},
         {{name}, "cache", {stage.name(), tensor}},
         {{}, "merge", {stage.name(), dice.Of<int64_t>({1, 1, 2})}},
         {{}, "merge", {tensor, dice.Of<int64_t>({1, 1, 2})}},
         {{name}, "rfactor", {loop, factor}},
         {{name}, "online", {stage.name(), factor}},
         {{name}, "widen", {stage.name(), tensor}},
         {{name, name + "a", name + "b", name + "c", name + "d"},
          "winograd",
          {stage.name(), dice.Of<int64_t>({2, 4})}}});
  }
  if (progress < 0.5) {
    return dice.Of<Step>(
        {{{name + "o", name + "i"}, "split", {loop, factor}},
         {{name + "o", name + "i"}, "split", {loop, factor}},
         {{name}, "fuse", {loop, loops[(at + 1) % loops.size()]}},
         {{}, "reorder", shuffled}});
  }
  const std::vector<std::string> others = LoopsOf(other);
  const std::string place = dice.Of(others);
  return dice.Of<Step>(
      {{{}, "unroll", {loop}},
       {{}, "vectorize", {loops.back()}},
       {{}, "vectorize", {loops[loops.size() - 1 - std::min<size_t>(at, 1)]}},
       {{}, "parallel", {loops.front()}},
       {{}, "tensorize", {loops.back(), "dot"}},
       {{}, "compute_at", {stage.name(), place}},
       {{}, "compute_at", {stage.name(), place}},
       {{}, "store_at", {stage.name(), others.front()}},
       {{}, "compute_with", {loop, others[std::min(at, others.size() - 1)]}},
       {{}, "layout", layout},
       {{}, "prefetch", {loop, tensor, factor}}});
}

// Keeps each of many random steps with which the schedule is still accepted.
Schedule RandomSchedule(const Task& task, Dice& dice) {
  const size_t attempts = 12 + 6 * task.stages.size();
  Schedule schedule;
  Plan plan = StartPlan(task, /*gpu=*/false);
  for (size_t i = 0; i < attempts; ++i) {
    schedule.push_back(
        RandomStep(plan, dice, absl::StrCat("s", i),
                   static_cast<double>(i) / static_cast<double>(attempts)));
    if (const absl::Status status = CheckSchedule(task, schedule);
        status.ok()) {
      EXPECT_TRUE(ApplyStep(plan, schedule.back()).ok());
    } else {
      EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
      schedule.pop_back();
    }
  }
  return schedule;
}

absl::Status Check(const Task& task, const Schedule& schedule,
                   const Target& target, bool evaluate, Dice& dice) {
  const Function function = FunctionOfTask(task);
  ABSL_ASSIGN_OR_RETURN(Program program, CompileTask(task, schedule, target));
  ABSL_ASSIGN_OR_RETURN(const Executable executable,
                        Executable::Load(function, std::move(program), target,
                                         {.evaluate = evaluate}));
  Substitution sizes;
  for (const Expr size : function.sizes) {
    const auto [least, bound] = size.bounds();
    sizes.emplace_back(
        size,
        Index(least + static_cast<int64_t>(dice.Below(bound - least + 1))));
  }
  const std::vector<Array> inputs = RandomInputs(function, sizes);
  ABSL_ASSIGN_OR_RETURN(const std::vector<Array> results,
                        executable.Run(inputs, sizes, {.threads = 2}));
  return CheckFunction(function, inputs, results, sizes);
}

void CheckSeed(Case spec, uint64_t seed) {
  Dice dice(seed);
  std::string sizes;
  for (const char* name : {"M", "N", "K"}) {
    const int size =
        dice.Of<int>({1, 2, 3, 5, 7, 8, 9, 12, 13, 16, 17, 25, 33});
    absl::StrAppend(&sizes, " ", name, " = ", size);
    spec.text = absl::StrReplaceAll(spec.text,
                                    {{absl::StrCat(name, " = 1\n"),
                                      absl::StrCat(name, " = ", size, "\n")}});
  }
  const auto functions = spec.Read();
  ASSERT_TRUE(functions.ok()) << functions.status();
  const auto graph = FormTasks(functions->front(), {});
  ASSERT_TRUE(graph.ok()) << graph.status();
  std::vector<Target> targets = Target::All();
  std::erase_if(targets, [](const Target& target) { return target.gpu(); });

  for (const Task* task : graph->tasks()) {
    const Target target = dice.Of(targets);
    for (const Schedule& schedule :
         {dice.Of(target.Candidates(*task, seed % 2 == 0 ? 1 : 6)).schedule,
          RandomSchedule(*task, dice), RandomSchedule(*task, dice)}) {
      // Machine code takes longer to make, and the evaluator sees more.
      const bool evaluate = dice.Below(4) > 0;
      std::string text =
          absl::StrCat("seed ", seed, sizes, " on ", target.name(),
                       evaluate ? ", evaluated\n" : "\n", CanonicalText(*task));
      for (const Step& step : schedule)
        absl::StrAppend(&text, ToString(step), "\n");
      // A crash then leaves the case behind it.
      if (std::getenv("KILN_SEEDS") != nullptr) std::cerr << text;
      const absl::Status status =
          Check(*task, schedule, target, evaluate, dice);
      ASSERT_TRUE(status.ok()) << status << "\n" << text;
    }
  }
}

class RandomSchedules : public testing::TestWithParam<Case> {};

TEST_P(RandomSchedules, KeepTheAnswer) {
  uint64_t first = 0;
  uint64_t count = 4;
  if (const char* seeds = std::getenv("KILN_SEEDS")) {
    ASSERT_TRUE(RE2::FullMatch(seeds, R"((\d+),(\d+))", &first, &count));
  }
  for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
    CheckSeed(GetParam(), seed);
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomSchedules,
                         testing::ValuesIn(ReadCases({"schedules"})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kiln
