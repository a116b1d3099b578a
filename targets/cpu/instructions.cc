#include "targets/cpu/instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsAArch64.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "targets/common/llvm/arithmetic.h"
#include "targets/common/llvm/emitter.h"
#include "targets/common/llvm/lanes.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// An operand and the number beside it, if `e` has one that is not NaN.
std::optional<std::pair<Expr, double>> SplitConstant(Expr e) {
  for (size_t i = 0; i < 2; ++i) {
    const Expr arg = e.arg(i).Is(Op::kBroadcast) ? e.arg(i).arg(0) : e.arg(i);
    if (arg.Is(Op::kConstant) && !std::isnan(arg.real())) {
      return std::pair(e.arg(1 - i), arg.real());
    }
  }
  return std::nullopt;
}

// x86's minps or maxps, which gives `second` if either operand is NaN.
Value* Extreme(Builder& b, Op op, Value* first, Value* second) {
  return b.CreateSelect(op == Op::kMin ? b.CreateFCmpOLT(first, second)
                                       : b.CreateFCmpOGT(first, second),
                        first, second);
}

Value* EmitX86MinMax(Emitter& emitter, Expr e) {
  Builder& b = emitter.builder();
  if (const auto split = SplitConstant(e)) {
    Value* x = emitter.Emit(split->first);
    return Extreme(b, e.op(),
                   llvm::ConstantFP::get(x->getType(), split->second), x);
  }
  Value* x = emitter.Emit(e.arg(0));
  Value* y = emitter.Emit(e.arg(1));
  // A reduction's total comes first, and then waits for one instruction less.
  Value* result = Extreme(b, e.op(), y, x);
  Value* is_nan = b.CreateFCmpUNO(y, y);
  if (e.lanes() == 1) return b.CreateSelect(is_nan, y, result);
  // All ones is a NaN, and an `or` is cheaper than a blend.
  llvm::Type* bits = llvm::VectorType::getInteger(
      llvm::cast<llvm::VectorType>(result->getType()));
  return b.CreateBitCast(
      b.CreateOr(b.CreateBitCast(result, bits), b.CreateSExt(is_nan, bits)),
      result->getType());
}

// Holds every value of the float `e` but NaN, as far as clamps show.
std::pair<double, double> ClampedRange(Expr e) {
  if (e.op() >= Op::kFloor && e.op() <= Op::kTrunc) {
    const auto [low, high] = ClampedRange(e.arg(0));
    return {std::floor(low), std::ceil(high)};
  }
  const bool follows = e.Is(Op::kMin) || e.Is(Op::kMax) || e.Is(Op::kAdd);
  const auto split = follows ? SplitConstant(e) : std::nullopt;
  if (!split) return {-kInfinity, kInfinity};
  const auto [low, high] = ClampedRange(split->first);
  const double c = split->second;
  if (e.Is(Op::kMin)) return {std::min(low, c), std::min(high, c)};
  if (e.Is(Op::kMax)) return {std::max(low, c), std::max(high, c)};
  return {RoundToType(e.type(), low + c), RoundToType(e.type(), high + c)};
}

