#include "generator/cli/measure.h"

#include <algorithm>
#include <string>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/cli/samples.h"
#include "generator/run/call.h"
#include "generator/run/executable.h"
#include "generator/worker/harness.h"
#include "generator/worker/replay.h"
#include "runtime/kiln_abi.h"

namespace kiln {

std::string WhyNotTimed(const Program& program, const Target& target) {
  if (!RunsHere(target)) return "this machine cannot run it";
  return std::string(CheckExterns(program).message());
}

absl::StatusOr<FunctionTimes> TimeFunction(const Flags& flags,
                                           const Function& function,
                                           const Program& program,
                                           const Target& target,
                                           const std::vector<Array>& inputs,
                                           const Substitution& sizes) {
  constexpr double kDefaultSeconds = 1;
  ABSL_ASSIGN_OR_RETURN(const Arguments arguments,
                        Arguments::Bind(function, inputs, sizes));
  Harness harness(arguments.ToCallData(target.gpu()));
  const kiln_context context = SharedPool(flags.threads.value_or(0));
  const bool whole = program.actions.size() == 1 &&
                     std::holds_alternative<KernelCall>(program.actions[0].op);
  const double budget =
      flags.seconds.value_or(kDefaultSeconds) / (whole ? 1 : 2);
  const LoadOptions options{.tools = flags.library.tools};

  ABSL_ASSIGN_OR_RETURN(const Executable executable,
                        Executable::Load(function, program, target, options));
  const Outcome timed =
      target.gpu() ? TimeReplay(arguments.ToCallData(true), executable.code())
                   : harness.Fastest(executable.code(), &context, budget);
  ABSL_RETURN_IF_ERROR(StatusOf(timed));
  FunctionTimes times = {.seconds = timed.seconds,
                         .conditions = DescribeSizes(sizes)};
  if (!target.gpu()) {
    const int threads = std::min(context.threads, flags.job.max_threads);
    absl::StrAppend(&times.conditions, ", ", threads,
                    threads == 1 ? " thread" : " threads");
  }
  if (whole) {
    times.actions = {
        {std::get<KernelCall>(program.actions[0].op).task, timed.seconds, 1}};
  } else {
    ABSL_ASSIGN_OR_RETURN(
        times.actions, TimeActions(function, program, target, options, harness,
                                   &context, budget));
  }
  return times;
}

}  // namespace kiln
