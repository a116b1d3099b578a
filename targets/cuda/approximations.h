#ifndef KILN_TARGETS_CUDA_APPROXIMATIONS_H_
#define KILN_TARGETS_CUDA_APPROXIMATIONS_H_

#include <cstdint>

#include "ir/loops.h"
#include "targets/common/llvm/emitter.h"

namespace kiln::cuda {

// How far a kernel's f32 functions may be from exact. Rounding its outputs to
// halves hides errors that an f32 would show.
enum class Precision : uint8_t {
  kFull,
  kSomeHalves,  // exp, sigmoid and division, to a few parts in a million
  kAllHalves,   // also tanh, to one part in 2000
};

Precision PrecisionOf(const Kernel& kernel);

// The special function unit's code for `e`; null if `precision` allows none.
llvm::Value* EmitApproximation(Emitter& emitter, Expr e, Precision precision);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_APPROXIMATIONS_H_
