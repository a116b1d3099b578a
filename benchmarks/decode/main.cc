// Times a decoding step at several lengths and two capacities, beside a plain
// read of as many bytes. KILN_NUM_THREADS sets the threads of both.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "benchmarks/decode/large.h"
#include "benchmarks/decode/small.h"

namespace {

// As in attention.kiln and BUILD.bazel.
constexpr size_t kGroups = 8;
constexpr size_t kSharers = 4;
constexpr size_t kDepth = 128;
constexpr size_t kSmall = 4096;
constexpr size_t kLarge = 65536;

// The least time that `work` takes in a quarter of a second of calls.
template <typename Work>
double Microseconds(Work work) {
  using Clock = std::chrono::steady_clock;
  double least = std::numeric_limits<double>::infinity();
  const auto end = Clock::now() + std::chrono::milliseconds(250);
  for (int calls = 0; calls < 5 || Clock::now() < end; ++calls) {
    const auto start = Clock::now();
    work();
    const std::chrono::duration<double, std::micro> spent =
        Clock::now() - start;
    least = std::min(least, spent.count());
  }
  return least;
}

// The live rows of each head of the keys and the values.
struct Lines {
  const std::byte* first;
  size_t stride;
  size_t bytes;
  int32_t threads;
};

// memchr is the C library's fastest pass over memory; no value has this byte.
void ReadLines(void* closure, int32_t slot) {
  const Lines& lines = *static_cast<const Lines*>(closure);
  for (size_t i = slot; i < 2 * kGroups; i += lines.threads) {
    if (std::memchr(lines.first + i * lines.stride, 0xff, lines.bytes))
      std::abort();
  }
}

template <typename T>
void Report(const char* type, auto small, auto large) {
  std::vector<T> cache(2 * kGroups * kLarge * kDepth);
  for (size_t i = 0; i < cache.size(); ++i) {
    cache[i] = T(static_cast<float>(i * 7919 % 31) / 16 - 1);
  }
  const std::vector<float> q(kGroups * kSharers * kDepth, 0.25F);
  const std::vector<float> row(kGroups * kDepth, 0.5F);
  std::vector<float> y(q.size());
  for (const size_t length : {64, 512, 4096, 16384, 65536}) {
    const std::array<int32_t, 1> position = {static_cast<int32_t>(length) - 1};
    const auto time = [&](auto step, size_t capacity) {
      const size_t count = kGroups * capacity * kDepth;
      return Microseconds([&] {
        if (!step(q, row, row, position, std::span(cache).first(count),
                  std::span(cache).subspan(count, count), y, {})
                 .ok()) {
          std::abort();
        }
      });
    };
    std::printf("| `%s` | %zu | ", type, length);
    if (length <= kSmall) std::printf("%.1f ", time(small, kSmall));
    const double step = time(large, kLarge);
    const kiln_context& pool = *kiln_default_context();
    Lines lines = {std::as_bytes(std::span(cache)).data(),
                   kLarge * kDepth * sizeof(T), length * kDepth * sizeof(T),
                   pool.threads};
    const double read = Microseconds(
        [&] { pool.parallel_for(pool.user, pool.threads, ReadLines, &lines); });
    const auto bytes = static_cast<double>(2 * kGroups * lines.bytes);
    std::printf("| %.1f | %.1f | %.1f |\n", step, bytes / step / 1000,
                bytes / read / 1000);
  }
}

}  // namespace

int main() {
  std::printf(
      "| Cache | Length | Capacity %zu, µs | Capacity %zu, µs | GB/s | Plain "
      "read, GB/s |\n|---|--:|--:|--:|--:|--:|\n",
      kSmall, kLarge);
  Report<kiln::f16>("f16", small::with_f16, large::with_f16);
  Report<kiln::bf16>("bf16", small::with_bf16, large::with_bf16);
  Report<float>("f32", small::with_f32, large::with_f32);
}
