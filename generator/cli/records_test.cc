#include <algorithm>
#include <csignal>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "generator/cli/test_fixture.h"
#include "gtest/gtest.h"
#include "re2/re2.h"

namespace kiln {
namespace {

std::string Tiles(int size) {
  return absl::StrCat("schedule \".*\" {\n  jo, ji = split(y.j, ", size,
                      ")\n  vectorize(ji)\n}\n");
}

auto CountLines(const std::string& text) {
  return std::ranges::count(text, '\n');
}

class Records : public KilnTest {
 protected:
  Records() { Write("k.kiln", kScale); }

  // Stores a record that tiles k.kiln by `size`, and returns the database.
  std::string Add(int size, const std::string& flags = "",
                  const std::string& database = "d.jsonl") const {
    Write("add.schedule", Tiles(size));
    Kiln("db add k.kiln --schedules=add.schedule --database=" + database + " " +
         flags);
    return Read(database);
  }

  // Writes a database whose one record claims to have been measured.
  void WriteMeasured(const std::string& name, int size, const char* machine,
                     double seconds) const {
    const std::string fields =
        absl::StrCat(R"("seconds":)", seconds, R"(,"threads":1,"machine":")",
                     machine, R"(","steps")");
    Write(name,
          absl::StrReplaceAll(Add(size, "", name), {{"\"steps\"", fields}}));
  }

