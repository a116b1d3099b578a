// The part of Emitter that turns indices into addresses, loads and stores.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/visit.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "targets/common/llvm/arithmetic.h"
#include "targets/common/llvm/emitter.h"
#include "targets/common/llvm/lanes.h"

namespace kiln {
namespace {

using llvm::Value;

constexpr int64_t kMaxI32 = std::numeric_limits<int32_t>::max();
// A GPU's shared memory, which cannot start out as zeros.
constexpr unsigned kSharedSpace = 3;
constexpr int64_t kZeroBytes = 512;
constexpr int kLaneSlotAlignment = 16;

bool FitsI32(Interval range) {
  return range.min >= -kMaxI32 && range.max <= kMaxI32;
}

// Read-only zeros, for a load whose mask is false.
Value* Zeros(llvm::IRBuilder<>& b, unsigned space) {
  llvm::Module& module = *b.GetInsertBlock()->getModule();
  const std::string name = "kiln_zeros" + std::to_string(space);
  if (Value* zeros = module.getNamedGlobal(name)) return zeros;
  llvm::Type* type = llvm::ArrayType::get(b.getInt8Ty(), kZeroBytes);
  auto* zeros = new llvm::GlobalVariable(
      module, type, /*isConstant=*/true, llvm::GlobalValue::PrivateLinkage,
      llvm::Constant::getNullValue(type), name, nullptr,
      llvm::GlobalValue::NotThreadLocal, space);
  zeros->setAlignment(llvm::Align(64));
  return zeros;
}

bool FitsZeros(const Access& access) {
  const std::optional<int64_t> stride =
      access.active == 1 ? 1 : access.stride.AsInt();
  return stride && *stride >= 0 &&
         ((access.active - 1) * *stride + 1) * ByteSize(access.type) <=
             kZeroBytes;
}

Lanes Padded(Lanes lanes) {
  lanes.count =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes.count)));
  return lanes;
}

// Which lanes of Padded(lanes) are in use.
Value* ActiveLanes(llvm::IRBuilder<>& b, const Lanes& lanes) {
  Value* numbers = Iota(b.getInt32Ty(), Padded(lanes).count);
  return b.CreateICmpULT(numbers, IntegerOf(numbers->getType(), lanes.count));
}

}  // namespace

int Emitter::IndexBits(Expr index) const {
  const bool narrows = options_.narrow_indices || index.lanes() > 1;
  return narrows && FitsI32(index.bounds()) ? 32 : 64;
}

// In this order, each loop can hoist a prefix of the sum.
std::vector<Term> Emitter::OutermostFirst(std::vector<Term> terms) const {
  const auto depth = [&](const Term& term) {
    const std::vector<Expr>& names = bindings_.order;
    if (term.atom.node().reads_memory) return names.size() + 1;
    size_t inner = names.size();
    while (inner > 0 && (names[inner - 1].Is(Op::kLocal) ||
                         !Uses(term.atom, names[inner - 1]))) {
      --inner;
    }
    return inner;
  };
  std::ranges::stable_sort(terms, {}, depth);
  return terms;
}

Value* Emitter::EmitSum(const Linear& sum, int bits) {
  // A partial sum may wrap in 32 bits though the whole fits.
  double largest = std::abs(static_cast<double>(sum.constant));
  for (const Term& term : sum.terms) {
    const Interval range = term.atom.bounds();
    largest += std::abs(static_cast<double>(term.coefficient)) *
               std::max(-static_cast<double>(range.min),
                        static_cast<double>(range.max));
  }
  const bool exact = bits == 64 || largest <= static_cast<double>(kMaxI32);
  llvm::Type* type = builder_.getIntNTy(bits);
  Value* total = nullptr;
  const auto add = [&](Value* value) {
    total = total == nullptr
                ? value
                : builder_.CreateAdd(total, value, "", false, exact);
  };
  for (const Term& term : OutermostFirst(sum.terms)) {
    Value* atom = EmitIndex(term.atom, bits);
    add(term.coefficient == 1
            ? atom
            : builder_.CreateMul(atom, IntegerOf(type, term.coefficient), "",
                                 false, exact));
  }
  if (sum.constant != 0 || total == nullptr) add(IntegerOf(type, sum.constant));
  return total;
}

