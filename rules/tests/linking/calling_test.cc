// Calls kernels that the rule built, as a user's program would.
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "rules/tests/linking/kernels.h"

// Counts allocations; operator new comes here too.
thread_local int allocations = 0;
extern "C" void* __libc_malloc(size_t);  // NOLINT(bugprone-reserved-identifier)
extern "C" void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

namespace {

using Floats = std::vector<float>;

// The arguments of `layer`, each starting `offset` elements into its memory.
class Layer {
 public:
  explicit Layer(int offset = 0)
      : offset_(offset),
        x_(Wave(130 * 250)),
        w_(Wave(250 * 190)),
        v_(Wave(190 * 70)),
        y_(Wave(130 * 70)) {}

  kiln::Status Call(const kiln::Options& options) {
    return kernels::layer(Use(x_), Use(w_), Use(v_), Use(y_), options);
  }

  Floats Result(const kiln::Options& options = {}) {
    EXPECT_STREQ(Call(options).message(), "ok");
    return {Use(y_).begin(), Use(y_).end()};
  }

 private:
  Floats Wave(int size) const {
    Floats values(offset_ + size);
    for (int i = 0; i < size; ++i) values[offset_ + i] = std::sin(i * 0.7F) / 4;
    return values;
  }

  std::span<float> Use(Floats& memory) const {
    return std::span(memory).subspan(offset_);
  }

  int offset_;
  Floats x_, w_, v_, y_;
};

// Death tests run first, so this is the process's first call.
TEST(RealTimeDeathTest, FirstCallNeitherAllocatesNorEntersTheKernel) {
  Layer layer;
  std::vector<std::byte> workspace(kernels::layer_workspace_bytes);
  const auto call = [&] {
    // From here any system call but read, write and exit kills the process.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) std::abort();
    allocations = 0;
    const bool ok =
        layer.Call({.context = nullptr, .workspace = workspace}).ok();
    syscall(SYS_exit, ok && allocations == 0 ? 0 : 1);
  };
  EXPECT_EXIT(call(), testing::ExitedWithCode(0), "");
}

TEST(Calling, GivesTheSameBitsAtAnyAlignment) {
  std::vector<uint8_t> dirty(kernels::layer_workspace_bytes + 1, 0xff);
  EXPECT_EQ(Layer(1).Result({.workspace = {&dirty[1], dirty.size() - 1}}),
            Layer().Result());
}

TEST(Calling, GivesTheSameBitsOnAnyThreadsAndExecutor) {
  const Floats expected = Layer().Result({.context = nullptr});
  EXPECT_EQ(Layer().Result(), expected);
  EXPECT_EQ(Layer().Result({.threads = 3}), expected);

  int most_slots = 0;
  const kiln_context backwards = {
      7,
      [](void* user, int32_t count, void (*body)(void*, int32_t),
         void* closure) {
        int& most = *static_cast<int*>(user);
        if (count > most) most = count;
        while (count > 0) body(closure, --count);
      },
      &most_slots};
  EXPECT_EQ(Layer().Result({.context = &backwards}), expected);
  EXPECT_GT(most_slots, 1);
  EXPECT_LE(most_slots, 5);  // max_threads

  std::array<std::jthread, 3> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_EQ(Layer().Result(), expected); });
  }
}

TEST(Calling, WorksAfterFork) {
  const Floats expected = Layer().Result();
  EXPECT_EXIT(std::exit(Layer().Result() == expected ? 0 : 1),
              testing::ExitedWithCode(0), "");
}

TEST(Calling, TakesRunTimeSizesAndUpdatesInouts) {
  Floats total = {100, 200, 300};
  Floats doubled(6);
  EXPECT_TRUE(
      kernels::accumulate(Floats{1, 2, 3, 4, 5, 6}, total, doubled).ok());
  EXPECT_EQ(total, (Floats{105, 207, 309}));
  EXPECT_EQ(doubled, (Floats{2, 4, 6, 8, 10, 12}));

  Floats none;
  EXPECT_TRUE(kernels::accumulate(Floats(), total, none).ok());
  Floats too_long(17 * 3);
  EXPECT_EQ(kernels::accumulate(Floats(17 * 3), total, too_long).code(),
            KILN_BAD_RUNTIME_SIZE);
  EXPECT_EQ(total, (Floats{105, 207, 309}));
}

TEST(Calling, ChecksRunTimeSizesInC) {
  Floats x(17 * 3), total(3), doubled(17 * 3);
  std::vector<std::byte> workspace(test_accumulate_workspace_bytes);
  for (int64_t size : {-1, 16, 17}) {
    void* const buffers[] = {x.data(), total.data(), doubled.data(), &size};
    EXPECT_EQ(test_accumulate(buffers, workspace.data(), nullptr),
              size == 16 ? KILN_OK : KILN_BAD_RUNTIME_SIZE);
  }
}

TEST(Calling, ReportsBadIndices) {
  const Floats x = {1, 2, 3, 4, 5};
  Floats y(3);
  EXPECT_TRUE(kernels::pick(x, std::array{-1, -3, 0}, y).ok());
  EXPECT_EQ(y, (Floats{5, 3, 1}));
  EXPECT_EQ(kernels::pick(x, std::array{0, 5, 0}, y).code(), KILN_BAD_INDEX);
}

TEST(Calling, ReachesExternsInDeps) {
  Floats y(1);
  EXPECT_TRUE(kernels::shifted_root(Floats{-84}, y).ok());
  EXPECT_EQ(y[0], 4);
  EXPECT_EQ(kernels::shifted_root(Floats{-101}, y).code(), KILN_EXTERN_FAILED);
}

TEST(Calling, WorksFromAGeneratedSource) {
  float y = 0;
  EXPECT_TRUE(kernels::negate(2.0F, y).ok());
  EXPECT_EQ(y, -2);
}

}  // namespace
