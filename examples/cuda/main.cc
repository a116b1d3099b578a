// Launches a kernel on the GPU, if there is one, and checks its results.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "examples/cuda/block.h"

namespace {

using kiln::bf16;

constexpr size_t kTokens = 77;
constexpr size_t kDepth = 4096;

// Your program would link CUDA, and call cudaMalloc and the like. This one
// looks functions up, so that it also starts on a machine with no driver.
template <class Function, class... Operands>
void Driver(const char* name, Operands... operands) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  auto* function = reinterpret_cast<Function*>(dlsym(library, name));
  if (const CUresult error = function(operands...)) {
    std::printf("%s gave the error %d\n", name, error);
    std::exit(EXIT_FAILURE);
  }
}

// Memory that both the host and the GPU can use.
std::span<bf16> Filled(size_t size, float value) {
  CUdeviceptr address = 0;
  Driver<decltype(cuMemAllocManaged)>(
      "cuMemAllocManaged", &address, size * sizeof(bf16), CU_MEM_ATTACH_GLOBAL);
  const std::span values(std::bit_cast<bf16*>(address), size);
  std::ranges::fill(values, bf16(value));
  return values;
}

bool AllAre(std::span<const bf16> values, float expected) {
  return std::ranges::all_of(values, [&](bf16 value) {
    return std::abs(static_cast<float>(value) - expected) < 0.01F;
  });
}

}  // namespace

int main() {
  // This also gives the thread device 0's context, as it has none.
  kiln::Status status = block::cuda::load();
  if (!status.ok()) {
    std::printf("not run: %s\n", status.message());
    const bool no_gpu = status.code() == KILN_CUDA_NO_DRIVER ||
                        status.code() == KILN_CUDA_NO_DEVICE;
    return no_gpu ? EXIT_SUCCESS : EXIT_FAILURE;
  }

  const std::span x = Filled(kTokens * kDepth, 1);
  const std::span scale = Filled(kDepth, 0.5F);
  const std::span residual = Filled(kTokens * kDepth, 2);
  const std::span y = Filled(kTokens * kDepth, 0);

  using Rows = kiln::DeviceView<bf16, kiln::kDynamic, kDepth>;
  CUstream stream = nullptr;
  status = block::cuda::add_norm(
      Rows(x.data(), kTokens), kiln::DeviceView<bf16, kDepth>(scale.data()),
      Rows(residual.data(), kTokens), Rows(y.data(), kTokens), stream);
  // The call only enqueued the kernel.
  Driver<decltype(cuStreamSynchronize)>("cuStreamSynchronize", stream);

  const bool right = status.ok() && AllAre(residual, 3) && AllAre(y, 0.5F);
  std::printf("launch: %s; the results are %s\n", status.message(),
              right ? "right" : "wrong");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
