#ifndef KILN_GENERATOR_CLI_FLAGS_H_
#define KILN_GENERATOR_CLI_FLAGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/compile/job.h"
#include "generator/compile/library.h"

namespace kiln {

// Every command takes every flag, so that one list of them serves all.
struct Flags {
  std::vector<std::string> words;  // the command, then its operands
  bool help = false;
  bool version = false;

  JobOptions job;  // without the sources' paths
  bool require_records = false;

  CompileOptions library;
  std::string out;
  bool runtime = false;
  std::string manifest;
  std::string stage;

  std::vector<std::string> inputs;
  std::map<std::string, int64_t> sizes;
  std::vector<std::string> shared_libraries;
  std::string function;
  bool evaluate = false;
  std::optional<int> threads;
  std::optional<double> seconds;

  std::string task;
  std::vector<std::string> imported_records;
  int shard = 0;
  int shards = 1;
  std::string runner;
  std::string log;
};

// `arguments` lacks the program's name.
absl::StatusOr<Flags> ParseFlags(const std::vector<std::string>& arguments);

// A line for each flag that `command` uses, or for every flag if that is empty.
std::string FlagHelp(std::string_view command);

// "did you mean `a`? If not, " for those of `names` that `word` starts or
// misspells. Empty if there are none.
std::string DidYouMean(std::string_view word,
                       const std::vector<std::string>& names);

// `word` as it must be typed at a shell.
std::string ShellQuote(std::string_view word);

}  // namespace kiln

#endif  // KILN_GENERATOR_CLI_FLAGS_H_
