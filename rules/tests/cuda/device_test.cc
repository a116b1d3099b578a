// A library's CUDA functions on a real GPU, compared with its CPU functions.
#include <cuda.h>
#include <dlfcn.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "rules/tests/cuda/kernels.h"

namespace {

template <typename Function, typename... Operands>
CUresult Call(const char* symbol, Operands... operands) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library ? dlsym(library, symbol) : nullptr;
  return function ? reinterpret_cast<Function*>(function)(operands...)
                  : CUDA_ERROR_NOT_FOUND;
}

// cuda.h maps names to versioned symbols, so they expand before they are
// quoted.
#define QUOTE(name) #name
#define CU(name, ...) \
  EXPECT_EQ((Call<decltype(name)>(QUOTE(name), __VA_ARGS__)), CUDA_SUCCESS)

// A new context, current while this lives, which owns all that is made in it.
class Context {
 public:
  explicit Context(int ordinal = 0) {
    CUdevice device = 0;
    CU(cuDeviceGet, &device, ordinal);
    CU(cuCtxCreate, &handle_, nullptr, 0, device);
  }
  Context(const Context&) = delete;
  ~Context() { CU(cuCtxDestroy, handle_); }

  void Enter() const { CU(cuCtxSetCurrent, handle_); }

 private:
  CUcontext handle_ = nullptr;
};

template <typename T>
T* Upload(const std::vector<T>& values) {
  CUdeviceptr pointer = 0;
  CU(cuMemAlloc, &pointer, values.size() * sizeof(T));
  CU(cuMemcpyHtoD, pointer, values.data(), values.size() * sizeof(T));
  CU(cuStreamSynchronize, nullptr);
  return std::bit_cast<T*>(pointer);
}

template <typename T>
std::vector<T> Download(const T* pointer, size_t count) {
  std::vector<T> values(count);
  CU(cuMemcpyDtoH, values.data(), std::bit_cast<CUdeviceptr>(pointer),
     count * sizeof(T));
  return values;
}

// One use of `layer`, with its own stream.
struct Layer {
  explicit Layer(int64_t rows) : rows(rows), expected(rows * 48) {
    std::vector<float> values(rows * 64);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = std::cos(static_cast<float>(i * rows)) / 8;
    }
    EXPECT_TRUE(kernels::layer(values, expected).ok());
    x = Upload(values);
    y = Upload(std::vector<float>(expected.size(), NAN));
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  }

  int Enqueue(const kiln::CudaOptions& options = {}) const {
    return kernels::cuda::layer(
               kiln::DeviceView<const float, kiln::kDynamic, 64>(x, rows),
               kiln::DeviceView<float, kiln::kDynamic, 48>(y, rows), stream,
               options)
        .code();
  }

  void ExpectResults() const {
    CU(cuStreamSynchronize, stream);
    const std::vector<float> actual = Download(y, expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_NEAR(actual[i], expected[i], 1e-3) << i;
    }
  }

  int64_t rows;
  std::vector<float> expected;
  float* x = nullptr;
  float* y = nullptr;
  CUstream stream = nullptr;
};

kiln::CudaOptions WithDirtyWorkspace() {
  const std::vector<char> bytes(kernels::cuda::layer_workspace_bytes + 1, -1);
  return {.workspace = {Upload(bytes) + 1, bytes.size() - 1}};
}

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    const kiln::Status status = kernels::cuda::load();
    if (status.code() == KILN_CUDA_NO_DRIVER ||
        status.code() == KILN_CUDA_NO_DEVICE) {
      GTEST_SKIP() << status.message();
    }
    ASSERT_TRUE(status.ok()) << status.message();
  }
};

TEST_F(DeviceTest, RunsInEachContextOfEachDevice) {
  int devices = 0;
  CU(cuDeviceGetCount, &devices);
  for (int turn = 0; turn < 2 * devices; ++turn) {
    const Context outer;
    const Layer first(200);
    ASSERT_EQ(first.Enqueue(), KILN_OK);
    {
      const Context inner(turn / 2);
      const Layer second(37);
      ASSERT_EQ(second.Enqueue(WithDirtyWorkspace()), KILN_OK);
      second.ExpectResults();
    }
    first.ExpectResults();
  }
}

TEST_F(DeviceTest, TheFirstCallMayBeCaptured) {
  for (const bool workspace : {false, true}) {
    const Context context;
    const Layer layer(129);
    const auto options = workspace ? WithDirtyWorkspace() : kiln::CudaOptions{};
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    CU(cuStreamBeginCapture, layer.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (int call = 0; call < 2; ++call) {
      EXPECT_EQ(layer.Enqueue(options), KILN_OK);
      // A launch must also be able to follow a node that is no kernel.
      CU(cuMemsetD8Async, std::bit_cast<CUdeviceptr>(layer.y), 0xFF, 64,
         layer.stream);
    }
    EXPECT_EQ(layer.Enqueue(options), KILN_OK);
    CU(cuStreamEndCapture, layer.stream, &graph);
    CU(cuGraphInstantiate, &executable, graph, 0);
    CU(cuGraphLaunch, executable, layer.stream);
    layer.ExpectResults();
    CU(cuGraphExecDestroy, executable);
    CU(cuGraphDestroy, graph);
  }
}

TEST_F(DeviceTest, ManyThreadsLoadAndCallAtOnce) {
  const Context context;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&context, i] {
      context.Enter();
      const Layer layer(1 + 25 * i);
      for (int call = 0; call < 20; ++call) EXPECT_EQ(layer.Enqueue(), KILN_OK);
      layer.ExpectResults();
    });
  }
}

TEST_F(DeviceTest, ReportsABadIndexAndAMisalignedPointer) {
  const Context context;
  int32_t* const flag = Upload<int32_t>({0});
  float* const table = Upload(std::vector<float>(12));
  const auto pick = [&](const float* from, int32_t last) {
    return kernels::cuda::pick(
               kiln::DeviceView<const float, 8>(from),
               kiln::DeviceView<const int32_t, 4>(
                   Upload<int32_t>({0, 7, -8, last})),
               kiln::DeviceView<float, 4>(Upload(std::vector<float>(4))),
               nullptr, {.error_flag = flag})
        .code();
  };
  EXPECT_EQ(pick(table + 1, 0), KILN_CUDA_MISALIGNED_POINTER);
  EXPECT_EQ(pick(table, 3), KILN_OK);
  EXPECT_EQ(Download(flag, 1)[0], 0);
  EXPECT_EQ(pick(table, 1 << 30), KILN_OK);
  EXPECT_EQ(Download(flag, 1)[0], KILN_BAD_INDEX);
}

}  // namespace
