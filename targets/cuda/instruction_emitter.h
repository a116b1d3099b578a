#ifndef KILN_TARGETS_CUDA_INSTRUCTION_EMITTER_H_
#define KILN_TARGETS_CUDA_INSTRUCTION_EMITTER_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "ir/loops.h"
#include "targets/common/llvm/emitter.h"

namespace kiln::cuda {

// One of instructions.h, as PTX. A kCopyAsync must come from StartCopies.
llvm::Value* EmitInstruction(Emitter& emitter, Expr call);

// Makes each store of a kCopyAsync one call, with its target as an operand. One
// from a buffer whose alignment turns out too small becomes an ordinary store.
Stmt StartCopies(const Stmt& stmt,
                 const std::map<std::string, int>& alignments);

// Inline PTX that LLVM neither drops nor moves across accesses to memory.
llvm::Value* EmitOrderedPtx(llvm::IRBuilder<>& builder, const std::string& text,
                            const std::string& constraints = "",
                            const std::vector<llvm::Value*>& operands = {},
                            llvm::Type* result = nullptr);

// Appends the 32-bit registers, of type `word`, that hold `vector`.
void AppendRegisters(llvm::IRBuilder<>& builder, llvm::Value* vector,
                     llvm::Type* word, std::vector<llvm::Value*>& registers);
// The i32 address of a load of shared memory.
llvm::Value* SharedAddress(Emitter& emitter, Expr load);
std::string_view PtxName(DType type);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_INSTRUCTION_EMITTER_H_
