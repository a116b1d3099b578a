#include "ir/evaluator/interpreter.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/evaluator/slots.h"

namespace kiln::evaluator {
namespace {

// What all the warps of one run share.
struct Run {
  const Bytecode& code;
  WatchedMemory& memory;
  bool& bad_index;
  absl::Status status = {};
  std::unique_ptr<BlockWatcher> watcher = {};  // of the current block
};

// Up to 32 threads of a GPU block, or the one thread of the main routine. Each
// function that returns bool returns false once it has recorded a fault.
class Warp final : public Execution {
 public:
  Warp(Run& run, const Routine& routine, int first_thread, int width)
      : run_(run),
        routine_(routine),
        first_thread_(first_thread),
        all_(~Threads{0} >> (kWarpSize - width)),
        slots_(routine, width) {}

  Slots& slots() { return slots_; }

  void Restart() {
    next_ = 0;
    awaited_ = 0;
    active_ = all_;
    allocations_.assign(run_.code.buffers.size(), 0);
    started_.clear();
    committed_.clear();
  }

  // Runs until it must wait, or to the end. Sets `moved` if it gets anywhere.
  bool Resume(bool& moved) {
    suspended_ = false;
    while (awaited_ == 0 && next_ < routine_.commands.size()) {
      if (!Execute(routine_.commands[next_++])) return false;
      if (suspended_) {
        --next_;
        break;
      }
      moved = true;
    }
    return true;
  }

  Expr call() const override { return Current().expr; }
  int threads() const override { return slots_.width(); }
  LaneValue Operand(int operand, int thread, int lane) const override {
    return slots_.Get(Current().operands[operand] + lane, thread);
  }
  void SetResult(int thread, int lane, LaneValue value) override {
    slots_.Set(Current().result + lane, thread, value);
  }
  void CommitStores() override {
    committed_.push_back(std::exchange(started_, {}));
  }
  void WaitForStores(int pending) override {
    for (; std::ssize(committed_) > pending; committed_.pop_front()) {
      for (const auto& [touch, value] : committed_.front()) {
        if (!Write(touch, value)) return;
      }
    }
  }

  int first_thread() const override { return first_thread_; }
  uint32_t active() const override { return active_; }
  BlockWatcher& watcher() override { return *run_.watcher; }
  void Fault(std::string_view message) override {
    Fail(absl::StrCat(call().name(), " in warp ", first_thread_ / kWarpSize,
                      " ", message));
  }
  void Suspend() override { suspended_ = true; }
  void JoinBarrier(int threads) override { awaited_ = threads; }

  void SetOperand(int operand, int thread, LaneValue value) override {
    slots_.Set(Current().operands[operand], thread, value);
  }
  LaneValue Read(int operand, int thread, int64_t offset) override {
    const Touch touch = TouchAt(operand, thread, offset);
    LaneValue value;
    if (IsInside(touch, "read") && !run_.memory.Read(touch, value)) {
      Fail(touch, "read", run_.memory.fault());
    }
    return value;
  }
  void Write(int operand, int thread, int64_t offset,
             LaneValue value) override {
    const Touch touch = TouchAt(operand, thread, offset);
    if (IsInside(touch, "write")) Write(touch, value);
  }
  int64_t Address(int operand, int thread) const override {
    const Touch touch = TouchAt(operand, thread, 0);
    const PlacedBuffer& placed = run_.code.buffers[touch.buffer];
    return placed.position + touch.element * ByteSize(placed.buffer.type);
  }
  LaneValue Peek(int64_t address, DType type) override {
    LaneValue value;
    if (!run_.memory.Peek(address, type, value)) Fault(kOutsideShared);
    return value;
  }
  void Poke(int64_t address, DType type, LaneValue value) override {
    if (!run_.memory.Poke(address, type, value)) Fault(kOutsideShared);
  }

 private:
  static constexpr std::string_view kOutsideShared =
      "reaches outside shared memory";
  static constexpr int kWholeBlock = -1;

  using Stores = std::vector<std::pair<Touch, LaneValue>>;

  const Command& Current() const { return routine_.commands[next_ - 1]; }
  bool IsMain() const { return &routine_ == &run_.code.main; }

