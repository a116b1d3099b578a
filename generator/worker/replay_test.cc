#include "generator/worker/replay.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "generator/worker/gpu.h"
#include "gtest/gtest.h"
#include "targets/cuda/testing/fake_driver.h"

namespace kiln {
namespace {

using cuda::Fake;

std::vector<void*> captured_outputs;

int Entry(void* const* buffers, void* /*workspace*/,
          const kiln_context* /*context*/) {
  if (Fake().capturing) captured_outputs.push_back(buffers[1]);
  return *static_cast<int64_t*>(buffers[2]) == 17 ? KILN_OK : KILN_WRONG_SIZE;
}

Outcome Replay(size_t input_bytes) {
  captured_outputs.clear();
  Fake().log.clear();
  EXPECT_TRUE(FindGpu());
  return TimeReplay({.gpu = true,
                     .buffers = {{.bytes = std::string(input_bytes, '\0')},
                                 {CallData::Role::kOutput, 1, "out"}},
                     .sizes = {17}},
                    {Entry});
}

// Each replay takes the stand-in a millisecond.
TEST(ReplayTest, RotatesOver256MiBOfInputs) {
  const Outcome outcome = Replay(60 << 20);
  ASSERT_TRUE(outcome.ok());
  EXPECT_EQ(captured_outputs.size(), 15);
  EXPECT_EQ(std::set(captured_outputs.begin(), captured_outputs.end()).size(),
            5);
  EXPECT_EQ(std::ranges::count(Fake().log, "replay 21 on 9"), 13);
  EXPECT_DOUBLE_EQ(outcome.seconds, 1e-3 / 15);

  EXPECT_DOUBLE_EQ(Replay(4).seconds, 1e-3 / 200);
}

TEST(ReplayTest, ReportsTheDriversFailures) {
  Fake().failures = {{"allocate", 2}};
  EXPECT_EQ(Replay(4).code, KILN_OUT_OF_MEMORY);
  Fake().failures = {{"replay", 719}};
  EXPECT_EQ(Replay(4).code, KILN_CUDA_DRIVER_ERROR);
  Fake().failures = {};
}

}  // namespace
}  // namespace kiln
