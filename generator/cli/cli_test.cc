#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "generator/cli/test_fixture.h"
#include "gtest/gtest.h"
#include "re2/re2.h"

namespace kiln {
namespace {

constexpr char kTiles[] = R"(# Tiles of 8.
schedule "scale/.*" on "x86-64-v2" when y.i >= 6 and y.j % 8 == 0 {
  jo, ji = split(y.j, 8)
  vectorize(ji)
})";

using Cli = KilnTest;

TEST_F(Cli, BadCommandLinesSayWhatIsWrong) {
  Write("k.kiln", kScale);
  Write("empty.kiln", "");
  const std::pair<const char*, const char*> cases[] = {
      {"", "expected a command"},
      {"build k.kiln", "found `build`"},
      {"check k.kiln --fast", "`--fast` is not a flag"},
      {"chek k.kiln", "did you mean `check`?"},
      {"db lst", "found `db lst`; did you mean `db list`?"},
      {"check k.kiln --require-records", "did you mean `--require_records`?"},
      {"check k.kiln --ta=x", "`--target` or `--task_filter` or `--task`?"},
      {"report k.kiln", "needs --out"},
      {"report k.kiln --out=new/", "new/: error: it is not a regular file"},
      {"report none.kiln --out=k.kiln/r", "k.kiln/r: error: cannot write it"},
      {"tune k.kiln --database=d --task='('", "--task: this is not an RE2"},
      {"check k.kiln --target", "`--target` needs a value"},
      {"check k.kiln --threads=0", "--threads is `0`; expected 1..4096"},
      {"check k.kiln --param=M", "--param is `M`; expected K=V"},
      {"check k.kiln --param=M=4", "kiln: error: no source has"},
      {"check k.kiln --target=z80", "there is no target `z80`"},
      {"check k.kiln --size=T=3", "`T`, which is no run-time size"},
      {"check k.kiln --function=g", "there is no function `g`"},
      {"check", "no sources"},
      {"check none.kiln", "none.kiln: error: cannot read it"},
      {"check k.txt", "k.txt: error: a source must be"},
      {"check empty.kiln", "empty.kiln: error: it has no `func`"},
      {"check k.kiln k.kiln", "already has a function `scale`"},
      {"show k.kiln --stage=ir", "one of graph, tasks, schedule"},
      {"compile k.kiln", "needs --name and --out"},
      {"compile k.kiln --name=a/b --out=o", "cannot hold a `/`"},
      {"compile k.kiln --name=k --out=k.kiln/o", "cannot write it"},
      {"compile k.kiln --name=k --out=o --target=aarch64 --target=x86-64-v3",
       "cannot hold code for both aarch64 and x86-64-v3"},
      {"tune k.kiln", "needs --database"},
      {"tune k.kiln --database=d --shard=2/2", "expected I/N"},
      {"db merge a.jsonl", "needs --out"},
      {"db add k.kiln --database=d", "needs --schedules"},
  };
  for (const auto& [arguments, message] : cases) {
    EXPECT_TRUE(Has(Refusal(arguments), message)) << arguments;
  }
  EXPECT_TRUE(Has(Kiln("--help"), "--require_records"));
  EXPECT_TRUE(RE2::FullMatch(Kiln("--version"), R"(kiln \d+\.\d+\.\d+\n)"));
  EXPECT_TRUE(Has(Kiln("targets"), "x86-64-v2\truns on this CPU\n"));
}

TEST_F(Cli, HelpForACommandListsItsOwnFlags) {
  const std::string help = Kiln("help tune");
  EXPECT_EQ(Kiln("tune --help"), help);
  EXPECT_TRUE(Has(help, "--runner"));
  EXPECT_TRUE(Has(help, "--target"));
  EXPECT_FALSE(Has(help, "--c_prefix"));
}

TEST_F(Cli, NoOutputIsWrittenOverAnInput) {
  Write("k.kiln", kScale);
  Write("other.kiln", kScale);
  Write("k.json", kTiles);
  Shell("ln -s k.kiln link");
  const std::pair<const char*, const char*> cases[] = {
      {"report k.kiln --out=./link", "an input of this command"},
      {"report --out *.kiln", "k.kiln: error: it is a .kiln file"},
      {"pack k.kiln --manifest=k.json --out=k.json", "an input of this"},
      {"compile k.kiln --schedules=k.json --name=k --out=.", "an input of"},
      {"tune k.kiln --database=d --log=k.kiln", "an input of this command"},
      {"tune k.kiln --database=d --log=./d", "both the log and the records"},
  };
  for (const auto& [arguments, message] : cases) {
    EXPECT_TRUE(Has(Refusal(arguments), message)) << arguments;
  }
  EXPECT_EQ(Read("k.kiln"), kScale);
  EXPECT_EQ(Read("k.json"), kTiles);
}

TEST_F(Cli, WritingThroughALinkKeepsIt) {
  Write("k.kiln", kScale);
  Shell("ln -s pages/r.html link");
  Kiln("report k.kiln --seconds=0 --out=link");
  EXPECT_TRUE(Has(Read("pages/r.html"), "</html>"));
  Shell("test -L link");
}

TEST_F(Cli, ABuiltInRuleDoesNotReachAnEqualTaskThatLacksIt) {
  const std::string plain = "func g(x: f32[64, 64]) -> (y) { y = exp(x) }\n";
  const std::string ruled = R"(
func f(x: f32[64, 64]) -> (y) {
  @schedule_rule("none")
  y = exp(x)
}
)";
  const auto schedules = [&](const std::string& spec) {
    Write("k.kiln", spec);
    return Kiln("show k.kiln --stage=schedule");
  };
  EXPECT_EQ(schedules(ruled + plain), schedules(ruled) + schedules(plain));
  EXPECT_EQ(schedules(plain + ruled), schedules(plain) + schedules(ruled));
}

