// Runs the runtime's launcher on generated tables, against a fake driver.
#include "targets/cuda/host_table.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "ir/lower/tensor_box.h"
#include "runtime/kiln_cuda_script.h"
#include "targets/cuda/sm90_instructions.h"
#include "targets/cuda/testing/fake_driver.h"

namespace kiln::cuda {
namespace {

using Log = std::vector<std::string>;
using Space = Address::Space;

void* Device(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

int extern_result = 0;
int RecordExtern(void* const* buffers, void* stream) {
  Fake().log.push_back(buffers[0] == Device(2000) && stream == Device(7)
                           ? "extern"
                           : "extern with wrong arguments");
  return extern_result;
}

// Two turns of a kernel with `threads` threads, an extern and a copy. Each
// turn reads `x` a further `n * row_bytes` on.
Program MakeProgram(int threads, int row_bytes = 4) {
  const Expr n = Size("n", 1000);
  const Expr turn = Var("turn", Index(2));
  const Expr block = Var("block", CeilDiv(n, threads));
  const Expr thread = Var("thread", Index(threads));
  const Stmt body = Allocate(
      {"s", DType::kF32, threads, Memory::kShared},
      Store({.buffer = "s", .index = thread}, Constant(DType::kF32, 0)));
  Program program{.buffers = 2, .sizes = {n}};
  const Stmt launch =
      For(block, block.arg(0), LoopKind::kBlockX,
          For(thread, Index(threads), LoopKind::kThreadX, body));
  program.kernels = {{{{{"x"}}, {{"w"}}, {{"y"}}},
                      {n},
                      std::make_shared<StmtNode>(StmtNode{.body = {launch}})}};
  program.constants = {Array::FromReals(DType::kF32, {1}, {1.5}),
                       Array::FromReals(DType::kF32, {1}, {2.5}),
                       Array::FromReals(DType::kF32, {1}, {1.5})};
  const KernelCall call{"f/y",
                        0,
                        {{Space::kArgument, 0, row_bytes * n * turn},
                         {Space::kConstant, 1},
                         {Space::kWorkspace, 0, Index(64)}},
                        {n}};
  const Address output{Space::kArgument, 1};
  program.actions = {{Repeat{turn, {{call}}}},
                     {ExternCall{"record", {output}}},
                     {Copy{{}, output, 4 * n}}};
  program.shared_bytes = 4096;
  return program;
}

// A persistent kernel that loads boxes of every other row of x[n][72].
Program MakeProgramWithTma(int row_bytes = 144) {
  Program program = MakeProgram(32, row_bytes);
  const Expr n = program.sizes[0];
  const Expr resident = Cast(DType::kIndex, Call(std::string(kResidentBlocks),
                                                 DType::kU16, 1, {}, {2, 132}));
  const TensorBox box{
      Load({.buffer = "x", .type = DType::kF16, .index = Index(8)}),
      {{Index(64), Index(1), Index(0), 64}, {n, Index(72), Index(0), 16, 2}}};
  const Stmt launch =
      For(Var("block", n), Min(n, resident), LoopKind::kBlockX,
          Evaluate(box.ToCall(kLoadBox, DType::kBool, {}, {128})));
  program.kernels[0].body =
      std::make_shared<StmtNode>(StmtNode{.body = {launch}});
  return program;
}

class LauncherTest : public testing::Test {
 protected:
  explicit LauncherTest(const Program& newest = MakeProgram(256))
      : table_(MakeHostTable({{{*FindMachine("sm_80"), {MakeProgram(128)}},
                               {*FindMachine("sm_90"), {newest}}}},
                             "fatbin")
                   .value()) {
    for (const auto& entry : table_) {
      const auto* array = std::get_if<Array>(&entry);
      pointers_.push_back(array != nullptr
                              ? array->data<void>()
                              : reinterpret_cast<void*>(&RecordExtern));
    }
  }

  // Makes a new context current, on a card that runs this architecture's code.
  static void UseCard(const std::string& architecture) {
    static uintptr_t contexts = 0;
    Fake() = {.functions = {{"kiln_" + architecture, 0}, {"k0_f_y", 5}},
              .context = ++contexts};
  }
  static Log TakeLog() { return std::exchange(Fake().log, {}); }

  int Load() const { return kiln_cuda_load_2({}, {}, {}, pointers_.data()); }
  int Run(int64_t n, uintptr_t workspace = 6400, uintptr_t x = 1008) const {
    void* const buffers[] = {Device(x), Device(2000), &n};
    const kiln_cuda_context context{Device(7),
                                    static_cast<int32_t*>(Device(44))};
    return kiln_cuda_call_2(buffers, Device(workspace), &context,
                            pointers_.data());
  }

 private:
  HostTable table_;
  std::vector<const void*> pointers_;
};

// The launcher opens the driver once, so each of these has its own process.
using LauncherDeathTest = LauncherTest;

TEST_F(LauncherDeathTest, NoDriver) {
  if (dlopen("libcuda.so.1", RTLD_NOW) != nullptr) {
    GTEST_SKIP() << "this machine has a CUDA driver";
  }
  EXPECT_EXIT(std::_Exit(Run(1)), testing::ExitedWithCode(KILN_CUDA_NO_DRIVER),
              "");
}

TEST_F(LauncherDeathTest, OldDriver) {
  EXPECT_EXIT((Fake().version = 12080, std::_Exit(Run(1))),
              testing::ExitedWithCode(KILN_CUDA_NO_DRIVER), "");
}

TEST_F(LauncherDeathTest, NoDevice) {
  EXPECT_EXIT((Fake().failures["init"] = 100, std::_Exit(Run(1))),
              testing::ExitedWithCode(KILN_CUDA_NO_DEVICE), "");
}

TEST_F(LauncherTest, EnqueuesTheVariantThatTheDriverChose) {
  UseCard("sm_90");
  ASSERT_EQ(Load(), KILN_OK);
  EXPECT_EQ(TakeLog(), (Log{"load", "shared 1024", "allocate 128",
                            "upload 70000 1.5 4 on 9",
                            "upload 70064 2.5 4 on 9", "synchronize 9"}));
  ASSERT_EQ(Run(300, /*workspace=*/6401), KILN_OK);
  EXPECT_EQ(
      TakeLog(),
      (Log{"launch k0_f_y<2x1x1, 256x1x1, 1024>(1008, 70064, 6528, 300, 44) "
           "early on 7",
           "launch k0_f_y<2x1x1, 256x1x1, 1024>(2208, 70064, 6528, 300, 44) "
           "early on 7",
           "extern", "copy 2000 6464 1200 on 7"}));

  UseCard("sm_80");
  ASSERT_EQ(Run(300), KILN_OK);
  EXPECT_EQ(TakeLog().at(7),
            "launch k0_f_y<3x1x1, 128x1x1, 512>(2208, 70064, 6464, 300, 44) "
            "on 7");
}

TEST_F(LauncherTest, LoadsOnceForManyThreadsEvenInACapture) {
  UseCard("sm_90");
  Fake().capturing = true;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { EXPECT_EQ(Load(), KILN_OK); });
    }
  }
  EXPECT_EQ(std::ranges::count(TakeLog(), "load"), 1);
}

