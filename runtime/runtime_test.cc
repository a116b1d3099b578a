#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <span>
#include <thread>
#include <type_traits>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/kiln_abi.h"
#include "runtime/kiln_call.h"

namespace kiln {
namespace {

using std::chrono::milliseconds;

// Set by the BUILD file, through KILN_NUM_THREADS.
constexpr int kThreads = 4;

template <class Body>
void ParallelFor(int count, Body body) {
  const kiln_context* pool = kiln_default_context();
  pool->parallel_for(
      pool->user, count,
      [](void* closure, int32_t slot) { (*static_cast<Body*>(closure))(slot); },
      &body);
}

bool EachSlotRunsOnce(int count) {
  std::vector<int> runs(count);
  ParallelFor(count, [&](int slot) { ++runs[slot]; });
  return runs == std::vector<int>(count, 1);
}

// Runs every slot on its own thread: none ends until all have begun.
template <class Body>
void OnAllThreads(Body body) {
  std::atomic<int> begun = 0;
  ParallelFor(kThreads, [&](int slot) {
    ++begun;
    while (begun < kThreads) std::this_thread::yield();
    body(slot);
  });
}

// The exit status of a child process that runs `main`; -1 if it hangs.
template <class Main>
int InChild(Main main) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    std::exit(main());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(Pool, IsSizedByTheEnvironment) {
  EXPECT_EQ(kiln_default_context()->threads, kThreads);
}

TEST(Pool, IsSizedByTheAffinityMaskWithoutAUsableSetting) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process.
  const auto on_one_cpu = [] {
    setenv("KILN_NUM_THREADS", "many", /*overwrite=*/1);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    std::exit(10 + kiln_default_context()->threads);
  };
  EXPECT_EXIT(on_one_cpu(), testing::ExitedWithCode(11), "");
}

TEST(Pool, RunsEachSlotOnce) {
  for (int round = 0; round < 2000; ++round) {
    ASSERT_TRUE(EachSlotRunsOnce(round % (2 * kThreads + 2))) << round;
  }
}

TEST(Pool, KeepsEachSlotOnItsThread) {
  std::array<std::thread::id, kThreads> first;
  OnAllThreads([&](int slot) { first[slot] = std::this_thread::get_id(); });
  EXPECT_EQ(first[0], std::this_thread::get_id());
  std::this_thread::sleep_for(milliseconds(20));  // The workers fall asleep.
  OnAllThreads(
      [&](int slot) { EXPECT_EQ(first[slot], std::this_thread::get_id()); });
}

TEST(Pool, WaitsForSlowWorkers) {
  std::array<bool, kThreads> done = {};
  OnAllThreads([&](int slot) {
    std::this_thread::sleep_for(milliseconds(5 * slot));
    done[slot] = true;
  });
  for (const bool finished : done) EXPECT_TRUE(finished);
}

TEST(Pool, UsesNoCpuWhenIdle) {
  OnAllThreads([](int) {});
  std::this_thread::sleep_for(milliseconds(200));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);
}

TEST(Pool, RunsNestedCallsOnTheirOwnThread) {
  OnAllThreads([](int) {
    const std::thread::id outer = std::this_thread::get_id();
    int runs = 0;
    ParallelFor(kThreads, [&](int) {
      EXPECT_EQ(std::this_thread::get_id(), outer);
      ++runs;
    });
    EXPECT_EQ(runs, kThreads);
  });
}

TEST(Pool, ServesConcurrentCallers) {
  std::array<std::jthread, 3> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int i = 0; i < 1000; ++i) ASSERT_TRUE(EachSlotRunsOnce(kThreads));
    });
  }
}

TEST(Pool, GivesWorkersTheCallersRoundingMode) {
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    OnAllThreads([&](int) {
      const volatile float tiny = 1e-20F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
    });
  }
}

// ThreadSanitizer does not support starting threads after such a fork.
#if !__has_feature(thread_sanitizer)
TEST(Pool, WorksAfterForkEvenIfItWasBusy) {
  const auto child = [] {
    OnAllThreads([](int) {});
    return EachSlotRunsOnce(kThreads) ? 0 : 1;
  };
  OnAllThreads([](int) {});
  EXPECT_EQ(InChild(child), 0);

  std::atomic<bool> busy = false;
  const std::jthread caller([&] {
    ParallelFor(2, [&](int slot) {
      if (slot != 0) return;
      busy = true;
      busy.notify_one();
      busy.wait(true);
    });
  });
  busy.wait(false);
  // A normal exit would report the missing thread's own state as leaked.
  EXPECT_EQ(InChild([&]() -> int { _exit(child()); }), 0);
  busy = false;
  busy.notify_one();
}

