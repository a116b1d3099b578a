#include "generator/worker/serve.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "generator/worker/gpu.h"
#include "generator/worker/harness.h"
#include "generator/worker/protocol.h"
#include "runtime/kiln_abi.h"
#include "runtime/kiln_cuda_script.h"

namespace kiln {
namespace {

// The first core's name and numbers. A virtual machine's name is often vague,
// and an Arm core has none.
std::string CpuName() {
  std::ifstream info("/proc/cpuinfo");
  std::string name;
  std::string numbers;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    const std::string field = line.substr(0, line.find('\t'));
    const std::string value = line.substr(colon + 2);
    if (field == "model name") name = value + " ";
    if (field == "cpu family" || field == "model" ||
        field == "CPU implementer" || field == "CPU part") {
      numbers += (numbers.empty() ? "" : "/") + value;
    }
  }
  return numbers.empty() ? name : name + "(" + numbers + ")";
}

class Worker {
 public:
  Message Answer(Request kind, Message& request) {
    switch (kind) {
      case Request::kHello:
        return Hello(request);
      case Request::kBind:
        return Bind(request.TakeCallData());
      case Request::kReserve:
        return Reserve(request.TakeInteger());
      case Request::kLoad:
        return Load(request);
      case Request::kRelease:
        return Release(request);
      case Request::kRun:
        return Run(TakeCode(request));
      case Request::kTime:
        return Time(request);
    }
    return {};
  }

 private:
  static Harness::Code TakeCode(Message& request) {
    return {
        std::bit_cast<decltype(Harness::Code::entry)>(request.TakeInteger()),
        request.TakeInteger()};
  }

  Message Hello(Message& request) {
    pool_ = SharedPool(static_cast<int>(request.TakeInteger()));
    const Gpu gpu =
        request.TakeInteger() != 0 ? FindGpu().value_or(Gpu()) : Gpu();
    utsname system = {};
    uname(&system);
    const std::pair<std::string_view, int64_t> symbols[] = {
        {"memcpy", std::bit_cast<int64_t>(&memcpy)},
        {"memset", std::bit_cast<int64_t>(&memset)},
        {"getauxval", std::bit_cast<int64_t>(&getauxval)},
        {"kiln_cuda_call_2", std::bit_cast<int64_t>(&kiln_cuda_call_2)},
        {"kiln_cuda_load_2", std::bit_cast<int64_t>(&kiln_cuda_load_2)}};
    Message reply;
    reply.Put(kWorkerGreeting).Put(system.machine).Put(CpuName());
    reply.Put(pool_.threads).Put(gpu.name).Put(gpu.capability);
    reply.Put(std::ssize(symbols));
    for (const auto& [name, address] : symbols) reply.Put(name).Put(address);
    return reply;
  }

  Message Bind(CallData data) {
    outputs_.clear();
    for (const auto role : {CallData::Role::kOutput, CallData::Role::kInout}) {
      for (size_t i = 0; i < data.buffers.size(); ++i) {
        if (data.buffers[i].role == role) outputs_.push_back(i);
      }
    }
    harness_.emplace(std::move(data));
    return {};
  }

  static Message Reserve(int64_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE | PROT_EXEC,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return Message().Put(memory == MAP_FAILED ? 0
                                              : std::bit_cast<int64_t>(memory));
  }

  static Message Load(Message& request) {
    auto* memory = std::bit_cast<char*>(request.TakeInteger());
    const std::string image = request.TakeString();
    image.copy(memory, image.size());
    __builtin___clear_cache(memory, memory + image.size());
    return {};
  }

  static Message Release(Message& request) {
    auto* memory = std::bit_cast<void*>(request.TakeInteger());
    munmap(memory, request.TakeInteger());
    return {};
  }

  Message Run(const Harness::Code& code) {
    Message reply;
    reply.Put(harness_->Run(code, &pool_));
    for (const size_t i : outputs_) {
      const auto bytes = harness_->buffer(i);
      reply.Put(std::string_view(reinterpret_cast<const char*>(bytes.data()),
                                 bytes.size()));
    }
    return reply;
  }

  Message Time(Message& request) {
    const Harness::Code code = TakeCode(request);
    const double budget = 1e-9 * static_cast<double>(request.TakeInteger());
    return Message().Put(
        harness_->Fastest(code, &pool_, budget, request.TakeInteger()));
  }

  kiln_context pool_ = {};
  std::optional<Harness> harness_;
  std::vector<size_t> outputs_;
};

}  // namespace

void ServeTuner() {
  // Streams of its own: after a fork, stdout may hold the parent's text.
  std::FILE* const in = fdopen(STDIN_FILENO, "rb");
  std::FILE* const out = fdopen(STDOUT_FILENO, "wb");
  Worker worker;
  for (size_t length = 0; std::fread(&length, sizeof length, 1, in) == 1;) {
    std::string fields(length, '\0');
    if (std::fread(fields.data(), 1, length, in) != length) return;
    Message request(std::move(fields));
    const auto kind = static_cast<Request>(request.TakeInteger());
    // The tuner cannot kill a worker that hangs on another machine.
    alarm(request.TakeInteger());
    const std::string reply = worker.Answer(kind, request).Framed();
    alarm(0);
    std::fwrite(reply.data(), 1, reply.size(), out);
    if (std::fflush(out) != 0) return;
  }
}

}  // namespace kiln
