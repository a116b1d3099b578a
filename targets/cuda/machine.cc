#include "targets/cuda/machine.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kKiB = 1024;

// The rates are those of an A100, an RTX 3090, a Jetson AGX Orin, an RTX 4090
// and an H100 SXM. An A100 gives a block 163 KiB, but sm_80 code also runs on
// later cards that give it 99.
constexpr Machine kMachines[] = {
    {"sm_80", 80, 99 * kKiB, 164 * kKiB, 2048, 32, 108, 64, 1024, 12},
    {"sm_86", 86, 99 * kKiB, 100 * kKiB, 1536, 16, 82, 128, 256, 6},
    {"sm_87", 87, 163 * kKiB, 164 * kKiB, 1536, 16, 16, 128, 1024, 9},
    {"sm_89", 89, 99 * kKiB, 100 * kKiB, 1536, 24, 128, 128, 256, 3},
    {"sm_90", 90, 227 * kKiB, 228 * kKiB, 2048, 32, 132, 128, 1024, 13},
};

}  // namespace

std::span<const Machine> Machines() { return kMachines; }

std::optional<Machine> FindMachine(std::string_view target) {
  for (const Machine& machine : kMachines) {
    if (machine.name == target) return machine;
  }
  return std::nullopt;
}

}  // namespace kiln::cuda
