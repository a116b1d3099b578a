#include "generator/cli/cli.h"

#include <algorithm>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/compile/target.h"
#include "generator/run/executable.h"
#include "generator/worker/gpu.h"

namespace kiln {
namespace {

struct Command {
  std::string_view name;
  std::string_view usage;
  std::string_view help;
  absl::Status (*run)(const Invocation&);
};

constexpr std::string_view kVersion = "0.2.0";

absl::Status TargetsCommand(const Invocation& invocation) {
  for (const Target& target : Target::All()) {
    invocation.out << target.name();
    if (RunsHere(target)) {
      invocation.out << "\truns on "
                     << (target.gpu() ? FindGpu()->name : "this CPU");
    }
    invocation.out << "\n";
  }
  return absl::OkStatus();
}

constexpr Command kCommands[] = {
    {"compile", "SRC... --name=N --out=DIR",
     "write N.o, N.h, N.json and N.fatbin", CompileCommand},
    {"pack", "SRC... --manifest=N.json --out=F",
     "write other external weights for a library", PackCommand},
    {"show", "SRC... --stage=S", "print a stage of the pipeline", ShowCommand},
    {"check", "SRC...", "compare with the reference", CheckCommand},
    {"bench", "SRC...", "time each function and task", BenchCommand},
    {"report", "SRC... --out=F.html",
     "write a page of tasks, schedules and times", ReportCommand},
    {"tune", "SRC... --database=F --seconds=N", "search for faster schedules",
     TuneCommand},
    {"db list", "FILE...", "print the records", DbListCommand},
    {"db verify", "[SRC...] --database=F", "check the records",
     DbVerifyCommand},
    {"db merge", "--out=F A B...", "add the records of A and B to F",
     DbMergeCommand},
    {"db prune", "SRC... --database=F", "remove records that are of no use",
     DbPruneCommand},
    {"db add", "SRC... --schedules=S --database=F",
     "store fixed schedules as records", DbAddCommand},
    {"targets", "", "list the targets, and which run here", TargetsCommand},
};

std::string Usage() {
  std::string usage =
      "kiln compiles .kiln specs and .onnx models to CPU and CUDA code.\n\n";
  for (const Command& command : kCommands) {
    absl::StrAppendFormat(&usage, "  kiln %-42s %s\n",
                          absl::StrCat(command.name, " ", command.usage),
                          command.help);
  }
  return usage;
}

// The command that `words` start with, which is taken off them; or null.
const Command* TakeCommand(std::vector<std::string>& words) {
  for (const Command& command : kCommands) {
    const std::vector<std::string> name = absl::StrSplit(command.name, ' ');
    if (const auto [end, rest] = std::ranges::mismatch(name, words);
        end == name.end()) {
      words.erase(words.begin(), rest);
      return &command;
    }
  }
  return nullptr;
}

absl::Status NoSuchCommand(const std::vector<std::string>& words) {
  if (words.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected a command\n", Usage(), "\n`kiln --help` lists the flags."));
  }
  const std::string typed =
      words[0] == "db" && words.size() > 1 ? "db " + words[1] : words[0];
  std::vector<std::string> names;
  for (const Command& command : kCommands) names.emplace_back(command.name);
  return absl::InvalidArgumentError(
      absl::StrCat("expected a command, found `", typed, "`; ",
                   DidYouMean(typed, names), "see `kiln --help`"));
}

std::string Help(const Command* command) {
  if (command == nullptr) return Usage() + "\n" + FlagHelp("");
  return absl::StrCat("kiln ", command->name, " ", command->usage, ": ",
                      command->help, "\n\n", FlagHelp(command->name));
}

absl::Status Run(const std::vector<std::string>& arguments, std::ostream& out,
                 std::ostream& err) {
  ABSL_ASSIGN_OR_RETURN(const Flags flags, ParseFlags(arguments));
  std::vector<std::string> words = flags.words;
  const bool asks = !words.empty() && words.front() == "help";
  if (asks) words.erase(words.begin());
  const Command* command = TakeCommand(words);
  if (asks || flags.help) {
    out << Help(command);
    return absl::OkStatus();
  }
  if (flags.version) {
    out << "kiln " << kVersion << "\n";
    return absl::OkStatus();
  }
  if (command == nullptr) return NoSuchCommand(words);
  return command->run({flags, words, out, err});
}

}  // namespace

int RunCli(const std::vector<std::string>& arguments, std::ostream& out,
           std::ostream& err) {
  absl::Status status = Run(arguments, out, err);
  if (!out.flush()) {
    status.Update(absl::DataLossError("cannot write the output"));
  }
  if (status.ok()) return 0;
  const std::string_view message = status.message();
  const bool located =
      absl::StrContains(message.substr(0, message.find('\n')), ": error: ");
  err << (located ? "" : "kiln: error: ")
      << absl::StripPrefix(message, "error: ") << "\n";
  return 1;
}

}  // namespace kiln
