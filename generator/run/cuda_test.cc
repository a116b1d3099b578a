// Specs, through schedules and lowering, to the evaluator and to ptxas.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "generator/compile/compile.h"
#include "generator/compile/task_graph.h"
#include "generator/frontend/spec/spec.h"
#include "generator/run/cuda_checks.h"
#include "generator/schedules/parse_step.h"
#include "gtest/gtest.h"
#include "ir/evaluator/evaluator.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "re2/re2.h"
#include "targets/cuda/codegen.h"
#include "targets/cuda/lower.h"
#include "targets/cuda/meanings.h"
#include "targets/cuda/rules/rules.h"

namespace kiln::cuda {
namespace {

std::vector<Function> Parse(std::string_view text) {
  Bindings bindings;
  return ReadSpec("test.kiln", text, bindings).value();
}

struct Case {
  Function function;
  std::vector<std::string> expected;
};
void PrintTo(const Case& c, std::ostream* out) { *out << c.function.name; }

std::vector<Case> Cases() {
  std::ostringstream text;
  text << std::ifstream("testdata/cuda/defaults.kiln").rdbuf();
  std::vector<Case> cases;
  for (const Function& function : Parse(text.str())) {
    std::string words;
    RE2::PartialMatch(text.str(),
                      "# expect:(.*)\nfunc " + function.name + "\\(", &words);
    cases.push_back({function, absl::StrSplit(words, ' ', absl::SkipEmpty())});
  }
  return cases;
}

class DefaultsTest : public testing::TestWithParam<Case> {};

TEST_P(DefaultsTest, MatchTheReference) {
  for (const Machine& machine :
       {*FindMachine("sm_90"), WithOneProcessor("sm_80")}) {
    ExpectRight(GetParam().function, machine, /*evaluate=*/true);
  }
}

TEST_P(DefaultsTest, AssembleAsExpectedWithNoSpills) {
  ExpectCode(GetParam().function, WithOneProcessor("sm_90"),
             GetParam().expected);
}

INSTANTIATE_TEST_SUITE_P(, DefaultsTest, testing::ValuesIn(Cases()),
                         testing::PrintToStringParamName());

// The only task of a spec.
class OneTask {
 public:
  explicit OneTask(std::string_view spec)
      : task_(*FormTasks(Parse(spec)[0], {.gpu = true}).value().tasks().at(0)) {
  }

  const Task& task() const { return task_; }

  absl::StatusOr<Kernel> Lower(std::string_view steps,
                               std::string_view target = "sm_80") const {
    Lexer lexer =
        Lexer::Create("test.schedule", steps, Lexer::Names::kDotted).value();
    return LowerToLaunches(
        task_, WithPositionalNames(task_, ParseSteps(lexer).value()),
        *FindMachine(target));
  }

  // Whether `kernel` runs cleanly and gives the reference's results.
  absl::Status Check(const absl::StatusOr<Kernel>& kernel,
                     const std::vector<int64_t>& values = {}) const {
    if (!kernel.ok()) return kernel.status();
    Substitution sizes;
    for (size_t i = 0; i < values.size(); ++i) {
      sizes.emplace_back(task_.sizes[i], Index(values[i]));
    }
    const std::vector<Array> inputs = RandomInputs(task_, sizes);
    std::vector<Array> outputs;
    KernelRun run;
    run.sizes = values;
    for (size_t i = 0; i < inputs.size(); ++i) {
      run.arguments[task_.inputs[i].tensor.name] = inputs[i];
    }
    for (const Tensor& output : task_.outputs) {
      run.arguments[output.name] =
          outputs.emplace_back(output.type, ShapeAt(output, sizes));
    }
    const absl::Status status = EvaluateKernel(*kernel, run, Instructions());
    return status.ok() ? CheckTask(task_, inputs, outputs, sizes) : status;
  }

