// Copies external weights to the device.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_cuda_driver.h"
#include "runtime/kiln_cuda_module.h"
#include "runtime/kiln_cuda_script.h"
#include "runtime/kiln_weights_file.h"

namespace kiln::cuda_driver {
namespace {

// Leaves nothing behind if it fails.
Result Upload(const char* data, std::size_t bytes, DevicePointer& device) {
  const Driver& driver = GetDriver();
  // The driver refuses to allocate nothing.
  if (const Result r =
          driver.allocate(&device, std::max<std::size_t>(bytes, 1))) {
    return r;
  }
  const Result result = RunOnOwnStream([&](Handle stream) {
    return bytes == 0 ? 0 : driver.upload(device, data, bytes, stream);
  });
  if (result != 0) driver.free(device);
  return result;
}

}  // namespace
}  // namespace kiln::cuda_driver

int kiln_cuda_upload_2(const kiln_weights* weights, void** device,
                       const void* /*unused*/, const void* const* table) {
  *device = nullptr;
  if (weights->file == nullptr) return KILN_WEIGHTS_NOT_LOADED;
  const kiln::internal::CudaModule* module = nullptr;
  if (const int status = FindCudaModule(table, module)) return status;
  const std::uint64_t* section =
      static_cast<const kiln::internal::WeightsHeader*>(weights->file)
          ->offsets.data() +
      1 + module->variant;
  kiln::cuda_driver::DevicePointer copy = 0;
  if (const int result = kiln::cuda_driver::Upload(
          static_cast<const char*>(weights->file) + section[0],
          section[1] - section[0], copy)) {
    return kiln::cuda_driver::StatusOf(result);
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a device address
  *device = reinterpret_cast<void*>(copy);
  return KILN_OK;
}

void kiln_cuda_free_weights(void* device) {
  if (device == nullptr) return;
  kiln::cuda_driver::GetDriver().free(reinterpret_cast<std::uintptr_t>(device));
}