TEST_F(Cli, FilesPastALimitAreRefusedInLittleMemory) {
  Write("k.kiln", kScale);
  Shell(R"(truncate -s 100G huge.kiln huge.jsonl huge.npy
           ln -s /dev/zero endless.kiln
           head -c 16000000 /dev/zero | tr '\0' '(' >tokens.kiln
           tr '(' '\n' <tokens.kiln >lines.kiln
           echo 'import "huge.kiln"' >import.kiln)");
  const std::pair<std::string, const char*> cases[] = {
      {"huge.kiln", "larger than 16 MiB"},
      {"endless.kiln", "larger than 16 MiB"},
      {"import.kiln", "larger than 16 MiB"},
      {"tokens.kiln", "larger than 3,000,000 tokens"},
      {"lines.kiln", "larger than 1,000,000 lines"},
      {"k.kiln --schedules=huge.kiln", "larger than 16 MiB"},
      {"k.kiln --database=huge.jsonl", "larger than 1024 MiB"},
      {"k.kiln --database=tokens.kiln", "longer than 4 MiB"},
      {"k.kiln --weights=huge.npy", "larger than 65536 MiB"},
  };
  for (const auto& [arguments, message] : cases) {
    Shell("ulimit -v 1048576; exec \"$KILN\" show --stage=graph " + arguments,
          1);
    EXPECT_TRUE(Has(errors(), message)) << arguments;
  }
  Shell("rm huge.*");
}

TEST_F(Cli, AFailedCompileLeavesEarlierOutputsWhole) {
  Write("k.kiln", kScale);
  Kiln("compile k.kiln --name=k --out=out");
  const std::string object = Read("out/k.o");
  Write("k.kiln", absl::StrReplaceAll(kScale, {{"2 *", "3 *"}}));
  Shell("rm out/k.json; mkdir out/k.json");
  Refusal("compile k.kiln --name=k --out=out");
  EXPECT_EQ(Read("out/k.o"), object);
  EXPECT_EQ(Shell("ls out"), "k.h\nk.json\nk.o\n");
}

TEST_F(Cli, ShowsEveryStageForCpuAndCuda) {
  Write("k.kiln", kScale);
  const std::pair<const char*, const char*> cases[] = {
      {"graph", "y: f32["},
      {"tasks", "task scale/y"},
      {"schedule --target=x86-64-v4+vnni",
       R"(schedule "scale/y" on "x86-64-v4[+]vnni" {)"},
      {"loops", "kernel0(buffer0, buffer1)  # scale/y"},
      {"llvm --target=x86-64-v3", " x float>"},
      {"asm --target=aarch64", "fadd"},
      {"asm --target=sm_80", ".target sm_80"},
  };
  for (const auto& [stage, text] : cases) {
    EXPECT_TRUE(Has(Kiln(std::string("show k.kiln --stage=") + stage), text));
  }
}

