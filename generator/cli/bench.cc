#include <algorithm>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "generator/cli/commands.h"
#include "generator/cli/measure.h"
#include "generator/cli/samples.h"
#include "generator/compile/job.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/run/executable.h"
#include "generator/run/timing.h"
#include "generator/run/work.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

std::string Rate(double flops, double seconds) {
  if (flops == 0 || seconds == 0) return "";
  return absl::StrFormat("%.1f GFLOP/s", flops / seconds * 1e-9);
}

absl::Status Bench(const Invocation& invocation, Job& job,
                   const Samples& samples, const Function& function,
                   const Target& target) {
  std::ostream& out = invocation.out;
  const std::string subject =
      absl::StrCat(function.name, " on ", target.name());
  Program program;
  if (RunsHere(target)) {
    ABSL_ASSIGN_OR_RETURN(program, job.Compile(function, target));
  }
  if (const std::string why = WhyNotTimed(program, target); !why.empty()) {
    out << subject << ": SKIPPED: " << why << "\n";
    return absl::OkStatus();
  }
  const Substitution sizes = samples.Sizes(function).front();
  ABSL_ASSIGN_OR_RETURN(
      (const auto [total, times, conditions]),
      TimeFunction(invocation.flags, function, program, target,
                   samples.Inputs(function, sizes), sizes));

  std::map<std::string, const Task*> tasks;
  for (const Task* task : job.graph(function, target).tasks()) {
    tasks[task->name] = task;
  }
  int width = 0;
  double sum = 0;
  for (const ActionTime& time : times) {
    width = std::max(width, static_cast<int>(time.name.size()));
    sum += time.seconds;
  }
  std::string rows;
  double total_flops = 0;
  for (const auto& [name, seconds, runs] : times) {
    const Task* task = tasks[name];
    const double flops =
        task ? CountFlops(*task, sizes) * static_cast<double>(runs) : 0;
    total_flops += flops;
    absl::StrAppendFormat(
        &rows, "  %-*s %10s %5.1f%% %15s  %s\n", width, name,
        FormatSeconds(seconds), sum > 0 ? 100 * seconds / sum : 0,
        Rate(flops, seconds),
        task ? Name(job.scheduler.Choose(*task, target).source) : "");
  }
  out << subject << conditions << ": " << FormatSeconds(total)
      << (total_flops > 0 ? ", " : "") << Rate(total_flops, total) << "\n"
      << rows << std::flush;
  return absl::OkStatus();
}

}  // namespace

absl::Status BenchCommand(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(Job job, invocation.OpenJob());
  ABSL_ASSIGN_OR_RETURN(const Samples samples,
                        Samples::Create(invocation.flags, job.functions));
  for (const Function* function : samples.functions()) {
    for (const Target& target : job.targets) {
      ABSL_RETURN_IF_ERROR(Bench(invocation, job, samples, *function, target));
    }
  }
  return absl::OkStatus();
}

}  // namespace kiln