  bool Fail(const std::string& message) {
    run_.status.Update(absl::InternalError(message));
    return false;
  }
  bool Fail(const Touch& touch, std::string_view verb, std::string_view fault) {
    return Fail(absl::StrCat(
        "a ", verb, " of ", run_.code.buffers[touch.buffer].buffer.name, "[",
        touch.element, "]",
        IsMain() ? "" : absl::StrCat(" by thread ", touch.thread), " ", fault));
  }
  bool CheckDefined(int slot, Threads threads, std::string_view what) {
    return (slots_.Undefined(slot) & threads) == 0 ||
           Fail(absl::StrCat(what, " depends on undefined memory"));
  }

  bool Write(const Touch& touch, LaneValue value) {
    return run_.memory.Write(touch, value) ||
           Fail(touch, "write", run_.memory.fault());
  }

  Touch TouchAt(int operand, int thread, int64_t offset) const {
    const int buffer = Current().places[operand];
    return {buffer,
            slots_.Integer(Current().operands[operand], thread) + offset,
            first_thread_ + thread, allocations_[buffer]};
  }

  bool IsInside(const Touch& touch, std::string_view verb) {
    const int64_t elements = run_.memory.elements(touch.buffer);
    return (touch.element >= 0 && touch.element < elements) ||
           Fail(touch, verb,
                absl::StrCat("is outside its ", elements, " elements"));
  }

  // Calls `transfer(touch, thread, lane)` for each element that is touched.
  template <typename Transfer>
  bool ForEachTouch(const Command& command, Transfer transfer) {
    const int index = command.operands[0];
    const int stride = command.operands[1];
    const std::string_view verb =
        command.opcode == Opcode::kLoad ? "read" : "write";
    Touch touch{command.buffer, 0, 0, allocations_[command.buffer]};
    Threads enabled = 0;
    for (int lane = 0; lane < command.active; ++lane) {
      if (lane == 0 || command.mask_step != 0) {
        const int mask = command.operands[2] + lane;
        enabled = active_ & slots_.NonZero(mask);
        if (!CheckDefined(mask, active_, "a mask") ||
            !CheckDefined(index, enabled, "an address") ||
            !CheckDefined(stride, enabled, "an address")) {
          return false;
        }
      }
      for (Threads rest = enabled; rest != 0; rest &= rest - 1) {
        const int t = std::countr_zero(rest);
        touch.thread = first_thread_ + t;
        touch.element =
            slots_.Integer(index, t) + lane * slots_.Integer(stride, t);
        if (!IsInside(touch, verb) || !transfer(touch, t, lane)) return false;
      }
    }
    return true;
  }

  // The first slot of a private buffer; -1 for the others.
  int PrivateSlot(int buffer) const {
    const PlacedBuffer& placed = run_.code.buffers[buffer];
    return IsPrivate(placed.buffer.memory) ? static_cast<int>(placed.position)
                                           : -1;
  }

  bool Load(const Command& command) {
    const int first = PrivateSlot(command.buffer);
    slots_.Fill(command.result, command.lanes, {});
    return ForEachTouch(command, [&](const Touch& touch, int t, int lane) {
      LaneValue value;
      if (first >= 0) {
        value = slots_.Get(first + static_cast<int>(touch.element), t);
      } else if (!run_.memory.Read(touch, value)) {
        return Fail(touch, "read", run_.memory.fault());
      }
      slots_.Set(command.result + lane, t, value);
      return true;
    });
  }

  bool Store(const Command& command) {
    const int first = PrivateSlot(command.buffer);
    return ForEachTouch(command, [&](const Touch& touch, int t, int lane) {
      LaneValue value = slots_.Get(command.operands[3] + lane, t);
      if (first >= 0) {
        slots_.Set(first + static_cast<int>(touch.element), t, value);
        return true;
      }
      if (command.asynchronous) {
        started_.emplace_back(touch, value);
        value.defined = false;
      }
      return Write(touch, value);
    });
  }

  void Allocate(int buffer) {
    if (const int first = PrivateSlot(buffer); first >= 0) {
      slots_.Fill(first, run_.code.buffers[buffer].buffer.elements,
                  {.defined = false});
      return;
    }
    // Every warp counts alike, and no two buffers reach the same number.
    uint32_t& allocation = allocations_[buffer];
    allocation = (allocation == 0 ? buffer : allocation) + allocations_.size();
  }

