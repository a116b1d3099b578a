#include "targets/common/llvm/arithmetic.h"

#include <cmath>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "llvm/IR/IRBuilder.h"
#include "targets/common/llvm/emitter.h"
#include "targets/common/llvm/lanes.h"

namespace kiln {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* Int(Value* like, int64_t value) {
  return IntegerOf(like->getType(), value);
}

Value* Real(Value* like, double value) {
  return llvm::ConstantFP::get(like->getType(), value);
}

llvm::Type* Retyped(Value* like, llvm::Type* element) {
  return like->getType()->getWithNewType(element);
}

Value* Abs(Builder& b, Value* x) {
  return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
}

struct Division {
  Value* rest;
  Value* step;
};

// Repeats `turn`, which updates `state`, until it is true in no lane.
Division RepeatWhile(Builder& b, Division state,
                     absl::FunctionRef<Value*(Division&)> turn) {
  llvm::BasicBlock* before = b.GetInsertBlock();
  auto* loop =
      llvm::BasicBlock::Create(b.getContext(), "", before->getParent());
  auto* done =
      llvm::BasicBlock::Create(b.getContext(), "", before->getParent());
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  llvm::PHINode* rest = b.CreatePHI(state.rest->getType(), 2);
  llvm::PHINode* step = b.CreatePHI(state.step->getType(), 2);
  rest->addIncoming(state.rest, before);
  step->addIncoming(state.step, before);
  state = {rest, step};
  b.CreateCondBr(AnyLane(b, turn(state)), loop, done);
  rest->addIncoming(state.rest, loop);
  step->addIncoming(state.step, loop);
  b.SetInsertPoint(done);
  return state;
}

// The remainder of two magnitudes where their quotient is small enough to be
// rounded to within 1, and else `x`. The fused multiply-add is exact.
Value* QuickRemainder(Builder& b, Value* x, Value* y) {
  const int digits = x->getType()->getScalarType()->getFPMantissaWidth();
  Value* quotient = b.CreateFDiv(x, y);
  Value* rest = b.CreateIntrinsic(
      intrinsic::fma, {x->getType()},
      {b.CreateFNeg(b.CreateUnaryIntrinsic(intrinsic::trunc, quotient)), y, x});
  rest = b.CreateSelect(b.CreateFCmpOLT(rest, Real(x, 0)),
                        b.CreateFAdd(rest, y), rest);
  Value* exact =
      b.CreateAnd(b.CreateFCmpOGE(quotient, Real(x, 1)),
                  b.CreateFCmpOLT(quotient, Real(x, std::ldexp(1.0, digits))));
  return b.CreateSelect(exact, rest, x);
}

// fmod by binary long division, each of whose subtractions is exact.
Value* FloatRemainder(Builder& b, const EmitOptions& options, Value* x,
                      Value* y) {
  Value* zero = Real(x, 0);
  Value* defined = b.CreateAnd(
      b.CreateFCmpOLT(Abs(b, x), llvm::ConstantFP::getInfinity(x->getType())),
      b.CreateFCmpONE(y, zero));
  Value* divisor = b.CreateSelect(defined, Abs(b, y), Real(x, 1));
  Division state = {b.CreateSelect(defined, Abs(b, x), zero), divisor};
  if (options.has_fma) state.rest = QuickRemainder(b, state.rest, divisor);
  state = RepeatWhile(b, state, [&](Division& s) {
    Value* twice = b.CreateFAdd(s.step, s.step);
    Value* fits = b.CreateFCmpOLE(twice, s.rest);
    s.step = b.CreateSelect(fits, twice, s.step);
    return fits;
  });
  state = RepeatWhile(b, state, [&](Division& s) {
    Value* fits = b.CreateAnd(b.CreateFCmpOGE(s.rest, s.step),
                              b.CreateFCmpOGE(s.step, divisor));
    s.rest = b.CreateSelect(fits, b.CreateFSub(s.rest, s.step), s.rest);
    s.step = b.CreateFMul(s.step, Real(x, 0.5));
    return b.CreateFCmpOGE(s.rest, divisor);
  });
  return b.CreateSelect(defined, b.CreateCopySign(state.rest, x),
                        llvm::ConstantFP::getNaN(x->getType()));
}

Value* FloatModulo(Builder& b, const EmitOptions& options, Value* x, Value* y) {
  Value* zero = Real(x, 0);
  Value* rest = FloatRemainder(b, options, x, y);
  Value* opposed = b.CreateAnd(
      b.CreateFCmpONE(rest, zero),
      b.CreateXor(b.CreateFCmpOLT(rest, zero), b.CreateFCmpOLT(y, zero)));
  return b.CreateCopySign(b.CreateSelect(opposed, b.CreateFAdd(rest, y), rest),
                          y);
}

Value* FloatArithmetic(Builder& b, const EmitOptions& options, Op op,
                       std::span<Value* const> x) {
  switch (op) {
    case Op::kAdd:
      return b.CreateFAdd(x[0], x[1]);
    case Op::kSub:
      return b.CreateFSub(x[0], x[1]);
    case Op::kMul:
      return b.CreateFMul(x[0], x[1]);
    case Op::kDiv:
      return b.CreateFDiv(x[0], x[1]);
    case Op::kRem:
      return FloatRemainder(b, options, x[0], x[1]);
    case Op::kMod:
      return FloatModulo(b, options, x[0], x[1]);
    case Op::kMin:
      return b.CreateMinimum(x[0], x[1]);
    case Op::kMax:
      return b.CreateMaximum(x[0], x[1]);
    case Op::kNeg:
      return b.CreateFNeg(x[0]);
    case Op::kAbs:
      return Abs(b, x[0]);
    case Op::kFma:
      if (auto* addend = llvm::dyn_cast<llvm::Constant>(x[2]);
          addend != nullptr && addend->isNegativeZeroValue()) {
        // Just the rounded product, which nothing may fuse again.
        const Builder::FastMathFlagGuard guard(b);
        b.clearFastMathFlags();
        return b.CreateFMul(x[0], x[1]);
      }
      return b.CreateIntrinsic(intrinsic::fmuladd, {x[0]->getType()},
                               {x[0], x[1], x[2]});
    case Op::kEq:
      return b.CreateFCmpOEQ(x[0], x[1]);
    case Op::kLt:
      return b.CreateFCmpOLT(x[0], x[1]);
    case Op::kLe:
      return b.CreateFCmpOLE(x[0], x[1]);
    case Op::kSqrt:
      return b.CreateUnaryIntrinsic(intrinsic::sqrt, x[0]);
    case Op::kFloor:
      return b.CreateUnaryIntrinsic(intrinsic::floor, x[0]);
    case Op::kCeil:
      return b.CreateUnaryIntrinsic(intrinsic::ceil, x[0]);
    case Op::kRound:
      return b.CreateUnaryIntrinsic(intrinsic::roundeven, x[0]);
    case Op::kTrunc:
      return b.CreateUnaryIntrinsic(intrinsic::trunc, x[0]);
    default:
      LOG(FATAL) << "no floating-point " << Name(op);
  }
}

// LLVM folds the special cases away when the divisor is a constant.
Value* Divide(Builder& b, Op op, bool is_signed, Value* x, Value* y) {
  const bool quotient = op == Op::kDiv || op == Op::kFloorDiv;
  Value* zero = Int(x, 0);
  Value* by_zero = b.CreateICmpEQ(y, zero);
  if (!is_signed) {
    Value* safe = b.CreateSelect(by_zero, Int(x, 1), y);
    return quotient ? b.CreateSelect(by_zero, zero, b.CreateUDiv(x, safe))
                    : b.CreateURem(x, safe);
  }
  // The lowest value over -1 would trap.
  Value* trivial = b.CreateOr(by_zero, b.CreateICmpEQ(y, Int(x, -1)));
  Value* safe = b.CreateSelect(trivial, Int(x, 1), y);
  Value* truncated = b.CreateSDiv(x, safe);
  Value* rest = b.CreateSub(x, b.CreateMul(truncated, safe));
  if (op == Op::kRem) return rest;
  truncated = b.CreateSelect(trivial, b.CreateMul(x, y), truncated);
  if (op == Op::kDiv) return truncated;
  Value* opposed = b.CreateAnd(b.CreateICmpNE(rest, zero),
                               b.CreateICmpSLT(b.CreateXor(rest, y), zero));
  return quotient ? b.CreateAdd(truncated, b.CreateSExt(opposed, x->getType()))
                  : b.CreateAdd(rest, b.CreateSelect(opposed, y, zero));
}

Value* Shift(Builder& b, Op op, bool is_signed, Value* x, Value* count) {
  Value* last = Int(x, x->getType()->getScalarSizeInBits() - 1);
  Value* in_range = b.CreateICmpULE(count, last);
  if (op == Op::kShr && is_signed) {
    return b.CreateAShr(x, b.CreateSelect(in_range, count, last));
  }
  return b.CreateSelect(
      in_range, op == Op::kShl ? b.CreateShl(x, count) : b.CreateLShr(x, count),
      Int(x, 0));
}

Value* IntegerArithmetic(Builder& b, Op op, DType type,
                         std::span<Value* const> x) {
  const bool is_signed = IsSigned(type);
  switch (op) {
    case Op::kAdd:
      return type == DType::kBool ? b.CreateOr(x[0], x[1])
                                  : b.CreateAdd(x[0], x[1]);
    case Op::kSub:
      return b.CreateSub(x[0], x[1]);
    case Op::kMul:
      return b.CreateMul(x[0], x[1]);
    case Op::kDiv:
    case Op::kRem:
    case Op::kFloorDiv:
    case Op::kMod:
      return Divide(b, op, is_signed, x[0], x[1]);
    case Op::kMin:
      return b.CreateBinaryIntrinsic(
          is_signed ? intrinsic::smin : intrinsic::umin, x[0], x[1]);
    case Op::kMax:
      return b.CreateBinaryIntrinsic(
          is_signed ? intrinsic::smax : intrinsic::umax, x[0], x[1]);
    case Op::kNeg:
      return b.CreateNeg(x[0]);
    case Op::kAbs:
      return is_signed
                 ? b.CreateBinaryIntrinsic(intrinsic::abs, x[0], b.getFalse())
                 : x[0];
    case Op::kFma:
      return b.CreateAdd(b.CreateMul(x[0], x[1]), x[2]);
    case Op::kEq:
      return b.CreateICmpEQ(x[0], x[1]);
    case Op::kLt:
      return is_signed ? b.CreateICmpSLT(x[0], x[1])
                       : b.CreateICmpULT(x[0], x[1]);
    case Op::kLe:
      return is_signed ? b.CreateICmpSLE(x[0], x[1])
                       : b.CreateICmpULE(x[0], x[1]);
    case Op::kAnd:
      return b.CreateAnd(x[0], x[1]);
    case Op::kOr:
      return b.CreateOr(x[0], x[1]);
    case Op::kXor:
      return b.CreateXor(x[0], x[1]);
    case Op::kNot:
      return b.CreateNot(x[0]);
    case Op::kShl:
    case Op::kShr:
      return Shift(b, op, is_signed, x[0], x[1]);
    default:
      LOG(FATAL) << "no integer " << Name(op);
  }
}

Value* HalfToFloat(Builder& b, const EmitOptions& options, Value* half,
                   DType type) {
  llvm::Type* f32 = Retyped(half, b.getFloatTy());
  if (type == DType::kF16 && options.converts_f16) {
    return b.CreateFPExt(b.CreateBitCast(half, Retyped(half, b.getHalfTy())),
                         f32);
  }
  llvm::Type* i32 = Retyped(half, b.getInt32Ty());
  Value* bits = b.CreateZExt(half, i32);
  if (type == DType::kBF16) return b.CreateBitCast(b.CreateShl(bits, 16), f32);
  Value* magnitude = b.CreateShl(b.CreateAnd(bits, 0x7fff), 13);
  // The product moves the exponent's bias, and normalises a subnormal.
  Value* finite = b.CreateFMul(b.CreateBitCast(magnitude, f32),
                               llvm::ConstantFP::get(f32, 0x1p112));
  magnitude = b.CreateSelect(b.CreateICmpSGE(magnitude, Int(bits, 0x0f800000)),
                             b.CreateOr(magnitude, 0x7f800000),
                             b.CreateBitCast(finite, i32));
  return b.CreateBitCast(
      b.CreateOr(magnitude, b.CreateShl(b.CreateAnd(bits, 0x8000), 16)), f32);
}

// `bits` >> `count`, rounded to nearest with ties to even.
Value* RoundingShift(Builder& b, Value* bits, unsigned count) {
  Value* odd = b.CreateAnd(b.CreateLShr(bits, count), 1);
  Value* bias = b.CreateAdd(odd, Int(bits, (int64_t{1} << (count - 1)) - 1));
  return b.CreateLShr(b.CreateAdd(bits, bias), count);
}

Value* FloatToHalf(Builder& b, const EmitOptions& options, Value* x,
                   DType type) {
  const bool f16 = type == DType::kF16;
  llvm::Type* i16 = Retyped(x, b.getInt16Ty());
  if (f16 ? options.converts_f16 : options.converts_bf16) {
    llvm::Type* half = Retyped(x, f16 ? b.getHalfTy() : b.getBFloatTy());
    return b.CreateBitCast(b.CreateFPTrunc(x, half), i16);
  }
  Value* bits = b.CreateBitCast(x, Retyped(x, b.getInt32Ty()));
  Value* is_nan = b.CreateFCmpUNO(x, x);
  if (!f16) {
    return b.CreateTrunc(
        b.CreateSelect(is_nan, Int(bits, 0x7fc0), RoundingShift(b, bits, 16)),
        i16);
  }
  Value* size = Abs(b, x);
  Value* normal = RoundingShift(
      b, b.CreateSub(b.CreateAnd(bits, 0x7fffffff), Int(bits, 0x38000000)), 13);
  // Adding a half rounds to a multiple of 2^-24, the smallest subnormal.
  Value* subnormal = b.CreateSub(
      b.CreateBitCast(b.CreateFAdd(size, Real(x, 0.5)), bits->getType()),
      Int(bits, 0x3f000000));
  Value* result = b.CreateSelect(b.CreateFCmpOLT(size, Real(x, 0x1p-14)),
                                 subnormal, normal);
  result = b.CreateSelect(b.CreateFCmpOGE(size, Real(x, 0x1p16)),
                          Int(bits, 0x7c00), result);
  result = b.CreateSelect(is_nan, Int(bits, 0x7e00), result);
  return b.CreateTrunc(
      b.CreateOr(result, b.CreateAnd(b.CreateLShr(bits, 16), 0x8000)), i16);
}

// The f64 `x` as an f32 whose last bit is set if it is inexact, so that
// rounding it again to a half gives what rounding once would.
Value* RoundToOdd(Builder& b, Value* x) {
  llvm::Type* f32 = Retyped(x, b.getFloatTy());
  llvm::Type* i32 = Retyped(x, b.getInt32Ty());
  Value* nearest = b.CreateFPTrunc(x, f32);
  Value* back = b.CreateFPExt(nearest, x->getType());
  Value* toward_zero =
      b.CreateAdd(b.CreateBitCast(nearest, i32),
                  b.CreateSExt(b.CreateFCmpOGT(Abs(b, back), Abs(b, x)), i32));
  return b.CreateBitCast(
      b.CreateOr(toward_zero, b.CreateZExt(b.CreateFCmpONE(back, x), i32)),
      f32);
}

}  // namespace

