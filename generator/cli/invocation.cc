#include <string>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"
#include "ir/task.h"

namespace kiln {
namespace {

// The command that tunes the same tasks, but for its target and database.
std::string HowToTune(const JobOptions& job) {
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
  return command;
}

}  // namespace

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
  absl::Status covered =
      job.scheduler.RequireRecords(job.targets, HowToTune(job_options()));
  const std::string& label = flags.library.names.label;
  if (covered.ok() || label.empty()) return covered;
  return {covered.code(),
          absl::StrCat(covered.message(), "\nor, with Bazel: bazel run ",
                       ShellQuote(label + ".tune"))};
}

}  // namespace kiln
