#ifndef KILN_TARGETS_CUDA_SM90_INSTRUCTIONS_H_
#define KILN_TARGETS_CUDA_SM90_INSTRUCTIONS_H_

// The kCall instructions that only sm_90 has. sm90_meanings.cc defines them for
// the evaluator and sm90_emitter.cc for LLVM. An operand that is a scalar load
// stands for its place: an address, or a register that changes in place.

#include <cstdint>
#include <string_view>

namespace kiln::cuda {

// The architecture that has them; later ones lack wgmma.
constexpr int kWarpgroupCapability = 90;
constexpr int kWarpgroupWarps = 4;
// A swizzled buffer starts at a multiple of this.
constexpr int64_t kSwizzleAlignment = 1024;

// Operand: a place in shared memory. Gives its address, a u32.
constexpr std::string_view kSharedAddress = "shared_address";
// Operand: an i32 that is the same in all of a warp. Gives it, in a way that
// lets the assembler know that.
constexpr std::string_view kUniform = "uniform";
// Immediates: blocks that fit on a processor, and the processors of a typical
// card. Gives, as a u16, the blocks that this card runs at once; a thread gets
// the grid's width, if that is less.
constexpr std::string_view kResidentBlocks = "resident_blocks";
// Immediates: how many registers each thread of the warpgroup now has, and how
// many it was launched with. More are waited for.
constexpr std::string_view kSetRegisters = "setmaxnreg";

// Orders the accesses of a warp's threads.
constexpr std::string_view kSyncWarp = "bar.warp.sync";
// Immediate: a number of threads. A barrier for just those that reach it.
constexpr std::string_view kSyncThreads = "bar.sync";

// An mbarrier is a u64 in shared memory, and the first operand. A phase of it
// ends when all its arrivals and all the bytes that they announced are in.
// Immediate: the arrivals of a phase.
constexpr std::string_view kInitBarrier = "mbarrier.init";
// No operand. Follows kInitBarrier, before TMA may use the barrier.
constexpr std::string_view kFenceInit = "fence.mbarrier_init";
constexpr std::string_view kArrive = "mbarrier.arrive";
// Immediate: the bytes that it announces.
constexpr std::string_view kArriveAndExpect = "mbarrier.arrive.expect_tx";
// Second operand: a parity. Waits while the current phase has that parity.
constexpr std::string_view kWaitForPhase = "mbarrier.try_wait";

// These are made by TensorBox::ToCall, with a place in shared memory as the
// next operand, and the bytes of a swizzled row as the last immediate. The box
// lies there densely, but with byte x at x ^ (x / 128 % (swizzle / 16) * 16).
// Last operand: the mbarrier that counts its bytes.
constexpr std::string_view kLoadBox = "tma.load";
// It is a group of its own, and no start of its box is negative. Elements past
// the extents are left out, but a row is cut only at a multiple of 16 bytes.
constexpr std::string_view kStoreBox = "tma.store";
// Immediate: how many of this thread's newest kStoreBox may still be reading.
constexpr std::string_view kWaitForBoxes = "tma.wait_group.read";
// Orders this thread's accesses to shared memory before TMA's and wgmma's.
constexpr std::string_view kFenceProxy = "fence.proxy.async";
// Operands: a place, and 8 halves. The inverse of kLoadMatrices.
constexpr std::string_view kStoreMatrices = "stmatrix";

// Starts adding A * B to a 64 x N tile, 32 bytes deep. Warp w has rows 16 * w
// onwards. Operands: A, as a u64 descriptor or as for kMma; B's descriptor; and
// the places of N / 2 sums, of which sum i is at row g + 8 * (i / 2 % 2) and
// column 8 * (i / 4) + 2 * t + i % 2. Immediates: the DTypes of A and B, and
// for each whether its rows in memory run along M or N, not along the depth.
constexpr std::string_view kWgmma = "wgmma";
// Whether there is one with this N, for operands whose elements have this size.
constexpr bool HasWgmma(int64_t columns, int64_t element_bytes) {
  return columns <= 256 &&
         columns % (element_bytes == 1 && columns > 24 ? 16 : 8) == 0;
}
// Comes before the first kWgmma of a group.
constexpr std::string_view kFenceWgmma = "wgmma.fence";
constexpr std::string_view kCommitWgmma = "wgmma.commit_group";
// Immediate: how many of the newest groups may remain unfinished.
constexpr std::string_view kWaitForWgmma = "wgmma.wait_group";
// Operands: the places of sums. It is no instruction, but compilers move no use
// of them across it. It must lie between a kWgmma and any other use.
constexpr std::string_view kPin = "pin";

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_SM90_INSTRUCTIONS_H_
