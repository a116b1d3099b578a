#ifndef KILN_IR_EVALUATOR_EVALUATOR_H_
#define KILN_IR_EVALUATOR_EVALUATOR_H_

// Runs lowered loops, for a CPU or a GPU, and watches them. These are Internal
// errors, which name the buffer, the element and the threads involved:
//   - an access outside a buffer;
//   - a result, an address or a branch that depends on undefined memory;
//   - a race between turns of a parallel loop, GPU blocks or GPU threads;
//   - a barrier or a warp-wide instruction that only some threads reach;
//   - warps that wait for each other forever.
// A bad index in the data is an OutOfRange error, returned once all has run.
//
// GPU code must be per-thread: a launch is its block loops, directly inside
// them its thread loops, and no other bound loop. Its kShared buffers lie where
// PlanScratch puts them, so those that share bytes can race with each other.

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/array.h"
#include "ir/evaluator/instruction.h"
#include "ir/loops.h"
#include "ir/program.h"

namespace kiln {

struct KernelRun {
  // Every input and output, by its argument's name; other names are ignored.
  // Each has just the elements that `sizes` give it. Outputs are overwritten,
  // and every element of them must end up defined.
  std::map<std::string, Array> arguments;
  // A value for each of Kernel::sizes.
  std::vector<int64_t> sizes = {};
  // The outputs that start with an input's values. The rest start undefined.
  std::set<std::string> in_place = {};
};

absl::Status EvaluateKernel(const Kernel& kernel, const KernelRun& run,
                            const InstructionSet& instructions = {});

struct ProgramRun {
  // As in the C call: inputs and inouts, then outputs.
  std::vector<Array> buffers;
  // How many of `buffers` start with values.
  int inputs = 0;
  // A value for each of Program::sizes.
  std::vector<int64_t> sizes = {};
  // By symbol. Calling one that is not here is an error.
  std::map<std::string, std::function<absl::Status(std::span<void* const>)>>
      externs = {};
};

absl::Status EvaluateProgram(const Program& program, const ProgramRun& run,
                             const InstructionSet& instructions = {});

}  // namespace kiln

#endif  // KILN_IR_EVALUATOR_EVALUATOR_H_
