#include "generator/cli/flags.h"

#include <getopt.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "generator/frontend/onnx/interface.h"
#include "llvm/ADT/StringRef.h"
#include "targets/cpu/machine.h"

namespace kiln {
namespace {

constexpr int kMostThreads = 4096;
constexpr double kMostSeconds = 1e7;

// Stores a value, or returns false.
using Setter = std::function<bool(const std::string&)>;

struct Flag {
  const char* name;
  std::string_view value;  // what one looks like; empty for a switch
  std::string_view help;
  Setter set;
  std::string_view commands = {};  // those that use it, unless all do
};

Setter Into(std::string& text) {
  return [&](const std::string& value) { return !(text = value).empty(); };
}

Setter Into(std::vector<std::string>& list) {
  return [&](const std::string& value) {
    return !list.emplace_back(value).empty();
  };
}

Setter Into(bool& on) {
  return [&](const std::string& value) { return absl::SimpleAtob(value, &on); };
}

bool ParseThreads(std::string_view text, int& threads) {
  return absl::SimpleAtoi(text, &threads) && threads >= 1 &&
         threads <= kMostThreads;
}

// "K=V", where K may hold `=` and V may start with `<=`.
std::pair<std::string, std::string> SplitBinding(const std::string& text) {
  const size_t at = text.rfind('=');
  if (at != std::string::npos && at > 1 && text[at - 1] == '<') {
    return {text.substr(0, at - (text[at - 2] == '=' ? 2 : 1)),
            text.substr(at - 1)};
  }
  if (at == std::string::npos) return {};
  return {text.substr(0, at), text.substr(at + 1)};
}

std::vector<Flag> SharedFlags(Flags& f) {
  return {
      {"target", "T", "compile for T; repeatable (default: host)",
       Into(f.job.targets)},
      {"database", "FILE", "tuning records; repeatable", Into(f.job.databases)},
      {"schedules", "FILE", "fixed schedules and rules; repeatable",
       Into(f.job.schedules)},
      {"weights", "FILE", ".safetensors, .npy or .onnx constants; repeatable",
       Into(f.job.sources.weights)},
      {"weights_mode", "embedded|external",
       "whether weights are in N.o or in N.weights",
       [&](const std::string& text) {
         f.job.sources.options.external_weights = text == "external";
         return text == "external" || text == "embedded";
       }},
      {"import", "FILE", "a file that specs may import by name; repeatable",
       Into(f.job.sources.options.imports)},
      {"strict_imports", "", "specs import only sources and --import files",
       Into(f.job.sources.options.strict_imports)},
      {"param", "K=V", "a param or symbolic size: K=256 or K=<=256; repeatable",
       [&](const std::string& text) {
         const auto [name, value] = SplitBinding(text);
         f.job.sources.params[name] = value;
         return !name.empty();
       }},
      {"require_records", "", "fail if a task has no record",
       Into(f.require_records)},
      {"task_filter", "default|allow_extern",
       "whether externs' bodies are tasks",
       [&](const std::string& text) {
         f.job.allow_extern = text == "allow_extern";
         return f.job.allow_extern || text == "default";
       }},
      {"max_threads", "1..4096", "the most threads a call uses (default: 32)",
       [&](const std::string& text) {
         return ParseThreads(text, f.job.max_threads);
       }},
      {"ptxas", "PATH", "NVIDIA's assembler (default: on PATH)",
       Into(f.library.tools.ptxas)},
      {"fatbinary", "PATH", "NVIDIA's packer (default: on PATH)",
       Into(f.library.tools.fatbinary)},
      {"help", "", "print this", Into(f.help)},
      {"version", "", "print kiln's version", Into(f.version)},
  };
}

// For "MODEL.onnx=VALUE": `set` gets that model's interface and the value.
Setter ForModel(Flags& f,
                bool (*set)(OnnxInterface& model, const std::string& value)) {
  return [&f, set](const std::string& text) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(text, absl::MaxSplits(".onnx=", 1));
    return !parts.second.empty() &&
           set(f.job.sources.interfaces[parts.first + ".onnx"], parts.second);
  };
}

std::vector<Flag> OnnxFlags(Flags& f) {
  return {
      {"onnx_name", "M.onnx=NAME", "names a model's function",
       ForModel(f,
                [](OnnxInterface& model, const std::string& name) {
                  return Into(model.name)(name);
                })},
      {"onnx_input", "M.onnx=TENSOR",
       "cuts a model, which takes it; repeatable",
       ForModel(f,
                [](OnnxInterface& model, const std::string& tensor) {
                  return Into(model.inputs)(tensor);
                })},
      {"onnx_output", "M.onnx=TENSOR",
       "cuts a model, which gives it; repeatable",
       ForModel(f,
                [](OnnxInterface& model, const std::string& tensor) {
                  return Into(model.outputs)(tensor);
                })},
      {"onnx_inout", "M.onnx=INPUT=OUTPUT",
       "makes the two an inout; repeatable",
       ForModel(f,
                [](OnnxInterface& model, const std::string& pair) {
                  model.inouts.push_back(
                      absl::StrSplit(pair, absl::MaxSplits('=', 1)));
                  return !model.inouts.back().second.empty();
                })},
  };
}

std::vector<Flag> OutputFlags(Flags& f) {
  return {
      {"name", "N", "names the files and the namespace",
       Into(f.library.names.name), "compile"},
      {"out", "PATH", "the file to write; for compile and tune, the folder",
       Into(f.out), "compile, tune, pack, report, db merge"},
      {"runtime", "", "also write the runtime's sources", Into(f.runtime),
       "compile"},
      {"namespace", "A::B", "the C++ namespace",
       Into(f.library.names.cpp_namespace), "compile"},
      {"c_prefix", "P", "name C symbols P_<function>",
       Into(f.library.names.c_prefix), "compile"},
      {"label", "L", "make C symbols unique to L", Into(f.library.names.label),
       "compile"},
      {"architecture", "x86_64|aarch64",
       "the host of a library with only GPU targets",
       [&](const std::string& text) {
         f.library.architecture = text == "aarch64"
                                      ? cpu::Architecture::kAArch64
                                      : cpu::Architecture::kX86;
         return text == "aarch64" || text == "x86_64";
       },
       "compile"},
      {"manifest", "N.json", "that of the compiled library", Into(f.manifest),
       "pack"},
      {"stage", "S", "graph, tasks, schedule, loops, llvm or asm",
       Into(f.stage), "show"},
  };
}

std::vector<Flag> RunFlags(Flags& f) {
  return {
      {"input", "FILE", "inputs by name; repeatable", Into(f.inputs),
       "check, bench, report"},
      {"size", "K=N", "a run-time size; repeatable",
       [&](const std::string& text) {
         const auto [name, value] = SplitBinding(text);
         return !name.empty() && absl::SimpleAtoi(value, &f.sizes[name]);
       },
       "check, bench, report, tune"},
      {"load", "FILE.so", "defines externs; repeatable",
       Into(f.shared_libraries), "check, bench, report"},
      {"function", "NAME", "only this function", Into(f.function),
       "check, bench, report"},
      {"evaluate", "", "run the loop evaluator, not machine code",
       Into(f.evaluate), "check"},
      {"threads", "1..4096", "threads to run on",
       [&](const std::string& text) {
         return ParseThreads(text, f.threads.emplace());
       },
       "check, bench, report, tune"},
      {"seconds", "SECONDS", "time for each function; for tune, in all",
       [&](const std::string& text) {
         return absl::SimpleAtod(text, &f.seconds.emplace()) &&
                *f.seconds >= 0 && *f.seconds <= kMostSeconds;
       },
       "bench, report, tune"},
      {"task", "RE2", "only the tasks with matching names", Into(f.task),
       "tune"},
      {"import_records", "FILE",
       "store these records, and search for none; repeatable",
       Into(f.imported_records), "tune"},
      {"shard", "I/N", "only share I of N, counting from 0",
       [&](const std::string& text) {
         const std::pair<std::string, std::string> parts =
             absl::StrSplit(text, absl::MaxSplits('/', 1));
         return absl::SimpleAtoi(parts.first, &f.shard) &&
                absl::SimpleAtoi(parts.second, &f.shards) && f.shard >= 0 &&
                f.shard < f.shards;
       },
       "tune"},
      {"runner", "COMMAND", "starts the worker that measures", Into(f.runner),
       "tune"},
      {"log", "FILE", "write a line for each candidate that was timed",
       Into(f.log), "tune"},
  };
}

std::vector<Flag> AllFlags(Flags& f) {
  std::vector<Flag> flags;
  for (const auto& group :
       {SharedFlags(f), OnnxFlags(f), OutputFlags(f), RunFlags(f)}) {
    flags.insert(flags.end(), group.begin(), group.end());
  }
  return flags;
}

absl::Status NoSuchFlag(std::string_view word, const std::vector<Flag>& flags) {
  const std::string_view typed = word.substr(0, word.find('='));
  std::vector<std::string> names;
  names.reserve(flags.size());
  for (const Flag& flag : flags) names.push_back(absl::StrCat("--", flag.name));
  return absl::InvalidArgumentError(
      absl::StrCat("`", typed, "` is not a flag; ", DidYouMean(typed, names),
                   "see `kiln --help`"));
}

}  // namespace

