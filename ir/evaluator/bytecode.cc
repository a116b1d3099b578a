#include "ir/evaluator/bytecode.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace kiln::evaluator {
namespace {

// What the assemblers of one kernel's routines share.
struct Context {
  const InstructionSet& instructions;
  Bytecode code = {};
  absl::Status status = {};
  ScratchPlan shared = {};  // of the launch being assembled
  absl::flat_hash_map<std::string, int> live_buffers = {};
};

class Assembler {
 public:
  explicit Assembler(Context& context, Assembler* outer = nullptr)
      : context_(context),
        outer_(outer),
        first_buffer_(std::ssize(context.code.buffers)) {}

  int Bind(Expr var) {
    const int slot = Fresh(var.lanes());
    Remember(var, slot);
    return slot;
  }

  void Statement(const Stmt& stmt) {
    const size_t temporaries = temporaries_.size();
    Dispatch(*stmt);
    loaded_.clear();
    for (; temporaries_.size() > temporaries; temporaries_.pop_back()) {
      free_[temporaries_.back().second].push_back(temporaries_.back().first);
    }
  }

  Routine Finish() { return std::move(routine_); }

 private:
  template <typename... Parts>
  void Fail(const Parts&... parts) {
    context_.status.Update(absl::InternalError(absl::StrCat(parts...)));
  }

  int Fresh(int64_t count) {
    return std::exchange(routine_.slots,
                         routine_.slots + static_cast<int>(count));
  }

  // Slots that are reused after this statement, which keeps unrolled code's
  // values in the cache.
  int Temporary(int lanes) {
    std::vector<int>& free = free_[lanes];
    if (free.empty()) free.push_back(Fresh(lanes));
    temporaries_.emplace_back(free.back(), lanes);
    free.pop_back();
    return temporaries_.back().first;
  }

  void Remember(Expr e, int slot) {
    if (!known_.emplace(e, slot).second) {
      Fail(ToString(e), " is bound again inside its own scope");
    }
    remembered_.push_back(e);
  }

  // Assembles `body`, and then forgets what only it computes.
  void Scope(const Stmt& body, Expr var = {}, int slot = 0) {
    const size_t remembered = remembered_.size();
    if (var) Remember(var, slot);
    loaded_.clear();
    Statement(body);
    for (; remembered_.size() > remembered; remembered_.pop_back()) {
      known_.erase(remembered_.back());
    }
  }

  int Emit(Command command) {
    routine_.commands.push_back(std::move(command));
    return Here() - 1;
  }
  int Here() const { return static_cast<int>(routine_.commands.size()); }

  int Value(Expr e) {
    for (const auto* values : {&known_, &loaded_, &fixed_}) {
      if (auto it = values->find(e); it != values->end()) return it->second;
    }
    switch (e.op()) {
      case Op::kConstant:
        return fixed_[e] = ConstantSlots(e);
      case Op::kVar:
      case Op::kSize:
      case Op::kLocal:
        return fixed_[e] = Capture(e);
      default:
        break;
    }
    Command command = CommandFor(e);
    command.expr = e;
    command.lanes = e.lanes();
    if (e.node().reads_memory) {
      loaded_[e] = command.result = Temporary(e.lanes());
    } else {
      Remember(e, command.result = Fresh(e.lanes()));
    }
    return routine_.commands[Emit(std::move(command))].result;
  }

  int ConstantSlots(Expr e) {
    const int slot = Fresh(e.lanes());
    for (int lane = 0; lane < e.lanes(); ++lane) {
      routine_.constants.emplace_back(
          slot + lane,
          IsFloat(e.type()) ? RealBits(e.type(), e.real()) : e.integer());
    }
    return slot;
  }

  int Capture(Expr e) {
    const int slot = Fresh(e.lanes());
    if (outer_ == nullptr) {
      Fail(ToString(e), " is not bound");
      return slot;
    }
    const int source = outer_->Value(e);
    for (int lane = 0; lane < e.lanes(); ++lane) {
      captures_.emplace_back(source + lane, slot + lane);
    }
    return slot;
  }

  std::vector<int> Values(const std::vector<Expr>& exprs) {
    std::vector<int> slots;
    slots.reserve(exprs.size());
    for (Expr e : exprs) slots.push_back(Value(e));
    return slots;
  }