TEST(Pool, AllowsCallsDuringExitAndExitDuringCalls) {
  EXPECT_EQ(InChild([] {
              std::atexit([] { _exit(EachSlotRunsOnce(kThreads) ? 7 : 1); });
              OnAllThreads([](int) {});
              return 0;
            }),
            7);
  EXPECT_EQ(InChild([] {
              OnAllThreads([](int slot) {
                if (slot == 1) std::exit(8);
              });
              return 0;
            }),
            8);
}
#endif

// A kernel that fills its workspace, and calls itself until buffers[0] is 0.
constexpr size_t kWorkspaceBytes = 1000;
thread_local std::array<void*, 3> workspace_at_depth;
int Recurse(void* const* buffers, void* workspace, const kiln_context*) {
  const int depth = *static_cast<int*>(buffers[0]);
  workspace_at_depth[depth] = workspace;
  std::memset(workspace, depth, kWorkspaceBytes);
  if (depth == 0) return KILN_OK;
  int inner = depth - 1;
  void* const inner_buffers[] = {&inner};
  const int code = internal::CallWithThreadWorkspace(Recurse, inner_buffers,
                                                     kWorkspaceBytes, nullptr);
  return *static_cast<char*>(workspace) == depth ? code : KILN_EXTERN_FAILED;
}

Status CallRecurse(int depth, const Options& options = {},
                   size_t bytes = kWorkspaceBytes) {
  void* const buffers[] = {&depth};
  return internal::Call(Recurse, buffers, bytes, false, options,
                        View<const int>(depth));
}

TEST(Workspace, IsReusedAndNeverSharedWithNestedCalls) {
  ASSERT_TRUE(CallRecurse(2).ok());
  const auto first = workspace_at_depth;
  ASSERT_TRUE(CallRecurse(2).ok());
  EXPECT_EQ(workspace_at_depth, first);
  EXPECT_TRUE(CallRecurse(2, {}, 100 * kWorkspaceBytes).ok());
}

TEST(Workspace, ServesDestructorsAtThreadExit) {
  struct CallsLate {
    ~CallsLate() { EXPECT_TRUE(CallRecurse(1).ok()); }
  };
  const std::jthread thread([] {
    thread_local const CallsLate destroyed_after_the_workspace;
    EXPECT_TRUE(CallRecurse(1).ok());
  });
}

TEST(Workspace, ReportsThatItCannotBeAllocated) {
  EXPECT_EQ(CallRecurse(0, {}, SIZE_MAX).code(), KILN_OUT_OF_MEMORY);
  EXPECT_TRUE(CallRecurse(0).ok());
}

TEST(Workspace, MayBeTheCallersIfItIsLargeEnough) {
  std::vector<char> memory(kWorkspaceBytes);
  EXPECT_TRUE(CallRecurse(0, {.workspace = memory}).ok());
  EXPECT_EQ(workspace_at_depth[0], memory.data());
  memory.pop_back();
  const Status status = CallRecurse(0, {.workspace = memory});
  EXPECT_EQ(status.code(), KILN_WRONG_SIZE);
  EXPECT_STREQ(status.message(), "the workspace is too small");
}

TEST(Options, ChooseTheContextAndTheThreadCount) {
  const auto threads = [](const Options& options) {
    const auto entry = [](void* const*, void*, const kiln_context* context) {
      return context == nullptr ? 0 : context->threads;
    };
    return internal::Call(entry, nullptr, 0, true, options).code();
  };
  const kiln_context own = {9, nullptr, nullptr};
  EXPECT_EQ(threads({}), kThreads);
  EXPECT_EQ(threads({.context = nullptr}), 0);
  EXPECT_EQ(threads({.context = &own}), 9);
  EXPECT_EQ(threads({.context = &own, .threads = 5}), 5);
  EXPECT_EQ(threads({.threads = 2}), 2);
  EXPECT_EQ(threads({.threads = 99}), kThreads);
}

TEST(Overlap, IsAnErrorOnlyForMemoryThatIsWritten) {
  float data[12];
  const View<const float, 4> in(&data[0]);
  const auto out = [&](int at) { return View<float, 4>(&data[at]); };
  const auto code = [](const auto&... views) {
    return internal::CheckMemory({}, 0, views...).code();
  };
  EXPECT_EQ(code(in, in, out(4), out(8)), KILN_OK);
  EXPECT_EQ(code(in, out(3)), KILN_OVERLAP);
  EXPECT_EQ(code(in, out(4), out(7)), KILN_OVERLAP);
  EXPECT_EQ(code(in, View<float, 0>(&data[1])), KILN_OK);
  EXPECT_EQ(code(in, in, in, in, in, in, in, in, in, out(4)), KILN_OK);
  EXPECT_EQ(code(out(3), in, in, in, in, in, in, in, in, in), KILN_OVERLAP);
  EXPECT_EQ(internal::CheckMemory({&data[3], 8}, 8, in).code(), KILN_OVERLAP);
}

