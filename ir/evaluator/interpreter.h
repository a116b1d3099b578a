#ifndef KILN_IR_EVALUATOR_INTERPRETER_H_
#define KILN_IR_EVALUATOR_INTERPRETER_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "ir/evaluator/bytecode.h"
#include "ir/evaluator/memory.h"

namespace kiln::evaluator {

// Runs `code` until it ends or faults. The threads of a warp move together,
// under a mask, and each warp of a block runs alone until it has to wait.
// Sets `bad_index` if a kCheckedIndex fails.
absl::Status Interpret(const Bytecode& code, std::span<const int64_t> sizes,
                       WatchedMemory& memory, bool& bad_index);

}  // namespace kiln::evaluator

#endif  // KILN_IR_EVALUATOR_INTERPRETER_H_
