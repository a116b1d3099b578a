#ifndef KILN_TARGETS_CPU_STACK_METER_H_
#define KILN_TARGETS_CPU_STACK_METER_H_

#include <cstdint>
#include <map>

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace kiln::cpu {

// Bounds the stack that calls into a module use, from the frames that LLVM lays
// out for its functions.
class StackMeter {
 public:
  // `module` has all its functions, is yet to be compiled, and outlives this.
  explicit StackMeter(llvm::Module& module);
  ~StackMeter();
  StackMeter(const StackMeter&) = delete;
  StackMeter& operator=(const StackMeter&) = delete;

  // Once the module is compiled: the most that a call of `entry` uses on one
  // thread, when at most `slots` threads share a loop. The frames of externs
  // and of a context's `parallel_for` are not in it.
  int64_t Bytes(const llvm::Function& entry, int slots) const;

 private:
  using Depths = std::map<const llvm::Function*, int64_t>;

  int64_t Depth(const llvm::Function& function, int slots, Depths& known) const;

  llvm::Module& module_;
  Depths frames_;
};

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_STACK_METER_H_
