#ifndef KILN_IR_EVALUATOR_SLOTS_H_
#define KILN_IR_EVALUATOR_SLOTS_H_

#include <cstdint>
#include <vector>

#include "ir/evaluator/bytecode.h"
#include "ir/evaluator/instruction.h"

namespace kiln::evaluator {

// A set of a warp's threads, one bit each.
using Threads = uint32_t;

// The values of one warp, and the commands that touch nothing else. Each value
// is marked if it depends on undefined memory.
class Slots {
 public:
  Slots(const Routine& routine, int width);

  int width() const { return width_; }
  LaneValue Get(int slot, int thread) const {
    return {row(slot)[thread], (undefined_[slot] >> thread & 1) == 0};
  }
  void Set(int slot, int thread, LaneValue value) {
    row(slot)[thread] = value.bits;
    undefined_[slot] &= ~(Threads{1} << thread);
    undefined_[slot] |= Threads{value.defined ? 0U : 1U} << thread;
  }
  void Fill(int slot, int64_t count, LaneValue value);
  int64_t Integer(int slot, int thread) const {
    return static_cast<int64_t>(row(slot)[thread]);
  }
  Threads Undefined(int slot) const { return undefined_[slot]; }
  Threads NonZero(int slot) const;

  void Apply(const Command& command);
  void Sum(const Command& command);
  void Ramp(const Command& command);
  void Dot(const Command& command);
  void Move(const Command& command);
  void Keep(const Command& command, Threads threads);
  // Returns the threads whose index was out of range.
  Threads CheckIndex(const Command& command);

 private:
  uint64_t* row(int slot) { return bits_.data() + int64_t{slot} * width_; }
  const uint64_t* row(int slot) const {
    return bits_.data() + int64_t{slot} * width_;
  }
  Threads UndefinedResults(Expr e, int a, int b, int c) const;

  int width_;
  std::vector<uint64_t> bits_;
  std::vector<Threads> undefined_;
};

}  // namespace kiln::evaluator

#endif  // KILN_IR_EVALUATOR_SLOTS_H_
