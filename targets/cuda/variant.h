#ifndef KILN_TARGETS_CUDA_VARIANT_H_
#define KILN_TARGETS_CUDA_VARIANT_H_

#include <string>
#include <vector>

#include "ir/program.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// A library's functions, lowered for one architecture by LowerToLaunches.
struct Variant {
  Machine machine;
  std::vector<Program> programs;
};

// A function in the device code: one launch of one kernel.
struct Entry {
  // Unique in the variant. It starts with a task's name, for profilers.
  std::string name;
  int program = 0;
  int kernel = 0;
  Stmt body;
  Launch launch;
  // What every call guarantees for each of the kernel's arguments, in bytes.
  std::vector<int> alignments;
};

// In the order of programs, then kernels, then launches.
std::vector<Entry> EntriesOf(const Variant& variant);

// An empty device function that only this architecture's code has.
std::string MarkerName(const Machine& machine);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_VARIANT_H_
