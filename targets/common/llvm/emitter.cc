#include "targets/common/llvm/emitter.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/log/log.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/loops.h"
#include "llvm/IR/IRBuilder.h"
#include "targets/common/llvm/arithmetic.h"
#include "targets/common/llvm/lanes.h"
#include "targets/common/math/expand.h"

namespace kiln {
namespace {

using llvm::Value;

constexpr int kRegisterAlignment = 64;

// A block placed after the current one, so that the text reads in order.
llvm::BasicBlock* NextBlock(llvm::IRBuilder<>& b) {
  llvm::BasicBlock* current = b.GetInsertBlock();
  return llvm::BasicBlock::Create(b.getContext(), "", current->getParent(),
                                  current->getNextNode());
}

// kDot, on operands that are i32 already.
Value* AddProducts(llvm::IRBuilder<>& b, Value* sum, Value* x, Value* y) {
  Value* products = b.CreateMul(x, y);
  const int lanes = LaneCount(sum);
  int group = LaneCount(products) / lanes;
  // Targets have instructions that add adjacent pairs.
  for (; group % 2 == 0; group /= 2) {
    const int pairs = LaneCount(products) / 2;
    Value* even = SliceLanes(b, {&products, 1}, 0, pairs, 2);
    products = b.CreateAdd(even, SliceLanes(b, {&products, 1}, 1, pairs, 2));
  }
  for (int i = 0; i < group; ++i) {
    sum = b.CreateAdd(sum, SliceLanes(b, {&products, 1}, i, lanes, group));
  }
  return sum;
}

}  // namespace

// Drops, when it ends, the bindings and values that were made during it.
class Emitter::Scope {
 public:
  explicit Scope(Emitter& emitter)
      : emitter_(emitter),
        bindings_(emitter.bindings_.order.size()),
        pure_(emitter.pure_.order.size()),
        loaded_(emitter.loaded_.order.size()),
        forgotten_(emitter.forgotten_) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    emitter_.bindings_.Truncate(bindings_);
    emitter_.pure_.Truncate(pure_);
    emitter_.loaded_.Truncate(emitter_.forgotten_ == forgotten_ ? loaded_ : 0);
  }

 private:
  Emitter& emitter_;
  size_t bindings_;
  size_t pure_;
  size_t loaded_;
  int64_t forgotten_;
};

void Emitter::Memo::Add(Expr e, Value* value) {
  if (values.insert_or_assign(e, value).second) order.push_back(e);
}

void Emitter::Memo::Truncate(size_t size) {
  for (; order.size() > size; order.pop_back()) values.erase(order.back());
}

Emitter::Emitter(llvm::Function* function, EmitOptions options)
    : builder_(llvm::BasicBlock::Create(function->getContext(), "", function)),
      options_(options) {
  llvm::FastMathFlags flags;
  flags.setAllowContract();
  builder_.setFastMathFlags(flags);
}

llvm::Type* Emitter::TypeOf(DType type, int lanes) {
  switch (type) {
    case DType::kBool:
      return WithLanes(builder_.getInt1Ty(), lanes);
    case DType::kF32:
      return WithLanes(builder_.getFloatTy(), lanes);
    case DType::kF64:
      return WithLanes(builder_.getDoubleTy(), lanes);
    default:
      return WithLanes(builder_.getIntNTy(8 * ByteSize(type)), lanes);
  }
}

void Emitter::Bind(Expr name, Value* value) {
  if (name.type() == DType::kIndex) {
    value = builder_.CreateSExtOrTrunc(
        value, value->getType()->getWithNewBitWidth(IndexBits(name)));
  }
  bindings_.Add(name, value);
}

void Emitter::BindBuffer(const std::string& name, Value* pointer,
                         int alignment) {
  buffers_[name] = {.pointer = pointer, .alignment = alignment};
}

std::vector<std::pair<Expr, Value*>> Emitter::Bindings() const {
  std::vector<std::pair<Expr, Value*>> bindings;
  bindings.reserve(bindings_.order.size());
  for (const Expr name : bindings_.order) {
    bindings.emplace_back(name, bindings_.values.at(name));
  }
  return bindings;
}

Value* Emitter::BufferPointer(const std::string& name) const {
  const auto found = buffers_.find(name);
  CHECK(found != buffers_.end()) << "unknown buffer " << name;
  return found->second.pointer;
}

Value* Emitter::Emit(Expr e) {
  return e.type() == DType::kIndex ? EmitIndex(e, 64) : ValueOf(e);
}

