#ifndef KILN_IR_EVALUATOR_BYTECODE_H_
#define KILN_IR_EVALUATOR_BYTECODE_H_

// A kernel as a flat list of commands on numbered slots. A slot holds one lane
// of a value for each thread of a warp, and a vector takes consecutive slots.

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/evaluator/arithmetic.h"
#include "ir/evaluator/instruction.h"
#include "ir/loops.h"

namespace kiln::evaluator {

enum class Opcode : uint8_t {
  // These set `result` from `operands`, as `expr` says.
  kApply,
  kSum,
  kRamp,
  kDot,
  kCheckedIndex,
  kCall,
  kMove,  // one operand for each lane

  // The operands are the index, the stride, the mask and the stored value.
  kLoad,
  kStore,
  kKeep,  // copies the operand to `result`, in active threads only
  kAllocate,

  // Each of these goes to `target` if it leaves no thread active.
  kIf,
  kElse,
  kEndIf,
  kEnterLoop,  // `result` is the variable
  kTurn,       // the operand is the extent
  kRepeat,     // always goes to `target`, its kTurn

  kBarrier,
  kThreads,  // runs Bytecode::blocks[target]
};

struct Command {
  Opcode opcode;
  int result = 0;
  int lanes = 1;
  std::vector<int> operands = {};
  Expr expr = {};
  Operation operation = nullptr;
  const Instruction* instruction = nullptr;
  // For each operand of a kCall that is a place in shared or global memory, its
  // buffer. The operand is then the index.
  std::vector<int> places = {};
  int target = 0;
  LoopKind loop = LoopKind::kSerial;

  // Accesses and allocations.
  int buffer = 0;
  int active = 0;
  int mask_step = 0;  // 0 if one mask serves every lane
  bool asynchronous = false;
};

struct Routine {
  std::vector<Command> commands;
  int slots = 0;
  std::vector<std::pair<int, uint64_t>> constants;
};

// What each thread of a GPU block runs.
struct BlockRoutine {
  Routine routine;
  // The slots and extents of the thread indices x, y and z.
  std::vector<std::pair<int, int64_t>> indices;
  // Slots of the main routine, and the slots here that copy them.
  std::vector<std::pair<int, int>> captures;
  int threads = 1;
};

constexpr bool IsPrivate(Memory memory) {
  return memory == Memory::kRegister || memory == Memory::kScratch;
}

struct PlacedBuffer {
  Buffer buffer;
  // Private buffers: the first slot. Shared ones: the offset in bytes.
  int64_t position = 0;
};

struct Bytecode {
  Routine main;
  std::vector<int> sizes;  // slots
  std::vector<BlockRoutine> blocks;
  // The kernel's arguments, and then one for each kAllocate.
  std::vector<PlacedBuffer> buffers;
  int64_t shared_bytes = 0;
  bool concurrent = false;  // has a parallel or bound loop
};

// An Internal error if `kernel` breaks a promise of ir/loops.h. The result
// points into `instructions`.
absl::StatusOr<Bytecode> Assemble(const Kernel& kernel,
                                  const InstructionSet& instructions);

}  // namespace kiln::evaluator

#endif  // KILN_IR_EVALUATOR_BYTECODE_H_
