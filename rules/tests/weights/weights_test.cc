#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "rules/tests/weights/cut.h"
#include "rules/tests/weights/k.h"
#include "runtime/kiln_weights_file.h"
#include "targets/cuda/testing/fake_driver.h"

namespace {

using Floats = std::vector<float>;

constexpr char kNow[] = "rules/tests/weights/k.weights";
constexpr char kNext[] = "rules/tests/weights/next_week.weights";
constexpr char kOfAnother[] = "rules/tests/weights/cut.weights";

Floats Values(const k::Weights& weights) {
  const Floats ones(4, 1);
  Floats y(4);
  EXPECT_TRUE(k::scale(weights, ones, y).ok());
  return y;
}

std::string Contents(const char* path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string Save(const std::string& name, const std::string& contents) {
  const std::string path = testing::TempDir() + name;
  std::ofstream(path) << contents;
  return path;
}

TEST(Weights, SeveralSetsAreLiveAtOnce) {
  k::Weights now;
  k::Weights next;
  ASSERT_TRUE(now.Load(kNow).ok());
  ASSERT_TRUE(next.Load(kNext).ok());
  EXPECT_EQ(Values(now), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(Values(next), (Floats{5, 6, 7, 8}));
  now = std::move(next);
  Floats total(4, 10);
  ASSERT_TRUE(k::first(now, Floats(8, 100), total).ok());
  EXPECT_EQ(total, (Floats{115, 116, 117, 118}));
  EXPECT_EQ(k::first(now, Floats(), total).code(), KILN_BAD_RUNTIME_SIZE);
  EXPECT_EQ(k::first(k::Weights(), Floats(4), total).code(),
            KILN_WEIGHTS_NOT_LOADED);
}

TEST(Weights, OutliveAFileThatIsRenamedOver) {
  const std::string path = Save("live", Contents(kNow));
  k::Weights weights;
  ASSERT_TRUE(weights.Load(path.c_str()).ok());
  ASSERT_EQ(std::rename(Save("new", Contents(kNext)).c_str(), path.c_str()), 0);
  EXPECT_EQ(Values(weights)[0], 1);
  ASSERT_TRUE(weights.Load(path.c_str()).ok());
  EXPECT_EQ(Values(weights)[0], 5);
}

TEST(Weights, ABadFileIsRefusedAndChangesNothing) {
  k::Weights weights;
  ASSERT_TRUE(weights.Load(kNow).ok());
  const std::string good = Contents(kNext);
  for (const std::string& bad :
       {std::string(), good.substr(0, 100), good.substr(0, good.size() - 1),
        good + "x", "x" + good.substr(1)}) {
    EXPECT_EQ(weights.Load(Save("bad", bad).c_str()).code(),
              KILN_WEIGHTS_DAMAGED);
  }
  EXPECT_EQ(weights.Load(kOfAnother).code(), KILN_WEIGHTS_MISMATCH);
  EXPECT_EQ(weights.Load("none").code(), KILN_WEIGHTS_UNREADABLE);
  EXPECT_EQ(weights.Load("rules").code(), KILN_WEIGHTS_UNREADABLE);
  EXPECT_EQ(Values(weights), (Floats{1, 2, 3, 4}));
}

TEST(Weights, AChangeToAnyByteIsFound) {
  const std::string good = Contents(kNext);
  k::Weights weights;
  for (size_t i = 0; i < good.size(); ++i) {
    std::string bad = good;
    bad[i] ^= 4;
    EXPECT_FALSE(weights.Load(Save("bad", bad).c_str()).ok()) << i;
  }
}

// The header, with `bytes` of weights and then `checksum_bytes` of zeros.
std::string SaveZeros(uint64_t bytes, uint64_t checksum_bytes) {
  kiln::internal::WeightsHeader header;
  header.layout = k_weights_layout;
  header.offsets.fill(sizeof header + bytes);
  header.offsets.front() = sizeof header;
  header.offsets.back() += checksum_bytes;
  const std::string path =
      Save("zeros", {reinterpret_cast<const char*>(&header), sizeof header});
  std::filesystem::resize_file(path, header.offsets.back());
  return path;
}

TEST(Weights, ALargeFileIsVerifiedOnlyOnRequest) {
  k::Weights weights;
  std::string path = SaveZeros(256 << 20, 8);
  EXPECT_TRUE(weights.Load(path.c_str()).ok());
  EXPECT_EQ(weights.Load(path.c_str(), KILN_VERIFY_ALWAYS).code(),
            KILN_WEIGHTS_DAMAGED);
  EXPECT_TRUE(weights.Load(kNow, KILN_VERIFY_ALWAYS).ok());
  path = SaveZeros(1024, 8);
  EXPECT_EQ(weights.Load(path.c_str()).code(), KILN_WEIGHTS_DAMAGED);
  EXPECT_TRUE(weights.Load(path.c_str(), KILN_VERIFY_NEVER).ok());
}

TEST(Weights, AFileWithNoChecksumLoadsButCannotBeVerified) {
  const std::string path = SaveZeros(1024, 0);
  k::Weights weights;
  ASSERT_TRUE(weights.Load(path.c_str()).ok());
  EXPECT_EQ(Values(weights), Floats(4));
  EXPECT_EQ(weights.Load(path.c_str(), KILN_VERIFY_ALWAYS).code(),
            KILN_WEIGHTS_NO_CHECKSUM);
}

TEST(Weights, ComeFirstInC) {
  kiln_weights weights;
  ASSERT_EQ(kiln_weights_open(kNext, k_weights_layout, &weights), KILN_OK);
  Floats x(4, 2);
  Floats y(4);
  int64_t rows = 1;
  void* const buffers[] = {weights.data, x.data(), y.data(), &rows};
  static_assert(k_scale_workspace_bytes == 0);
  EXPECT_EQ(k_scale(buffers, nullptr, nullptr), KILN_OK);
  EXPECT_EQ(y, (Floats{10, 12, 14, 16}));
  rows = 0;
  EXPECT_EQ(k_scale(buffers, nullptr, nullptr), KILN_BAD_RUNTIME_SIZE);
  kiln_weights_close(&weights);
}

TEST(Weights, GoToTheDevice) {
  kiln::cuda::FakeDriver& driver = kiln::cuda::Fake();
  ASSERT_TRUE(k::cuda::load().ok());
  k::cuda::Weights weights;
  driver.log.clear();
  ASSERT_TRUE(weights.Load(kNext).ok());
  EXPECT_EQ(driver.log,
            (std::vector<std::string>{"allocate 64", "upload 70000 5 64 on 9",
                                      "synchronize 9"}));

  EXPECT_EQ(weights.Load(kOfAnother).code(), KILN_WEIGHTS_MISMATCH);
  driver.failures["allocate"] = 2;
  EXPECT_EQ(weights.Load(kNow).code(), KILN_OUT_OF_MEMORY);
  alignas(16) float memory[8] = {};
  using Rows = kiln::DeviceView<float, 1, 4>;
  ASSERT_TRUE(
      k::cuda::scale(weights, Rows(memory + 0), Rows(memory + 4), nullptr)
          .ok());
  EXPECT_EQ(driver.log.back().rfind("launch", 0), 0U);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(weights.data()), 70000U);
}

TEST(OnnxOptions, RenameCutAndPair) {
  cut::Weights weights;
  ASSERT_TRUE(weights.Load(kOfAnother).ok());
  // Normalizing a row of equal numbers leaves the bias, whatever they are.
  Floats rows(32, 1);
  std::fill_n(rows.begin(), 16, 4);
  ASSERT_TRUE(cut::normalize(weights, rows).ok());
  EXPECT_EQ(Floats(rows.begin(), rows.begin() + 16),
            Floats(rows.begin() + 16, rows.end()));
}

}  // namespace