TEST_F(LauncherTest, TakesThePrimaryContextIfThereIsNone) {
  UseCard("sm_90");
  Fake().context = 0;
  ASSERT_EQ(Load(), KILN_OK);
  EXPECT_EQ(TakeLog().at(0), "retain 0");
}

TEST_F(LauncherTest, BorrowsAWorkspaceAndSkipsEmptyWork) {
  UseCard("sm_90");
  ASSERT_EQ(Load(), KILN_OK);
  TakeLog();
  ASSERT_EQ(Run(0, /*workspace=*/0), KILN_OK);
  EXPECT_EQ(TakeLog(), (Log{"allocate_async 4159 on 7", "extern",
                            "free_async 640001 on 7"}));
}

class TensorMapTest : public LauncherTest {
 protected:
  TensorMapTest() : LauncherTest(MakeProgramWithTma()) {}
};

TEST_F(TensorMapTest, IsEncodedForEachLaunchOfAGridThatFitsTheCard) {
  UseCard("sm_90");
  Fake().functions["k0_f_y"] = 6;
  ASSERT_EQ(Load(), KILN_OK);
  TakeLog();
  Fake().capturing = true;
  ASSERT_EQ(Run(300), KILN_OK);
  const Log log = TakeLog();
  EXPECT_EQ(log.at(0), "map 64/1/64 144 32/2/300");
  EXPECT_TRUE(log.at(1).starts_with(
      "launch k0_f_y<228x1x1, 1x1x1, 0>(1008, 70064, 6464, 300, 44, 1024)"))
      << log[1];
  Fake().failures = {{"map", 1}};
  EXPECT_EQ(Run(300), KILN_CUDA_DRIVER_ERROR);
  EXPECT_EQ(Run(0), KILN_OK);
}

TEST(MakeHostTable, RefusesATensorMapThatMayBeMisaligned) {
  const Program program = MakeProgramWithTma(/*row_bytes=*/4);
  EXPECT_EQ(MakeHostTable({{{*FindMachine("sm_90"), {program}}}}, "fatbin")
                .status()
                .message(),
            "f/y: TMA cannot move `x`, which does not start at a multiple of "
            "16 bytes");
}

TEST_F(LauncherTest, ReportsFailures) {
  UseCard("sm_75");
  EXPECT_EQ(Load(), KILN_CUDA_MISSING_ARCHITECTURE);
  EXPECT_EQ(TakeLog(), (Log{"load", "unload"}));

  UseCard("sm_90");
  Fake().failures = {{"load", 209}};
  EXPECT_EQ(Run(1), KILN_CUDA_MISSING_ARCHITECTURE);
  Fake().failures = {{"allocate", 2}};
  EXPECT_EQ(Run(1), KILN_OUT_OF_MEMORY);
  Fake().failures = {{"launch", 719}};
  EXPECT_EQ(Run(1), KILN_CUDA_DRIVER_ERROR);
  Fake().failures = {};
  EXPECT_EQ(Run(1), KILN_OK);

  EXPECT_EQ(Run(1001), KILN_BAD_RUNTIME_SIZE);
  EXPECT_EQ(Run(-1), KILN_BAD_RUNTIME_SIZE);
  EXPECT_EQ(Run(1, 6400, /*x=*/1004), KILN_CUDA_MISALIGNED_POINTER);
  extern_result = 1;
  EXPECT_EQ(Run(1), KILN_EXTERN_FAILED);
  extern_result = 0;
}

}  // namespace
}  // namespace kiln::cuda
