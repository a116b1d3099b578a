#include "runtime/kiln_cuda_driver.h"

#include <dlfcn.h>

namespace kiln::cuda_driver {
namespace {

constexpr int kLeastVersion = 13000;

template <class Function>
bool Find(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  return function != nullptr;
}

Driver Open() {
  Driver driver;
  // Never closed: kernels may be called from other objects' destructors.
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return driver;
#define KILN_FIND(name, symbol, ...) \
  if (!Find(library, #symbol, driver.name)) return driver;
  KILN_CUDA_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
  // An older driver would call the code invalid, which misleads.
  int version = 0;
  if (driver.get_version(&version) != 0 || version < kLeastVersion) {
    return driver;
  }
  driver.status = StatusOf(driver.init(0));
  return driver;
}

}  // namespace

const Driver& GetDriver() {
  static const Driver driver = Open();
  return driver;
}

int StatusOf(Result result) {
  switch (result) {
    case 0:
      return KILN_OK;
    case 2:  // CUDA_ERROR_OUT_OF_MEMORY
      return KILN_OUT_OF_MEMORY;
    case 34:   // CUDA_ERROR_STUB_LIBRARY
    case 222:  // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    case 803:  // CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
      return KILN_CUDA_NO_DRIVER;
    case 100:  // CUDA_ERROR_NO_DEVICE
      return KILN_CUDA_NO_DEVICE;
    case 209:  // CUDA_ERROR_NO_BINARY_FOR_GPU
    case 221:  // CUDA_ERROR_JIT_COMPILER_NOT_FOUND
    case 223:  // CUDA_ERROR_JIT_COMPILATION_DISABLED
      return KILN_CUDA_MISSING_ARCHITECTURE;
    default:
      return KILN_CUDA_DRIVER_ERROR;
  }
}

}  // namespace kiln::cuda_driver
