// Calls a generated header, compiled as C++17 with warnings as errors.
#include <cstdint>
#include <vector>

#include "generator/emit/sample.h"
#include "gtest/gtest.h"

namespace {

namespace sample = outer::inner;

TEST(Header, ChecksFixedSizesAndOverlap) {
  std::vector<float> x = {0, 0, 0, 0, 0, 5};
  float state = 1;
  kiln::f16 y[2];
  EXPECT_TRUE(sample::fixed(x, state, y).ok());
  EXPECT_EQ(state, 6);
  EXPECT_EQ(sample::fixed_workspace_bytes, 100U);
  EXPECT_EQ(sample::fixed(x, state, y, {nullptr}).code(), KILN_BAD_INDEX);
  EXPECT_EQ(sample::fixed(x, x[5], y).code(), KILN_OVERLAP);

  x.pop_back();
  const kiln::Status status = sample::fixed(x, state, y);
  EXPECT_EQ(status.code(), KILN_WRONG_SIZE);
  EXPECT_STREQ(status.message(), "fixed: `x` is not the size of f32[2, 3]");
}

TEST(Header, TakesRunTimeSizesFromShapes) {
  std::vector<std::int64_t> ids(6);
  bool rows[4];
  std::vector<std::uint8_t> flat(10);
  EXPECT_EQ(sample::ragged({ids, 2, 3}, rows, flat).code(), 123);
  EXPECT_EQ(sample::ragged({ids, 3, 2}, rows, flat).code(),
            KILN_BAD_RUNTIME_SIZE);
  EXPECT_STREQ(
      sample::ragged(ids, rows, flat).message(),
      "ragged: `T` must be stated by an argument's shape, and between 0 and 8");
  EXPECT_EQ(sample::ragged({ids, 6, 1}, rows, flat).code(),
            KILN_BAD_RUNTIME_SIZE);
  flat.pop_back();
  EXPECT_EQ(sample::ragged({ids, 2, 3}, rows, flat).code(), KILN_WRONG_SIZE);
}

TEST(Header, AsksForASizeThatNoShapeStates) {
  std::vector<float> y(6);
  EXPECT_EQ(sample::doubled(y, 3).code(), 103);
  EXPECT_EQ(sample::doubled(y, 2).code(), KILN_BAD_RUNTIME_SIZE);
  EXPECT_STREQ(sample::doubled(y, 9).message(),
               "doubled: `T` must be between 0 and 8");
}

TEST(Header, KeepsHostileNamesAsText) {
  const std::vector<float> one(1);
  const std::vector<float> two(2);
  EXPECT_TRUE(sample::names(one, one, one, one, one, one, one, one, one).ok());
  EXPECT_STREQ(
      sample::names(two, one, one, one, one, one, one, one, one).message(),
      "names: `a/b:0 */ \"\\\xc3\xa9\n` is not the size of f32[1]");
}

TEST(Header, PassesTheStreamAndFlagToCuda) {
  float x[7];
  kiln::f16 y[2];
  int stream = 100;
  std::int32_t flag = 23;
  EXPECT_EQ(sample::cuda::fixed(kiln::DeviceView<float, 2, 3>(&x[0]),
                                kiln::DeviceView<float>(&x[6]),
                                kiln::DeviceView<kiln::f16, 2>(&y[0]), &stream,
                                {{}, &flag})
                .code(),
            123);
  EXPECT_EQ(sample::cuda::load().code(), KILN_CUDA_NO_DRIVER);
}

}  // namespace
