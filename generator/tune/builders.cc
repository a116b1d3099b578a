#include "generator/tune/builders.h"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/compile/target.h"
#include "generator/tune/measurer.h"
#include "generator/tune/process.h"
#include "generator/worker/protocol.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {
namespace {

// Expressions are interned for good, so a child only grows.
constexpr int kMostBuilds = 100;

size_t CountCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                         : 1;
}

Message Encode(const Task& task, const Target& target, const Schedule& steps) {
  Message request;
  request.Put(std::bit_cast<int64_t>(&task)).Put(target.name());
  request.Put(std::ssize(steps));
  for (const Step& step : steps) {
    request.Put(step.action).Put(step.where).Put(std::ssize(step.results));
    for (const std::string& result : step.results) request.Put(result);
    request.Put(std::ssize(step.operands));
    for (const Operand& operand : step.operands) {
      request.Put(std::holds_alternative<int64_t>(operand) ? 1 : 0);
      std::visit([&](const auto& value) { request.Put(value); }, operand);
    }
  }
  return request;
}

Message Answer(const BinaryBuilder& build, Message request) {
  const Task& task = *std::bit_cast<const Task*>(request.TakeInteger());
  const Target target = Target::Parse(request.TakeString()).value();
  Schedule steps(request.TakeInteger());
  for (Step& step : steps) {
    step.action = request.TakeString();
    step.where = request.TakeString();
    step.results.resize(request.TakeInteger());
    for (std::string& result : step.results) result = request.TakeString();
    step.operands.resize(request.TakeInteger());
    for (Operand& operand : step.operands) {
      operand = request.TakeInteger() != 0 ? Operand(request.TakeInteger())
                                           : Operand(request.TakeString());
    }
  }
  const absl::StatusOr<Binary> binary = build(task, steps, target);
  Message reply;
  if (binary.ok()) {
    reply.Put(binary->workspace_bytes).Put(binary->object);
  } else {
    reply.Put(-1).Put(binary.status().message());
  }
  return reply;
}

absl::StatusOr<Binary> Decode(Message& reply) {
  const int64_t workspace_bytes = reply.TakeInteger();
  std::string text = reply.TakeString();
  if (workspace_bytes < 0) return absl::InvalidArgumentError(text);
  return Binary{std::move(text), workspace_bytes};
}

}  // namespace

Builders::Builders(BinaryBuilder build)
    : build_(std::move(build)), children_(CountCores()) {}

absl::Status Builders::Send(Child& child, const Message& request) {
  if (child.process == nullptr || child.builds == kMostBuilds) {
    child.builds = 0;
    ABSL_ASSIGN_OR_RETURN(child.process, Process::Serve([&](Message asked) {
                            // A crash is counted; its report would only bury
                            // the progress line.
                            std::freopen("/dev/null", "w", stderr);
                            return Answer(build_, std::move(asked));
                          }));
  }
  ++child.builds;
  child.started = absl::Now();
  return child.process->Send(request, absl::InfiniteFuture());
}

std::vector<absl::StatusOr<Binary>> Builders::Build(
    const Task& task, const Target& target,
    const std::vector<Schedule>& schedules, absl::Duration limit,
    absl::Time deadline) {
  std::vector<absl::StatusOr<Binary>> binaries;
  for (size_t i = 0, next = 0; i < schedules.size(); ++i) {
    for (; next < std::min(i + size(), schedules.size()); ++next) {
      Child& child = children_[next % size()];
      child.sent = absl::Now() < deadline
                       ? Send(child, Encode(task, target, schedules[next]))
                       : absl::CancelledError("the time is up");
    }
    Child& child = children_[i % size()];
    const absl::Time hung = child.started + limit;
    absl::StatusOr<Message> reply =
        child.sent.ok() ? child.process->Receive(std::min(hung, deadline))
                        : child.sent;
    if (reply.ok()) {
      binaries.push_back(Decode(*reply));
      continue;
    }
    child.process = nullptr;
    binaries.emplace_back(absl::IsDeadlineExceeded(reply.status()) &&
                                  deadline < hung
                              ? absl::CancelledError("the time is up")
                              : reply.status());
  }
  return binaries;
}

}  // namespace kiln