  std::string ScheduleOf(const std::string& flags) const {
    return Kiln("show k.kiln --stage=schedule " + flags);
  }
};

TEST_F(Records, ARecordBeatsAFixedScheduleWhichBeatsTheDefault) {
  Add(2);
  Write("s.schedule", Tiles(5));
  EXPECT_EQ(Sources("k.kiln --schedules=s.schedule --database=d.jsonl"),
            "record");
  EXPECT_TRUE(Has(errors(), "s.schedule:1:1: warning: "));
  EXPECT_TRUE(Has(errors(), "by the record at d.jsonl:1"));
  const std::string recorded = Read("out/k.o");
  EXPECT_EQ(Sources("k.kiln --schedules=s.schedule"), "fixed");
  const std::string fixed = Read("out/k.o");
  EXPECT_EQ(Sources("k.kiln"), "default");
  EXPECT_TRUE(recorded != fixed && recorded != Read("out/k.o"));
  EXPECT_TRUE(fixed != Read("out/k.o"));

  Write("s.schedule", "pin " + Tiles(5));
  EXPECT_EQ(Sources("k.kiln --schedules=s.schedule --database=d.jsonl"),
            "fixed");
  EXPECT_TRUE(Read("out/k.o") == fixed);
}

TEST_F(Records, LookupRespectsTheTarget) {
  Add(16, "--target=x86-64-v4");
  Add(5, "--target=x86-64-v3");
  const std::string flags = "--database=d.jsonl --target=";
  EXPECT_TRUE(Has(ScheduleOf(flags + "x86-64-v3"), "split(y.j, 5)"));
  EXPECT_TRUE(Has(ScheduleOf(flags + "x86-64-v4+vnni"), "split(y.j, 16)"));
  EXPECT_TRUE(Has(ScheduleOf(flags + "x86-64-v2"), "# default"));
  EXPECT_TRUE(Has(ScheduleOf(flags + "aarch64"), "# default"));
}

TEST_F(Records, KeysAreBlindToNamesAndWeights) {
  const auto write_weight = [&](const char* name, float value) {
    Safetensors file;
    std::vector<float> values(40, value);
    values.back() = 0.25;
    file.Add(name, "F32", "[40]", values);
    Write("w.safetensors", file.Bytes());
  };
  const std::string spec =
      "const w: f32[40]\n"
      "func scale(x: f32[12, 40]) -> (y) { y[i, j] = x[i, j] * w[j] }\n";
  Write("k.kiln", spec);
  write_weight("w", 0.75);
  Add(5, "--weights=w.safetensors");
  Write("k.kiln",
        absl::StrReplaceAll(
            spec,
            {{"scale", "g"}, {"w", "u"}, {"x", "a"}, {"y", "z"}, {"j", "q"}}));
  write_weight("u", 12);
  const std::string flags =
      " k.kiln --weights=w.safetensors --database=d.jsonl";
  EXPECT_EQ(Sources(flags), "record");
  EXPECT_TRUE(Has(Kiln("check" + flags), "1 passed"));
}

TEST_F(Records, ARecordServesOtherValuesOfAScalar) {
  const std::string spec =
      "const w: f32[] = 0.25\n"
      "func scale(x: f32[12, 40]) -> (y) { y[i, j] = x[i, j] * w }\n";
  Write("k.kiln", spec);
  const std::string line = Add(5);
  Write("k.kiln", absl::StrReplaceAll(spec, {{"0.25", "-3e-9"}}));
  const std::string flags = " k.kiln --database=d.jsonl";
  EXPECT_EQ(Sources(flags), "record");
  EXPECT_TRUE(Has(Kiln("check --require_records" + flags), "1 passed"));
  EXPECT_EQ(errors(), "");
  Kiln("db prune" + flags);
  EXPECT_EQ(Read("d.jsonl"), line);
}

// The database is never regenerated: users have such files checked in.
TEST_F(Records, Version1RecordsKeepTheirKeysAndApply) {
  const std::string flags =
      R"( "$DATA/testdata/version1.kiln" --require_records )"
      R"(--database="$DATA/testdata/version1.jsonl" )"
      "--target=x86-64-v3 --target=aarch64 --target=sm_80";
  EXPECT_TRUE(Has(Kiln("db verify" + flags), "9 of 9 records ok"));
  EXPECT_TRUE(Has(Kiln("check" + flags), "15 passed, 0 failed, 0 skipped"));
  EXPECT_EQ(errors(), "");
}

TEST_F(Records, DamageIsAnErrorWithFileAndLine) {
  const std::string line = Add(5);
  const auto edit = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(line, {{from, to}});
  };
  const std::pair<std::string, const char*> cases[] = {
      {line.substr(0, line.size() / 2), "not a JSON object"},
      {std::string(100000, '['), "not a JSON object"},
      {"<<<<<<< HEAD\n" + line, "merge-conflict marker"},
      {edit("\"version\":1", "\"version\":2"), "use a newer kiln"},
      {edit("\"version\":1", "\"version\":\"1\""), "no `version`"},
      {edit("\"target\"", "\"tar\""), "no string `target`"},
      {edit("40", "41"), "not the hash of its `task`"},
      {edit("vectorize(ji)", "vectorize(ji"), "is not a step"},
      {edit("\"steps\"", "\"seconds\":-1,\"steps\""), "positive `seconds`"},
  };
  for (const auto& [damaged, message] : cases) {
    Write("d.jsonl", line + "\n" + damaged);
    const std::string error = Refusal("check k.kiln --database=d.jsonl");
    EXPECT_TRUE(Has(error, "d.jsonl:3: error: "));
    EXPECT_TRUE(Has(error, message));
  }
  const std::string before = Read("d.jsonl");
  Refusal("db add k.kiln --schedules=add.schedule --database=d.jsonl");
  EXPECT_EQ(Read("d.jsonl"), before);

  Write("d.jsonl", "\xEF\xBB\xBF" + edit("\n", "\r\n\r\n"));
  EXPECT_EQ(Sources("k.kiln --database=d.jsonl"), "record");
  Write("d.jsonl", edit("\n", "\r") + edit("\n", "\r") + "{");
  EXPECT_TRUE(Has(Refusal("db list d.jsonl"), "d.jsonl:3: error: "));
}

TEST_F(Records, ImportedRecordsReplaceFasterOnes) {
  const std::string line = Add(5);
  const auto timed = [&](const std::string& seconds) {
    return absl::StrReplaceAll(
        line, {{"\"steps\"", "\"seconds\":" + seconds +
                                 R"(,"threads":1,"machine":"m","steps")"}});
  };
  Write("d.jsonl", timed("0.25"));
  Write("shard0", timed("0.5"));
  Write("shard1", "");
  Kiln(
      "tune k.kiln --database=d.jsonl --import_records=shard0 "
      "--import_records=shard1");
  EXPECT_EQ(Read("d.jsonl"), timed("0.5"));
  EXPECT_TRUE(
      Has(Refusal("tune k.kiln --target=sm_80 --out=. --import_records=shard0"),
          "shard0:1: error: no --target is "));
}