// LLVM's saturating conversion works a lane at a time on x86.
// The result is `wide`, which holds every value of e's type.
Value* EmitX86FloatToInteger(Emitter& emitter, Expr e, DType wide) {
  Builder& b = emitter.builder();
  const DType to = e.type();
  const int bits = 8 * ByteSize(to) - (IsSigned(to) ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  const double least = IsSigned(to) ? -limit : 0;
  const bool holds_greatest =
      bits <= (e.arg(0).type() == DType::kF32 ? 24 : 53);
  const auto [low, high] = ClampedRange(e.arg(0));
  const bool underflows = !(low >= least);
  const bool overflows = !(high < limit);

  Value* x = emitter.Emit(e.arg(0));
  const auto real = [&](double v) {
    return llvm::ConstantFP::get(x->getType(), v);
  };
  // With an unsigned result, the lower clamp also makes 0 of NaN.
  Value* safe = x;
  if (IsSigned(to)) safe = b.CreateSelect(b.CreateFCmpORD(x, x), x, real(0));
  if (underflows || !IsSigned(to)) {
    safe = Extreme(b, Op::kMax, safe, real(least));
  }
  if (overflows && holds_greatest) {
    safe = Extreme(b, Op::kMin, safe, real(limit - 1));
  }
  llvm::Type* type = emitter.TypeOf(wide, e.lanes());
  Value* result =
      IsSigned(wide) ? b.CreateFPToSI(safe, type) : b.CreateFPToUI(safe, type);
  if (!overflows || holds_greatest) return result;
  return b.CreateSelect(b.CreateFCmpOGE(x, real(limit)),
                        IntegerOf(type, Highest(to).integer()), result);
}

// Before AVX-512, only 32-bit results convert in vectors. Most values fit.
Value* EmitX86FloatToI64(Emitter& emitter, Expr e) {
  Builder& b = emitter.builder();
  const Expr x = e.arg(0);
  return emitter.EmitChoice(
      AllLanes(b, emitter.Emit(Lt(Apply(Op::kAbs, {x}), 0x1p31))),
      [&] {
        return b.CreateSExt(
            b.CreateFPToSI(emitter.Emit(x),
                           emitter.TypeOf(DType::kI32, e.lanes())),
            emitter.TypeOf(DType::kI64, e.lanes()));
      },
      [&] { return EmitX86FloatToInteger(emitter, e, e.type()); });
}

Value* EmitX86Cast(Emitter& emitter, const Machine& machine, Expr e) {
  const auto from_float = [](Expr x) {
    return x.Is(Op::kCast) && IsInteger(x.type()) && IsFloat(x.arg(0).type()) &&
           !IsHalf(x.arg(0).type());
  };
  if (from_float(e)) {
    return e.type() == DType::kI64 && e.lanes() > 1 && machine.vector_bytes < 64
               ? EmitX86FloatToI64(emitter, e)
               : EmitX86FloatToInteger(emitter, e, e.type());
  }
  // A value that is quantized and at once widened need never be packed.
  const Expr narrow = e.arg(0);
  if (!from_float(narrow) || ByteSize(narrow.type()) >= 4 ||
      (e.type() != DType::kI32 && e.type() != DType::kF32)) {
    return nullptr;
  }
  Value* whole = EmitX86FloatToInteger(emitter, narrow, DType::kI32);
  return e.type() == DType::kI32
             ? whole
             : emitter.builder().CreateSIToFP(
                   whole, emitter.TypeOf(e.type(), e.lanes()));
}

bool IsLogic(Expr e) {
  return e.type() == DType::kBool && e.op() >= Op::kAnd && e.op() <= Op::kNot;
}

// Some lanes of a condition, from those lanes of what it compares.
Expr PartOf(Expr condition, int first, int lanes) {
  const bool compares = condition.op() >= Op::kEq && condition.op() <= Op::kLe;
  if (!compares && !IsLogic(condition)) return Slice(condition, first, lanes);
  std::vector<Expr> args = condition.args();
  for (Expr& arg : args) {
    arg = compares ? Slice(arg, first, lanes) : PartOf(arg, first, lanes);
  }
  return Apply(condition.op(), std::move(args));
}

// LLVM would pack the masks of several registers into one to combine them, and
// then unpack them again.
Value* SelectInEachRegister(Emitter& emitter, const Machine& machine, Expr e) {
  const int lanes = machine.vector_bytes / ByteSize(e.type());
  if (e.lanes() <= lanes || e.type() == DType::kIndex || !IsLogic(e.arg(0))) {
    return nullptr;
  }
  std::vector<Expr> parts;
  for (int first = 0; first < e.lanes(); first += lanes) {
    parts.push_back(Select(PartOf(e.arg(0), first, lanes),
                           Slice(e.arg(1), first, lanes),
                           Slice(e.arg(2), first, lanes)));
  }
  return emitter.Emit(Concat(std::move(parts)));
}

// Fuses `load + a * b`. Left apart in a tile with one lane in use, LLVM makes
// scalars of the two, and then neither fuses them nor keeps their order.
Value* EmitAccumulation(Emitter& emitter, Expr e) {
  const Expr product = e.arg(1);
  if (!e.arg(0).Is(Op::kLoad) || !product.Is(Op::kMul)) return nullptr;
  return emitter.Emit(Fma(product.arg(0), product.arg(1), e.arg(0)));
}

// One register's worth of a kDot: four bytes of `x` and of `y` for each lane of
// `sum`. If just one of the operands is unsigned, it is `x`.
struct DotPart {
  Value* sum;
  Value* x;
  Value* y;
  DType x_type;
  DType y_type;
  bool pairs_fit_i16;
};

// An x86 instruction at 128, 256 and 512 bits.
using Widths = std::array<intrinsic::ID, 3>;
constexpr Widths kPmaddwd = {intrinsic::x86_sse2_pmadd_wd,
                             intrinsic::x86_avx2_pmadd_wd,
                             intrinsic::x86_avx512_pmaddw_d_512};
constexpr Widths kPmaddubsw = {intrinsic::x86_ssse3_pmadd_ub_sw_128,
                               intrinsic::x86_avx2_pmadd_ub_sw,
                               intrinsic::x86_avx512_pmaddubs_w_512};
constexpr Widths kVpdpbusd = {intrinsic::x86_avx512_vpdpbusd_128,
                              intrinsic::x86_avx512_vpdpbusd_256,
                              intrinsic::x86_avx512_vpdpbusd_512};

Value* X86Dot(Builder& b, const Machine& machine, const DotPart& dot) {
  const int lanes = LaneCount(dot.sum);
  const auto call = [&](const Widths& widths, llvm::ArrayRef<Value*> args) {
    return b.CreateIntrinsic(
        widths[std::countr_zero(static_cast<unsigned>(lanes / 4))], {}, args);
  };
  if (dot.x_type == DType::kI16) {
    return b.CreateAdd(dot.sum, call(kPmaddwd, {dot.x, dot.y}));
  }
  llvm::Type* words = WithLanes(b.getInt16Ty(), 2 * lanes);
  if (dot.x_type != dot.y_type) {
    if (machine.has_dot) return call(kVpdpbusd, {dot.sum, dot.x, dot.y});
    if (dot.pairs_fit_i16) {
      Value* pairs = call(kPmaddubsw, {dot.x, dot.y});
      return b.CreateAdd(dot.sum, call(kPmaddwd, {pairs, IntegerOf(words, 1)}));
    }
  }
  // Widens the even and the odd bytes where they lie, which needs no shuffle.
  const auto widen = [&](Value* bytes, DType type, bool odd) {
    Value* both = b.CreateBitCast(bytes, words);
    if (IsUnsigned(type)) {
      return odd ? b.CreateLShr(both, 8) : b.CreateAnd(both, 0xff);
    }
    return b.CreateAShr(odd ? both : b.CreateShl(both, 8), 8);
  };
  Value* sum = dot.sum;
  for (const bool odd : {false, true}) {
    sum = b.CreateAdd(sum, call(kPmaddwd, {widen(dot.x, dot.x_type, odd),
                                           widen(dot.y, dot.y_type, odd)}));
  }
  return sum;
}

Value* ArmDot(Builder& b, const DotPart& dot) {
  const auto call = [&](Value* sum, Value* x) {
    return b.CreateIntrinsic(IsSigned(dot.y_type)
                                 ? intrinsic::aarch64_neon_sdot
                                 : intrinsic::aarch64_neon_udot,
                             {sum->getType(), x->getType()}, {sum, x, dot.y});
  };
  if (dot.x_type == dot.y_type) return call(dot.sum, dot.x);
  // x * y = (x - 128) * y - (-128 * y). A tile's rows share the second term.
  Value* lowest = IntegerOf(dot.x->getType(), -128);
  Value* shifted = call(dot.sum, b.CreateXor(dot.x, lowest));
  return b.CreateSub(shifted, call(IntegerOf(dot.sum->getType(), 0), lowest));
}

Value* EmitDot(Emitter& emitter, const Machine& machine, Expr e) {
  Expr x = e.arg(1);
  Expr y = e.arg(2);
  const bool x86 = machine.architecture == Architecture::kX86;
  const int group = x.lanes() / e.lanes();
  const bool bytes = ByteSize(x.type()) == 1 && ByteSize(y.type()) == 1;
  const auto fits_i16 = [](Expr v) {
    return ByteSize(v.type()) == 1 || v.type() == DType::kI16;
  };
  if (x86 && group == 2 && fits_i16(x) && fits_i16(y)) {
    x = Cast(DType::kI16, x);
    y = Cast(DType::kI16, y);
  } else if (group != 4 || !bytes || !(x86 || machine.has_dot)) {
    return nullptr;
  }
  if (IsUnsigned(y.type())) std::swap(x, y);

  Builder& b = emitter.builder();
  const std::array all = {emitter.Emit(e.arg(0)), emitter.Emit(x),
                          emitter.Emit(y)};
  const int lanes = std::clamp(
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(e.lanes()))), 4,
      machine.vector_bytes / 4);
  std::vector<Value*> parts;
  for (int first = 0; first < e.lanes(); first += lanes) {
    const auto slice = [&](size_t i, int scale) {
      return SliceLanes(b, {&all[i], 1}, first * scale, lanes * scale);
    };
    const DotPart part = {slice(0, 1), slice(1, group), slice(2, group),
                          x.type(),    y.type(),        e.integer() != 0};
    parts.push_back(x86 ? X86Dot(b, machine, part) : ArmDot(b, part));
  }
  return SliceLanes(b, parts, 0, e.lanes());
}

}  // namespace

