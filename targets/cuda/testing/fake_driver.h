#ifndef KILN_TARGETS_CUDA_TESTING_FAKE_DRIVER_H_
#define KILN_TARGETS_CUDA_TESTING_FAKE_DRIVER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kiln::cuda {

// The state of a libcuda.so.1 that records what it is asked, and runs nothing.
// The library exports one as `kiln_fake_driver`.
struct FakeDriver {
  // The functions in the module that it would choose from a fatbin, and how
  // many parameters each takes.
  std::map<std::string, int> functions;
  // What a driver function returns instead of working.
  std::map<std::string, int> failures;
  uintptr_t context = 0;
  bool capturing = false;
  std::vector<std::string> log;
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_TESTING_FAKE_DRIVER_H_