TEST_F(Cli, PrefetchesWhatItUpdatesInPlace) {
  Write("k.kiln", "func f(inout m: f32[8, 64]) { m = m + 1 }");
  Write("k.schedule", "schedule \".*\" {\n  prefetch(m_2.i, m, 1)\n}\n");
  EXPECT_TRUE(Has(Kiln("check k.kiln --schedules=k.schedule"), "1 passed"));
}

TEST_F(Cli, ChecksRunTimeSizesAndInoutsOnEveryKindOfTarget) {
  Write("k.kiln", R"(
param T <= 64
func step(x: f32[T, 8], t: f32[T, 4], inout m: f32[8, 4]) -> (loss) {
  loss = reduce_sum(square(matmul(x, m) - t))
  m = m - 0.01 * grad(loss, m)
})");
  const std::string report = Kiln(
      "check k.kiln --param='T=<=40' --target=x86-64-v2 --target=aarch64 "
      "--target=sm_80");
  EXPECT_TRUE(Has(report, "step on x86-64-v2 with T = 40: ok"));
  EXPECT_TRUE(Has(report, "compiled for this CPU) with T = 21: ok"));
  EXPECT_TRUE(Has(report, "9 passed, 0 failed, 0 skipped"));
  EXPECT_TRUE(Has(Kiln("check k.kiln --size=T=0 --evaluate"),
                  "(in the evaluator) with T = 0: ok\n1 passed"));
  EXPECT_TRUE(Has(Refusal("check k.kiln --size=T=65"), "from 0 to 64"));

  const std::string times =
      Kiln("bench k.kiln --seconds=0.01 --threads=1 --size=T=32");
  EXPECT_TRUE(Has(times, "with T = 32, 1 thread: "));
  EXPECT_TRUE(Has(times, "GFLOP/s  default"));
}

TEST_F(Cli, CheckUsesGivenInputsAndFailsVisibly) {
  Write("k.kiln",
        "func pick(x: f32[5], at: i8[2]) -> (y) { y[i] = x[at[i]] }\n");
  const auto write_indices = [&](const std::vector<int8_t>& indices) {
    Safetensors file;
    file.Add("at", "I8", "[2]", indices);
    Write("in.safetensors", file.Bytes());
  };
  write_indices({4, -1});
  EXPECT_TRUE(Has(Kiln("check k.kiln --input=in.safetensors"), "1 passed"));
  write_indices({4, 5});
  Refusal("check k.kiln --input=in.safetensors");
  EXPECT_TRUE(Has(Read("stdout"), "FAILED: "));
}

TEST_F(Cli, AFixedScheduleAppliesWhereItsHeadingMatches) {
  Write("k.kiln", kScale);
  const auto sources = [&](const char* from, const char* to) {
    Write("s.schedule", absl::StrReplaceAll(kTiles, {{from, to}}));
    return Sources("k.kiln --schedules=s.schedule --target=x86-64-v2");
  };
  EXPECT_EQ(sources("#", "#"), "fixed");
  EXPECT_EQ(errors(), "");
  const std::string object = Read("out/k.o");
  EXPECT_EQ(sources("\n", "\r\n\t\r\n"), "fixed");
  EXPECT_EQ(Read("out/k.o"), object);
  EXPECT_EQ(sources("y.i >= 6 and", "y.i > 99 or y.i * y.j == 480 or"),
            "fixed");

  EXPECT_EQ(sources("v2", "v3"), "default");
  EXPECT_EQ(errors(), "");
  EXPECT_EQ(sources("v2", "v7"), "default");
  EXPECT_TRUE(Has(errors(), "names no target that exists"));
  for (const auto& [from, to] :
       {std::pair("scale/", "scal/"), {">= 6", "> 12"}, {"y.i", "y.k"}}) {
    EXPECT_EQ(sources(from, to), "default");
    EXPECT_TRUE(Has(errors(), "s.schedule:2:1: warning: schedule"));
    EXPECT_TRUE(Has(errors(), "matches no task"));
  }
}

