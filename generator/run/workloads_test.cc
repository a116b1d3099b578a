// The GPU benchmark's workloads. --gtest_filter='*/softmax' picks one.
#include <cmath>
#include <cstdint>
#include <fstream>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "generator/compile/sources.h"
#include "generator/compile/target.h"
#include "generator/run/cuda_checks.h"
#include "generator/run/executable.h"
#include "gtest/gtest.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "re2/re2.h"

namespace kiln::cuda {
namespace {

using Row = std::vector<std::string>;

constexpr const char* kTargets[] = {"sm_80", "sm_90"};

std::vector<Row> ReadRows(const std::string& name) {
  std::vector<Row> rows;
  std::ifstream file("benchmarks/cuda/" + name);
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line[0] == '#') continue;
    rows.push_back(
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty()));
  }
  return rows;
}

std::map<std::string, Function> ReadWorkloads(
    const std::map<std::string, std::string>& params) {
  const auto functions =
      ReadSources({.paths = {"benchmarks/cuda/workloads.kiln",
                             "benchmarks/cuda/models.kiln"},
                   .params = params});
  std::map<std::string, Function> named;
  for (const Function& f : functions.value()) named[f.name] = f;
  return named;
}

const Function& Whole(const std::string& name) {
  static const auto functions = ReadWorkloads({});
  return functions.at(name);
}

const Function& Reduced(const std::string& name) {
  static const auto functions =
      ReadWorkloads({{"SHRINK", "32"}, {"NARROW", "8"}});
  return functions.at(name);
}

// A row of the peers' recorded figures.
struct Workload {
  std::string name;
  int64_t bytes = 0;
};
void PrintTo(const Workload& w, std::ostream* out) { *out << w.name; }

std::vector<Workload> Workloads() {
  std::vector<Workload> workloads;
  for (const Row& row : ReadRows("peers-h100.tsv")) {
    workloads.push_back({row.at(0), std::stoll(row.at(2))});
  }
  return workloads;
}

class WorkloadTest : public testing::TestWithParam<Workload> {};

TEST_P(WorkloadTest, ReadsAndWritesAsMuchAsThePeers) {
  const Function& function = Whole(GetParam().name);
  int64_t bytes = 0;
  for (const Argument& a : function.inputs) bytes += a.tensor.MaxBytes();
  for (const Argument& a : function.outputs) bytes += a.tensor.MaxBytes();
  for (const Update& update : function.updates) {
    bytes += function.inputs[update.input].tensor.MaxBytes();
  }
  EXPECT_EQ(bytes, GetParam().bytes);
}

TEST_P(WorkloadTest, HasTheIntendedInstructionsAndNoSpills) {
  for (const char* target : kTargets) {
    Row words;
    for (const Row& row : ReadRows("instructions.txt")) {
      if (RE2::FullMatch(GetParam().name, row.at(0)) &&
          RE2::FullMatch(target, row.at(1))) {
        words.insert(words.end(), row.begin() + 2, row.end());
      }
    }
    EXPECT_FALSE(words.empty()) << "instructions.txt has no row for " << target;
    ExpectCode(Whole(GetParam().name), *FindMachine(target), words);
  }
}

TEST_P(WorkloadTest, MatchesTheReferenceInTheEvaluator) {
  for (const char* target : kTargets) {
    ExpectRight(Reduced(GetParam().name), WithOneProcessor(target),
                /*evaluate=*/true);
  }
}

INSTANTIATE_TEST_SUITE_P(, WorkloadTest, testing::ValuesIn(Workloads()),
                         testing::PrintToStringParamName());

TEST(WorkloadsTest, AllHaveRecordedFigures) {
  EXPECT_EQ(Workloads().size(), ReadWorkloads({}).size());
}

// Otherwise comparing them would show little.
TEST(WorkloadsTest, RandomWeightsKeepADeepModelsResultsModerate) {
  const Function& function = Reduced("resnet50");
  const Array logits =
      EvaluateFunction(function, RandomInputs(function)).value().at(0);
  for (int64_t i = 0; i < logits.size(); ++i) {
    ASSERT_LT(std::abs(logits.Real(i)), 1000);
  }
}

TEST(WorkloadsTest, MatchTheReferenceOnTheGpu) {
  if (!RunsHere(Target(*FindMachine("sm_80")))) {
    GTEST_SKIP() << "this machine has no GPU of sm_80 or later";
  }
  for (const char* target : kTargets) {
    if (!RunsHere(Target(*FindMachine(target)))) continue;
    for (const Workload& workload : Workloads()) {
      SCOPED_TRACE(workload.name);
      ExpectRight(Reduced(workload.name), WithOneProcessor(target),
                  /*evaluate=*/false);
    }
  }
}

}  // namespace
}  // namespace kiln::cuda