Value* Emitter::EmitCheckedIndex(Expr e) {
  const DType type = e.arg(0).type();
  const Expr limit = Broadcast(e.arg(1), e.lanes());
  const int bits = ByteSize(type) <= 4 ? IndexBits(limit) : 64;
  Value* extent = EmitIndex(limit, bits);
  Value* zero = IntegerOf(extent->getType(), 0);
  Value* index = builder_.CreateIntCast(ValueOf(Broadcast(e.arg(0), e.lanes())),
                                        extent->getType(), IsSigned(type));
  const auto wrap_and_check = [&] {
    Value* wrapped = index;
    if (IsSigned(type)) {
      wrapped = builder_.CreateAdd(
          index,
          builder_.CreateSelect(builder_.CreateIsNeg(index), extent, zero));
    }
    Value* bad = builder_.CreateICmpUGE(wrapped, extent);
    ReportBadIndex(AnyLane(builder_, bad));
    return builder_.CreateSelect(bad, zero, wrapped);
  };
  if (!options_.is_cpu || e.lanes() > 1) return wrap_and_check();
  // Behind a branch that is foreseen, the address does not wait for the check.
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  Value* checked = EmitChoice(
      builder_.CreateICmpULT(index, extent), [&] { return index; },
      wrap_and_check);
  before->getTerminator()->setMetadata(
      llvm::LLVMContext::MD_prof,
      llvm::MDBuilder(builder_.getContext()).createLikelyBranchWeights());
  return checked;
}

// Null for the ops whose code is that of any integer.
Value* Emitter::EmitIndexNode(Expr e) {
  const int bits = IndexBits(e);
  switch (e.op()) {
    case Op::kConstant:
      return IntegerOf(WithLanes(builder_.getIntNTy(bits), e.lanes()),
                       e.integer());
    case Op::kSum:
      return EmitSum(ToLinear(e), bits);
    case Op::kCheckedIndex:
      return EmitCheckedIndex(e);
    case Op::kBroadcast:
      return Splat(builder_, EmitIndex(e.arg(0), bits), e.lanes());
    case Op::kRamp: {
      Value* base = Splat(builder_, EmitIndex(e.arg(0), bits), e.lanes());
      Value* stride = Splat(builder_, EmitIndex(e.arg(1), bits), e.lanes());
      return builder_.CreateAdd(
          base, builder_.CreateMul(stride,
                                   Iota(builder_.getIntNTy(bits), e.lanes())));
    }
    case Op::kFloorDiv:
    case Op::kMod:
      break;
    default:
      return nullptr;
  }
  const bool quotient = e.Is(Op::kFloorDiv);
  const Interval dividend = e.arg(0).bounds();
  const Interval divisor = e.arg(1).bounds();
  if (divisor.min <= 0) return nullptr;
  const auto power = static_cast<uint64_t>(divisor.min);
  if (divisor.min == divisor.max && std::has_single_bit(power)) {
    Value* x =
        EmitIndex(e.arg(0), std::max(IndexBits(e.arg(0)), IndexBits(e.arg(1))));
    return quotient ? builder_.CreateAShr(x, std::countr_zero(power))
                    : builder_.CreateAnd(x, power - 1);
  }
  if (dividend.min < 0) return nullptr;
  const int width = FitsI32(dividend) && FitsI32(divisor) ? 32 : 64;
  Value* x = EmitIndex(e.arg(0), width);
  Value* y = EmitIndex(e.arg(1), width);
  return builder_.CreateZExtOrTrunc(
      quotient ? builder_.CreateUDiv(x, y) : builder_.CreateURem(x, y),
      x->getType()->getWithNewBitWidth(bits));
}