TEST_F(Cli, BadSchedulesAreRefusedWithTheirPlace) {
  Write("k.kiln", kScale);
  const std::pair<const char*, const char*> cases[] = {
      {"plan", "s:1:1: error: expected `schedule` or `rule`"},
      {R"(schedule "(" {})", "s:1:10: error: this is not an RE2 pattern"},
      {R"(schedule ".*" when y.i {})", "expected a comparison"},
      {R"(schedule ".*" { unroll(y.i) unroll(y.j) })", "the end of the line"},
      {R"(schedule ".*" { unroll(y.i))", "expected `}`"},
      {R"(schedule ".*" { a, b = split(y.i, choose(2, 4)) })",
       "only a `rule` may `choose`"},
      {R"(pin rule "r" {})", "only a `schedule` can be pinned"},
      {R"(pin schedule "other/.*" {})",
       R"(s:1:1: error: pinned schedule "other/.*" matches no task)"},
      {"schedule \".*\" {\n  unroll(y.k)\n}",
       "s:2:3: error: `unroll(y.k)`: there is no loop `y.k`; the loops are "
       "y.i, y.j"},
  };
  for (const auto& [text, message] : cases) {
    Write("s", text);
    EXPECT_TRUE(Has(Refusal("check k.kiln --schedules=s"), message)) << text;
  }
}

TEST_F(Cli, RulesScheduleTheStagesThatNameThem) {
  Write("k.kiln", R"(
func blur(image: f32[20, 20]) -> (out) {
  @schedule_rule("rows")
  out[y < 18, x < 18] = sum[r < 3, s < 3](image[y + r, x + s])
})");
  Write("s.schedule", R"(
rule "rows" on "x86.*" when self.x >= 8 {
  xo, xi = split(self.x, choose(8, 16, 32))
  vectorize(xi)
})");
  const std::string flags = " k.kiln --schedules=s.schedule";
  EXPECT_TRUE(Has(Kiln("show --stage=schedule" + flags), "split(out.x, 8)"));
  EXPECT_TRUE(Has(Kiln("check" + flags), "1 passed"));

  EXPECT_EQ(Sources("--target=aarch64" + flags), "default");
  const char* note = R"(for `out` on aarch64, so the generic rules apply)";
  EXPECT_TRUE(Has(errors(), note));
  EXPECT_TRUE(Has(Read("out/k.json"), note));
}

TEST_F(Cli, PrintedSchedulesReplayToTheSameBytes) {
  const std::string flags =
      R"( "$DATA/testdata/replay.kiln" --target=x86-64-v3 --target=sm_80 )"
      R"(--ptxas="$DATA/$PTXAS" --fatbinary="$DATA/$FATBINARY")";
  EXPECT_FALSE(Has(Sources(flags), "fixed"));
  const std::string object = Read("out/k.o");
  EXPECT_TRUE(absl::StrContains(object, Read("out/k.fatbin")));
  Write("s.schedule", Kiln("show --stage=schedule" + flags));
  EXPECT_FALSE(Has(Sources("--schedules=s.schedule" + flags), "default"));
  EXPECT_EQ(errors(), "");
  EXPECT_TRUE(Read("out/k.o") == object);
}

TEST_F(Cli, AwkwardSchedulesKeepTheAnswerAndReplay) {
  const std::string spec = R"( "$DATA/testdata/awkward.kiln")";
  const std::string flags =
      spec + R"( --schedules="$DATA/testdata/awkward.schedule")";
  EXPECT_TRUE(Has(Kiln("check" + flags), " 0 failed, 0 skipped"));
  EXPECT_EQ(errors(), "");
  Sources(flags);
  const std::string object = Read("out/k.o");
  Write("s.schedule", Kiln("show --stage=schedule" + flags));
  Sources("--schedules=s.schedule" + spec);
  EXPECT_TRUE(Read("out/k.o") == object);
}

TEST_F(Cli, AScheduleReplacesAnExternOnlyWhereThatIsAllowed) {
  Write("k.kiln", R"(
extern twice(x: f32[16]) -> (y: f32[16]) = "my_twice" { y = x * 2 }
func f(x: f32[16]) -> (z) {
  t = twice(x + 1)
  z = exp(t)
})");
  Write("s.schedule", R"(schedule "f/t" {})");
  const std::string allow = " --task_filter=allow_extern";
  const std::string fixed = " --schedules=s.schedule";
  EXPECT_EQ(Sources("k.kiln" + fixed), "default extern default");
  EXPECT_EQ(Sources("k.kiln" + allow), "default extern default");
  EXPECT_EQ(Sources("k.kiln" + allow + fixed), "default fixed default");
  EXPECT_TRUE(Has(Kiln("check k.kiln"), "SKIPPED: it calls `my_twice`"));
  EXPECT_TRUE(Has(Kiln("check k.kiln" + allow + fixed), "1 passed"));
}

}  // namespace
}  // namespace kiln
