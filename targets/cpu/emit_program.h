#ifndef KILN_TARGETS_CPU_EMIT_PROGRAM_H_
#define KILN_TARGETS_CPU_EMIT_PROGRAM_H_

#include <map>
#include <span>
#include <string>

#include "ir/program.h"
#include "llvm/IR/Module.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

// A function that cannot throw, and that profilers can unwind through.
llvm::Function* AddFunction(llvm::Module& module, const std::string& name,
                            llvm::FunctionType* type,
                            llvm::GlobalValue::LinkageTypes linkage =
                                llvm::GlobalValue::InternalLinkage);

// int(ptr buffers, ptr workspace, ptr context)
llvm::FunctionType* EntryType(llvm::LLVMContext& context);

// The kernels already in a module, by everything that decides their code.
using KernelCache = std::map<std::string, llvm::Function*>;

// Adds an internal function of EntryType that runs `program`, whose constants
// lie at `constants`. The module must hold SupportCode.
llvm::Function* EmitProgram(llvm::Module& module, const std::string& name,
                            const Program& program, const Machine& machine,
                            std::span<llvm::Constant* const> constants,
                            KernelCache& cache);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_EMIT_PROGRAM_H_
