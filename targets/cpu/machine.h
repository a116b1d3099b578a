#ifndef KILN_TARGETS_CPU_MACHINE_H_
#define KILN_TARGETS_CPU_MACHINE_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln::cpu {

enum class Architecture : uint8_t { kX86, kAArch64 };

// The words in which a CPU and its operating system list their features.
enum FeatureWord : uint8_t {
  kCpuid1Ecx,
  kCpuid7Ebx,
  kCpuid7Ecx,
  kCpuid7Sub1Eax,
  kCpuidExtendedEcx,  // leaf 0x80000001
  kXcr0,              // the registers that the operating system preserves
  kHwcap,             // AArch64's AT_HWCAP
  kFeatureWords,
};
using Features = std::array<uint32_t, kFeatureWords>;

// A CPU target. The figures describe a typical core of its kind.
struct Machine {
  std::string_view name;  // "x86-64-v4+vnni"
  // The target whose records serve when this one has none; else empty.
  std::string_view base;
  Architecture architecture = Architecture::kX86;

  std::string_view llvm_triple;
  std::string_view llvm_cpu;
  std::string_view llvm_features;
  Features needs = {};  // the bits that must be set for its code to run

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int fma_per_cycle = 1;  // vector multiply-adds, fused or not
  int fma_latency = 4;
  int loads_per_cycle = 2;
  bool has_dot = false;  // one instruction sums four 8-bit products
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
};

// Every target. Of two that a CPU runs, the later is the faster.
std::span<const Machine> Machines();

// The row of Machines() called `name`; "host" is HostMachine().
absl::StatusOr<const Machine*> ParseMachine(std::string_view name);

// Whether a CPU with `features`, of the machine's architecture, runs its code.
bool Runs(const Machine& machine, const Features& features);

bool HostRuns(const Machine& machine);
// The fastest target that this CPU runs.
const Machine& HostMachine();

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_MACHINE_H_
