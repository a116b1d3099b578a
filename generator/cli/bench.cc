#include <algorithm>
#include <map>
#include <ostream>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "generator/cli/commands.h"
#include "generator/cli/flags.h"
#include "generator/cli/samples.h"
#include "generator/compile/job.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/run/call.h"
#include "generator/run/executable.h"
#include "generator/run/timing.h"
#include "generator/worker/harness.h"
#include "generator/worker/replay.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/task.h"
#include "ir/visit.h"
#include "runtime/kiln_abi.h"

namespace kiln {
namespace {

constexpr double kDefaultSeconds = 1;

std::string Rate(double flops, double seconds) {
  if (flops == 0 || seconds == 0) return "";
  return absl::StrFormat("%.1f GFLOP/s", flops / seconds * 1e-9);
}

absl::Status Bench(const Invocation& invocation, Job& job,
                   const Samples& samples, const Function& function,
                   const Target& target) {
  const Flags& flags = invocation.flags;
  std::ostream& out = invocation.out;
  const std::string subject =
      absl::StrCat(function.name, " on ", target.name());
  if (!RunsHere(target)) {
    out << subject << ": SKIPPED: this machine cannot run it\n";
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const Program program, job.Compile(function, target));
  if (const std::string symbol = MissingExtern(program); !symbol.empty()) {
    out << subject << ": SKIPPED: it calls `" << symbol
        << "`; name its library with --load\n";
    return absl::OkStatus();
  }

  const Substitution sizes = samples.Sizes(function).front();
  ABSL_ASSIGN_OR_RETURN(
      const Arguments arguments,
      Arguments::Bind(function, samples.Inputs(function, sizes), sizes));
  const CallData data = arguments.ToCallData(target.gpu());
  Harness harness(data);
  const kiln_context context = SharedPool(flags.threads.value_or(0));
  const bool whole = program.actions.size() == 1 &&
                     std::holds_alternative<KernelCall>(program.actions[0].op);
  const double budget =
      flags.seconds.value_or(kDefaultSeconds) / (whole ? 1 : 2);
  const LoadOptions options{.tools = flags.library.tools};

  ABSL_ASSIGN_OR_RETURN(const Executable executable,
                        Executable::Load(function, program, target, options));
  const Outcome timed =
      target.gpu() ? TimeReplay(data, executable.code())
                   : harness.Fastest(executable.code(), &context, budget);
  ABSL_RETURN_IF_ERROR(StatusOf(timed));
  const double total = timed.seconds;
  std::vector<ActionTime> times;
  if (whole) {
    times = {{std::get<KernelCall>(program.actions[0].op).task, total, 1}};
  } else {
    ABSL_ASSIGN_OR_RETURN(times, TimeActions(function, program, target, options,
                                             harness, &context, budget));
  }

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
  out << subject << DescribeSizes(sizes);
  if (!target.gpu()) {
    out << ", " << context.threads
        << (context.threads == 1 ? " thread" : " threads");
  }
  out << ": " << FormatSeconds(total) << (total_flops > 0 ? ", " : "")
      << Rate(total_flops, total) << "\n"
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
