#include "targets/cpu/machine.h"

#include <cpuid.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kKiB = 1024;

constexpr Features With(Features features, FeatureWord word, uint32_t bits) {
  features[word] |= bits;
  return features;
}

// The levels are those of the x86-64 psABI.
constexpr Features kV2 = {
    /*kCpuid1Ecx=*/bit_SSE3 | bit_SSSE3 | bit_CMPXCHG16B | bit_SSE4_1 |
        bit_SSE4_2 | bit_POPCNT,
    0, 0, 0,
    /*kCpuidExtendedEcx=*/bit_LAHF_LM};
constexpr uint32_t kXcr0Ymm = 0x06;
constexpr uint32_t kXcr0Zmm = 0xe0;
constexpr Features kV3 = {
    kV2[kCpuid1Ecx] | bit_FMA | bit_MOVBE | bit_OSXSAVE | bit_AVX | bit_F16C,
    /*kCpuid7Ebx=*/bit_BMI | bit_AVX2 | bit_BMI2,
    0,
    0,
    kV2[kCpuidExtendedEcx] | bit_LZCNT,
    kXcr0Ymm};
constexpr Features kV4 = With(
    With(kV3, kXcr0, kXcr0Zmm), kCpuid7Ebx,
    bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
constexpr uint32_t kHwcapAsimdDot = 1U << 20U;

constexpr std::string_view kX86Triple = "x86_64-unknown-linux-gnu";

constexpr Machine kX86V2 = {
    .name = "x86-64-v2",
    .llvm_triple = kX86Triple,
    .llvm_cpu = "x86-64-v2",
    .needs = kV2,
    .l1_bytes = 32 * kKiB,
    .l2_bytes = 256 * kKiB,
};
constexpr Machine kX86V3 = {
    .name = "x86-64-v3",
    .llvm_triple = kX86Triple,
    .llvm_cpu = "x86-64-v3",
    .needs = kV3,
    .vector_bytes = 32,
    .has_fma = true,
    .fma_per_cycle = 2,
    .l1_bytes = 32 * kKiB,
    .l2_bytes = 512 * kKiB,
};
constexpr Machine kX86V4 = {
    .name = "x86-64-v4",
    .llvm_triple = kX86Triple,
    .llvm_cpu = "x86-64-v4",
    .needs = kV4,
    .vector_bytes = 64,
    .vector_registers = 32,
    .has_fma = true,
    .fma_per_cycle = 2,
    .l1_bytes = 32 * kKiB,
    .l2_bytes = 1024 * kKiB,
};
constexpr Machine kArmV8 = {
    .name = "aarch64",
    .architecture = Architecture::kAArch64,
    .llvm_triple = "aarch64-unknown-linux-gnu",
    .llvm_cpu = "generic",
    .llvm_features = "+neon",
    .vector_registers = 32,
    .has_fma = true,
    .fma_per_cycle = 2,
    .l1_bytes = 32 * kKiB,
    .l2_bytes = 512 * kKiB,
};

constexpr Machine WithDot(Machine base, std::string_view name,
                          std::string_view llvm_features, FeatureWord word,
                          uint32_t bit) {
  base.base = base.name;
  base.name = name;
  base.llvm_features = llvm_features;
  base.needs = With(base.needs, word, bit);
  base.has_dot = true;
  return base;
}

constexpr Machine kMachines[] = {
    kX86V2,
    kX86V3,
    WithDot(kX86V3, "x86-64-v3+vnni", "+avxvnni", kCpuid7Sub1Eax, bit_AVXVNNI),
    kX86V4,
    WithDot(kX86V4, "x86-64-v4+vnni", "+avx512vnni", kCpuid7Ecx,
            bit_AVX512VNNI),
    kArmV8,
    WithDot(kArmV8, "aarch64+dotprod", "+neon,+dotprod", kHwcap,
            kHwcapAsimdDot),
};

// The generator itself runs on x86-64 only.
Features HostFeatures() {
  Features found = {};
  uint32_t unused = 0;
  __get_cpuid(1, &unused, &unused, &found[kCpuid1Ecx], &unused);
  __get_cpuid_count(7, 0, &unused, &found[kCpuid7Ebx], &found[kCpuid7Ecx],
                    &unused);
  __get_cpuid_count(7, 1, &found[kCpuid7Sub1Eax], &unused, &unused, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &found[kCpuidExtendedEcx], &unused);
  if ((found[kCpuid1Ecx] & bit_OSXSAVE) != 0) {
    asm volatile("xgetbv" : "=a"(found[kXcr0]), "=d"(unused) : "c"(0));
  }
  return found;
}

}  // namespace

std::span<const Machine> Machines() { return kMachines; }

absl::StatusOr<const Machine*> ParseMachine(std::string_view name) {
  if (name == "host") return &HostMachine();
  std::string names;
  for (const Machine& machine : kMachines) {
    if (machine.name == name) return &machine;
    absl::StrAppend(&names, machine.name, ", ");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown target `", name, "`; the CPU targets are ", names, "host"));
}

bool Runs(const Machine& machine, const Features& features) {
  for (int word = 0; word < kFeatureWords; ++word) {
    if ((machine.needs[word] & ~features[word]) != 0) return false;
  }
  return true;
}

bool HostRuns(const Machine& machine) {
  static const Features kHost = HostFeatures();
  return machine.architecture == Architecture::kX86 && Runs(machine, kHost);
}

const Machine& HostMachine() {
  const Machine* best = &kMachines[0];
  for (const Machine& machine : kMachines) {
    if (HostRuns(machine)) best = &machine;
  }
  return *best;
}

}  // namespace kiln::cpu
