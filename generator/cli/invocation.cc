#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"
#include "generator/files/files.h"
#include "ir/task.h"

namespace kiln {

namespace fs = std::filesystem;

std::string Invocation::HowToTune(
    const Target& target, const std::vector<std::string>& databases) const {
  const JobOptions job = job_options();
  std::string command = "kiln tune";
  const auto add = [&](const auto&... parts) {
    absl::StrAppend(&command, " ", ShellQuote(absl::StrCat(parts...)));
  };
  for (const std::string& path : job.sources.paths) add(path);
  for (const std::string& path : job.sources.weights) add("--weights=", path);
  for (const auto& [name, value] : job.sources.params) {
    add("--param=", name, "=", value);
  }
  if (job.sources.options.external_weights) add("--weights_mode=external");
  for (const std::string& path : job.sources.options.imports) {
    add("--import=", path);
  }
  for (const auto& [path, model] : job.sources.interfaces) {
    if (!model.name.empty()) add("--onnx_name=", path, "=", model.name);
    for (const auto& in : model.inputs) add("--onnx_input=", path, "=", in);
    for (const auto& out : model.outputs) add("--onnx_output=", path, "=", out);
    for (const auto& [in, out] : model.inouts) {
      add("--onnx_inout=", path, "=", in, "=", out);
    }
  }
  for (const std::string& path : job.schedules) add("--schedules=", path);
  if (job.allow_extern) add("--task_filter=allow_extern");
  add("--target=", target.name());
  for (const std::string& path : databases) add("--database=", path);
  return command;
}

absl::Status Invocation::CheckOutput(const std::string& path) const {
  const auto refuse = [&](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": error: it is ", what, "; kiln will not write over it"));
  };
  std::error_code ignored;
  const JobOptions& job = flags.job;
  const std::vector<std::string> manifest = {flags.manifest};
  for (const std::vector<std::string>* inputs :
       {&operands, &job.sources.weights, &job.sources.options.imports,
        &job.schedules, &job.databases, &flags.inputs, &flags.shared_libraries,
        &flags.imported_records, &manifest}) {
    for (const std::string& input : *inputs) {
      if (fs::equivalent(path, input, ignored)) {
        return refuse("an input of this command");
      }
    }
  }
  // `--out *.kiln` takes the first source for the output, and a file that a
  // spec imports is on no command line.
  for (const char* extension :
       {".kiln", ".onnx", ".safetensors", ".npy", ".schedule"}) {
    if (path.ends_with(extension) && fs::exists(path, ignored)) {
      return refuse(absl::StrCat("a ", extension, " file"));
    }
  }
  return CheckWritable(path);
}

JobOptions Invocation::job_options() const {
  JobOptions options = flags.job;
  options.sources.paths = operands;
  return options;
}

absl::StatusOr<Job> Invocation::OpenJob() const {
  ABSL_ASSIGN_OR_RETURN(Job job, Job::Open(job_options()));
  ABSL_RETURN_IF_ERROR(Review(job));
  return job;
}

absl::Status Invocation::Review(Job& job) const {
  for (const Target& target : job.targets) {
    for (const Task* task : job.tasks(target)) {
      job.scheduler.Choose(*task, target);
    }
  }
  ABSL_RETURN_IF_ERROR(job.scheduler.CheckPins(job.targets));
  for (const std::string& warning : job.scheduler.Warnings(job.targets)) {
    err << warning << "\n";
  }
  if (!flags.require_records) return absl::OkStatus();
  absl::Status covered = job.scheduler.RequireRecords(
      job.targets, [&](const Target& target, const std::string& database) {
        return HowToTune(target, {database});
      });
  const std::string& label = flags.library.names.label;
  if (covered.ok() || label.empty()) return covered;
  return {covered.code(),
          absl::StrCat(covered.message(), "\nor, with Bazel: bazel run ",
                       ShellQuote(label + ".tune"))};
}

}  // namespace kiln
