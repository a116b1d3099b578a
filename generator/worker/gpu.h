#ifndef KILN_GENERATOR_WORKER_GPU_H_
#define KILN_GENERATOR_WORKER_GPU_H_

// The first GPU of this machine, through the driver that the runtime opens.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/kiln_cuda_driver.h"

namespace kiln {

struct Gpu {
  std::string name;
  int capability = 0;  // 90 for sm_90
};

// nullopt without a driver or a device. The functions below need a GPU, and the
// thread that first called this.
const std::optional<Gpu>& FindGpu();

void* FindInDriver(const char* symbol);

// Calls a driver function that the launcher has no use for. The operands must
// have the types of its parameters.
template <typename... Operands>
cuda_driver::Result CallDriver(const char* symbol, Operands... operands) {
  const auto function = reinterpret_cast<cuda_driver::Result (*)(Operands...)>(
      FindInDriver(symbol));
  return function ? function(operands...) : cuda_driver::kErrorNotFound;
}

// Null if there is too little memory.
std::shared_ptr<std::byte> AllocateOnGpu(size_t bytes);

// These return a kiln_status_code.
int CopyToGpu(std::span<const std::byte> from, std::byte* to);
int CopyFromGpu(const std::byte* from, std::span<std::byte> to);
int WaitForGpu();

}  // namespace kiln

#endif  // KILN_GENERATOR_WORKER_GPU_H_
