#include "generator/worker/harness.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <utility>

#include "generator/worker/gpu.h"
#include "ir/cache_line.h"
#include "runtime/kiln_abi.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;
using Role = CallData::Role;

constexpr size_t kPageBytes = 4096;
constexpr size_t kGuardBytes = 512;
// NaN in every floating-point type.
constexpr std::byte kPoison{0xFF};
// Long enough to hide reading the clock, or waiting for a GPU.
constexpr double kCpuBatchSeconds = 1e-4;
constexpr double kGpuBatchSeconds = 2e-3;
// A longer call is not slowed much by cold caches.
constexpr double kColdSeconds = 0.05;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Each of the context's threads reads its share of `bytes`.
void Touch(std::span<const std::byte> bytes, const kiln_context* context) {
  struct Work {
    const volatile std::byte* data;
    size_t share;
  };
  const int32_t threads = context != nullptr ? context->threads : 1;
  Work work = {bytes.data(), bytes.size() / threads};
  const auto read = [](void* closure, int32_t slot) {
    const auto [data, share] = *static_cast<Work*>(closure);
    for (size_t i = 0; i < share; i += kCacheLineBytes) {
      [[maybe_unused]] const std::byte byte = data[slot * share + i];
    }
  };
  if (threads == 1) return read(&work, 0);
  context->parallel_for(context->user, threads, read, &work);
}

}  // namespace

kiln_context SharedPool(int threads) {
  if (threads == 0) return *kiln_default_context();
  setenv("KILN_NUM_THREADS", std::to_string(threads).c_str(), 1);
  kiln_context pool = *kiln_default_context();
  pool.threads = std::min(pool.threads, threads);
  return pool;
}

Harness::Harness(CallData data, bool misalign)
    : data_(std::move(data)), misalign_(misalign) {
  for (const CallData::Buffer& buffer : data_.buffers) {
    buffers_.push_back(
        NewRegion(buffer.bytes.size(), misalign ? buffer.element_bytes : 0));
    pointers_.push_back(buffers_.back().pointer);
  }
  for (int64_t& size : data_.sizes) pointers_.push_back(&size);
  flag_ = NewRegion(sizeof(int32_t), 0);
  FillBuffers();
}

Harness::Region Harness::NewRegion(size_t bytes, size_t offset) {
  // Buffers that lie alike in their pages contend for the same cache sets, so
  // no two harnesses place them alike.
  thread_local std::minstd_rand random;
  if (!data_.gpu)
    offset += random() % (kPageBytes / kCacheLineBytes) * kCacheLineBytes;
  Region region;
  region.memory.resize(kCacheLineBytes + 2 * kGuardBytes + offset + bytes);
  // The GPU's copy starts on a line by itself.
  const auto address = reinterpret_cast<uintptr_t>(region.memory.data());
  const size_t start =
      (data_.gpu ? 0 : -address % kCacheLineBytes) + kGuardBytes + offset;
  region.part = std::span(region.memory).subspan(start, bytes);
  region.pointer = region.part.data();
  if (data_.gpu) {
    region.on_gpu = AllocateOnGpu(region.memory.size());
    if (region.on_gpu == nullptr) failure_ = KILN_OUT_OF_MEMORY;
    if (failure_ == KILN_OK) region.pointer = region.on_gpu.get() + start;
  }
  Fill(region, {});
  return region;
}

void Harness::Fill(Region& region, std::span<const std::byte> values) {
  std::ranges::fill(region.memory, kPoison);
  std::ranges::copy(values, region.part.begin());
  if (data_.gpu && failure_ == KILN_OK) {
    failure_ = CopyToGpu(region.memory, region.on_gpu.get());
  }
}

void Harness::FillBuffers() {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const auto values = std::as_bytes(std::span(data_.buffers[i].bytes));
    Fill(buffers_[i],
         data_.buffers[i].role == Role::kOutput ? values.first(0) : values);
  }
}

// Also fetches the region from the GPU.
bool Harness::GuardsHold(Region& region) {
  if (data_.gpu && failure_ == KILN_OK) {
    failure_ = CopyFromGpu(region.on_gpu.get(), region.memory);
  }
  const auto poisoned = [](const std::byte* begin, const std::byte* end) {
    return std::all_of(begin, end, [](std::byte b) { return b == kPoison; });
  };
  return poisoned(region.memory.data(), region.part.data()) &&
         poisoned(region.part.data() + region.part.size(),
                  region.memory.data() + region.memory.size());
}

Outcome Harness::Run(const Code& code, const kiln_context* context) {
  FillBuffers();
  Fill(flag_, {});
  workspace_ = NewRegion(code.workspace_bytes, misalign_ ? 1 : 0);
  Outcome outcome = Time(code, context, 1);
  if (!GuardsHold(workspace_) || !GuardsHold(flag_)) {
    outcome.fault = "the kernel wrote outside its workspace";
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const CallData::Buffer& given = data_.buffers[i];
    if (!GuardsHold(buffers_[i])) {
      outcome.fault = "the kernel wrote outside buffer " + std::to_string(i);
    } else if (given.role == Role::kInput &&
               !std::ranges::equal(buffer(i),
                                   std::as_bytes(std::span(given.bytes)))) {
      outcome.fault = "the kernel changed input " + std::to_string(i);
    }
  }
  if (flag_.part[0] != kPoison) outcome.code = KILN_BAD_INDEX;
  return failure_ == KILN_OK ? outcome : Outcome{failure_};
}

Outcome Harness::Time(const Code& code, const kiln_context* context,
                      int64_t calls) {
  if (std::ssize(workspace_.part) < code.workspace_bytes) {
    workspace_ = NewRegion(code.workspace_bytes, 0);
  }
  const kiln_cuda_context stream = {nullptr,
                                    static_cast<int32_t*>(flag_.pointer)};
  if (data_.gpu) context = reinterpret_cast<const kiln_context*>(&stream);
  int status = failure_;
  const Clock::time_point start = Clock::now();
  for (int64_t i = 0; i < calls && status == KILN_OK; ++i) {
    status = code.entry(pointers_.data(), workspace_.pointer, context);
  }
  if (data_.gpu && status == KILN_OK) status = WaitForGpu();
  return {.code = status,
          .seconds = SecondsSince(start) / static_cast<double>(calls)};
}

void Harness::Disturb(const kiln_context* context, int64_t other_bytes) {
  // Not zeros, whose pages the system may share.
  other_.resize(other_bytes, kPoison);
  Touch(other_, context);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (data_.buffers[i].role != Role::kOutput) Touch(buffer(i), context);
  }
}

Outcome Harness::Fastest(const Code& code, const kiln_context* context,
                         double budget, int64_t other_bytes) {
  const double batch = data_.gpu ? kGpuBatchSeconds : kCpuBatchSeconds;
  const bool disturb = other_bytes > 0 && !data_.gpu;
  const Clock::time_point start = Clock::now();
  double best = std::numeric_limits<double>::infinity();
  int64_t calls = 1;
  int turns = 0;
  do {
    if (disturb) Disturb(context, other_bytes);
    Outcome outcome = Time(code, context, calls);
    if (!outcome.ok()) return outcome;
    best = std::min(best, std::max(outcome.seconds, 1e-10));
    if (!disturb) calls = static_cast<int64_t>(std::ceil(batch / best));
    // The first call finds the caches as some other code left them.
  } while (
      SecondsSince(start) <
      (++turns == 1 && !disturb ? std::max(budget, kColdSeconds) : budget));
  return {.seconds = best};
}

}  // namespace kiln
