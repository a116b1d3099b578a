// Runs folders of ONNX test data, and prints a line for each and a summary.
//
//   run_cases [--target=T] [--filter=REGEX] [--param=K=V,...] FOLDER...
//
// A folder is a case if it holds model.onnx, and otherwise holds cases.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "conformance/case.h"
#include "generator/compile/target.h"
#include "generator/frontend/onnx/import.h"
#include "re2/re2.h"

ABSL_FLAG(std::string, target, "host",
          "A kiln target, or `reference` for the reference evaluator. Without "
          "a GPU, a CUDA target runs in the loop evaluator.");
ABSL_FLAG(std::string, filter, "", "Runs the cases whose names contain this.");
ABSL_FLAG(std::vector<std::string>, param, {}, "Symbolic sizes, as K=V.");
ABSL_FLAG(int, at_least, 1, "Fails unless this many cases give right answers.");
ABSL_FLAG(int, seconds, 120, "The time after which a case has failed.");

namespace kiln::conformance {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 5> kVerdicts = {
    "passed", "close", "refused", "WRONG", "FAILED"};
// Tells a verdict from any other way to exit.
constexpr int kFirstExitCode = 100;

std::vector<fs::path> FindCases(const std::vector<char*>& folders) {
  std::vector<fs::path> cases;
  for (const fs::path folder : folders) {
    if (fs::exists(folder / "model.onnx")) {
      cases.push_back(folder);
      continue;
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      cases.push_back(entry);
    }
  }
  const RE2 filter(absl::GetFlag(FLAGS_filter));
  std::erase_if(cases, [&](const fs::path& folder) {
    return !RE2::PartialMatch(folder.filename().string(), filter);
  });
  std::ranges::sort(cases);
  return cases;
}

void Print(const fs::path& folder, const Outcome& outcome) {
  const std::string place = (folder / "model.onnx").string() + ": error: ";
  std::cout << kVerdicts[static_cast<int>(outcome.verdict)] << " "
            << folder.filename().string() << " "
            << absl::StrReplaceAll(outcome.detail, {{place, ""}, {"\n", "; "}})
            << "\n"
            << std::flush;
}

// In a child process, so that a crash or a hang costs only its own case.
Verdict RunApart(const fs::path& folder, const CaseOptions& options) {
  const pid_t child = fork();
  PCHECK(child >= 0);
  if (child == 0) {
    alarm(absl::GetFlag(FLAGS_seconds));
    const Outcome outcome = RunCase(folder, options);
    Print(folder, outcome);
    std::_Exit(kFirstExitCode + static_cast<int>(outcome.verdict));
  }
  int status = 0;
  PCHECK(waitpid(child, &status, 0) == child);
  const int verdict =
      WIFEXITED(status) ? WEXITSTATUS(status) - kFirstExitCode : -1;
  if (verdict >= 0 && verdict < std::ssize(kVerdicts)) {
    return static_cast<Verdict>(verdict);
  }
  const bool late = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  Print(folder, {Verdict::kFailed, late ? "it ran out of time" : "it crashed"});
  return Verdict::kFailed;
}

int Main(const std::vector<char*>& folders) {
  CaseOptions options;
  if (const std::string name = absl::GetFlag(FLAGS_target);
      name != "reference") {
    const absl::StatusOr<Target> target = Target::Parse(name);
    QCHECK_OK(target.status());
    options.target = *target;
  }
  for (const std::string& param : absl::GetFlag(FLAGS_param)) {
    options.params.insert(absl::StrSplit(param, absl::MaxSplits('=', 1)));
  }
  const std::vector<fs::path> cases = FindCases(folders);
  // The first import loads ONNX's schemas, which every child then inherits.
  if (cases.size() > 1) ImportOnnx(cases[0] / "model.onnx").IgnoreError();

  std::array<int, kVerdicts.size()> counts = {};
  for (const fs::path& folder : cases) {
    ++counts[static_cast<int>(RunApart(folder, options))];
  }
  std::cout << cases.size() << " cases:";
  for (size_t v = 0; v < counts.size(); ++v) {
    std::cout << (v > 0 ? ", " : " ") << counts[v] << " " << kVerdicts[v];
  }
  std::cout << "\n";
  const auto [passed, close, refused, wrong, failed] = counts;
  const bool enough = passed + close >= absl::GetFlag(FLAGS_at_least);
  return enough && wrong + failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace kiln::conformance

int main(int argc, char** argv) {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  return kiln::conformance::Main({arguments.begin() + 1, arguments.end()});
}