 private:
  Task task_;
};

constexpr std::string_view kHalfProduct =
    "func f(x: f16[64, 400], w: f16[400, 72]) -> (y) { y = matmul(x, w) }";
constexpr std::string_view kRowSums =
    "func f(x: f32[10, 200]) -> (y) { y[i] = sum[k](x[i, k]) }";

TEST(CandidatesTest, EveryOneIsRight) {
  for (const std::string_view spec :
       {kHalfProduct,
        std::string_view(
            "func f(x: f32[37, 520]) -> (y) { y = softmax(x) }")}) {
    const OneTask one(spec);
    const Machine machine = *FindMachine("sm_86");
    const std::vector<Candidate> candidates =
        Candidates(one.task(), machine, 6);
    EXPECT_EQ(candidates.size(), 6);
    for (const Candidate& candidate : candidates) {
      EXPECT_EQ(
          one.Check(LowerToLaunches(one.task(), candidate.schedule, machine)),
          absl::OkStatus());
    }
  }
}

TEST(CandidatesTest, TilesSuitTheTypicalSize) {
  const auto tile_rows = [](int typical) {
    const OneTask one(absl::StrCat(
        "param T <= 4096 typical ", typical,
        "\nfunc f(x: f16[T, 512], w: f16[512, 1024]) -> (y) { y = x @ w }"));
    const Schedule schedule =
        Candidates(one.task(), *FindMachine("sm_80"))[0].schedule;
    return std::get<int64_t>(
        std::ranges::find(schedule, "split", &Step::action)->operands[1]);
  };
  EXPECT_LE(tile_rows(16), 32);
  EXPECT_GE(tile_rows(4096), 64);
}

// `stmt` without the `n`th statement that is a barrier or a wait for copies.
Stmt Drop(const Stmt& stmt, int& n) {
  const bool waits = stmt->kind == StmtKind::kBarrier ||
                     (stmt->kind == StmtKind::kEvaluate &&
                      absl::StrContains(stmt->value.name(), "wait"));
  if (waits && n-- == 0) return Block({});
  return MapBody(stmt, [&](const Stmt& inner) { return Drop(inner, n); });
}

TEST(BarriersTest, TheEvaluatorNoticesEachThatIsDropped) {
  const OneTask one(kHalfProduct);
  const Machine machine = WithOneProcessor("sm_80");
  const Kernel whole =
      LowerToLaunches(one.task(), Candidates(one.task(), machine)[0].schedule,
                      machine)
          .value();
  ASSERT_EQ(one.Check(whole), absl::OkStatus());
  int dropped = 0;
  for (;; ++dropped) {
    Kernel broken = whole;
    int n = dropped;
    broken.body = Drop(whole.body, n);
    if (n >= 0) break;
    const absl::Status status = one.Check(broken);
    EXPECT_TRUE(RE2::PartialMatch(status.message(), "races|undefined memory"))
        << dropped << ": " << status;
  }
  EXPECT_GE(dropped, 2);
}

TEST(StepsTest, ReductionsAcrossAnyNumberOfThreads) {
  const OneTask one(kRowSums);
  for (const char* threads : {"8", "24", "32", "96", "200"}) {
    for (const char* axes : {"bind(ii, thread.y)\nbind(ki, thread.x)",
                             "bind(ii, thread.x)\nbind(ki, thread.z)"}) {
      if (absl::StrContains(axes, ".z") && std::stoi(threads) > 64) continue;
      EXPECT_EQ(one.Check(one.Lower(
                    absl::StrCat("io, ii = split(y.i, 4)\nbind(io, block.y)\n"
                                 "ko, ki = split(y.k, ",
                                 threads, ")\n", axes))),
                absl::OkStatus())
          << threads << " " << axes;
    }
  }
}

TEST(StepsTest, Refusals) {
  const OneTask one(kRowSums);
  for (const auto& [steps, reason] : {
           std::pair("bind(y.k, block.x)", "`y.k` is a reduction loop"),
           {"bind(y.i, thread.y)\nbind(y.k, thread.x)",
            "a launch needs 2000 threads in a block; sm_80 allows 1024"},
           {"io, ii = split(y.i, 2)\nbind(ii, block.x)",
            "must be outside every other loop"},
           {"reorder(y.k, y.i)\nbind(y.k, thread.x)",
            "threads combine sums in registers"},
           {"pipeline(y.k, 2)", "do not start by filling shared memory"},
           {"c = cache(y, x)\no, i = split(y.k, 2)\ncompute_at(c, "
            "i)\nunroll(i)\npipeline(o, 2)",
            "`c` is computed more than once in each turn"},
           {"pipeline(y.k, 1)", "the depth must be from 2 to 8"},
           {"tensorize(y.k, mma)", "`mma` needs a loop of an f32 sum"},
       }) {
    const absl::Status status = one.Lower(steps).status();
    EXPECT_TRUE(absl::StartsWith(status.message(), "test.schedule:")) << status;
    EXPECT_TRUE(absl::StrContains(status.message(), reason)) << status;
  }
}

TEST(StepsTest, IdleThreadsReadNothingPastARunTimeSize) {
  const OneTask one(R"(param T <= 37
  func f(x: f32[8, T]) -> (y) { y[i, j] = x[i, j] + 1 })");
  EXPECT_EQ(one.Check(one.Lower(R"(c = cache(y, x)
    o, i = split(y.j, 3)
    rows = fuse(y.i, o)
    all = fuse(rows, i)
    bind(all, thread.x)
    compute_at(c, all))"),
                      {19}),
            absl::OkStatus());
}

TEST(StepsTest, ThreadsCannotSumInsideTheirOwnLoop) {
  const OneTask one(R"(func f(x: f32[13, 8]) -> (y) {
    s[i] = sum[k](x[i, k])
    y[i] = abs(s[i])
  })");
  EXPECT_TRUE(absl::StrContains(
      one.Lower(R"(o, i = split(y.i, 4)
    bind(o, thread.x)
    bind(s.k, thread.x)
    compute_at(s, i)
    store_in(s, shared))")
          .status()
          .message(),
      "`s` is computed inside a loop that is bound to the same threads"));
}

// Each candidate that has a loader, on a card so small that blocks persist.
std::vector<Kernel> WarpgroupKernels(const OneTask& one, int count) {
  const Machine machine = WithOneProcessor("sm_90");
  std::vector<Kernel> kernels;
  for (const Candidate& candidate : Candidates(one.task(), machine, count)) {
    Kernel kernel =
        LowerToLaunches(one.task(), candidate.schedule, machine).value();
    if (absl::StrContains(ToString(kernel), "wgmma")) {
      kernels.push_back(std::move(kernel));
    }
  }
  return kernels;
}

TEST(WarpgroupsTest, EveryCandidateIsRight) {
  for (const char* spec : {
           "func f(x: bf16[250, 136], w: bf16[136, 80]) -> (y) { y = x @ w }",
           "func f(x: f16[72, 120], w: f16[50, 72]) -> (y) {"
           "  y[i, j] = sum[k](f32(x[k, i]) * f32(w[j, k])) }",
           "func f(x: i8[128, 144], w: u8[96, 144]) -> (y) {"
           "  y[i, j] = i8(sum[k](i32(x[i, k]) * i32(w[j, k]))) }",
       }) {
    const OneTask one(spec);
    const std::vector<Kernel> kernels = WarpgroupKernels(one, 5);
    EXPECT_GE(kernels.size(), 2) << spec;
    for (const Kernel& kernel : kernels) {
      EXPECT_EQ(one.Check(kernel), absl::OkStatus()) << spec;
    }
  }
}

// `stmt` without its statements of this instruction, or "barrier".
Stmt Without(const Stmt& stmt, std::string_view name) {
  if (stmt->kind == StmtKind::kEvaluate
          ? stmt->value.name() == name
          : stmt->kind == StmtKind::kBarrier && name == "barrier") {
    return Block({});
  }
  return MapBody(stmt, [&](const Stmt& inner) { return Without(inner, name); });
}

constexpr std::string_view kSquare =
    "func f(x: f16[192, 192], w: f16[192, 128]) -> (y) {"
    "  y[i, j] = sum[k](f32(x[i, k]) * f32(w[k, j])) }";
// The schedule in docs/cuda.md.
constexpr std::string_view kWarpgroupSteps = R"(
    left, right = factors(y)
    io, ii = split(y.i, 64)
    ko, ki = split(y.k, 64)
    rows, g = split(ii, 8)
    warp, r = split(rows, 2)
    pairs, p = split(y.j, 2)
    c, t = split(pairs, 4)
    reorder(io, warp, g, t, ko, ki, r, c, p)
    lane = fuse(g, t)
    bind(io, block.x)
    bind(warp, thread.y)
    bind(lane, thread.x)
    unroll(r)
    unroll(c)
    unroll(p)
    compute_at(left, ko)
    compute_at(right, ko)
    store_in(left, shared)
    store_in(right, shared)
    tensorize(left.i0, tma)
    tensorize(right.i0, tma)
    tensorize(ki, wgmma)
    pipeline(ko, 2))";

