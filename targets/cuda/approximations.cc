#include "targets/cuda/approximations.h"

#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "ir/visit.h"
#include "llvm/IR/InlineAsm.h"

namespace kiln::cuda {
namespace {

using llvm::Value;

// One instruction on f32 registers, for each lane of `operands`.
Value* EachLane(llvm::IRBuilder<>& builder, const std::string& instruction,
                const std::vector<Value*>& operands) {
  llvm::Type* f32 = builder.getFloatTy();
  const bool binary = operands.size() == 2;
  llvm::InlineAsm* code = llvm::InlineAsm::get(
      llvm::FunctionType::get(
          f32, std::vector<llvm::Type*>(operands.size(), f32), false),
      instruction + (binary ? " $0, $1, $2;" : " $0, $1;"),
      binary ? "=f,f,f" : "=f,f", /*hasSideEffects=*/false);
  const auto call = [&](const std::vector<Value*>& scalars) {
    llvm::CallInst* result = builder.CreateCall(code, scalars);
    result->setDoesNotAccessMemory();
    result->setDoesNotThrow();
    result->addFnAttr(llvm::Attribute::WillReturn);
    return result;
  };
  const auto* vector =
      llvm::dyn_cast<llvm::FixedVectorType>(operands[0]->getType());
  if (vector == nullptr) return call(operands);
  Value* result = operands[0];
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> scalars = operands;
    for (Value*& x : scalars) x = builder.CreateExtractElement(x, lane);
    result = builder.CreateInsertElement(result, call(scalars), lane);
  }
  return result;
}

// Whether the least error in an operand of `e` can change it by a whole step.
bool IsStepwise(Expr e) {
  if (e.Is(Op::kCast)) return IsFloat(e.arg(0).type()) && IsInteger(e.type());
  return IsFloat(e.type()) &&
         (e.Is(Op::kFloor) || e.Is(Op::kCeil) || e.Is(Op::kRound) ||
          e.Is(Op::kTrunc) || e.Is(Op::kRem) || e.Is(Op::kMod));
}

bool IsRoundedToBf16(Expr e) {
  return e.Is(Op::kCast) && e.arg(0).Is(Op::kCast) &&
         e.arg(0).type() == DType::kBF16 &&
         e.arg(0).arg(0).type() == DType::kF32;
}

Value* Exponential(Emitter& emitter, Expr x, double sign) {
  return EachLane(emitter.builder(), "ex2.approx.ftz.f32",
                  {emitter.Emit(x * (sign * std::numbers::log2e))});
}

Value* Quotient(Emitter& emitter, Expr x, Expr y) {
  const Expr divisor = y.Is(Op::kBroadcast) ? y.arg(0) : y;
  if (divisor.Is(Op::kConstant) &&
      std::isnormal(static_cast<float>(1 / divisor.real()))) {
    return emitter.Emit(x * (1 / divisor.real()));
  }
  return EachLane(emitter.builder(), "div.full.f32",
                  {emitter.Emit(x), emitter.Emit(y)});
}

}  // namespace

Precision PrecisionOf(const Kernel& kernel) {
  bool some = false;
  bool all = true;
  for (const KernelArgument& argument : kernel.arguments) {
    if (argument.role != KernelArgument::Role::kOutput) continue;
    // An integer may be a position, or a rounded number, which any error moves.
    if (!IsFloat(argument.buffer.type)) return Precision::kFull;
    some |= IsHalf(argument.buffer.type);
    all &= IsHalf(argument.buffer.type);
  }
  if (!some) return Precision::kFull;
  bool stepwise = false;
  Visit(kernel.body, [&](const StmtNode& stmt) {
    if (stmt.value)
      Visit(stmt.value, [&](Expr e) { stepwise |= IsStepwise(e); });
  });
  if (stepwise) return Precision::kFull;
  return all ? Precision::kAllHalves : Precision::kSomeHalves;
}

Value* EmitApproximation(Emitter& emitter, Expr e, Precision precision) {
  if (e.type() != DType::kF32) return nullptr;
  llvm::IRBuilder<>& builder = emitter.builder();
  if (IsRoundedToBf16(e)) {
    // With zero in its low half, the pair is the f32. That is exact, and far
    // quicker than converting one value there and back.
    return EachLane(builder, "cvt.rn.bf16x2.f32",
                    {emitter.Emit(e.arg(0).arg(0)),
                     emitter.Emit(Broadcast(Like(e, 0), e.lanes()))});
  }
  if (precision == Precision::kFull) return nullptr;
  switch (e.op()) {
    case Op::kExp:
      return Exponential(emitter, e.arg(0), 1);
    case Op::kSigmoid: {
      Value* odds = Exponential(emitter, e.arg(0), -1);
      return EachLane(builder, "rcp.approx.ftz.f32",
                      {builder.CreateFAdd(
                          odds, llvm::ConstantFP::get(odds->getType(), 1))});
    }
    case Op::kDiv:
      return Quotient(emitter, e.arg(0), e.arg(1));
    case Op::kTanh:
      if (precision != Precision::kAllHalves) return nullptr;
      return EachLane(builder, "tanh.approx.f32", {emitter.Emit(e.arg(0))});
    default:
      return nullptr;
  }
}

}  // namespace kiln::cuda