// No step is `inbounds`: a masked access may point anywhere, and a partial sum
// may leave the buffer even when the whole does not.
Value* Emitter::EmitAddress(const Access& access) {
  llvm::Type* element = builder_.getIntNTy(8 * ByteSize(access.type));
  Value* address = BufferPointer(access.buffer);
  const auto advance = [&](Value* elements) {
    address = builder_.CreateGEP(element, address, elements);
  };
  const Linear index = ToLinear(access.index);
  if (options_.narrow_indices && !index.terms.empty()) {
    const Linear varying = {.terms = index.terms};
    advance(EmitSum(varying, IndexBits(FromLinear(varying))));
  } else {
    for (const Term& term : OutermostFirst(index.terms)) {
      advance(EmitSum({.terms = {term}}, 64));
    }
  }
  // Last, so that it folds into the instruction.
  if (index.constant != 0) advance(builder_.getInt64(index.constant));
  return address;
}

Lanes Emitter::LanesOf(const Access& access) {
  Lanes lanes = {
      .address = EmitAddress(access),
      .element = TypeOf(access.type == DType::kBool ? DType::kU8 : access.type),
      .count = access.active,
      .stride = Emit(access.stride),
      .alignment = llvm::Align(buffers_.at(access.buffer).alignment),
      .may_overlap =
          options_.is_cpu && buffers_.at(access.buffer).registers == 0};
  const Linear index = ToLinear(access.index);
  auto multiples = static_cast<uint64_t>(index.constant);
  for (const Term& term : index.terms) {
    multiples |= static_cast<uint64_t>(term.coefficient);
  }
  lanes.alignment =
      llvm::commonAlignment(lanes.alignment, multiples * ByteSize(access.type));
  return lanes;
}

// Such an access may ignore its mask, and must if the buffer is to stay in
// registers.
bool Emitter::InRegisters(const Access& access) const {
  const std::optional<int64_t> first = access.index.AsInt();
  const std::optional<int64_t> stride = access.stride.AsInt();
  if (!first || !stride) return false;
  const int64_t last = *first + (access.active - 1) * *stride;
  return std::min(*first, last) >= 0 &&
         std::max(*first, last) < buffers_.at(access.buffer).registers;
}

bool Emitter::HasMaskedMoves(const Access& access) const {
  return access.stride == Index(1) &&
         (options_.masked_stores ||
          (options_.masked_loads && ByteSize(access.type) >= 4));
}

// Whether one masked move beats the several that a short vector would take.
bool Emitter::MovesUnderMask(const Access& access, bool loads) const {
  return HasMaskedMoves(access) && (loads || options_.masked_stores) &&
         std::popcount(static_cast<unsigned>(access.active % 8)) > 1 &&
         buffers_.at(access.buffer).registers == 0;
}

// LLVM would write a branch for each lane, which is long and slow to compile.
bool Emitter::MovesLaneByLane(const Access& access, Value* on) const {
  return options_.is_cpu && !llvm::isa<llvm::Constant>(on) &&
         access.active > 4 && !HasMaskedMoves(access);
}

// Moves the lanes that are `on` between memory and a copy of `value`, which it
// returns.
Value* Emitter::MoveEachLane(const Lanes& lanes, Value* on, Value* value,
                             bool loads) {
  llvm::IRBuilder<>& b = builder_;
  const auto in_memory = [&](Value* vector) {
    Value* slot = EmitStackSlot(vector->getType(), kLaneSlotAlignment);
    b.CreateAlignedStore(vector, slot, llvm::Align(kLaneSlotAlignment));
    return slot;
  };
  Value* flags =
      in_memory(b.CreateSExt(on, WithLanes(b.getInt8Ty(), lanes.count)));
  Value* copy = in_memory(value);
  EmitLoop(b.getInt64(0), b.getInt64(lanes.count), [&](Value* lane) {
    Value* flag =
        b.CreateLoad(b.getInt8Ty(), b.CreateGEP(b.getInt8Ty(), flags, lane));
    EmitIf(b.CreateIsNotNull(flag), [&] {
      Value* near = b.CreateGEP(lanes.element, copy, lane);
      Value* far = b.CreateGEP(lanes.element, lanes.address,
                               b.CreateMul(lane, lanes.stride));
      b.CreateStore(b.CreateLoad(lanes.element, loads ? far : near),
                    loads ? near : far);
    });
  });
  return b.CreateAlignedLoad(value->getType(), copy,
                             llvm::Align(kLaneSlotAlignment));
}