TEST(WarpgroupsTest, TheEvaluatorNoticesWhatIsDropped) {
  const OneTask one(kSquare);
  const Kernel whole = one.Lower(kWarpgroupSteps, "sm_90").value();
  ASSERT_EQ(one.Check(whole), absl::OkStatus());
  const auto fault = [&](const Stmt& body) {
    Kernel broken = whole;
    broken.body = body;
    return std::string(one.Check(broken).message());
  };
  for (const auto& [name, expected] : {
           std::pair("barrier", "races with the start of its mbarrier"),
           {"fence.mbarrier_init", "with no fence"},
           {"mbarrier.arrive", "deadlock"},
           {"mbarrier.arrive.expect_tx", "races with a write by TMA|deadlock"},
           {"wgmma.fence", "with no wgmma.fence"},
           {"wgmma.commit_group", "races with"},
           {"pin", "undefined memory"},
           {"fence.proxy.async", "needs a proxy fence"},
           {"bar.warp.sync", "needs a proxy fence and a barrier"},
       }) {
    const std::string message = fault(Without(whole.body, name));
    EXPECT_TRUE(RE2::PartialMatch(message, expected))
        << name << ": " << message;
  }
  // The first two waits for TMA's stores serve only a block's later tiles.
  int harmless = 0;
  for (int dropped = 0;; ++dropped) {
    int n = dropped;
    const Stmt body = Drop(whole.body, n);
    if (n >= 0) break;
    const std::string message = fault(body);
    harmless += message.empty() ? 1 : 0;
    EXPECT_TRUE(RE2::PartialMatch(message, "^$|races|a block ends")) << message;
  }
  EXPECT_EQ(harmless, 2);
}