EmitOptions OptionsFor(const Machine& machine) {
  const bool x86 = machine.architecture == Architecture::kX86;
  const bool avx = x86 && machine.vector_bytes > 16;
  return {.has_fma = machine.has_fma,
          .converts_f16 = avx || !x86,
          .select_addresses = true,
          .masked_loads = avx,
          .masked_stores = x86 && machine.vector_bytes == 64,
          .is_cpu = true};
}

Value* EmitInstructions(Emitter& emitter, const Machine& machine, Expr e) {
  if (e.Is(Op::kDot)) return EmitDot(emitter, machine, e);
  if (e.Is(Op::kSelect)) return SelectInEachRegister(emitter, machine, e);
  if (e.Is(Op::kAdd) && IsFloat(e.type())) return EmitAccumulation(emitter, e);
  if (machine.architecture != Architecture::kX86) return nullptr;
  if (e.Is(Op::kBroadcast) && e.type() == DType::kBool &&
      machine.vector_bytes < 64) {
    // As a comparison, it combines with others without being packed.
    Builder& b = emitter.builder();
    return b.CreateIsNeg(Splat(
        b, b.CreateSExt(emitter.Emit(e.arg(0)), b.getInt32Ty()), e.lanes()));
  }
  if ((e.Is(Op::kMin) || e.Is(Op::kMax)) && IsFloat(e.type())) {
    return EmitX86MinMax(emitter, e);
  }
  return e.Is(Op::kCast) ? EmitX86Cast(emitter, machine, e) : nullptr;
}

}  // namespace kiln::cpu