  bool Call(const Command& command) {
    if (command.instruction->warp_wide && active_ != ~Threads{0}) {
      return Fail(absl::StrCat("only ", std::popcount(active_),
                               " threads of a warp reach ",
                               command.expr.name()));
    }
    command.instruction->run(*this);
    return run_.status.ok();
  }

  // Goes on with `threads`, or jumps if there are none.
  void Branch(const Command& command, Threads threads) {
    active_ = threads;
    if (threads == 0) next_ = command.target;
  }

  Threads Pop() {
    const Threads threads = saved_.back();
    saved_.pop_back();
    return threads;
  }

  bool If(const Command& command) {
    const int condition = command.operands[0];
    if (!CheckDefined(condition, active_, "a branch")) return false;
    const Threads taken = active_ & slots_.NonZero(condition);
    saved_.push_back(active_);
    saved_.push_back(active_ & ~taken);
    Branch(command, taken);
    return true;
  }

  bool EnterLoop(const Command& command) {
    saved_.push_back(active_);
    slots_.Fill(command.result, 1, {});
    if (command.loop != LoopKind::kSerial) run_.memory.EnterConcurrentLoop();
    return CheckDefined(command.operands[0], active_, "a loop's extent");
  }

  void Turn(const Command& command) {
    const int64_t turn = slots_.Integer(command.result, 0);
    Threads threads = 0;
    for (int t = 0; t < slots_.width(); ++t) {
      if (turn < slots_.Integer(command.operands[0], t)) threads |= 1U << t;
    }
    Branch(command, active_ & threads);
    const bool concurrent = command.loop != LoopKind::kSerial;
    if (active_ == 0) {
      active_ = Pop();
      if (concurrent) run_.memory.LeaveConcurrentLoop();
    } else if (concurrent) {
      run_.memory.BeginTurn();
    }
  }

  std::vector<Warp> MakeWarps(const BlockRoutine& block) {
    std::vector<Warp> warps;
    for (int first = 0; first < block.threads; first += kWarpSize) {
      const int width = std::min(kWarpSize, block.threads - first);
      Slots& slots =
          warps.emplace_back(run_, block.routine, first, width).slots();
      for (int t = 0; t < width; ++t) {
        uint64_t rest = first + t;
        for (const auto& [slot, extent] : block.indices) {
          slots.Set(slot, t, {rest % extent});
          rest /= extent;
        }
      }
    }
    return warps;
  }

  bool RunBlock(const BlockRoutine& block) {
    if (std::exchange(block_, &block) != &block) warps_ = MakeWarps(block);
    for (Warp& warp : warps_) {
      warp.Restart();
      for (const auto& [from, to] : block.captures) {
        warp.slots().Fill(to, 1, slots_.Get(from, 0));
      }
    }
    run_.watcher = MakeWatcher(block);
    run_.memory.EnterConcurrentLoop();
    run_.memory.BeginBlock(run_.watcher.get());
    uint32_t skippers = 0;
    for (bool moved = true; std::exchange(moved, false);) {
      for (Warp& warp : warps_) {
        if (!warp.Resume(moved)) return false;
      }
      if (const uint32_t met = PassBarrier(); met != 0) {
        moved = true;
        skippers |= ~met;
      }
    }
    run_.memory.LeaveConcurrentLoop();
    return CheckEnd(skippers);
  }

  std::unique_ptr<BlockWatcher> MakeWatcher(const BlockRoutine& block) const {
    for (const Command& command : block.routine.commands) {
      if (command.instruction != nullptr && command.instruction->watch) {
        return command.instruction->watch(static_cast<int>(warps_.size()),
                                          run_.code.shared_bytes);
      }
    }
    return nullptr;
  }

  // Lets the warps at one barrier go on, if all are there, and returns them.
  uint32_t PassBarrier() {
    const auto first = std::ranges::find_if(
        warps_, [](const Warp& warp) { return warp.awaited_ != 0; });
    if (first == warps_.end()) return 0;
    uint32_t met = 0;
    for (size_t i = 0; i < warps_.size(); ++i) {
      if (warps_[i].awaited_ != 0 && warps_[i].next_ == first->next_) {
        met |= 1U << i;
      }
    }
    if (std::popcount(met) != (first->awaited_ == kWholeBlock
                                   ? std::ssize(warps_)
                                   : first->awaited_ / kWarpSize)) {
      return 0;
    }
    for (size_t i = 0; i < warps_.size(); ++i) {
      if ((met >> i & 1) != 0) warps_[i].awaited_ = 0;
    }
    run_.memory.PassBarrier();
    if (run_.watcher) run_.watcher->PassBarrier(met);
    return met;
  }

