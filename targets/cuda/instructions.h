#ifndef KILN_TARGETS_CUDA_INSTRUCTIONS_H_
#define KILN_TARGETS_CUDA_INSTRUCTIONS_H_

// The kCall instructions of per-thread code. meanings.cc defines them for the
// evaluator and instruction_emitter.cc for LLVM. Below, g is a thread's lane in
// its warp divided by 4, and t is the remainder.

#include <string_view>

namespace kiln::cuda {

// Operand: a scalar. Immediate: a mask. Gives the operand of the thread whose
// lane is this one's xor the mask.
constexpr std::string_view kShuffleXor = "shfl.bfly";

// Operands: sums, A and B; gives sums + A * B for a 16 x 8 tile, 32 bytes deep.
// With n elements in a 32-bit register, element j of register i is:
//   sums (4 registers)  row g + 8 * (i / 2), column 2 * t + i % 2
//   A (4 registers)     row g + 8 * (i % 2), depth n * (4 * (i / 2) + t) + j
//   B (2 registers)     column g, depth n * (4 * i + t) + j
// Halves have f32 sums, and bytes have i32 sums.
constexpr std::string_view kMma = "mma";

// Operand: a load of 16 aligned bytes of shared memory, which for the thread in
// lane 8 * i + r are row r of matrix i. Immediate: whether to transpose, for
// 16-bit elements. Register i of the result is word t of row g of matrix i.
constexpr std::string_view kLoadMatrices = "ldmatrix";

// Operand: a load of 4, 8 or 16 aligned bytes of global memory, with a scalar
// mask. The result may only be stored, whole and aligned, to shared memory.
constexpr std::string_view kCopyAsync = "cp.async";
// Closes a group of those copies.
constexpr std::string_view kCommitCopies = "cp.async.commit_group";
// Immediate: how many of this thread's newest groups may remain unfinished.
constexpr std::string_view kWaitForCopies = "cp.async.wait_group";

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_INSTRUCTIONS_H_
