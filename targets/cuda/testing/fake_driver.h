#ifndef KILN_TARGETS_CUDA_TESTING_FAKE_DRIVER_H_
#define KILN_TARGETS_CUDA_TESTING_FAKE_DRIVER_H_

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace kiln::cuda {

// The state of a libcuda.so.1 that records what it is asked, and runs nothing.
// The library exports one as `kiln_fake_driver`.
struct FakeDriver {
  // The functions in the module that it would choose from a fatbin, and how
  // many parameters each takes. If there are none, it has every function.
  std::map<std::string, int> functions;
  // What a driver function returns instead of working.
  std::map<std::string, int> failures;
  int version = 13000;
  uintptr_t context = 0;
  bool capturing = false;
  std::vector<std::string> log;
  // If this is set, device memory is the host's, and it stands in for every
  // kernel.
  void (*kernel)(unsigned block_threads, void** parameters) = nullptr;
};

// Opens the library that $FAKE_DRIVER names. From then on, the launcher finds
// it by its soname.
inline FakeDriver& Fake() {
  static void* const library = dlopen(std::getenv("FAKE_DRIVER"), RTLD_NOW);
  return *static_cast<FakeDriver*>(dlsym(library, "kiln_fake_driver"));
}

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_TESTING_FAKE_DRIVER_H_