  bool CheckEnd(uint32_t skippers) {
    for (const Warp& warp : warps_) {
      if (!warp.suspended_) continue;
      return Fail(absl::StrCat("deadlock: thread ", warp.first_thread_,
                               " waits forever at ",
                               warp.routine_.commands[warp.next_].expr.name()));
    }
    for (const Warp& warp : warps_) {
      if (warp.awaited_ == warps_[0].awaited_ &&
          warp.next_ == warps_[0].next_) {
        continue;
      }
      return Fail(absl::StrCat("deadlock: threads 0 and ", warp.first_thread_,
                               " do not reach the same barrier"));
    }
    if (!warps_.empty() && warps_[0].awaited_ != 0) {
      return Fail("deadlock: a barrier awaits the wrong number of threads");
    }
    if ((skippers & run_.memory.sharers()) != 0) {
      return Fail("a warp that shares memory with others skips their barrier");
    }
    const std::string_view fault = run_.watcher ? run_.watcher->EndBlock() : "";
    return fault.empty() || Fail(std::string(fault));
  }

  bool Execute(const Command& command) {
    switch (command.opcode) {
      case Opcode::kApply:
        slots_.Apply(command);
        break;
      case Opcode::kSum:
        slots_.Sum(command);
        break;
      case Opcode::kRamp:
        slots_.Ramp(command);
        break;
      case Opcode::kDot:
        slots_.Dot(command);
        break;
      case Opcode::kMove:
        slots_.Move(command);
        break;
      case Opcode::kKeep:
        slots_.Keep(command, active_);
        break;
      case Opcode::kCheckedIndex:
        run_.bad_index |= (slots_.CheckIndex(command) & active_) != 0;
        // It would decide the call's status.
        return CheckDefined(command.operands[0], active_, "a checked index");
      case Opcode::kCall:
        return Call(command);
      case Opcode::kLoad:
        return Load(command);
      case Opcode::kStore:
        return Store(command);
      case Opcode::kAllocate:
        Allocate(command.buffer);
        break;
      case Opcode::kIf:
        return If(command);
      case Opcode::kElse:
        Branch(command, Pop());
        break;
      case Opcode::kEndIf:
        active_ = Pop();
        break;
      case Opcode::kEnterLoop:
        return EnterLoop(command);
      case Opcode::kTurn:
        Turn(command);
        break;
      case Opcode::kRepeat:
        slots_.Fill(command.result, 1,
                    {slots_.Get(command.result, 0).bits + 1});
        next_ = command.target;
        break;
      case Opcode::kBarrier:
        awaited_ = kWholeBlock;
        return active_ == all_ ||
               Fail(absl::StrCat("a divergent barrier: thread ",
                                 first_thread_ + std::countr_one(active_),
                                 " does not reach it"));
      case Opcode::kThreads:
        return RunBlock(run_.code.blocks[command.target]);
    }
    return true;
  }

  Run& run_;
  const Routine& routine_;
  int first_thread_;
  Threads all_;
  Slots slots_;

  size_t next_ = 0;
  int awaited_ = 0;  // the threads of the barrier that it is at
  bool suspended_ = false;
  Threads active_ = 0;
  std::vector<Threads> saved_;         // for the enclosing branches and loops
  std::vector<uint32_t> allocations_;  // Touch::allocation, by buffer
  Stores started_;
  std::deque<Stores> committed_;

  // The main routine's last block, kept since the next is usually like it.
  const BlockRoutine* block_ = nullptr;
  std::vector<Warp> warps_;
};

}  // namespace

absl::Status Interpret(const Bytecode& code, std::span<const int64_t> sizes,
                       WatchedMemory& memory, bool& bad_index) {
  Run run{code, memory, bad_index};
  Warp main(run, code.main, 0, 1);
  for (size_t i = 0; i < sizes.size(); ++i) {
    main.slots().Fill(code.sizes[i], 1, {static_cast<uint64_t>(sizes[i])});
  }
  main.Restart();
  bool moved = false;
  main.Resume(moved);
  return run.status;
}

}  // namespace kiln::evaluator
