#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/compile/job.h"
#include "generator/compile/library.h"
#include "generator/emit/manifest.h"
#include "generator/files/files.h"

namespace kiln {

absl::Status PackCommand(const Invocation& invocation) {
  const Flags& flags = invocation.flags;
  if (flags.manifest.empty() || flags.out.empty()) {
    return absl::InvalidArgumentError(
        "`kiln pack` needs --out, and the library's N.json as --manifest");
  }
  ABSL_RETURN_IF_ERROR(invocation.CheckOutput(flags.out));
  ABSL_ASSIGN_OR_RETURN(const std::string manifest, ReadFile(flags.manifest));
  const std::optional<uint64_t> wanted = WeightsLayoutIn(manifest);
  if (!wanted) {
    return absl::InvalidArgumentError(absl::StrCat(
        flags.manifest,
        ": error: this is not the manifest of a library whose weights_mode is "
        "\"external\""));
  }
  JobOptions options = invocation.job_options();
  options.sources.options.external_weights = true;
  ABSL_ASSIGN_OR_RETURN(Job job, Job::Open(options));
  ABSL_ASSIGN_OR_RETURN(const CompiledLibrary library,
                        LowerLibrary(job, flags.library));
  if (library.info.weights_layout != wanted) {
    return absl::FailedPreconditionError(absl::StrCat(
        flags.manifest,
        ": error: these weights would not fit this library. Its sources, "
        "params, targets, schedules and databases must be those that it was "
        "compiled from, and so must the weights' names, types and shapes and "
        "the values of the initializers that shape its code"));
  }
  std::vector<std::pair<std::string, std::string>> files;
  files.emplace_back(flags.out, library.weights.Contents());
  return WriteFiles(files);
}

}  // namespace kiln
