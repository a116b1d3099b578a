#include "generator/compile/build_program.h"

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "generator/compile/memory_plan.h"
#include "gtest/gtest.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/evaluator/evaluator.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/lower/lower.h"
#include "ir/program.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

void ExpectDisjoint(const std::vector<Lifetime>& lives,
                    const MemoryPlan& plan) {
  for (size_t a = 0; a < lives.size(); ++a) {
    ASSERT_EQ(plan.offsets[a] % kWorkspaceAlignment, 0);
    ASSERT_LE(plan.offsets[a] + lives[a].bytes, plan.bytes);
    for (size_t b = 0; b < a; ++b) {
      ASSERT_TRUE(lives[a].last < lives[b].first ||
                  lives[b].last < lives[a].first ||
                  plan.offsets[a] + lives[a].bytes <= plan.offsets[b] ||
                  plan.offsets[b] + lives[b].bytes <= plan.offsets[a])
          << a << " overlaps " << b;
    }
  }
}

TEST(MemoryPlan, AChainTakesItsLargestPair) {
  std::vector<Lifetime> lives;
  for (const int64_t lines : {3, 9, 1, 7, 8, 2, 12, 1}) {
    const int step = static_cast<int>(lives.size());
    lives.push_back({64 * lines, step, step + 1});
  }
  const MemoryPlan plan = PlanMemory(lives);
  ExpectDisjoint(lives, plan);
  EXPECT_EQ(plan.bytes, 64 * 15);
}

TEST(MemoryPlan, ReusesWhatWasFreedLast) {
  const MemoryPlan plan = PlanMemory(
      {{64, 0, 1}, {64, 0, 9}, {64, 0, 3}, {64, 0, 9}, {64, 0, 2}, {64, 4, 5}});
  EXPECT_EQ(plan.offsets[5], plan.offsets[2]);
}

TEST(MemoryPlan, RandomGraphsStayNearTheirLiveSet) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<Lifetime> lives;
    for (int step = 0; step < 120; ++step) {
      const int span = random() % 5 == 0 ? 30 : 3;
      lives.push_back(
          {static_cast<int64_t>(1 + random() % 1000) << random() % 8, step,
           step + 1 + static_cast<int>(random() % span)});
    }
    const MemoryPlan plan = PlanMemory(lives);
    ExpectDisjoint(lives, plan);
    EXPECT_LE(plan.bytes, 1.2 * plan.largest_live_set);
  }
}

// Builds fused functions over vectors of n <= 16 floats, and runs them at 5.
class BuildProgramTest : public testing::Test {
 protected:
  BuildProgramTest() { function_.sizes = {n_}; }

  Tensor Vector(const std::string& name) const {
    return {name, DType::kF32, {n_}};
  }
  Expr At(const std::string& name) const { return Vector(name).At({i_}); }
  Expr Reversed(const std::string& name) const {
    return Vector(name).At({n_ - 1 - i_});
  }

  Node Map(const std::string& result, Expr value) const {
    std::vector<TaskInput> inputs;
    for (const Expr read : Collect(value, Op::kRead)) {
      inputs.push_back({Vector(read.name()), {}});
    }
    return {MakeTask("f/" + result, inputs,
                     {{.results = {result}, .axes = {i_}, .values = {value}}},
                     {result})};
  }

  void Declare(const std::vector<std::string>& inputs,
               const std::vector<std::string>& outputs) {
    for (const auto& name : inputs) {
      function_.inputs.push_back({name, Vector(name)});
    }
    for (const auto& name : outputs) {
      function_.outputs.push_back({name, Vector(name)});
    }
  }

  // Checks the program in the evaluator, and returns its actions: k for a
  // kernel, c for a copy, and repeats in brackets.
  std::string Run(const Schedule& schedule = {}) {
    program_ = BuildProgram(function_, [&](const Task& task,
                                           const LowerOptions& options) {
                 return Lower(task, schedule, options);
               }).value();
    const Substitution sizes = {{n_, Index(5)}};
    const std::vector<Array> inputs = RandomInputs(function_, sizes);
    ProgramRun run{{}, static_cast<int>(inputs.size()), {5}};
    for (const Array& input : inputs) run.buffers.push_back(input.Clone());
    for (const auto& [name, tensor] : function_.outputs) {
      run.buffers.emplace_back(tensor.type, ShapeAt(tensor, sizes));
    }
    EXPECT_EQ(EvaluateProgram(program_, run), absl::OkStatus());
    std::vector<Array> results(run.buffers.begin() + run.inputs,
                               run.buffers.end());
    for (const Update& update : function_.updates) {
      results.push_back(run.buffers[update.input]);
    }
    EXPECT_EQ(CheckFunction(function_, inputs, results, sizes),
              absl::OkStatus());
    return Outline(program_.actions);
  }

