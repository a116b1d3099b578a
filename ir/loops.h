#ifndef KILN_IR_LOOPS_H_
#define KILN_IR_LOOPS_H_

// Lowered code: loops over flat buffers, with explicit vectors. No arithmetic
// in it has a half type; halves are only loaded, stored, moved and cast.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"

namespace kiln {

// Where a load or a store goes. Lane l is the element at index + l * stride.
// Only lanes below `active` whose mask is true touch memory; the others load as
// zero, and their addresses may be anything.
struct Access {
  std::string buffer;
  DType type = DType::kF32;
  int lanes = 1;
  Expr index;              // a scalar
  Expr stride = Index(1);  // a scalar
  Expr mask = Bool(true);  // a scalar, or one bool a lane
  int active = lanes;
};

Expr Load(const Access& access);
Access AccessOf(Expr load);

enum class Memory : uint8_t {
  kGlobal,    // an argument, or a temporary in the shared workspace
  kScratch,   // private to a thread: its slot of the workspace on a CPU
  kRegister,  // private to a thread, small, and mostly at constant indices
  kShared,    // shared by the threads of a GPU block
};

struct Buffer {
  std::string name;
  DType type = DType::kF32;
  int64_t elements = 0;  // with every run-time size at its bound
  Memory memory = Memory::kGlobal;

  int64_t bytes() const { return elements * ByteSize(type); }
};

enum class LoopKind : uint8_t {
  kSerial,
  // Turns are independent and may run on several threads. Never nested, and
  // never inside a kAllocate.
  kParallel,
  // Lowering expands these two, so no Kernel holds them.
  kUnrolled,
  kVectorized,
  // Bound to a GPU index. The extent of a thread loop is a constant.
  kBlockX,
  kBlockY,
  kBlockZ,
  kThreadX,
  kThreadY,
  kThreadZ,
};

constexpr bool IsBlock(LoopKind k) {
  return k >= LoopKind::kBlockX && k <= LoopKind::kBlockZ;
}
constexpr bool IsThread(LoopKind k) { return k >= LoopKind::kThreadX; }
// "parallel", "thread.x".
std::string_view Name(LoopKind kind);

enum class StmtKind : uint8_t {
  kBlock,     // each of `body`, in order
  kFor,       // body[0], for 0 <= var < value; `value` may be negative
  kLet,       // body[0], with var (a kVar or a kLocal) standing for `value`
  kIf,        // body[0] if the scalar `value`, else body[1]
  kStore,     // `value` to `access`
  kAllocate,  // body[0], with `buffer` alive and at first undefined
  kEvaluate,  // `value`, a kCall, for its effect
  kPrefetch,  // a hint that `access` will be read; it may be out of range
  kBarrier,   // waits for the threads of a GPU block, and orders their accesses
};

struct StmtNode;
using Stmt = std::shared_ptr<const StmtNode>;

// A variable is never bound again inside its own scope, but two statements side
// by side may bind the same one, or allocate the same buffer.
struct StmtNode {
  StmtKind kind = StmtKind::kBlock;
  Expr var = {};
  Expr value = {};
  LoopKind loop = LoopKind::kSerial;
  Access access = {};
  Buffer buffer = {};
  std::vector<Stmt> body = {};
};

// These simplify: blocks are flattened, and decided branches and empty loops
// go.
Stmt Block(std::vector<Stmt> body);
Stmt For(Expr var, Expr extent, LoopKind kind, Stmt body);
Stmt Let(Expr var, Expr value, Stmt body);
Stmt If(Expr condition, Stmt if_true, Stmt if_false = Block({}));
Stmt Store(Access access, Expr value);
Stmt Allocate(Buffer buffer, Stmt body);
Stmt Evaluate(Expr call);
Stmt Prefetch(Access access);
Stmt Barrier();
bool IsEmpty(const Stmt& stmt);

// `stmt` with `change` applied to each statement directly inside it.
Stmt MapBody(const Stmt& stmt, absl::FunctionRef<Stmt(const Stmt&)> change);
// `stmt` with `change` applied to each of its expressions, at every depth.
Stmt MapExprs(const Stmt& stmt, absl::FunctionRef<Expr(Expr)> change);
// The expressions of this statement alone.
std::vector<Expr> ExprsOf(const StmtNode& stmt);
// Calls `visit` for `stmt` and everything inside it, outer statements first.
void Visit(const Stmt& stmt, absl::FunctionRef<void(const StmtNode&)> visit);

struct KernelArgument {
  // Named as the task names it, or as the step that made it does.
  Buffer buffer;
  enum class Role : uint8_t {
    kInput,
    kOutput,
    kConstant,   // `values` holds it, packed as the code expects
    kTemporary,  // the caller provides memory, which may be dirty
  } role = Role::kInput;
  Array values = {};
};

// A lowered task. No argument that it writes overlaps another. Constants and
// temporaries are 64-byte aligned, the rest only to their element.
struct Kernel {
  std::vector<KernelArgument> arguments;
  std::vector<Expr> sizes;  // the task's
  // A block. Each of its statements is a parallel region or a GPU launch, or
  // runs on the calling thread.
  Stmt body;
};

// Where each kScratch buffer lies in a thread's slot: bytes, 64-byte aligned.
// Buffers that are alive together do not overlap.
struct ScratchPlan {
  std::vector<std::pair<std::string, int64_t>> offsets;
  int64_t bytes = 0;
};
ScratchPlan PlanScratch(const Stmt& body, Memory memory = Memory::kScratch);

std::string ToString(const Stmt& stmt);
// Leaves out the constants' values, so kernels with equal text can share code.
std::string ToString(const Kernel& kernel);

}  // namespace kiln

#endif  // KILN_IR_LOOPS_H_