  // The slot of each lane of `e`, repeating a scalar.
  std::vector<int> LaneSlots(Expr e, int lanes) {
    std::vector<int> slots(lanes, Value(e));
    for (int lane = 0; lane < e.lanes(); ++lane) slots[lane] += lane;
    return slots;
  }

  Command Shuffled(Expr e) {
    std::vector<int> sources;
    for (Expr arg : e.args()) {
      std::ranges::copy(LaneSlots(arg, arg.lanes()),
                        std::back_inserter(sources));
    }
    Command command{Opcode::kMove};
    for (int64_t lane : e.integers()) {
      command.operands.push_back(lane < 0 ? Value(Index(0)) : sources.at(lane));
    }
    return command;
  }

  const Instruction* InstructionFor(Expr call) {
    const auto it = context_.instructions.find(call.name());
    if (it != context_.instructions.end()) return &it->second;
    Fail("the instruction ", call.name(), " has no meaning for this target");
    return nullptr;
  }

  Command CommandFor(Expr e) {
    const auto plain = [&](Opcode opcode) {
      return Command{.opcode = opcode, .operands = Values(e.args())};
    };
    switch (e.op()) {
      case Op::kLoad:
        return LoadCommand(AccessOf(e));
      case Op::kBroadcast:
        return {.opcode = Opcode::kMove,
                .operands = LaneSlots(e.arg(0), e.lanes())};
      case Op::kShuffle:
        return Shuffled(e);
      case Op::kSum:
        return plain(Opcode::kSum);
      case Op::kRamp:
        return plain(Opcode::kRamp);
      case Op::kDot:
        return plain(Opcode::kDot);
      case Op::kCheckedIndex:
        return plain(Opcode::kCheckedIndex);
      case Op::kCall:
        return CallCommand(e);
      case Op::kRead:
        Fail("lowered code reads the tensor ", e.name());
        return {};
      default:
        return ApplyCommand(e);
    }
  }

  Command CallCommand(Expr e) {
    Command command{.opcode = Opcode::kCall, .instruction = InstructionFor(e)};
    if (command.instruction == nullptr) return command;
    for (const Expr operand : e.args()) {
      int& buffer = command.places.emplace_back(-1);
      if (!command.instruction->takes_places || !operand.Is(Op::kLoad) ||
          operand.lanes() > 1) {
        command.operands.push_back(Value(operand));
        continue;
      }
      const Access access = AccessOf(operand);
      buffer = FindBuffer(access).value_or(0);
      const std::optional<int> slot = FixedSlot(access, buffer);
      if (!slot && IsPrivate(context_.code.buffers[buffer].buffer.memory)) {
        Fail(e.name(), " needs a fixed register, not ", ToString(operand));
      }
      command.operands.push_back(slot ? *slot : Value(access.index));
    }
    return command;
  }

  Command ApplyCommand(Expr e) {
    Command command{.opcode = Opcode::kApply, .operation = OperationFor(e)};
    if (command.operation == nullptr) {
      Fail("lowered code applies ", Name(e.op()), " to ",
           Name(e.arg(0).type()));
    }
    for (Expr arg : e.args()) {
      command.operands.push_back(Value(Broadcast(arg, e.lanes())));
    }
    // Repeats an operand, so that every op can be treated as having three.
    command.operands.resize(3, command.operands.back());
    return command;
  }

  std::optional<int> FindBuffer(const Access& access) {
    const auto it = context_.live_buffers.find(access.buffer);
    if (it == context_.live_buffers.end()) {
      Fail("the buffer ", access.buffer, " is not allocated");
      return std::nullopt;
    }
    const Buffer& buffer = context_.code.buffers[it->second].buffer;
    if (buffer.type != access.type) {
      Fail(buffer.name, " holds ", Name(buffer.type), " but is accessed as ",
           Name(access.type));
    } else if (IsPrivate(buffer.memory) && it->second < first_buffer_) {
      Fail("threads use ", buffer.name, ", which is private to other code");
    } else if (buffer.memory == Memory::kShared && outer_ == nullptr) {
      Fail(buffer.name, " is shared, but is used outside thread loops");
    }
    return it->second;
  }

