#ifndef KILN_TARGETS_CPU_INSTRUCTIONS_H_
#define KILN_TARGETS_CPU_INSTRUCTIONS_H_

#include "ir/expr.h"
#include "targets/common/llvm/emitter.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

EmitOptions OptionsFor(const Machine& machine);

// `e` in the machine's own instructions; null where the portable code is as
// good.
llvm::Value* EmitInstructions(Emitter& emitter, const Machine& machine, Expr e);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_INSTRUCTIONS_H_
