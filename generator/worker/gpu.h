#ifndef KILN_GENERATOR_WORKER_GPU_H_
#define KILN_GENERATOR_WORKER_GPU_H_

// The first GPU of this machine, through the driver that the runtime opens.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace kiln {

struct Gpu {
  std::string name;
  int capability = 0;  // 90 for sm_90
};

// nullopt without a driver or a device. The functions below need a GPU, and the
// thread that first called this.
const std::optional<Gpu>& FindGpu();

// Null if there is too little memory.
std::shared_ptr<std::byte> AllocateOnGpu(size_t bytes);

// These return a kiln_status_code.
int CopyToGpu(std::span<const std::byte> from, std::byte* to);
int CopyFromGpu(const std::byte* from, std::span<std::byte> to);
int WaitForGpu();

}  // namespace kiln

#endif  // KILN_GENERATOR_WORKER_GPU_H_