  // The slot that an access names, if it is to a known run of private memory.
  std::optional<int> FixedSlot(const Access& access, int buffer) const {
    const PlacedBuffer& placed = context_.code.buffers[buffer];
    const std::optional<int64_t> index = access.index.AsInt();
    if (!IsPrivate(placed.buffer.memory) || !index || *index < 0 ||
        *index + access.lanes > placed.buffer.elements ||
        access.active != access.lanes || access.mask != Bool(true) ||
        (access.lanes > 1 && access.stride != Index(1))) {
      return std::nullopt;
    }
    return placed.position + *index;
  }

  Command AccessCommand(Opcode opcode, const Access& access, int buffer) {
    return {.opcode = opcode,
            .lanes = access.lanes,
            .operands = Values({access.index, access.stride, access.mask}),
            .buffer = buffer,
            .active = access.active,
            .mask_step = access.mask.lanes() > 1 ? 1 : 0};
  }

  Command LoadCommand(const Access& access) {
    const std::optional<int> buffer = FindBuffer(access);
    if (!buffer) return {};
    const std::optional<int> slot = FixedSlot(access, *buffer);
    if (!slot) return AccessCommand(Opcode::kLoad, access, *buffer);
    Command command{Opcode::kMove};
    for (int lane = 0; lane < access.lanes; ++lane) {
      command.operands.push_back(*slot + lane);
    }
    return command;
  }

  void StoreStatement(const Access& access, Expr value) {
    const std::optional<int> buffer = FindBuffer(access);
    if (!buffer) return;
    if (value.type() != access.type ||
        (value.lanes() != access.lanes && value.lanes() != 1)) {
      return Fail("the value stored to ", access.buffer, " does not fit it");
    }
    const int source = Value(Broadcast(value, access.lanes));
    if (const std::optional<int> slot = FixedSlot(access, *buffer)) {
      Emit({Opcode::kKeep, *slot, access.lanes, {source}});
      return;
    }
    Command command = AccessCommand(Opcode::kStore, access, *buffer);
    command.operands.push_back(source);
    if (value.Is(Op::kCall)) {
      const Instruction* instruction = InstructionFor(value);
      command.asynchronous =
          instruction != nullptr && instruction->asynchronous;
    }
    Emit(std::move(command));
  }

  void AllocateStatement(const Buffer& buffer, const Stmt& body) {
    PlacedBuffer placed{buffer};
    if (IsPrivate(buffer.memory)) {
      placed.position = Fresh(buffer.elements);
    } else if (buffer.memory == Memory::kShared) {
      placed.position =
          std::ranges::find(context_.shared.offsets, buffer.name,
                            &std::pair<std::string, int64_t>::first)
              ->second;
    } else {
      return Fail("the global buffer ", buffer.name, " is not an argument");
    }
    const int index = static_cast<int>(context_.code.buffers.size());
    context_.code.buffers.push_back(std::move(placed));
    if (!context_.live_buffers.emplace(buffer.name, index).second) {
      return Fail(buffer.name, " is allocated again while it is alive");
    }
    Emit({.opcode = Opcode::kAllocate, .buffer = index});
    private_buffers_ += IsPrivate(buffer.memory) ? 1 : 0;
    Statement(body);
    private_buffers_ -= IsPrivate(buffer.memory) ? 1 : 0;
    context_.live_buffers.erase(buffer.name);
  }

  void IfStatement(const StmtNode& stmt) {
    const int branch =
        Emit({.opcode = Opcode::kIf, .operands = {Value(stmt.value)}});
    Scope(stmt.body[0]);
    const int otherwise = Emit({Opcode::kElse});
    if (stmt.body.size() > 1) Scope(stmt.body[1]);
    const int end = Emit({Opcode::kEndIf});
    routine_.commands[branch].target = otherwise;
    routine_.commands[otherwise].target = end;
  }

  void Loop(const StmtNode& loop) {
    if (loop.loop != LoopKind::kSerial) {
      context_.code.concurrent = true;
      if (loop.loop == LoopKind::kUnrolled ||
          loop.loop == LoopKind::kVectorized) {
        return Fail("the loop ", loop.var.name(), " was not expanded");
      }
      if (outer_ != nullptr || private_buffers_ > 0) {
        return Fail("the ", Name(loop.loop), " loop ", loop.var.name(),
                    " is inside per-thread code or a private buffer's scope");
      }
      if (IsThread(loop.loop)) return ThreadLoops(loop);
    }
    Command command{.opcode = Opcode::kEnterLoop,
                    .result = Fresh(1),
                    .operands = {Value(loop.value)},
                    .loop = loop.loop};
    Emit(command);
    command.opcode = Opcode::kTurn;
    const int turn = command.target = Emit(command);
    Scope(loop.body[0], loop.var, command.result);
    command.opcode = Opcode::kRepeat;
    Emit(command);
    routine_.commands[turn].target = Here();
  }

