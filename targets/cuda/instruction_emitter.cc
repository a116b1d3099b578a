#include "targets/cuda/instruction_emitter.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "targets/cuda/instructions.h"

namespace kiln::cuda {
namespace {

using llvm::Value;

llvm::CallInst* InlinePtx(llvm::IRBuilder<>& builder, const std::string& text,
                          const std::string& constraints,
                          const std::vector<Value*>& operands,
                          llvm::Type* result, bool has_effects) {
  std::vector<llvm::Type*> types;
  types.reserve(operands.size());
  for (const Value* operand : operands) types.push_back(operand->getType());
  llvm::CallInst* call = builder.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                           constraints, has_effects),
      operands);
  call->setConvergent();
  return call;
}

llvm::Type* FourRegisters(llvm::Type* word) {
  return llvm::StructType::get(word, word, word, word);
}

// The value of `call`, from its FourRegisters.
Value* FromRegisters(Emitter& emitter, Expr call, Value* registers) {
  llvm::IRBuilder<>& builder = emitter.builder();
  Value* words = llvm::PoisonValue::get(llvm::FixedVectorType::get(
      registers->getType()->getStructElementType(0), 4));
  for (unsigned i = 0; i < 4; ++i) {
    words = builder.CreateInsertElement(
        words, builder.CreateExtractValue(registers, i), i);
  }
  return builder.CreateBitCast(words,
                               emitter.TypeOf(call.type(), call.lanes()));
}

// The instruction moves 32 bits, so other types are widened or halved.
Value* EmitShuffle(Emitter& emitter, Expr call) {
  llvm::IRBuilder<>& builder = emitter.builder();
  Value* value = emitter.Emit(call.arg(0));
  const unsigned bits = value->getType()->getPrimitiveSizeInBits();
  llvm::Type* wide = builder.getIntNTy(bits > 32 ? 64 : 32);
  Value* whole = builder.CreateZExt(
      builder.CreateBitCast(value, builder.getIntNTy(bits)), wide);
  Value* result = llvm::ConstantInt::get(wide, 0);
  for (unsigned shift = 0; shift < bits; shift += 32) {
    Value* part = builder.CreateIntrinsic(
        llvm::Intrinsic::nvvm_shfl_sync_bfly_i32,
        {builder.getInt32(~0U),
         builder.CreateTrunc(builder.CreateLShr(whole, shift),
                             builder.getInt32Ty()),
         builder.getInt32(call.integers()[0]), builder.getInt32(31)});
    result = builder.CreateOr(
        builder.CreateShl(builder.CreateZExt(part, wide), shift), result);
  }
  return builder.CreateBitCast(
      builder.CreateTrunc(result, builder.getIntNTy(bits)), value->getType());
}

Value* EmitMma(Emitter& emitter, Expr call) {
  llvm::IRBuilder<>& builder = emitter.builder();
  const bool real = IsFloat(call.type());
  llvm::Type* sum = emitter.TypeOf(call.type());
  std::vector<Value*> operands;
  for (const int i : {1, 2}) {
    AppendRegisters(builder, emitter.Emit(call.arg(i)), builder.getInt32Ty(),
                    operands);
  }
  AppendRegisters(builder, emitter.Emit(call.arg(0)), sum, operands);
  const std::string text = absl::StrCat(
      "mma.sync.aligned.",
      real ? "m16n8k16.row.col.f32." : "m16n8k32.row.col.s32.",
      PtxName(call.arg(1).type()), ".", PtxName(call.arg(2).type()),
      real ? ".f32" : ".s32",
      " {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};");
  llvm::CallInst* result =
      InlinePtx(builder, text,
                real ? "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f"
                     : "=r,=r,=r,=r,r,r,r,r,r,r,r,r,r,r",
                operands, FourRegisters(sum), /*has_effects=*/false);
  result->setDoesNotAccessMemory();
  return FromRegisters(emitter, call, result);
}