TEST_F(Records, UselessRecordsAreReportedAndPruned) {
  Write("d.jsonl", absl::StrReplaceAll(Add(5, "--target=x86-64-v2"),
                                       {{"vectorize(ji)", "vectorize(jj)"}}));
  Add(5, "--target=aarch64");
  const std::string error =
      Refusal("check k.kiln --database=d.jsonl --target=x86-64-v2");
  EXPECT_TRUE(Has(error, "d.jsonl:2: error: "));
  EXPECT_TRUE(Has(error, "`kiln tune`, or remove it with `kiln db prune`"));
  EXPECT_TRUE(Has(Kiln("db verify d.jsonl"), "2 of 2 records ok"));
  EXPECT_TRUE(Has(Refusal("db verify k.kiln d.jsonl"), "no longer applies"));
  EXPECT_TRUE(Has(Kiln("db prune k.kiln d.jsonl"), "removed 1 record\n"));

  Write("k.kiln", absl::StrReplaceAll(kScale, {{"40", "48"}}));
  EXPECT_EQ(Sources("k.kiln --database=d.jsonl --target=aarch64"), "default");
  EXPECT_TRUE(Has(errors(), "d.jsonl:1: warning: the record made for scale/y"));
  Refusal("db prune --database=d.jsonl");
  Kiln("db prune k.kiln --database=d.jsonl --target=x86-64-v3");
  EXPECT_EQ(CountLines(Read("d.jsonl")), 1);
  Kiln("db prune k.kiln --database=d.jsonl");
  EXPECT_EQ(Read("d.jsonl"), "");
}

TEST_F(Records, ARecordForAnUnknownTargetIsReportedAndPruned) {
  Write("d.jsonl", absl::StrReplaceAll(Add(5, "--target=x86-64-v3"),
                                       {{"x86-64-v3", "x86_64_v3"}}));
  EXPECT_EQ(Sources("k.kiln --database=d.jsonl"), "default");
  EXPECT_TRUE(
      Has(errors(), "d.jsonl:1: warning: there is no target `x86_64_v3`"));
  EXPECT_TRUE(Has(Refusal("db verify d.jsonl"), "d.jsonl:1: error: "));
  EXPECT_TRUE(Has(Kiln("db prune k.kiln d.jsonl --target=aarch64"), "0 rec"));
  EXPECT_TRUE(Has(Kiln("db prune k.kiln d.jsonl"), "no target that exists"));
  EXPECT_EQ(Read("d.jsonl"), "");
}

TEST_F(Records, TuningReplacesARecordThatNoLongerApplies) {
  Write("d.jsonl",
        absl::StrReplaceAll(Add(5), {{"vectorize(ji)", "vectorize(jj)"}}));
  EXPECT_TRUE(Has(Kiln("tune k.kiln --database=d.jsonl --seconds=0"),
                  "d.jsonl:1 no longer works"));
  EXPECT_EQ(Sources("k.kiln --database=d.jsonl"), "record");
}

TEST_F(Records, MergingComparesTimesOnlyFromOneMachine) {
  WriteMeasured("a.jsonl", 2, "alpha", 3);
  WriteMeasured("b.jsonl", 4, "alpha", 2);
  WriteMeasured("c.jsonl", 5, "beta", 1);
  Kiln("db merge --out=abc.jsonl a.jsonl b.jsonl c.jsonl");
  Kiln("db merge --out=cba.jsonl c.jsonl b.jsonl a.jsonl");
  EXPECT_EQ(Read("abc.jsonl"), Read("cba.jsonl"));
  EXPECT_EQ(CountLines(Read("abc.jsonl")), 2);
  EXPECT_TRUE(RE2::PartialMatch(
      Kiln("db list abc.jsonl"),
      R"(task +target +key +steps +time +threads +machine +in force\n)"
      R"(  scale/y .* 2 +2\S* s +1 +alpha +yes\n  scale/y .* beta +no\n)"));
  EXPECT_TRUE(Has(ScheduleOf("--database=abc.jsonl"), "split(y.j, 4)"));
  EXPECT_TRUE(Has(ScheduleOf("--database=abc.jsonl --database=a.jsonl"),
                  "split(y.j, 2)"));
}

