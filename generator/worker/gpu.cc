#include "generator/worker/gpu.h"

#include <dlfcn.h>

#include <bit>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_cuda_driver.h"

namespace kiln {
namespace {

using cuda_driver::DevicePointer;
using cuda_driver::GetDriver;
using cuda_driver::Result;
using cuda_driver::StatusOf;

// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
constexpr int kMajorAttribute = 75;
constexpr int kMinorAttribute = 76;

std::optional<Gpu> OpenGpu() {
  const cuda_driver::Driver& driver = GetDriver();
  int device = 0;
  int major = 0;
  int minor = 0;
  char name[256] = {};
  cuda_driver::Handle context = nullptr;
  if (driver.status != KILN_OK || driver.get_device(&device, 0) ||
      CallDriver("cuDeviceGetAttribute", &major, kMajorAttribute, device) ||
      CallDriver("cuDeviceGetAttribute", &minor, kMinorAttribute, device) ||
      CallDriver("cuDeviceGetName", name, int{sizeof name} - 1, device) ||
      driver.retain_primary_context(&context, device) ||
      driver.set_context(context)) {
    return std::nullopt;
  }
  return Gpu{name, 10 * major + minor};
}

}  // namespace

void* FindInDriver(const char* symbol) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return dlsym(library, symbol);
}

const std::optional<Gpu>& FindGpu() {
  static const std::optional<Gpu> gpu = OpenGpu();
  return gpu;
}

std::shared_ptr<std::byte> AllocateOnGpu(size_t bytes) {
  DevicePointer pointer = 0;
  if (GetDriver().allocate(&pointer, bytes) != 0) return nullptr;
  return std::shared_ptr<std::byte>(
      std::bit_cast<std::byte*>(pointer),
      [pointer](std::byte*) { GetDriver().free(pointer); });
}

int CopyToGpu(std::span<const std::byte> from, std::byte* to) {
  const Result result = GetDriver().upload(std::bit_cast<DevicePointer>(to),
                                           from.data(), from.size(), nullptr);
  return result == 0 ? WaitForGpu() : StatusOf(result);
}

int CopyFromGpu(const std::byte* from, std::span<std::byte> to) {
  return StatusOf(CallDriver("cuMemcpyDtoH_v2", static_cast<void*>(to.data()),
                             std::bit_cast<DevicePointer>(from), to.size()));
}

int WaitForGpu() { return StatusOf(GetDriver().synchronize_stream(nullptr)); }

}  // namespace kiln
