#ifndef KILN_TARGETS_CUDA_SM90_EMITTER_H_
#define KILN_TARGETS_CUDA_SM90_EMITTER_H_

#include "absl/functional/function_ref.h"
#include "ir/expr.h"
#include "targets/common/llvm/emitter.h"

namespace kiln::cuda {

// One of sm90_instructions.h as PTX, or null if `call` is none of them.
// `map_for` gives a pointer to the tensor map of a kLoadBox or a kStoreBox.
llvm::Value* EmitSm90Instruction(Emitter& emitter, Expr call,
                                 absl::FunctionRef<llvm::Value*(Expr)> map_for);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_SM90_EMITTER_H_
