#ifndef KILN_IR_EVALUATOR_INSTRUCTION_H_
#define KILN_IR_EVALUATOR_INSTRUCTION_H_

// How a target tells the evaluator what its kCall instructions mean.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "ir/expr.h"

namespace kiln {

constexpr int kWarpSize = 32;

// One lane of one thread's value. An integer is extended to 64 bits; a float
// has its own type's bits, at the low end.
struct LaneValue {
  uint64_t bits = 0;
  bool defined = true;
};

// The state of units that work beside a block's threads, kept by their target.
// A function that returns text gives a fault, or nothing if all is well.
class BlockWatcher {
 public:
  virtual ~BlockWatcher() = default;

  // A thread's own access to shared memory. The fault completes a sentence
  // whose subject is the access.
  virtual std::string_view Touch(int thread, int64_t address, bool write) = 0;
  // These warps, one bit each, have met at a barrier.
  virtual void PassBarrier(uint32_t warps) = 0;
  virtual std::string_view EndBlock() = 0;
};

// One execution of a kCall by a warp, or by the single thread of a CPU.
class Execution {
 public:
  virtual ~Execution() = default;

  virtual Expr call() const = 0;
  virtual int threads() const = 0;
  virtual LaneValue Operand(int operand, int thread, int lane) const = 0;
  virtual void SetResult(int thread, int lane, LaneValue value) = 0;

  // Closes a group of the asynchronous stores that were started since the last.
  virtual void CommitStores() = 0;
  // Completes every closed group but the newest `pending`.
  virtual void WaitForStores(int pending) = 0;

  // The number in its block of the warp's thread 0.
  virtual int first_thread() const = 0;
  // The threads that execute it, one bit each.
  virtual uint32_t active() const = 0;
  // The block's, if an instruction of its code has Instruction::watch.
  virtual BlockWatcher& watcher() = 0;
  // Ends the run with an error. Later faults are ignored.
  virtual void Fault(std::string_view message) = 0;
  // Has the warp execute this again, once others have moved.
  virtual void Suspend() = 0;
  // Has it wait for the warps of `threads` threads in all to get here.
  virtual void JoinBarrier(int threads) = 0;

  // For operands that are places. A private one is read by Operand.
  virtual void SetOperand(int operand, int thread, LaneValue value) = 0;
  // Accesses by `thread` to the element that lies `offset` after its place.
  virtual LaneValue Read(int operand, int thread, int64_t offset) = 0;
  virtual void Write(int operand, int thread, int64_t offset,
                     LaneValue value) = 0;
  // Of a place in shared memory, in bytes.
  virtual int64_t Address(int operand, int thread) const = 0;
  // Accesses to shared memory by no thread, so they are checked only for range.
  virtual LaneValue Peek(int64_t address, DType type) = 0;
  virtual void Poke(int64_t address, DType type, LaneValue value) = 0;
};

struct Instruction {
  std::function<void(Execution&)> run;
  // All 32 threads of the warp must execute it together.
  bool warp_wide = false;
  // A store of its result only starts: the memory is undefined until the thread
  // has waited for it.
  bool asynchronous = false;
  // An operand that is a scalar load is not loaded, but stands for its place.
  bool takes_places = false;
  // Makes the state for a block with this many warps and bytes of shared
  // memory. All the instructions of one set must agree on it.
  std::unique_ptr<BlockWatcher> (*watch)(int warps, int64_t bytes) = nullptr;
};

using InstructionSet = std::map<std::string, Instruction>;

}  // namespace kiln

#endif  // KILN_IR_EVALUATOR_INSTRUCTION_H_