std::string DidYouMean(std::string_view word,
                       const std::vector<std::string>& names) {
  // A short word is two slips away from too much.
  const unsigned most_slips = word.size() > 6 ? 2 : 1;
  std::vector<std::string_view> near;
  for (const std::string& name : names) {
    if (name.starts_with(word) ||
        llvm::StringRef(name).edit_distance(word) <= most_slips) {
      near.push_back(name);
    }
  }
  if (near.empty()) return "";
  return absl::StrCat("did you mean `", absl::StrJoin(near, "` or `"),
                      "`? If not, ");
}

absl::StatusOr<Flags> ParseFlags(const std::vector<std::string>& arguments) {
  Flags result;
  const std::vector<Flag> flags = AllFlags(result);
  std::vector<option> options;
  options.reserve(flags.size() + 1);
  for (const Flag& flag : flags) {
    // Codes differ so that an ambiguous abbreviation is refused.
    options.push_back(
        {flag.name, flag.value.empty() ? optional_argument : required_argument,
         nullptr, 256 + static_cast<int>(options.size())});
  }
  options.push_back({});

  std::vector<std::string> words = arguments;
  words.insert(words.begin(), "kiln");
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());
  const int argc = static_cast<int>(argv.size());

  // "-" keeps operands in order, as code 1; ":" leaves the messages to us.
  optind = 0;
  for (int at = 1, code = 0;
       (code = getopt_long(argc, argv.data(), "-:h", options.data(),
                           nullptr)) != -1;
       at = optind) {
    if (code == 1) {
      result.words.emplace_back(optarg);
    } else if (code == 'h') {
      result.help = true;
    } else if (code == '?') {
      return NoSuchFlag(argv[at], flags);
    } else if (code == ':') {
      return absl::InvalidArgumentError(
          absl::StrCat("`", argv[at], "` needs a value; see `kiln --help`"));
    } else if (const Flag& flag = flags[code - 256];
               !flag.set(optarg != nullptr ? optarg : "true")) {
      return absl::InvalidArgumentError(
          absl::StrCat("--", flag.name, " is `", optarg, "`; expected ",
                       flag.value.empty() ? "true or false" : flag.value));
    }
  }
  result.words.insert(result.words.end(), argv.begin() + optind, argv.end());
  return result;
}

std::string FlagHelp(std::string_view command) {
  Flags unused;
  std::string own;
  std::string shared;
  for (const Flag& flag : AllFlags(unused)) {
    const std::vector<std::string_view> users =
        absl::StrSplit(flag.commands, ", ");
    const bool for_all = flag.commands.empty();
    if (!for_all && !command.empty() &&
        std::ranges::count(users, command) == 0) {
      continue;
    }
    absl::StrAppendFormat(
        for_all ? &shared : &own, "  --%-32s %s%s\n",
        absl::StrCat(flag.name, flag.value.empty() ? "" : "=", flag.value),
        for_all || !command.empty() ? "" : absl::StrCat(flag.commands, ": "),
        flag.help);
  }
  return absl::StrCat(own, own.empty() ? "" : "\n", "Flags of every command:\n",
                      shared);
}

std::string ShellQuote(std::string_view word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-+=.,/:@", c);
  });
  if (plain) return std::string(word);
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

}  // namespace kiln
