#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/compile/job.h"
#include "generator/compile/library.h"
#include "generator/emit/header.h"
#include "generator/emit/manifest.h"
#include "generator/emit/runtime_files.h"
#include "generator/files/files.h"
#include "targets/cpu/codegen.h"

namespace kiln {

absl::Status CompileCommand(const Invocation& invocation) {
  const Flags& flags = invocation.flags;
  const std::string& name = flags.library.names.name;
  if (name.empty() || flags.out.empty()) {
    return absl::InvalidArgumentError("`kiln compile` needs --name and --out");
  }
  if (absl::StrContains(name, '/')) {
    return absl::InvalidArgumentError(
        "--name cannot hold a `/`; give the folder with --out");
  }
  for (const char* extension : {".o", ".h", ".json"}) {
    ABSL_RETURN_IF_ERROR(invocation.CheckOutput(
        std::filesystem::path(flags.out) / (name + extension)));
  }
  ABSL_ASSIGN_OR_RETURN(Job job, invocation.OpenJob());
  ABSL_ASSIGN_OR_RETURN(CompiledLibrary library,
                        CompileLibrary(job, flags.library));
  std::vector<int64_t> stack_bytes;
  ABSL_ASSIGN_OR_RETURN(
      std::string object,
      cpu::GenerateCode(library.code, CodeFormat::kObject, &stack_bytes));
  auto bytes = stack_bytes.begin();
  for (FunctionInfo& function : library.info.functions) {
    if (function.cpu) function.cpu->stack_bytes = *bytes++;
  }

  std::vector<std::pair<std::string, std::string>> files;
  const auto add = [&](const std::filesystem::path& path, std::string text) {
    files.emplace_back(flags.out / path, std::move(text));
  };
  const bool cuda = !library.fatbin.empty();
  add(name + ".o", std::move(object));
  add(name + ".h", EmitHeader(library.info));
  add(name + ".json", EmitManifest(library.info));
  if (cuda) add(name + ".fatbin", std::move(library.fatbin));
  if (job.external_weights) add(name + ".weights", library.weights.Contents());
  if (flags.runtime) {
    for (const auto& [path, contents] : RuntimeFiles(cuda)) {
      add(path, std::string(contents));
    }
  }
  return WriteFiles(files);
}

}  // namespace kiln