TEST_F(Records, WritersAtOnceAndAFullDiskLoseNothing) {
  Write("s.schedule", Tiles(4));
  Shell(R"(for target in x86-64-v2 x86-64-v3 x86-64-v4 aarch64 aarch64+dotprod
    do "$KILN" db add k.kiln --schedules=s.schedule --database=db/d.jsonl \
      --target=$target &
    done; wait)");
  const std::string before = Read("db/d.jsonl");
  EXPECT_EQ(CountLines(before), 5);

  Shell(R"(trap '' XFSZ; ulimit -f 1
    "$KILN" db add k.kiln --schedules=s.schedule --database=db/d.jsonl \
      --target=x86-64-v4+vnni)",
        1);
  EXPECT_TRUE(Has(errors(), "db/d.jsonl: error: cannot write it"));
  EXPECT_EQ(Read("db/d.jsonl"), before);
  EXPECT_EQ(Shell("ls -A db"), "d.jsonl\n");
}

// A limit on the size of files kills the writer in the middle of its write.
TEST_F(Records, ATunerKilledAsItWritesOrOutOfDiskLosesNothing) {
  Add(4, "--target=aarch64");
  Add(4, "--target=aarch64+dotprod");
  const std::string before = Read("d.jsonl");
  const std::string tune =
      R"(ulimit -c 0; ulimit -f 1
      "$KILN" tune k.kiln --database=d.jsonl --seconds=0)";
  Shell(tune, 128 + SIGXFSZ);
  EXPECT_EQ(Read("d.jsonl"), before);
  Shell("trap '' XFSZ; " + tune, 1);
  EXPECT_TRUE(Has(errors(), "d.jsonl: error: cannot write it"));
  EXPECT_EQ(Read("d.jsonl"), before);

  Kiln("tune k.kiln --database=d.jsonl --seconds=0");
  EXPECT_EQ(CountLines(Read("d.jsonl")), 3);
  EXPECT_EQ(Shell("ls -A | grep d.jsonl"), "d.jsonl\n");
}

// The first tuner's runner holds it up until the second has finished.
TEST_F(Records, TwoTunersAtOnceKeepTheFasterRecord) {
  Write("s.schedule", R"(rule "slow" { reorder(self.j, self.i) })");
  Write("fast.schedule", R"(rule "slow" {
  jo, ji = split(self.j, 16)
  vectorize(ji)
})");
  Write("k.kiln", R"(
func scale(x: f32[64, 128]) -> (y) {
  @schedule_rule("slow")
  y[i, j] = 2 * x[i, j]
})");
  Shell(R"(mkfifo started finished
    tune() { "$KILN" tune k.kiln --database=d --seconds=200 --threads=1 "$@"; }
    tune --schedules=s.schedule --runner="echo >started; cat finished;
      exec $DATA/generator/worker/kiln_worker" &
    cat started
    tune --schedules=fast.schedule
    : >finished
    wait $!)");
  EXPECT_EQ(CountLines(Read("d")), 1);
  EXPECT_TRUE(Has(Read("d"), "vectorize"));
}