TEST(WarpgroupsTest, ThreadsFenceTheirReadsOfASlot) {
  const OneTask one(kSquare);
  Kernel kernel =
      one.Lower(absl::StrReplaceAll(kWarpgroupSteps, {{"wgmma", "mma"}}),
                "sm_90")
          .value();
  EXPECT_EQ(one.Check(kernel), absl::OkStatus());
  kernel.body = Without(kernel.body, "fence.proxy.async");
  EXPECT_TRUE(
      absl::StrContains(one.Check(kernel).message(),
                        "races with a read, which needs a proxy fence"));
}

TEST(WarpgroupsTest, Refusals) {
  const auto refusal = [](std::string_view spec, std::string_view from,
                          std::string_view to, const char* target = "sm_90") {
    const std::string steps =
        absl::StrReplaceAll(kWarpgroupSteps, {{from, to}});
    return std::string(OneTask(spec).Lower(steps, target).status().message());
  };
  for (const auto& [message, reason] : {
           std::pair(refusal(kSquare, "", "", "sm_80"), "`tma` needs sm_90"),
           {refusal(kSquare, "y.i, 64", "y.i, 32"), "a multiple of 4"},
           {refusal(kSquare, "tensorize(right.i0, tma)", ""),
            "TMA must fill the columns' operand"},
           {refusal(kSquare, "left.i0", "left.i1"), "the outermost loop"},
           {refusal(kSquare, "store_in(left, shared)", ""), "in shared memory"},
           {refusal(absl::StrReplaceAll(kSquare, {{"128", "100"}}), "", ""),
            "rows do not start at multiples of 16 bytes"},
           {refusal(absl::StrReplaceAll(kSquare, {{"x[i, k]", "abs(x[i, k])"}}),
                    "", ""),
            "it is not a copy of a global tensor"},
       }) {
    EXPECT_TRUE(absl::StartsWith(message, "test.schedule:")) << message;
    EXPECT_TRUE(absl::StrContains(message, reason)) << message;
  }
}

TEST(FatbinTest, IsReproducibleAndHoldsEveryArchitecture) {
  const Function function = Parse(kRowSums)[0];
  Library library{{"f"}, "load", {}};
  for (const Machine& machine : Machines()) {
    library.variants.push_back(
        {machine, {Compile(function, Target(machine)).value()}});
  }
  const std::string fatbin = GenerateCode(library, TestTools()).value().fatbin;
  EXPECT_TRUE(fatbin == GenerateCode(library, TestTools()).value().fatbin);
  for (const Machine& machine : Machines()) {
    EXPECT_TRUE(absl::StrContains(fatbin, MarkerName(machine))) << machine.name;
  }
  EXPECT_EQ(GenerateCode(library, {.ptxas = "no_ptxas"}).status().message(),
            "CUDA targets need no_ptxas, which was not found; name it with "
            "--ptxas");
}

}  // namespace
}  // namespace kiln::cuda
