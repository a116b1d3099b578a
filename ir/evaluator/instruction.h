#ifndef KILN_IR_EVALUATOR_INSTRUCTION_H_
#define KILN_IR_EVALUATOR_INSTRUCTION_H_

// How a target tells the evaluator what its kCall instructions mean.

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "ir/expr.h"

namespace kiln {

constexpr int kWarpSize = 32;

// One lane of one thread's value. An integer is extended to 64 bits; a float
// has its own type's bits, at the low end.
struct LaneValue {
  uint64_t bits = 0;
  bool defined = true;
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
};

struct Instruction {
  std::function<void(Execution&)> run;
  // All 32 threads of the warp must execute it together.
  bool warp_wide = false;
  // A store of its result only starts: the memory is undefined until the thread
  // has waited for it.
  bool asynchronous = false;
};

using InstructionSet = std::map<std::string, Instruction>;

}  // namespace kiln

#endif  // KILN_IR_EVALUATOR_INSTRUCTION_H_