  void ThreadLoops(const StmtNode& outermost) {
    Assembler inner(context_, this);
    std::map<LoopKind, std::pair<int, int64_t>> indices;
    Stmt body;
    for (const StmtNode* loop = &outermost;
         loop->kind == StmtKind::kFor && IsThread(loop->loop);
         loop = body.get()) {
      const std::optional<int64_t> extent = loop->value.AsInt();
      if (!extent || indices.contains(loop->loop)) {
        return Fail("the thread loop ", loop->var.name(),
                    " repeats an index or has no constant extent");
      }
      indices[loop->loop] = {inner.Bind(loop->var), *extent};
      body = loop->body[0];
    }
    inner.Statement(body);
    BlockRoutine block{inner.Finish(), {}, std::move(inner.captures_)};
    for (const auto& [kind, index] : indices) {
      block.indices.push_back(index);
      block.threads *= static_cast<int>(index.second);
    }
    Emit({.opcode = Opcode::kThreads,
          .target = static_cast<int>(context_.code.blocks.size())});
    context_.code.blocks.push_back(std::move(block));
  }

  void Dispatch(const StmtNode& stmt) {
    switch (stmt.kind) {
      case StmtKind::kBlock:
        for (const Stmt& inner : stmt.body) Statement(inner);
        return;
      case StmtKind::kFor:
        return Loop(stmt);
      case StmtKind::kLet:
        return Scope(stmt.body[0], stmt.var, Value(stmt.value));
      case StmtKind::kIf:
        return IfStatement(stmt);
      case StmtKind::kStore:
        return StoreStatement(stmt.access, stmt.value);
      case StmtKind::kAllocate:
        return AllocateStatement(stmt.buffer, stmt.body[0]);
      case StmtKind::kEvaluate:
        Value(stmt.value);
        return;
      case StmtKind::kPrefetch:
        FindBuffer(stmt.access);
        return;
      case StmtKind::kBarrier:
        if (outer_ == nullptr) Fail("a barrier is outside the thread loops");
        Emit({Opcode::kBarrier});
        return;
    }
  }

  Context& context_;
  Assembler* const outer_;      // null in the main routine
  const int64_t first_buffer_;  // earlier ones were allocated outside
  int private_buffers_ = 0;     // that are alive
  Routine routine_;
  std::vector<std::pair<int, int>> captures_;

  // Where values are: for the whole routine, for the open scopes, and, since a
  // store may change them, for the current statement.
  absl::flat_hash_map<Expr, int> fixed_;
  absl::flat_hash_map<Expr, int> known_;
  absl::flat_hash_map<Expr, int> loaded_;
  std::vector<Expr> remembered_;

  std::vector<std::pair<int, int>> temporaries_;  // slot and lanes
  std::map<int, std::vector<int>> free_;          // by lanes
};

}  // namespace

absl::StatusOr<Bytecode> Assemble(const Kernel& kernel,
                                  const InstructionSet& instructions) {
  Context context{instructions};
  Bytecode& code = context.code;
  for (const KernelArgument& argument : kernel.arguments) {
    context.live_buffers[argument.buffer.name] =
        static_cast<int>(code.buffers.size());
    code.buffers.push_back({argument.buffer});
  }
  Assembler assembler(context);
  for (Expr size : kernel.sizes) code.sizes.push_back(assembler.Bind(size));
  const bool is_block = kernel.body->kind == StmtKind::kBlock;
  for (const Stmt& stmt :
       is_block ? kernel.body->body : std::vector{kernel.body}) {
    context.shared = PlanScratch(stmt, Memory::kShared);
    code.shared_bytes = std::max(code.shared_bytes, context.shared.bytes);
    assembler.Statement(stmt);
  }
  if (!context.status.ok()) return context.status;
  code.main = assembler.Finish();
  return std::move(code);
}

}  // namespace kiln::evaluator
