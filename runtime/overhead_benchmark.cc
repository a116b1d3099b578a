// Prints what the runtime adds to a call: the C++ wrapper's checks, the
// per-thread workspace, and a fork and join of the warm pool.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_call.h"

namespace {

template <class Function>
void Report(const char* what, Function function) {
  using Clock = std::chrono::steady_clock;
  constexpr int kCalls = 1000;
  std::vector<double> rounds(101);
  for (double& nanoseconds : rounds) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kCalls; ++i) function();
    nanoseconds =
        std::chrono::duration<double, std::nano>(Clock::now() - start).count();
  }
  std::sort(rounds.begin(), rounds.end());
  std::printf("%-36s %8.1f ns\n", what, rounds[rounds.size() / 2] / kCalls);
}

int Nothing(void* const*, void*, const kiln_context*) { return KILN_OK; }
volatile kiln::internal::CpuEntry entry = Nothing;

// As a generated header would write it.
[[gnu::noinline]] bool Wrapper(kiln::View<const float, 4, 4> a,
                               kiln::View<const float, 4, 4> b,
                               kiln::View<float, 4, 4> c, bool large) {
  using kiln::internal::Buffer;
  if (!a.Fits({4, 4}) || !b.Fits({4, 4}) || !c.Fits({4, 4})) return false;
  void* const buffers[] = {Buffer(a.data()), Buffer(b.data()), c.data()};
  return kiln::internal::Call(entry, buffers, large ? 4096 : 0, large, {}, a, b,
                              c)
      .ok();
}

}  // namespace

int main() {
  std::vector<float> a(16), b(16), c(16);
  Report("empty C function", [] { entry(nullptr, nullptr, nullptr); });
  Report("through the wrapper", [&] { Wrapper(a, b, c, false); });
  Report("with the workspace and the context", [&] { Wrapper(a, b, c, true); });

  // Slot 0 waits for the others to begin, or the caller would run them itself.
  const kiln_context* pool = kiln_default_context();
  const auto meet = [](void* closure, std::int32_t slot) {
    auto& absent = *static_cast<std::atomic<int>*>(closure);
    if (slot != 0) --absent;
    while (slot == 0 && absent > 0) {
    }
  };
  std::printf("%d threads\n", pool->threads);
  Report("fork and join", [&] {
    std::atomic<int> absent = pool->threads - 1;
    pool->parallel_for(pool->user, pool->threads, meet, &absent);
  });
}
