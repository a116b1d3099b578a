#ifndef KILN_TARGETS_CUDA_OCCUPANCY_H_
#define KILN_TARGETS_CUDA_OCCUPANCY_H_

#include <cstdint>

#include "targets/cuda/machine.h"

namespace kiln::cuda {

// What the system takes of a processor's shared memory for each block.
constexpr int64_t kReservedSharedBytes = 1024;

// The shared memory that each of `blocks` blocks on one processor can have.
constexpr int64_t SharedRoom(const Machine& machine, int64_t blocks) {
  return machine.processor_shared_bytes / blocks - kReservedSharedBytes;
}

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_OCCUPANCY_H_