using Matrix = View<float, 2, 3>;
using ConstMatrix = View<const float, 2, 3>;
static_assert(sizeof(Matrix) == 2 * sizeof(void*));
static_assert(std::is_convertible_v<std::span<float>, Matrix>);
static_assert(std::is_convertible_v<Matrix, ConstMatrix>);
static_assert(std::is_convertible_v<float, View<const float>>);
static_assert(!std::is_constructible_v<View<float>, float>);
static_assert(!std::is_constructible_v<View<const float>, double>);
static_assert(!std::is_convertible_v<float*, Matrix>);
static_assert(!std::is_constructible_v<Matrix, ConstMatrix>);
static_assert(!std::is_constructible_v<Matrix, const std::vector<float>&>);
static_assert(!std::is_constructible_v<Matrix, std::vector<double>&>);
static_assert(!std::is_constructible_v<Matrix, View<float, 3, 2>>);
static_assert(!std::is_constructible_v<Matrix, View<float, 6>>);
static_assert(!std::is_constructible_v<Matrix, DeviceView<float, 2, 3>>);
static_assert(!std::is_constructible_v<DeviceView<float, 2, 3>, Matrix>);
static_assert(
    !std::is_constructible_v<DeviceView<float, 2, 3>, std::vector<float>&>);

TEST(View, FitsOnlyItsOwnSize) {
  float five[5];
  std::array<float, 6> six;
  EXPECT_TRUE(Matrix(six).Fits({2, 3}));
  EXPECT_TRUE(Matrix(six.data()).Fits({2, 3}));
  EXPECT_FALSE(Matrix(five).Fits({2, 3}));
  EXPECT_FALSE(Matrix(static_cast<float*>(nullptr)).Fits({2, 3}));
}

TEST(View, DeducesOrTakesDynamicExtents) {
  using Rows = View<float, kDynamic, 3>;
  using Any = View<float, kDynamic, kDynamic>;
  std::vector<float> six(6);
  std::vector<float> seven(7);
  std::vector<float> none;
  EXPECT_EQ(Rows(six).shape()[0], 2);
  EXPECT_FALSE(Rows(seven).Fits({2, 3}));
  EXPECT_TRUE(Rows(none).Fits({0, 3}));
  EXPECT_TRUE(Any(six).Fits({3, 2}));
  EXPECT_TRUE(Any(six, 2, 3).Fits({2, 3}));
  EXPECT_FALSE(Any(six, 2, 3).Fits({3, 2}));
  EXPECT_FALSE(Any(seven, 2, 3).Fits({2, 3}));
  EXPECT_FALSE(Matrix(Any(six, 3, 2)).Fits({2, 3}));
  EXPECT_LT(Any(six.data(), -2, -3).size(), 0);
  EXPECT_LT(Any(six.data(), INT64_MAX, 2).size(), 0);
}

static_assert(sizeof(f16) == 2 && std::is_trivial_v<f16>);
static_assert(sizeof(bf16) == 2 && std::is_trivial_v<bf16>);

// Every value converts exactly, and each gap between values splits rightly.
template <class Half>
void CheckConversions(uint16_t one, uint16_t infinity) {
  const auto value = [](int bits) {
    return float{internal::BitCast<Half>(static_cast<uint16_t>(bits))};
  };
  EXPECT_EQ(value(one), 1);
  EXPECT_EQ(value(infinity), INFINITY);
  EXPECT_EQ(Half(INFINITY).bits, infinity);
  EXPECT_EQ(Half(3.4e38F).bits, infinity);
  EXPECT_TRUE(std::isnan(float{Half(internal::BitCast<float>(0x7f800001))}));
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float middle = value(bits) + (value(bits + 1) - value(bits)) / 2;
    ASSERT_EQ(Half(-value(bits)).bits, bits | 0x8000);
    ASSERT_EQ(value(bits | 0x8000), -value(bits));
    ASSERT_EQ(Half(std::nextafter(middle, 0.F)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
}

TEST(Halves, RoundToNearestEven) {
  CheckConversions<f16>(0x3c00, 0x7c00);
  CheckConversions<bf16>(0x3f80, 0x7f80);
}

}  // namespace
}  // namespace kiln
