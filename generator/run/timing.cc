#include "generator/run/timing.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "generator/compile/target.h"
#include "generator/run/call.h"
#include "generator/run/executable.h"
#include "generator/worker/gpu.h"
#include "generator/worker/harness.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "runtime/kiln_abi.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr char kLapSymbol[] = "kiln_lap";

// What the instrumented program that this thread is running has taken.
struct Laps {
  bool gpu = false;
  const char* first = nullptr;
  Clock::time_point last = {};
  std::vector<ActionTime> times = {};
};
thread_local Laps laps;

// Charges the time since the last lap to an action. Its number is how far the
// one argument is from that of the first lap, since it may be GPU memory.
int Lap(void* const* buffers) {
  if (laps.gpu && WaitForGpu() != KILN_OK) return 1;
  const Clock::time_point now = Clock::now();
  const auto* mark = static_cast<const char*>(buffers[0]);
  if (laps.first == nullptr) laps.first = mark;
  ActionTime& time = laps.times[mark - laps.first];
  time.seconds += std::chrono::duration<double>(now - laps.last).count();
  ++time.runs;
  laps.last = now;
  return 0;
}

// `marks` is the constant that will have a byte for each lap.
Action NewLap(std::string name, int marks, std::vector<ActionTime>& times) {
  const Address mark{Address::Space::kConstant, marks,
                     Index(std::ssize(times))};
  times.push_back({std::move(name), kNever});
  return {ExternCall{kLapSymbol, {mark}}};
}

void AddLaps(const std::vector<Action>& actions, int marks,
             std::vector<ActionTime>& times, std::vector<Action>& out) {
  for (const Action& action : actions) {
    const auto add = [&](const std::string& name) {
      out.insert(out.end(), {action, NewLap(name, marks, times)});
    };
    std::visit(absl::Overload{[&](const KernelCall& call) { add(call.task); },
                              [&](const ExternCall& call) { add(call.symbol); },
                              [&](const Copy&) { add("copy"); },
                              [&](const Repeat& repeat) {
                                Repeat timed{repeat.var, {}};
                                AddLaps(repeat.body, marks, times, timed.body);
                                out.push_back({std::move(timed)});
                              }},
               action.op);
  }
}

}  // namespace

absl::StatusOr<std::vector<ActionTime>> TimeActions(
    const Function& function, Program program, const Target& target,
    LoadOptions options, Harness& harness, const kiln_context* context,
    double budget) {
  // The first lap starts the clock, and the second is what a lap itself takes.
  const int marks = static_cast<int>(program.constants.size());
  std::vector<ActionTime> best;
  std::vector<Action> actions = {NewLap("", marks, best),
                                 NewLap("", marks, best)};
  AddLaps(program.actions, marks, best, actions);
  program.actions = std::move(actions);
  program.constants.push_back(Array(DType::kU8, {std::ssize(best)}));

  options.externs[kLapSymbol] = reinterpret_cast<void*>(&Lap);
  laps = {.gpu = target.gpu()};
  ABSL_ASSIGN_OR_RETURN(
      const Executable executable,
      Executable::Load(function, std::move(program), target, options));
  double spent = 0;
  do {
    laps.times.assign(best.size(), {});
    const Outcome outcome = harness.Time(executable.code(), context, 1);
    ABSL_RETURN_IF_ERROR(StatusOf(outcome));
    spent += outcome.seconds;
    for (size_t i = 0; i < best.size(); ++i) {
      best[i].seconds = std::min(best[i].seconds, laps.times[i].seconds);
      best[i].runs = laps.times[i].runs;
    }
  } while (spent < budget);
  const double overhead = best[1].seconds;
  best.erase(best.begin(), best.begin() + 2);
  for (ActionTime& time : best) {
    time.seconds =
        std::max(0.0, time.seconds - overhead * static_cast<double>(time.runs));
  }
  return best;
}

std::string FormatSeconds(double seconds) {
  const char* unit = "s";
  for (const char* smaller : {"ms", "us", "ns"}) {
    if (seconds >= 1) break;
    seconds *= 1000;
    unit = smaller;
  }
  const int decimals = seconds >= 100 ? 1 : seconds >= 10 ? 2 : 3;
  return absl::StrFormat("%.*f %s", decimals, seconds, unit);
}

}  // namespace kiln
