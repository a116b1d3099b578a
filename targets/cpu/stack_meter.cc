#include "targets/cpu/stack_meter.h"

#include <algorithm>
#include <memory>

#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/Function.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

namespace kiln::cpu {
namespace {

// Nothing on the stack has a greater alignment.
constexpr int64_t kAlignment = 64;
// LLVM's size of a frame leaves out the return address, what is skipped to
// align its start, and what rounds it up after that.
constexpr int64_t kUncounted = 16 + 2 * kAlignment;
// Below the last frame: x86-64's red zone, or the frame of memcpy, memset or
// getauxval, which are leaves.
constexpr int64_t kLeafBytes = 256;

// LLVM tells a frame's size by warning that it is over a limit.
class FrameRecorder : public llvm::DiagnosticHandler {
 public:
  explicit FrameRecorder(std::map<const llvm::Function*, int64_t>& frames)
      : frames_(frames) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo& info) override {
    const auto* frame = llvm::dyn_cast<llvm::DiagnosticInfoStackSize>(&info);
    if (frame == nullptr) return false;
    frames_[&frame->getFunction()] =
        static_cast<int64_t>(frame->getStackSize());
    return true;
  }

 private:
  std::map<const llvm::Function*, int64_t>& frames_;
};

}  // namespace

StackMeter::StackMeter(llvm::Module& module) : module_(module) {
  module.getContext().setDiagnosticHandler(
      std::make_unique<FrameRecorder>(frames_));
  // Binding a symbol at its first call would run the dynamic linker on this
  // stack.
  module.setRtLibUseGOT();
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) {
      function.addFnAttr("warn-stack-size", "0");
    } else if (!function.isIntrinsic()) {
      function.addFnAttr(llvm::Attribute::NonLazyBind);
    }
  }
}

StackMeter::~StackMeter() {
  module_.getContext().setDiagnosticHandler(
      std::make_unique<llvm::DiagnosticHandler>());
}

int64_t StackMeter::Bytes(const llvm::Function& entry, int slots) const {
  Depths known;
  return Depth(entry, slots, known) + kLeafBytes;
}

int64_t StackMeter::Depth(const llvm::Function& function, int slots,
                          Depths& known) const {
  if (function.isDeclaration()) return 0;
  if (const auto it = known.find(&function); it != known.end()) {
    return it->second;
  }
  const auto frame = frames_.find(&function);
  int64_t own = kUncounted + (frame == frames_.end() ? 0 : frame->second);
  int64_t copies = 1;
  int64_t deepest = 0;
  for (const llvm::Instruction& instruction : llvm::instructions(function)) {
    // A parallel loop has a counter on a line of its own for each slot.
    if (const auto* array = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
        array != nullptr && !array->isStaticAlloca()) {
      own += (slots + 1) * kAlignment;
    }
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call == nullptr) continue;
    // Arguments may be pushed, and a function that is passed on is called from
    // inside the callee.
    int64_t depth = 8 * (int64_t{call->arg_size()} + 1);
    for (const llvm::Value* operand : call->operands()) {
      const auto* callee = llvm::dyn_cast<llvm::Function>(operand);
      if (callee == &function) {
        copies = 2;  // an entry starts again once it has probed the CPU
      } else if (callee != nullptr) {
        depth += Depth(*callee, slots, known);
      }
    }
    deepest = std::max(deepest, depth);
  }
  return known[&function] = copies * own + deepest;
}

}  // namespace kiln::cpu
