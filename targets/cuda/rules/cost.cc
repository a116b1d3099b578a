#include "targets/cuda/rules/cost.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <numeric>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "targets/cuda/occupancy.h"

namespace kiln::cuda {
namespace {

constexpr double kLaunchCycles = 3000;
constexpr double kBlockSlots = 30;
constexpr double kCacheBytesPerCycle = 32;
constexpr int64_t kAddressRegisters = 40;

// The worst of several limits, and a little of the rest, since they never
// overlap perfectly.
double Bottleneck(std::initializer_list<double> times) {
  return 0.8 * std::max(times) + 0.2 * std::reduce(times.begin(), times.end());
}

}  // namespace

void Work::Then(const Work& next) {
  slots += next.slots;
  waits += next.waits;
  traffic += next.traffic;
  shared_bytes = std::max(shared_bytes, next.shared_bytes);
  registers = std::max(registers, next.registers);
}

Work Work::Times(double factor) const {
  return {slots * factor, waits * factor, traffic * factor, shared_bytes,
          registers};
}

double AccessSlots(const Stream& stream, int lane, int64_t vector) {
  const int64_t stride = lane < 0 ? 0 : stream.strides[lane];
  if (stride == 0) return kPassSlots;
  const double elements =
      stride == kUneven ? 4 : static_cast<double>(std::abs(stride));
  const double passes = std::clamp(
      elements * static_cast<double>(vector * stream.bytes()) / 4, 1.0, 32.0);
  return kPassSlots * passes * (stride == 1 ? 1 : static_cast<double>(vector));
}

double MatrixSlots(const Machine& machine) {
  // It is this many multiply-adds of halves, or twice as many of bytes.
  constexpr double kFmas = 16 * 8 * 16;
  return kFmas / machine.half_matrix_fmas * machine.f32_fmas / kWarpSize;
}

int64_t ResidentBlocks(const Machine& machine, const Work& work, int warps) {
  const int64_t threads = int64_t{warps} * kWarpSize;
  const int64_t registers = work.registers + kAddressRegisters;
  if (registers > kMaxThreadRegisters ||
      work.shared_bytes > machine.block_shared_bytes) {
    return 0;
  }
  return std::min<int64_t>({machine.processor_blocks,
                            machine.processor_threads / threads,
                            kProcessorRegisters / (threads * registers),
                            machine.processor_shared_bytes /
                                (work.shared_bytes + kReservedSharedBytes)});
}

double GridCycles(const Machine& machine, const Work& work, int warps,
                  int64_t blocks) {
  const int64_t threads = int64_t{warps} * kWarpSize;
  const int64_t resident = ResidentBlocks(machine, work, warps);
  if (resident == 0) return kImpossible;
  const int64_t each = CeilDiv(blocks, machine.processors);
  const auto waves = static_cast<double>(CeilDiv(each, resident));
  const double slots = work.slots + kBlockSlots;
  return Bottleneck(
      {static_cast<double>(each * threads) * slots / machine.f32_fmas,
       waves * (work.waits + 2 * slots),
       static_cast<double>(each) * work.traffic / kCacheBytesPerCycle});
}

double LaunchCycles(const Machine& machine, double grid_cycles, double bytes) {
  return kLaunchCycles +
         Bottleneck({grid_cycles,
                     bytes / (machine.memory_bytes * machine.processors)});
}

}  // namespace kiln::cuda
