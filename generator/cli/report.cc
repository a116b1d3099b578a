#include "generator/report/report.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "generator/cli/commands.h"
#include "generator/cli/measure.h"
#include "generator/cli/samples.h"
#include "generator/compile/compile.h"
#include "generator/files/files.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/spec/spec.h"
#include "generator/report/page.h"
#include "ir/reference/random_inputs.h"

namespace kiln {
namespace {

// The rates of a large product and of a copy that outgrows the caches.
absl::StatusOr<std::pair<double, double>> Roofs(Flags flags,
                                                const Target& target) {
  const double side = target.gpu() ? 4096 : 768;
  const double elements = 1 << (target.gpu() ? 26 : 24);
  const std::string_view type = target.gpu() ? "bf16" : "f32";
  const std::string spec = absl::StrFormat(
      "func product(x: %1$s[%2$.0f, %2$.0f], w: %1$s[%2$.0f, %2$.0f]) -> (y) { "
      "y = x @ w }\n"
      "func copy(x: i32[%3$.0f]) -> (y) { y = x + 1 }\n",
      type, side, elements);
  Bindings bindings;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Function> functions,
                        ReadSpec("roofs", spec, bindings));
  flags.seconds = 0.1;
  std::vector<double> seconds;
  for (const Function& function : functions) {
    ABSL_ASSIGN_OR_RETURN(const Program program, Compile(function, target));
    ABSL_ASSIGN_OR_RETURN(const FunctionTimes times,
                          TimeFunction(flags, function, program, target,
                                       RandomInputs(function), {}));
    seconds.push_back(times.seconds);
  }
  return std::pair(2 * side * side * side / seconds[0],
                   8 * elements / seconds[1]);
}

void AddTimes(const FunctionTimes& times, FunctionReport& report) {
  report.seconds = times.seconds;
  report.conditions = times.conditions;
  for (const ActionTime& action : times.actions) {
    const auto task =
        std::ranges::find(report.tasks, action.name, &TaskReport::name);
    if (task == report.tasks.end()) continue;
    task->seconds = action.seconds;
    task->runs = action.runs;
  }
}

}  // namespace

absl::Status ReportCommand(const Invocation& invocation) {
  const Flags& flags = invocation.flags;
  if (flags.out.empty()) {
    return absl::InvalidArgumentError("`kiln report` needs --out=FILE.html");
  }
  ABSL_ASSIGN_OR_RETURN(Job job, invocation.OpenJob());
  ABSL_ASSIGN_OR_RETURN(const Samples samples,
                        Samples::Create(flags, job.functions));
  std::map<std::string_view, std::pair<double, double>> roofs;
  std::vector<FunctionReport> reports;
  for (const Function* function : samples.functions()) {
    const Substitution sizes = samples.Sizes(*function).front();
    for (const Target& target : job.targets) {
      ABSL_ASSIGN_OR_RETURN(const Program program,
                            job.Compile(*function, target));
      FunctionReport& report = reports.emplace_back(Describe(
          job.graph(*function, target), program, target, job.scheduler, sizes));
      if (const std::string why = flags.seconds == 0
                                      ? "--seconds is 0"
                                      : WhyNotTimed(program, target);
          !why.empty()) {
        report.conditions = "Not timed: " + why;
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(
          const FunctionTimes times,
          TimeFunction(flags, *function, program, target,
                       samples.Inputs(*function, sizes), sizes));
      AddTimes(times, report);
      if (!roofs.contains(target.name())) {
        ABSL_ASSIGN_OR_RETURN(roofs[target.name()], Roofs(flags, target));
      }
      std::tie(report.flops_per_second, report.bytes_per_second) =
          roofs[target.name()];
    }
  }
  ABSL_RETURN_IF_ERROR(WriteFiles({{flags.out, ReportPage(reports)}}));
  invocation.out << "wrote " << flags.out << "\n";
  return absl::OkStatus();
}

}  // namespace kiln
