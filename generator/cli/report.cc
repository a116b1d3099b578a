#include "generator/report/report.h"

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "generator/cli/commands.h"
#include "generator/cli/measure.h"
#include "generator/cli/samples.h"
#include "generator/compile/compile.h"
#include "generator/files/files.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/spec/spec.h"
#include "generator/report/describe.h"
#include "generator/report/page.h"
#include "ir/reference/random_inputs.h"

namespace kiln {
namespace {

// The time of the one function in `spec`, for a budget of `flags.seconds`.
absl::StatusOr<double> TimeSpec(const Flags& flags, const std::string& spec,
                                const Target& target) {
  Bindings bindings;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Function> functions,
                        ReadSpec("roof", spec, bindings));
  const Function& function = functions.front();
  ABSL_ASSIGN_OR_RETURN(const Program program, Compile(function, target));
  ABSL_ASSIGN_OR_RETURN(const FunctionTimes times,
                        TimeFunction(flags, function, program, target,
                                     RandomInputs(function), {}));
  return times.seconds;
}

// The rates of a large product and of a copy that outgrows the caches.
absl::StatusOr<Roof> MeasureRoof(Flags flags, const Target& target) {
  // On a CPU each call is short, so that some escape other processes.
  const int side = target.gpu() ? 4096 : 384;
  const int elements = 1 << (target.gpu() ? 26 : 24);
  flags.seconds = 0.15;
  ABSL_ASSIGN_OR_RETURN(
      const double product,
      TimeSpec(flags,
               absl::StrFormat("func f(x: %1$s[%2$d, %2$d], w: %1$s[%2$d, "
                               "%2$d]) -> (y) { y = x @ w }",
                               target.gpu() ? "bf16" : "f32", side),
               target));
  ABSL_ASSIGN_OR_RETURN(
      const double copy,
      TimeSpec(
          flags,
          absl::StrFormat("func f(x: i32[%d]) -> (y) { y = x + 1 }", elements),
          target));
  return Roof{2.0 * side * side * side / product, 8.0 * elements / copy};
}

class Reporter {
 public:
  Reporter(const Invocation& invocation, Job& job, const Samples& samples)
      : invocation_(invocation), job_(job), samples_(samples) {}

  absl::StatusOr<FunctionReport> Report(const Function& function,
                                        const Target& target) {
    const Flags& flags = invocation_.flags;
    const Substitution sizes = samples_.Sizes(function).front();
    ABSL_ASSIGN_OR_RETURN(const Program program,
                          job_.Compile(function, target));
    FunctionReport report = Describe(job_.graph(function, target), program,
                                     target, job_.scheduler, sizes);
    std::vector<std::string> databases = flags.job.databases;
    if (databases.empty()) databases = {absl::StrCat(target.name(), ".jsonl")};
    report.tune_command = invocation_.HowToTune(target, databases);
    report.conditions =
        flags.seconds == 0 ? "--seconds is 0" : WhyNotTimed(program, target);
    if (!report.conditions.empty()) return report;

    ABSL_ASSIGN_OR_RETURN(
        const FunctionTimes times,
        TimeFunction(flags, function, program, target,
                     samples_.Inputs(function, sizes), sizes));
    report.seconds = times.seconds;
    report.conditions = absl::StripPrefix(times.conditions, ",");
    for (size_t i = 0; i < report.tasks.size(); ++i) {
      report.tasks[i].seconds = times.actions[i].seconds;
    }
    if (!roofs_.contains(target.name())) {
      ABSL_ASSIGN_OR_RETURN(roofs_[target.name()], MeasureRoof(flags, target));
    }
    report.roof = roofs_[target.name()];
    return report;
  }

 private:
  const Invocation& invocation_;
  Job& job_;
  const Samples& samples_;
  std::map<std::string_view, Roof> roofs_;  // by target
};

}  // namespace

absl::Status ReportCommand(const Invocation& invocation) {
  const Flags& flags = invocation.flags;
  if (flags.out.empty()) {
    return absl::InvalidArgumentError("`kiln report` needs --out=FILE.html");
  }
  ABSL_RETURN_IF_ERROR(invocation.CheckOutput(flags.out));
  ABSL_ASSIGN_OR_RETURN(Job job, invocation.OpenJob());
  ABSL_ASSIGN_OR_RETURN(const Samples samples,
                        Samples::Create(flags, job.functions));
  Reporter reporter(invocation, job, samples);
  std::vector<FunctionReport> reports;
  for (const Function* function : samples.functions()) {
    for (const Target& target : job.targets) {
      ABSL_ASSIGN_OR_RETURN(reports.emplace_back(),
                            reporter.Report(*function, target));
    }
  }
  ABSL_RETURN_IF_ERROR(WriteFiles({{flags.out, ReportPage(reports)}}));
  invocation.out << "wrote " << flags.out << "\n";
  return absl::OkStatus();
}

}  // namespace kiln
