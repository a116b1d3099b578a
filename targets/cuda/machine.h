#ifndef KILN_TARGETS_CUDA_MACHINE_H_
#define KILN_TARGETS_CUDA_MACHINE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace kiln::cuda {

// Limits that every supported architecture shares.
constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxThreadRegisters = 255;
constexpr int kProcessorRegisters = 65536;
// The widest access.
constexpr int kVectorBytes = 16;

// A GPU architecture. The limits hold for all its cards; the rates are those of
// a typical one, and only guide the choice of schedules.
struct Machine {
  std::string_view name;  // "sm_80"
  int capability = 0;     // 80

  int64_t block_shared_bytes = 0;
  int64_t processor_shared_bytes = 0;
  int processor_threads = 0;
  int processor_blocks = 0;

  int processors = 0;
  // For one processor in one cycle.
  int f32_fmas = 0;
  int half_matrix_fmas = 0;  // by mma.sync
  double memory_bytes = 0;

  // A kernel may start before the one ahead of it has finished.
  bool launches_overlap() const { return capability >= 90; }
};

// Oldest first.
std::span<const Machine> Machines();
// nullopt if `target` is not the name of one.
std::optional<Machine> FindMachine(std::string_view target);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_MACHINE_H_
