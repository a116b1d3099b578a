#include "generator/worker/replay.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "generator/worker/gpu.h"
#include "generator/worker/harness.h"
#include "runtime/kiln_abi.h"
#include "runtime/kiln_cuda_driver.h"

namespace kiln {
namespace {

using cuda_driver::GetDriver;
using cuda_driver::Handle;
using cuda_driver::Result;
using cuda_driver::StatusOf;
using Role = CallData::Role;

// benchmarks/cuda/timing.py times the peers with the same numbers.
constexpr size_t kRotatedInputBytes = size_t{256} << 20;
constexpr size_t kMostBytes = size_t{4} << 30;
constexpr size_t kMostCopies = 200;
constexpr size_t kLeastCalls = 12;
constexpr size_t kReplays = 13;

constexpr size_t kAlignment = 512;
constexpr int kCaptureModeThreadLocal = 1;

size_t Covering(size_t total, size_t part) { return (total + part - 1) / part; }

size_t CopiesOf(const CallData& data) {
  size_t inputs = 0;
  size_t all = 0;
  for (const CallData::Buffer& buffer : data.buffers) {
    all += buffer.bytes.size();
    if (buffer.role != Role::kOutput) inputs += buffer.bytes.size();
  }
  return std::max<size_t>(
      2, std::min({kMostCopies,
                   Covering(kRotatedInputBytes, std::max<size_t>(inputs, 1)),
                   kMostBytes / std::max<size_t>(all, 1)}));
}

// Its steps return a kiln_status_code.
class Replay {
 public:
  Replay(const CallData& data, const Harness::Code& code)
      : data_(data), code_(code), sizes_(data.sizes) {}
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  ~Replay() {
    for (const Handle mark : marks_) CallDriver("cuEventDestroy_v2", mark);
    if (executable_ != nullptr) CallDriver("cuGraphExecDestroy", executable_);
    if (graph_ != nullptr) CallDriver("cuGraphDestroy", graph_);
    if (stream_ != nullptr) GetDriver().destroy_stream(stream_);
  }

  int PlaceArguments() {
    copies_.resize(CopiesOf(data_));
    for (const CallData::Buffer& buffer : data_.buffers) {
      const auto values = std::as_bytes(std::span(buffer.bytes));
      const size_t stride = Covering(values.size(), kAlignment) * kAlignment;
      std::byte* next = Allocate(stride * copies_.size());
      if (next == nullptr) return KILN_OUT_OF_MEMORY;
      for (std::vector<void*>& pointers : copies_) {
        if (buffer.role != Role::kOutput) {
          if (const int status = CopyToGpu(values, next)) return status;
        }
        pointers.push_back(next);
        next += stride;
      }
    }
    for (std::vector<void*>& pointers : copies_) {
      for (int64_t& size : sizes_) pointers.push_back(&size);
    }
    workspace_ = Allocate(code_.workspace_bytes);
    return workspace_ != nullptr ? KILN_OK : KILN_OUT_OF_MEMORY;
  }

  int Capture() {
    if (const Result r = GetDriver().create_stream(
            &stream_, cuda_driver::kStreamNonBlocking)) {
      return StatusOf(r);
    }
    if (const int status = Call(0)) return status;
    if (const Result r = CallDriver("cuStreamBeginCapture_v2", stream_,
                                    kCaptureModeThreadLocal)) {
      return StatusOf(r);
    }
    int status = KILN_OK;
    for (size_t i = 0; i < calls() && status == KILN_OK; ++i) status = Call(i);
    const Result ended = CallDriver("cuStreamEndCapture", stream_, &graph_);
    if (status != KILN_OK) return status;
    if (ended != 0) return StatusOf(ended);
    return StatusOf(CallDriver("cuGraphInstantiateWithFlags", &executable_,
                               graph_, uint64_t{0}));
  }

  Result Time(double& seconds) {
    while (marks_.size() < kReplays) {
      Handle mark = nullptr;
      if (const Result r = CallDriver("cuEventCreate", &mark, 0U)) return r;
      marks_.push_back(mark);
    }
    for (const Handle mark : marks_) {
      if (const Result r = CallDriver("cuGraphLaunch", executable_, stream_)) {
        return r;
      }
      if (const Result r = CallDriver("cuEventRecord", mark, stream_)) return r;
    }
    if (const Result r = GetDriver().synchronize_stream(stream_)) return r;
    // The first two replays warm up.
    std::vector<float> milliseconds(kReplays - 2);
    for (size_t i = 0; i < milliseconds.size(); ++i) {
      if (const Result r = CallDriver("cuEventElapsedTime_v2", &milliseconds[i],
                                      marks_[i + 1], marks_[i + 2])) {
        return r;
      }
    }
    std::ranges::sort(milliseconds);
    seconds = milliseconds[milliseconds.size() / 2] * 1e-3 /
              static_cast<double>(calls());
    return 0;
  }

 private:
  size_t calls() const {
    return Covering(kLeastCalls, copies_.size()) * copies_.size();
  }

  // The driver refuses to allocate nothing.
  std::byte* Allocate(size_t bytes) {
    return memory_.emplace_back(AllocateOnGpu(std::max<size_t>(bytes, 1)))
        .get();
  }

  int Call(size_t i) const {
    const kiln_cuda_context context = {stream_, nullptr};
    return code_.entry(copies_[i % copies_.size()].data(), workspace_,
                       reinterpret_cast<const kiln_context*>(&context));
  }

  const CallData& data_;
  const Harness::Code& code_;
  std::vector<int64_t> sizes_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<std::vector<void*>> copies_;
  void* workspace_ = nullptr;
  Handle stream_ = nullptr;
  Handle graph_ = nullptr;
  Handle executable_ = nullptr;
  std::vector<Handle> marks_;
};

}  // namespace

Outcome TimeReplay(const CallData& data, const Harness::Code& code) {
  Replay replay(data, code);
  Outcome outcome{replay.PlaceArguments()};
  if (outcome.ok()) outcome.code = replay.Capture();
  if (outcome.ok()) outcome.code = StatusOf(replay.Time(outcome.seconds));
  return outcome;
}

}  // namespace kiln