Value* Emitter::EmitLoad(const Access& access) {
  const Expr mask = access.mask;
  if (access.active <= 0 || mask == Bool(false)) {
    return llvm::Constant::getNullValue(TypeOf(access.type, access.lanes));
  }
  Lanes lanes = LanesOf(access);
  Value* zeros =
      llvm::Constant::getNullValue(WithLanes(lanes.element, lanes.count));
  Value* on = ValueOf(mask);
  if (mask.lanes() > 1) on = ResizeLanes(builder_, on, lanes.count);
  const auto whole = [&] {
    if (!MovesUnderMask(access, /*loads=*/true))
      return LoadLanes(builder_, lanes);
    return ResizeLanes(
        builder_,
        LoadLanes(builder_, Padded(lanes), ActiveLanes(builder_, lanes)),
        lanes.count);
  };
  const auto masked = [&] {
    if (LaneCount(on) == 1) return zeros;
    if (!MovesLaneByLane(access, on)) return LoadLanes(builder_, lanes, on);
    return MoveEachLane(lanes, on, zeros, /*loads=*/true);
  };

  const unsigned space = lanes.address->getType()->getPointerAddressSpace();
  Value* value = nullptr;
  if (mask == Bool(true)) {
    value = whole();
  } else if (InRegisters(access)) {
    value = builder_.CreateSelect(on, whole(), zeros);
  } else if (LaneCount(on) == 1 && options_.select_addresses &&
             FitsZeros(access) && space != kSharedSpace) {
    lanes.address =
        builder_.CreateSelect(on, lanes.address, Zeros(builder_, space));
    value = whole();
  } else if (LaneCount(on) > 1 && HasMaskedMoves(access)) {
    value = masked();
  } else {
    value = EmitChoice(AllLanes(builder_, on), whole, masked);
  }
  value = ResizeLanes(builder_, value, access.lanes);
  return access.type == DType::kBool ? builder_.CreateIsNotNull(value) : value;
}

void Emitter::EmitStore(const Access& access, Expr value) {
  const Expr mask = access.mask;
  if (access.active <= 0 || mask == Bool(false)) return;
  const auto stored = [&] {
    const Expr all = Broadcast(value, access.lanes);
    Value* lanes = ResizeLanes(builder_, Emit(all), access.active);
    return access.type == DType::kBool
               ? builder_.CreateZExt(lanes, TypeOf(DType::kU8, access.active))
               : lanes;
  };
  const auto store = [&] {
    Value* result = stored();
    const Lanes lanes = LanesOf(access);
    if (!MovesUnderMask(access, /*loads=*/false))
      return StoreLanes(builder_, lanes, result);
    StoreLanes(builder_, Padded(lanes),
               ResizeLanes(builder_, result, Padded(lanes).count),
               ActiveLanes(builder_, lanes));
  };
  if (mask == Bool(true)) return store();
  Value* on = ValueOf(mask);
  if (mask.lanes() > 1) on = ResizeLanes(builder_, on, access.active);
  if (LaneCount(on) == 1 && !InRegisters(access)) return EmitIf(on, store);

  Value* result = stored();
  const Lanes lanes = LanesOf(access);
  if (InRegisters(access)) {
    StoreLanes(builder_, lanes,
               builder_.CreateSelect(on, result, LoadLanes(builder_, lanes)));
    return;
  }
  if (options_.masked_stores && HasMaskedMoves(access)) {
    return StoreLanes(builder_, lanes, result, on);
  }
  // Masked stores are very slow on some CPUs, and most masks are all true.
  EmitIf(
      AllLanes(builder_, on), [&] { StoreLanes(builder_, lanes, result); },
      [&] {
        if (!MovesLaneByLane(access, on))
          return StoreLanes(builder_, lanes, result, on);
        MoveEachLane(lanes, on, result, /*loads=*/false);
      });
}

}  // namespace kiln