  static std::string Outline(const std::vector<Action>& actions) {
    std::string text;
    for (const Action& action : actions) {
      const auto* repeat = std::get_if<Repeat>(&action.op);
      text += repeat != nullptr ? "[" + Outline(repeat->body) + "]"
              : std::holds_alternative<Copy>(action.op) ? "c"
                                                        : "k";
    }
    return text;
  }

  const Expr n_ = Size("n", 16);
  const Expr i_ = Var("i", n_);
  const Expr t_ = Var("t", Index(3));
  Function function_;
  Program program_;
};

TEST_F(BuildProgramTest, SharesKernelsAndMemory) {
  Declare({"a"}, {"e"});
  function_.nodes = {Map("b", At("a") * 2), Map("c", At("b") * 2),
                     Map("d", At("c") * 2), Map("e", At("d") + 1)};
  EXPECT_EQ(Run(), "kkkk");
  EXPECT_EQ(program_.kernels.size(), 2);
  EXPECT_EQ(program_.shared_bytes, 2 * 64);
  EXPECT_EQ(program_.slots, 1);
  Run({{.action = "parallel", .operands = {"%1.i0"}}});
  EXPECT_EQ(program_.slots, kDefaultMaxThreads);
}

TEST_F(BuildProgramTest, CopiesInputsConstantsAndRepeatedOutputs) {
  Declare({"x"}, {"x", "y", "y"});
  function_.nodes = {Map("y", Reversed("x"))};
  for (const std::string name : {"p", "q"}) {
    function_.nodes.push_back(
        {ConstantNode{name, Array::FromReals(DType::kF32, {2}, {1, 2})}});
    function_.outputs.push_back({name, function_.nodes.back().results()[0]});
  }
  EXPECT_EQ(Run(), "kcccc");
  EXPECT_EQ(program_.constants.size(), 1);
  EXPECT_EQ(program_.workspace_bytes(), 0);
}

TEST_F(BuildProgramTest, AReshapedResultIsWrittenToItsOutput) {
  Declare({"x"}, {});
  function_.nodes = {
      Map("y", At("x") + 1),
      {ViewNode{"z", {Var("o", Index(1)), i_}, Vector("y"), {i_}}}};
  function_.outputs = {{"z", function_.nodes.back().results()[0]}};
  EXPECT_EQ(Run(), "k");
}

TEST_F(BuildProgramTest, AnInoutIsWrittenInPlaceOnlyWhereThatIsSafe) {
  Declare({"m"}, {"y"});
  function_.updates = {{0, "next"}};
  function_.nodes = {Map("y", At("m") * 3), Map("next", At("m") + 1)};
  EXPECT_EQ(Run(), "kk");
  function_.nodes = {Map("y", At("m") * 3), Map("next", Reversed("y"))};
  EXPECT_EQ(Run(), "kk");
  function_.nodes = {Map("next", At("m") + 1), Map("y", At("m") * 3)};
  EXPECT_EQ(Run(), "kkc");
  function_.nodes = {Map("y", At("m") * 3), Map("next", Reversed("m"))};
  EXPECT_EQ(Run(), "kkc");
}

TEST_F(BuildProgramTest, OldValuesLeaveBeforeTheyAreOverwritten) {
  Declare({"a", "b", "m"}, {"m", "next"});
  function_.updates = {{0, "b"}, {1, "a"}, {2, "next"}};
  function_.nodes = {Map("next", At("m") + At("a"))};
  EXPECT_EQ(Run(), "ccckccc");
}

TEST_F(BuildProgramTest, LoopsCarryAndStack) {
  Declare({"x", "h0"}, {"last"});
  const Tensor all = {"all", DType::kF32, {Index(3), n_}};
  function_.outputs.push_back({"all", all});
  // `g` must outlive the temporaries of every turn.
  function_.nodes = {
      Map("g", At("x") * 2),
      {LoopNode{t_,
                {{Vector("h"), "h0", "next", "last"}},
                {{"v", all}},
                {Map("u", At("g") * Cast(DType::kF32, t_) + At("h")),
                 Map("w", Reversed("u")), Map("v", At("w") - 1),
                 Map("next", At("h") + At("v"))}}}};
  EXPECT_EQ(Run(), "kc[kkkk]");
}

TEST_F(BuildProgramTest, CarriesMaySwapAndLiveInAnInout) {
  Declare({"a", "b"}, {"q_last"});
  function_.updates = {{0, "p_last"}};
  function_.nodes = {{LoopNode{
      t_,
      {{Vector("p"), "a", "q", "p_last"}, {Vector("q"), "b", "sum", "q_last"}},
      {},
      {Map("sum", At("p") + At("q"))}}}};
  EXPECT_EQ(Run(), "c[ckc]");
}

}  // namespace
}  // namespace kiln
