#ifndef KILN_TARGETS_COMMON_LLVM_ARITHMETIC_H_
#define KILN_TARGETS_COMMON_LLVM_ARITHMETIC_H_

// The meaning of each op of ir/expr.h, edges included, in portable LLVM. Values
// are scalars or vectors, typed as Emitter types them.

#include <cstdint>
#include <span>

#include "ir/dtype.h"
#include "ir/expr.h"
#include "llvm/IR/IRBuilder.h"
#include "targets/common/llvm/emitter.h"

namespace kiln {

// `value`, wrapped, in every lane of the integer `type`.
llvm::Constant* IntegerOf(llvm::Type* type, int64_t value);

// Any op from kAdd to kShr or from kSqrt to kTrunc, on operands of `type`.
llvm::Value* EmitArithmetic(llvm::IRBuilder<>& b, const EmitOptions& options,
                            Op op, DType type,
                            std::span<llvm::Value* const> operands);

// kCast. `result` is the LLVM type of `to`.
llvm::Value* EmitCast(llvm::IRBuilder<>& b, const EmitOptions& options,
                      llvm::Value* value, DType from, DType to,
                      llvm::Type* result);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_LLVM_ARITHMETIC_H_