llvm::Constant* IntegerOf(llvm::Type* type, int64_t value) {
  const llvm::APInt wide(64, static_cast<uint64_t>(value));
  return llvm::ConstantInt::get(type,
                                wide.zextOrTrunc(type->getScalarSizeInBits()));
}

Value* EmitArithmetic(Builder& b, const EmitOptions& options, Op op, DType type,
                      std::span<Value* const> operands) {
  return operands[0]->getType()->isFPOrFPVectorTy()
             ? FloatArithmetic(b, options, op, operands)
             : IntegerArithmetic(b, op, type, operands);
}

Value* EmitCast(Builder& b, const EmitOptions& options, Value* value,
                DType from, DType to, llvm::Type* result) {
  if (from == to) return value;
  if (IsHalf(from)) {
    return EmitCast(b, options, HalfToFloat(b, options, value, from),
                    DType::kF32, to, result);
  }
  if (IsHalf(to)) {
    if (from == DType::kF32 || ByteSize(from) <= 2) {
      value = EmitCast(b, options, value, from, DType::kF32,
                       Retyped(value, b.getFloatTy()));
    } else {
      value = RoundToOdd(b, EmitCast(b, options, value, from, DType::kF64,
                                     Retyped(value, b.getDoubleTy())));
    }
    return FloatToHalf(b, options, value, to);
  }
  if (to == DType::kBool) {
    return IsFloat(from) ? b.CreateFCmpUNE(value, Real(value, 0))
                         : b.CreateIsNotNull(value);
  }
  if (!IsFloat(from)) {
    if (!IsFloat(to)) return b.CreateIntCast(value, result, IsSigned(from));
    return IsSigned(from) ? b.CreateSIToFP(value, result)
                          : b.CreateUIToFP(value, result);
  }
  if (IsFloat(to)) return b.CreateFPCast(value, result);
  return b.CreateIntrinsic(
      IsSigned(to) ? intrinsic::fptosi_sat : intrinsic::fptoui_sat,
      {result, value->getType()}, {value});
}

}  // namespace kiln
