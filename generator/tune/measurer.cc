#include "generator/tune/measurer.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "generator/compile/target.h"
#include "generator/run/call.h"
#include "generator/tune/link.h"
#include "generator/tune/process.h"
#include "generator/worker/harness.h"
#include "generator/worker/protocol.h"
#include "generator/worker/serve.h"
#include "ir/array.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/machine.h"

namespace kiln {
namespace {

// For starting a worker or sending it data, which no candidate is to blame for.
constexpr absl::Duration kSetUpTime = absl::Seconds(60);
// The launcher never unloads a module, so a worker that holds this much of a
// GPU's memory is replaced.
constexpr int64_t kMostGpuBytes = int64_t{1} << 30;
constexpr int64_t kLeastModuleBytes = int64_t{2} << 20;

}  // namespace

Message Measurer::NewRequest(Request kind) const {
  const int64_t seconds = absl::ToInt64Seconds(deadline_ - absl::Now());
  return Message()
      .Put(static_cast<int64_t>(kind))
      .Put(std::max<int64_t>(seconds, 0) + 2);
}

absl::StatusOr<Message> Measurer::Ask(const Message& request) {
  const absl::Status sent = worker_->Send(request, deadline_);
  absl::StatusOr<Message> reply =
      sent.ok() ? worker_->Receive(deadline_) : sent;
  if (!reply.ok()) worker_ = nullptr;
  return reply;
}

absl::Status Measurer::Start() {
  bound_ = nullptr;
  loaded_.clear();
  gpu_bytes_ = 0;
  deadline_ = absl::Now() + kSetUpTime;
  ABSL_ASSIGN_OR_RETURN(worker_, runner_.empty() ? Process::Fork(ServeTuner)
                                                 : Process::Shell(runner_));
  absl::StatusOr<Message> hello =
      Ask(NewRequest(Request::kHello).Put(threads_).Put(wants_gpu_ ? 1 : 0));
  if (absl::IsCancelled(hello.status())) return hello.status();
  if (!hello.ok() || hello->TakeString() != kWorkerGreeting) {
    worker_ = nullptr;
    return absl::UnavailableError(
        absl::StrCat(runner_.empty() ? "the worker" : "`" + runner_ + "`",
                     " did not answer as this version's kiln_worker does",
                     hello.ok() ? "" : ": ", hello.status().message()));
  }
  architecture_ = hello->TakeString();
  cpu_name_ = hello->TakeString();
  threads_ = static_cast<int>(hello->TakeInteger());
  gpu_name_ = hello->TakeString();
  gpu_capability_ = hello->TakeInteger();
  for (int64_t count = hello->TakeInteger(); count > 0; --count) {
    const std::string name = hello->TakeString();
    symbols_[name] = hello->TakeInteger();
  }
  return absl::OkStatus();
}

std::string Measurer::MachineName(const Target& target) const {
  if (target.gpu()) return gpu_name_;
  return cpu_name_.empty() ? architecture_ : cpu_name_;
}

cpu::Architecture Measurer::architecture() const {
  return architecture_ == "aarch64" ? cpu::Architecture::kAArch64
                                    : cpu::Architecture::kX86;
}

bool Measurer::MayRun(const Target& target) const {
  return target.gpu() ? gpu_capability_ >= target.cuda().capability
                      : target.cpu().architecture == architecture();
}

absl::StatusOr<int64_t> Measurer::Load(
    const std::shared_ptr<const Binary>& binary) {
  for (auto it = loaded_.begin(); it != loaded_.end();) {
    if (it->binary.lock() == binary) return it->entry;
    if (it->binary.expired()) {
      ABSL_RETURN_IF_ERROR(
          Ask(NewRequest(Request::kRelease).Put(it->address).Put(it->bytes))
              .status());
      it = loaded_.erase(it);
    } else {
      ++it;
    }
  }
  const auto reserve = [&](int64_t bytes) -> absl::StatusOr<int64_t> {
    ABSL_ASSIGN_OR_RETURN(Message reply,
                          Ask(NewRequest(Request::kReserve).Put(bytes)));
    if (const int64_t address = reply.TakeInteger()) return address;
    return absl::UnavailableError("the worker cannot map executable memory");
  };
  ABSL_ASSIGN_OR_RETURN(
      const LinkedImage image,
      LinkForProcess(binary->object, kEntrySymbol, symbols_, reserve));
  ABSL_RETURN_IF_ERROR(
      Ask(NewRequest(Request::kLoad).Put(image.address).Put(image.bytes))
          .status());
  loaded_.push_back(
      {binary, image.address, std::ssize(image.bytes), image.entry});
  return image.entry;
}

absl::StatusOr<Message> Measurer::Prepare(
    Request kind, const std::shared_ptr<const Binary>& binary,
    const std::shared_ptr<const Workload>& workload, absl::Duration limit) {
  if (worker_ == nullptr) ABSL_RETURN_IF_ERROR(Start());
  deadline_ = absl::Now() + kSetUpTime;
  if (bound_ != workload) {
    const CallData data = workload->arguments.ToCallData(workload->gpu);
    ABSL_RETURN_IF_ERROR(Ask(NewRequest(Request::kBind).Put(data)).status());
    bound_ = workload;
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t entry, Load(binary));
  deadline_ = absl::Now() + limit;
  return NewRequest(kind).Put(entry).Put(binary->workspace_bytes);
}

absl::StatusOr<std::vector<Array>> Measurer::Run(
    const std::shared_ptr<const Binary>& binary,
    const std::shared_ptr<const Workload>& workload, absl::Duration limit) {
  if (gpu_bytes_ > kMostGpuBytes) worker_ = nullptr;
  ABSL_ASSIGN_OR_RETURN(const Message request,
                        Prepare(Request::kRun, binary, workload, limit));
  if (workload->gpu) {
    gpu_bytes_ += kLeastModuleBytes + std::ssize(binary->object);
  }
  ABSL_ASSIGN_OR_RETURN(Message reply, Ask(request));
  const Outcome outcome = reply.TakeOutcome();
  if (outcome.code == KILN_UNSUPPORTED_CPU) {
    return absl::UnimplementedError(kiln_status_message(outcome.code));
  }
  if (!outcome.ok()) {
    // It may have spoilt the worker's memory, or the GPU's context.
    worker_ = nullptr;
    return StatusOf(outcome);
  }
  std::vector<Array> outputs = workload->arguments.Results();
  for (Array& output : outputs) {
    output = Array(output.type(), output.shape());
    reply.TakeString().copy(output.data<char>(), output.bytes().size());
  }
  return outputs;
}

absl::StatusOr<double> Measurer::Time(
    const std::shared_ptr<const Binary>& binary,
    const std::shared_ptr<const Workload>& workload, double budget,
    absl::Duration limit) {
  ABSL_ASSIGN_OR_RETURN(Message request,
                        Prepare(Request::kTime, binary, workload, limit));
  request.Put(static_cast<int64_t>(budget * 1e9)).Put(workload->other_bytes);
  ABSL_ASSIGN_OR_RETURN(Message reply, Ask(request));
  const Outcome outcome = reply.TakeOutcome();
  ABSL_RETURN_IF_ERROR(StatusOf(outcome));
  return outcome.seconds;
}

}  // namespace kiln
