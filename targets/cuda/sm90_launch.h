#ifndef KILN_TARGETS_CUDA_SM90_LAUNCH_H_
#define KILN_TARGETS_CUDA_SM90_LAUNCH_H_

// What a launch needs if it has a loader for TMA.

#include <cstdint>
#include <vector>

#include "ir/expr.h"
#include "ir/loops.h"
#include "targets/cuda/variant.h"

namespace kiln::cuda {

// What the host tells TMA for a kLoadBox or a kStoreBox: its box, with no
// starts, as a call whose last immediate is the swizzle.
Expr TensorMapOf(Expr instruction);

// The distinct ones of a launch. They are the last parameters of its function.
std::vector<Expr> TensorMapsOf(const Stmt& launch);

// The registers that each thread must start with, or 0 if any number will do.
int64_t RegistersAtLaunch(const Stmt& launch);

// Whether later architectures can run its PTX. Code with a loader is for one
// alone, which the tools call sm_90a.
bool IsPortable(const Variant& variant);

// Whether the oldest of `variants`, whose PTX a fatbin holds, is portable and
// needs no more shared memory than every card has.
bool ServesLaterCards(const std::vector<Variant>& variants);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_SM90_LAUNCH_H_