TEST_F(Records, ASecondSearchGoesOnFromTheFirst) {
  Write("k.kiln", R"(
func scale(x: f32[64, 128]) -> (y) {
  @schedule_rule("r")
  y[i, j] = 2 * x[i, j]
})");
  Write("s.schedule", R"(rule "r" {
  jo, ji = split(self.j, choose(1, 16))
  vectorize(ji)
})");
  const std::string tune =
      "tune k.kiln --schedules=s.schedule --database=d --threads=1 --log=log ";
  EXPECT_TRUE(Has(Kiln(tune + "--seconds=0"), "no time to measure it"));
  EXPECT_TRUE(Has(Kiln("db list d"), "not measured"));

  Kiln(tune + "--seconds=200");
  EXPECT_TRUE(Has(Read("log"), "knob 1: option 1\tjo, ji = split(y.j, 16); "));
  const std::string tuned = Read("d");
  EXPECT_TRUE(Has(tuned, "i1, 16)"));
  Kiln(tune + "--seconds=200");
  EXPECT_EQ(Read("d"), tuned);
  EXPECT_TRUE(Has(Read("log"), "split(y.j, 1); "));
  EXPECT_EQ(errors(), "");

  Write("s.schedule", absl::StrReplaceAll(Read("s.schedule"), {{"16", "8"}}));
  EXPECT_EQ(Sources("k.kiln --schedules=s.schedule --database=d"), "record");
  EXPECT_TRUE(Has(errors(), "rule \"r\" is shadowed for scale/y on "));
}

// Out of place, each call would copy 16 MiB.
TEST_F(Records, AnUpdateInPlaceIsTimedInPlace) {
  Write("k.kiln", R"(
func put(row: f32[1, 1024], at: i32[1], inout cache: f32[4096, 1024]) {
  cache[at[b], d] = row[b, d]
}
func descend(g: f32[64], inout p: f32[64], inout m: f32[64]) -> (step) {
  m = m + g
  step = g * 2
  p = p - g
})");
  const std::string report = Kiln("tune k.kiln --database=d --seconds=2");
  EXPECT_TRUE(RE2::PartialMatch(
      report, R"(\nput/\S+ +\S+ +1 +(\S+ ns|\d\d?\.\d+ us) )"))
      << report;
  EXPECT_TRUE(Has(report, "failed candidates: none"));
}

TEST_F(Records, BuiltInRulesAreChosenByName) {
  const auto steps = [&](const std::string& spec, const std::string& rule,
                         const std::string& target = "x86-64-v3") {
    Write("k.kiln", absl::StrReplaceAll(spec, {{"RULE", rule}}));
    return ScheduleOf("--target=" + target);
  };
  const std::string rows = R"(
func f(x: f32[512, 256]) -> (y) {
  @schedule_rule("RULE")
  e = exp(x)
  y = e / reduce_sum(e, axis = 1, keepdims = true)
})";
  for (const char* target : {"x86-64-v3", "sm_80"}) {
    EXPECT_TRUE(Has(steps(rows, "absent", target), "compute_at(e, "));
    EXPECT_TRUE(Has(errors(), "there is no rule \"absent\" for `e`"));
    EXPECT_TRUE(Has(steps(rows, "inline", target), "inline(e)"));
    EXPECT_FALSE(
        RE2::PartialMatch(steps(rows, "root", target), R"((inline|_at)\(e\b)"));
    EXPECT_EQ(errors(), "");
  }
  steps(rows, "winograd");
  EXPECT_TRUE(Has(errors(), "the rule \"winograd\" does not suit `e`"));

  const std::string convolution = R"(
param C = 32
func f(x: f32[1, C, 18, 18]) -> (y) {
  w[o < C, c < C, r < 3, s < 3] = cast(o - c + r * s, f32) / 64
  @schedule_rule("RULE")
  y = conv(x, w)
})";
  EXPECT_TRUE(Has(steps(convolution, "absent"), "winograd("));
  EXPECT_FALSE(Has(steps(convolution, "direct"), "winograd("));
  const std::string thin = absl::StrReplaceAll(convolution, {{"= 32", "= 2"}});
  EXPECT_FALSE(Has(steps(thin, "absent"), "winograd("));
  EXPECT_TRUE(Has(steps(thin, "winograd"), "winograd("));
  EXPECT_TRUE(Has(Kiln("check k.kiln"), "1 passed"));
}

