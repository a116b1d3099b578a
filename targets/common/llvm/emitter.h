#ifndef KILN_TARGETS_COMMON_LLVM_EMITTER_H_
#define KILN_TARGETS_COMMON_LLVM_EMITTER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "llvm/IR/IRBuilder.h"

namespace kiln {

struct Lanes;

// What differs between targets, short of a hook.
struct EmitOptions {
  // Scalar indices are i32 where their bounds allow, as vectors always are.
  bool narrow_indices = false;
  bool has_fma = true;
  // The target converts between f32 and this type in hardware.
  bool converts_f16 = true;
  bool converts_bf16 = false;
  // A load with a scalar mask reads zeros from elsewhere instead of branching.
  bool select_addresses = false;
  // The target has a quick masked load of 32-bit and 64-bit lanes.
  bool masked_loads = false;
  // And quick masked loads and stores of every width.
  bool masked_stores = false;
  // Its stack is quick, and so are moves that are not aligned.
  bool is_cpu = false;
};

// Writes lowered loops into one LLVM function. A back end derives from it, and
// supplies the hooks that its programs need.
//
// One lane is an LLVM scalar and more are a vector. A bool is an i1, a half is
// its bits in an i16, and an index is an i64 or an i32.
class Emitter {
 public:
  // Starts the body of the empty `function`. The caller adds the return.
  Emitter(llvm::Function* function, EmitOptions options);
  virtual ~Emitter() = default;

  llvm::IRBuilder<>& builder() { return builder_; }
  llvm::Type* TypeOf(DType type, int lanes = 1);

  // Gives a kVar, kSize or kLocal its value, until the current branch or loop
  // body ends. An index may come in any integer type.
  void Bind(Expr name, llvm::Value* value);
  // The pointer may be in any address space. `alignment` is in bytes; accesses
  // state what follows from it and their index.
  void BindBuffer(const std::string& name, llvm::Value* pointer, int alignment);

  // Transcendental ops are expanded as targets/common/math does. An index comes
  // as an i64.
  llvm::Value* Emit(Expr e);
  // An index, as an integer or vector of `bits` bits; it must fit.
  llvm::Value* EmitIndex(Expr index, int bits);
  // A pointer to lane 0 of `access`, which need not be in range.
  llvm::Value* EmitAddress(const Access& access);
  void Emit(const Stmt& stmt);

  // Control flow, with the bodies' bindings scoped to them.
  void EmitIf(
      llvm::Value* condition, absl::FunctionRef<void()> if_true,
      absl::FunctionRef<void()> if_false = [] {});
  // The value of whichever side is taken; the other does not run.
  llvm::Value* EmitChoice(llvm::Value* condition,
                          absl::FunctionRef<llvm::Value*()> if_true,
                          absl::FunctionRef<llvm::Value*()> if_false);
  // Calls `body` to emit a turn for each value in [begin, end).
  void EmitLoop(llvm::Value* begin, llvm::Value* end,
                absl::FunctionRef<void(llvm::Value*)> body);
  // Memory on the function's stack.
  llvm::Value* EmitStackSlot(llvm::Type* type, int alignment);

 protected:
  // The target's own code for `e`, or null for the portable code. It sees every
  // node first, and must handle kCall; for a call with no result it may return
  // any value but null.
  virtual llvm::Value* EmitForTarget(Expr e) = 0;
  // A kFor that is not kSerial, a kAllocate that is not kRegister, a kBarrier
  // or a kPrefetch. It binds what the statement binds and emits the body.
  virtual void EmitForTarget(const StmtNode& stmt) = 0;
  // Records that a kCheckedIndex was out of range if the i1 `bad` is true.
  virtual void ReportBadIndex(llvm::Value* bad) = 0;

  // The names in scope, in the order that they were bound.
  std::vector<std::pair<Expr, llvm::Value*>> Bindings() const;
  llvm::Value* BufferPointer(const std::string& name) const;

 private:
  class Scope;

  struct BoundBuffer {
    llvm::Value* pointer = nullptr;
    int alignment = 1;
    int64_t registers = 0;  // the elements of a kRegister buffer
  };

  // Values already emitted, and their order so that a scope can drop its own.
  struct Memo {
    void Add(Expr e, llvm::Value* value);
    void Truncate(size_t size);

    absl::flat_hash_map<Expr, llvm::Value*> values;
    std::vector<Expr> order;
  };

  // As Emit, but an index comes in IndexBits.
  llvm::Value* ValueOf(Expr e);
  llvm::Value* EmitNode(Expr e);
  llvm::Value* EmitOperation(Expr e);
  llvm::Value* EmitMath(Expr e);
  llvm::Value* EmitSelect(Expr e);
  llvm::Value* EmitShuffle(Expr e);
  void EmitStatement(const StmtNode& stmt);
  void ForgetMemory();

  // In emit_access.cc.
  int IndexBits(Expr index) const;
  std::vector<Term> OutermostFirst(std::vector<Term> terms) const;
  llvm::Value* EmitIndexNode(Expr e);
  llvm::Value* EmitSum(const Linear& sum, int bits);
  llvm::Value* EmitCheckedIndex(Expr e);
  Lanes LanesOf(const Access& access);
  bool InRegisters(const Access& access) const;
  bool HasMaskedMoves(const Access& access) const;
  bool MovesUnderMask(const Access& access, bool loads) const;
  bool MovesLaneByLane(const Access& access, llvm::Value* on) const;
  llvm::Value* MoveEachLane(const Lanes& lanes, llvm::Value* on,
                            llvm::Value* value, bool loads);
  llvm::Value* EmitLoad(const Access& access);
  void EmitStore(const Access& access, Expr value);

  llvm::IRBuilder<> builder_;
  EmitOptions options_;
  absl::flat_hash_map<std::string, BoundBuffer> buffers_;
  Memo bindings_;
  Memo pure_;
  Memo loaded_;            // what reads memory, which any statement may change
  int64_t forgotten_ = 0;  // how often loaded_ was emptied
};

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_LLVM_EMITTER_H_