Value* EmitLoadMatrices(Emitter& emitter, Expr call) {
  llvm::IRBuilder<>& builder = emitter.builder();
  return FromRegisters(
      emitter, call,
      EmitOrderedPtx(builder,
                     absl::StrCat("ldmatrix.sync.aligned.m8n8.x4",
                                  call.integers()[0] != 0 ? ".trans" : "",
                                  ".shared.b16 {$0,$1,$2,$3}, [$4];"),
                     "=r,=r,=r,=r,r", {SharedAddress(emitter, call.arg(0))},
                     FourRegisters(builder.getInt32Ty())));
}

Value* EmitCopy(Emitter& emitter, Expr call) {
  llvm::IRBuilder<>& builder = emitter.builder();
  Access from = AccessOf(call.arg(0));
  const int bytes = from.lanes * ByteSize(from.type);
  // A masked copy reads no bytes and fills with zeros, but its address is kept
  // inside the buffer all the same.
  Value* size = builder.CreateSelect(
      emitter.Emit(from.mask), builder.getInt32(bytes), builder.getInt32(0));
  from.index = Select(from.mask, from.index, Index(0));
  // Only 16-byte copies may bypass the L1 cache.
  return EmitOrderedPtx(
      builder,
      absl::StrCat("cp.async.", bytes == 16 ? "cg" : "ca",
                   ".shared.global [$0], [$1], ", bytes, ", $2;"),
      "r,l,r",
      {SharedAddress(emitter, call.arg(1)),
       builder.CreatePtrToInt(emitter.EmitAddress(from), builder.getInt64Ty()),
       size});
}

}  // namespace

void AppendRegisters(llvm::IRBuilder<>& builder, Value* vector,
                     llvm::Type* word, std::vector<Value*>& registers) {
  const unsigned count = vector->getType()->getPrimitiveSizeInBits() / 32;
  Value* words =
      builder.CreateBitCast(vector, llvm::FixedVectorType::get(word, count));
  for (unsigned i = 0; i < count; ++i) {
    registers.push_back(builder.CreateExtractElement(words, i));
  }
}

Value* SharedAddress(Emitter& emitter, Expr load) {
  return emitter.builder().CreatePtrToInt(emitter.EmitAddress(AccessOf(load)),
                                          emitter.builder().getInt32Ty());
}

std::string_view PtxName(DType type) {
  return type == DType::kI8 ? "s8" : Name(type);
}

Value* EmitOrderedPtx(llvm::IRBuilder<>& builder, const std::string& text,
                      const std::string& constraints,
                      const std::vector<Value*>& operands, llvm::Type* result) {
  return InlinePtx(
      builder, text,
      absl::StrCat(constraints, constraints.empty() ? "" : ",", "~{memory}"),
      operands, result != nullptr ? result : builder.getVoidTy(),
      /*has_effects=*/true);
}

Stmt StartCopies(const Stmt& stmt,
                 const std::map<std::string, int>& alignments) {
  if (stmt->kind == StmtKind::kStore && stmt->value.Is(Op::kCall) &&
      stmt->value.name() == kCopyAsync) {
    Access to = stmt->access;
    const Expr from = stmt->value.arg(0);
    if (alignments.at(from.name()) < to.lanes * ByteSize(to.type)) {
      return Store(to, from);
    }
    const Expr mask = std::exchange(to.mask, Bool(true));
    return If(mask, Evaluate(Call(std::string(kCopyAsync), DType::kBool, 1,
                                  {from, Load(to)})));
  }
  return MapBody(stmt,
                 [&](const Stmt& s) { return StartCopies(s, alignments); });
}

Value* EmitInstruction(Emitter& emitter, Expr call) {
  const std::string& name = call.name();
  if (name == kShuffleXor) return EmitShuffle(emitter, call);
  if (name == kMma) return EmitMma(emitter, call);
  if (name == kLoadMatrices) return EmitLoadMatrices(emitter, call);
  if (name == kCopyAsync) return EmitCopy(emitter, call);
  if (name == kCommitCopies) {
    return EmitOrderedPtx(emitter.builder(), absl::StrCat(name, ";"));
  }
  CHECK_EQ(name, kWaitForCopies);
  return EmitOrderedPtx(emitter.builder(),
                        absl::StrCat(name, " ", call.integers()[0], ";"));
}

}  // namespace kiln::cuda