Value* Emitter::EmitIndex(Expr index, int bits) {
  Value* value = ValueOf(index);
  return builder_.CreateSExtOrTrunc(value,
                                    value->getType()->getWithNewBitWidth(bits));
}

Value* Emitter::ValueOf(Expr e) {
  if (e.Is(Op::kVar) || e.Is(Op::kSize) || e.Is(Op::kLocal)) {
    const auto found = bindings_.values.find(e);
    CHECK(found != bindings_.values.end()) << "unbound name " << e.name();
    return found->second;
  }
  Memo& memo = e.node().reads_memory ? loaded_ : pure_;
  if (const auto found = memo.values.find(e); found != memo.values.end()) {
    return found->second;
  }
  Value* value = EmitForTarget(e);
  if (value == nullptr) value = EmitNode(e);
  memo.Add(e, value);
  return value;
}

Value* Emitter::EmitNode(Expr e) {
  if (e.type() == DType::kIndex) {
    if (Value* index = EmitIndexNode(e)) return index;
  }
  llvm::Type* type = TypeOf(e.type(), e.lanes());
  switch (e.op()) {
    case Op::kConstant:
      if (IsHalf(e.type()))
        return IntegerOf(type, HalfBits(e.type(), e.real()));
      return IsFloat(e.type()) ? llvm::ConstantFP::get(type, e.real())
                               : IntegerOf(type, e.integer());
    case Op::kLoad:
      return EmitLoad(AccessOf(e));
    case Op::kBroadcast:
      return Splat(builder_, ValueOf(e.arg(0)), e.lanes());
    case Op::kSelect:
      return EmitSelect(e);
    case Op::kShuffle:
      return EmitShuffle(e);
    case Op::kCast:
      return EmitCast(builder_, options_, ValueOf(e.arg(0)), e.arg(0).type(),
                      e.type(), type);
    case Op::kBitcast: {
      Value* value = Emit(e.arg(0));
      if (e.type() == DType::kBool) return builder_.CreateIsNotNull(value);
      return builder_.CreateZExtOrBitCast(value, type);
    }
    case Op::kDot: {
      Value* sum = Emit(e.arg(0));
      Value* x = Emit(Cast(DType::kI32, e.arg(1)));
      return AddProducts(builder_, sum, x, Emit(Cast(DType::kI32, e.arg(2))));
    }
    case Op::kRead:
    case Op::kCall:
      LOG(FATAL) << "this target cannot emit " << ToString(e);
    default:
      return IsTranscendental(e.op()) ? EmitMath(e) : EmitOperation(e);
  }
}

Value* Emitter::EmitOperation(Expr e) {
  const DType type = e.arg(0).type();
  CHECK(!IsHalf(type)) << "arithmetic on halves: " << ToString(e);
  int bits = e.type() == DType::kIndex ? IndexBits(e) : 0;
  if (type == DType::kIndex) {
    for (const Expr arg : e.args()) bits = std::max(bits, IndexBits(arg));
  }
  std::vector<Value*> operands;
  for (const Expr arg : e.args()) {
    operands.push_back(bits != 0 ? EmitIndex(arg, bits) : ValueOf(arg));
  }
  return EmitArithmetic(builder_, options_, e.op(), type, operands);
}

Value* Emitter::EmitMath(Expr e) {
  const Expansion expansion = ExpandMath(e, options_.has_fma);
  Value* usual = ValueOf(expansion.value);
  if (!expansion.rare) return usual;
  Value* rare = ValueOf(expansion.rare);
  return EmitChoice(
      AnyLane(builder_, rare),
      [&] {
        return builder_.CreateSelect(rare, ValueOf(expansion.rare_value),
                                     usual);
      },
      [&] { return usual; });
}

Value* Emitter::EmitSelect(Expr e) {
  const auto side = [&](Expr arg) {
    return e.type() == DType::kIndex ? EmitIndex(arg, IndexBits(e))
                                     : ValueOf(arg);
  };
  Value* condition = ValueOf(e.arg(0));
  Value* if_true = side(e.arg(1));
  return builder_.CreateSelect(condition, if_true, side(e.arg(2)));
}

Value* Emitter::EmitShuffle(Expr e) {
  std::vector<Value*> sources;
  for (const Expr arg : e.args()) {
    sources.push_back(e.type() == DType::kIndex ? EmitIndex(arg, IndexBits(e))
                                                : ValueOf(arg));
  }
  return ShuffleLanes(builder_, sources, e.integers());
}

void Emitter::ForgetMemory() {
  loaded_.Truncate(0);
  ++forgotten_;
}

