// A library's code and constants, loaded into one CUDA context.
#ifndef KILN_RUNTIME_KILN_CUDA_MODULE_H_
#define KILN_RUNTIME_KILN_CUDA_MODULE_H_

#include <cstdint>
#include <memory>

#include "runtime/kiln_cuda_driver.h"

namespace kiln::internal {

struct CudaKernel {
  cuda_driver::Handle function;
  unsigned block[3];
  unsigned shared_bytes;
};

struct CudaModule {
  std::uint64_t context_id = 0;
  std::int64_t fingerprint = 0;
  const CudaModule* next = nullptr;

  cuda_driver::Handle handle = nullptr;
  std::int64_t variant = 0;  // which of the script's
  bool launches_overlap = false;
  int processors = 0;
  std::int64_t functions = 0;  // where the script lists their positions
  std::unique_ptr<CudaKernel[]> kernels;
  cuda_driver::DevicePointer constants = 0;
};

// Finds the module of `table` in the current context, loading it the first
// time; after that it neither locks nor allocates. A thread with no context
// gets device 0's primary one, as it would from the CUDA runtime. Modules live
// as long as the process. Returns a kiln_status_code.
int FindCudaModule(const void* const* table, const CudaModule*& module);

}  // namespace kiln::internal

#endif  // KILN_RUNTIME_KILN_CUDA_MODULE_H_