TEST_F(Records, RequireRecordsCoversTheTargetsThatHaveADatabase) {
  const std::string flags =
      " k.kiln --require_records --target=x86-64-v2 --target=x86-64-v3";
  EXPECT_TRUE(Has(Refusal("check" + flags), "no database is for any"));
  Add(4, "--target=x86-64-v2");
  EXPECT_EQ(Sources("--database=d.jsonl" + flags), "record default");
  Write("x86-64-v3.jsonl", "");
  EXPECT_TRUE(Has(
      Refusal("check --database=d.jsonl --database=x86-64-v3.jsonl" + flags),
      "x86-64-v3 has no record for:\n  scale/y\nto tune them: kiln tune k.kiln "
      "--target=x86-64-v3 --database=x86-64-v3.jsonl"));
  Write("a $b/x86-64-v3.jsonl", "");
  EXPECT_TRUE(Has(Refusal("check --database='a $b/x86-64-v3.jsonl'" + flags),
                  " '--database=a $b/x86-64-v3.jsonl'"));
}

TEST_F(Records, TuningCoversEveryTaskThatCompilingSees) {
  Write("k.kiln", R"(
extern top(x: f32[16, 16]) -> (y: f32[16, 16]) = "my_top"
func f(x: f32[16, 16], w: f32[16, 16]) -> (z) {
  t = top(relu(matmul(x, w) + 1))
  @schedule_rule("absent")
  z[i] = sum[j](t[i, j])
})");
  const std::string report = Kiln("tune k.kiln --database=d.jsonl --seconds=2");
  EXPECT_TRUE(Has(report, "\nf/z "));
  EXPECT_TRUE(Has(errors(), "no rule \"absent\""));
  EXPECT_TRUE(Has(Read("d.jsonl"), "\"machine\":"));
  EXPECT_EQ(Sources("k.kiln --database=d.jsonl --require_records"),
            "record extern record");

  for (const char* shard : {"0", "1"}) {
    Kiln(absl::StrCat("tune k.kiln --seconds=0 --out=", shard, " --shard=",
                      shard, "/2 --target=x86-64-v2 --target=aarch64"));
    EXPECT_TRUE(Has(Read("stdout"), "aarch64: SKIPPED"));
    EXPECT_EQ(CountLines(Read(absl::StrCat(shard, "/x86-64-v2.jsonl"))), 1);
  }
  EXPECT_TRUE(Has(Kiln("db merge --out=all.jsonl 0/* 1/*"), "2 records"));
}

TEST_F(Records, AnInterruptedSearchKeepsWhatItFound) {
  Write("k.kiln",
        "func f(x: f32[64, 64], w: f32[64, 64]) -> (y) { y = matmul(x, w) }");
  EXPECT_TRUE(Has(Shell(R"("$KILN" tune k.kiln --database=d --seconds=200 &
    while kill -0 $! && ! test -s d; do sleep 0.05; done
    kill -INT $!; wait $!)"),
                  "interrupted"));
  EXPECT_EQ(Sources("k.kiln --database=d"), "record");
}

TEST_F(Records, ARunnerMeasuresOnAnotherMachine) {
  const std::string tune = "tune k.kiln --database=d --seconds=2 --threads=1 ";
  const std::string worker = "$DATA/generator/worker/kiln_worker";
  for (const char* runner : {"true", "echo Welcome to the board"}) {
    EXPECT_TRUE(Has(Refusal(absl::StrCat(tune, "--runner='", runner, "'")),
                    "did not answer as this version's kiln_worker does"));
  }
  constexpr char kQemu[] = "/usr/bin/qemu-x86_64-static";
  if (!std::filesystem::exists(kQemu)) GTEST_SKIP() << "no " << kQemu;
  const std::string report = Kiln(
      absl::StrCat(tune, "--target=x86-64-v2 --target=x86-64-v3 --runner=\"",
                   kQemu, " -cpu Nehalem ", worker, "\""));
  EXPECT_TRUE(Has(report, "x86-64-v3: SKIPPED"));
  EXPECT_TRUE(Has(Read("d"), "\"seconds\":"));
  EXPECT_EQ(Sources("k.kiln --database=d --target=x86-64-v2"), "record");
}

}  // namespace
}  // namespace kiln