void Emitter::Emit(const Stmt& stmt) {
  ForgetMemory();
  EmitStatement(*stmt);
  ForgetMemory();
}

void Emitter::EmitStatement(const StmtNode& stmt) {
  switch (stmt.kind) {
    case StmtKind::kBlock:
      for (const Stmt& inner : stmt.body) Emit(inner);
      return;
    case StmtKind::kFor: {
      if (stmt.loop != LoopKind::kSerial) break;
      Value* end = EmitIndex(
          stmt.value, std::max(IndexBits(stmt.value), IndexBits(stmt.var)));
      EmitLoop(IntegerOf(end->getType(), 0), end, [&](Value* turn) {
        Bind(stmt.var, turn);
        Emit(stmt.body[0]);
      });
      return;
    }
    case StmtKind::kLet: {
      Value* value = ValueOf(stmt.value);
      const Scope scope(*this);
      Bind(stmt.var, value);
      Emit(stmt.body[0]);
      return;
    }
    case StmtKind::kIf:
      EmitIf(
          ValueOf(stmt.value), [&] { Emit(stmt.body[0]); },
          [&] { Emit(stmt.body[1]); });
      return;
    case StmtKind::kStore:
      EmitStore(stmt.access, stmt.value);
      return;
    case StmtKind::kAllocate: {
      const Buffer& buffer = stmt.buffer;
      if (buffer.memory != Memory::kRegister) break;
      llvm::Type* element =
          TypeOf(buffer.type == DType::kBool ? DType::kU8 : buffer.type);
      buffers_[buffer.name] = {
          EmitStackSlot(llvm::ArrayType::get(element, buffer.elements),
                        kRegisterAlignment),
          kRegisterAlignment, buffer.elements};
      Emit(stmt.body[0]);
      return;
    }
    case StmtKind::kEvaluate:
      ValueOf(stmt.value);
      return;
    case StmtKind::kPrefetch:
    case StmtKind::kBarrier:
      break;
  }
  const Scope scope(*this);
  EmitForTarget(stmt);
}

void Emitter::EmitIf(Value* condition, absl::FunctionRef<void()> if_true,
                     absl::FunctionRef<void()> if_false) {
  llvm::BasicBlock* done = NextBlock(builder_);
  llvm::BasicBlock* no = NextBlock(builder_);
  llvm::BasicBlock* yes = NextBlock(builder_);
  builder_.CreateCondBr(condition, yes, no);
  for (const auto& [block, body] :
       {std::pair(yes, if_true), std::pair(no, if_false)}) {
    const Scope scope(*this);
    builder_.SetInsertPoint(block);
    body();
    // The body may have returned.
    if (builder_.GetInsertBlock()->getTerminator() == nullptr) {
      builder_.CreateBr(done);
    }
  }
  builder_.SetInsertPoint(done);
}

Value* Emitter::EmitChoice(Value* condition,
                           absl::FunctionRef<Value*()> if_true,
                           absl::FunctionRef<Value*()> if_false) {
  std::vector<std::pair<Value*, llvm::BasicBlock*>> sides;
  const auto add = [&](Value* value) {
    sides.emplace_back(value, builder_.GetInsertBlock());
  };
  EmitIf(condition, [&] { add(if_true()); }, [&] { add(if_false()); });
  llvm::PHINode* result = builder_.CreatePHI(sides[0].first->getType(), 2);
  for (const auto& [value, block] : sides) result->addIncoming(value, block);
  return result;
}

void Emitter::EmitLoop(Value* begin, Value* end,
                       absl::FunctionRef<void(Value*)> body) {
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  llvm::BasicBlock* done = NextBlock(builder_);
  llvm::BasicBlock* loop = NextBlock(builder_);
  builder_.CreateCondBr(builder_.CreateICmpSLT(begin, end), loop, done);
  builder_.SetInsertPoint(loop);
  llvm::PHINode* turn = builder_.CreatePHI(begin->getType(), 2);
  turn->addIncoming(begin, before);
  ForgetMemory();
  {
    const Scope scope(*this);
    body(turn);
  }
  Value* next = builder_.CreateNSWAdd(turn, IntegerOf(turn->getType(), 1));
  turn->addIncoming(next, builder_.GetInsertBlock());
  builder_.CreateCondBr(builder_.CreateICmpNE(next, end), loop, done);
  builder_.SetInsertPoint(done);
}

Value* Emitter::EmitStackSlot(llvm::Type* type, int alignment) {
  llvm::BasicBlock& entry =
      builder_.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* slot =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  slot->setAlignment(llvm::Align(alignment));
  return slot;
}

}  // namespace kiln
