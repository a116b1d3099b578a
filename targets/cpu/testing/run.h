#ifndef KILN_TARGETS_CPU_TESTING_RUN_H_
#define KILN_TARGETS_CPU_TESTING_RUN_H_

// Compiles programs and runs them: natively for x86-64, and under qemu-user for
// AArch64.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/loops.h"
#include "ir/program.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {

// Those that this CPU runs, and the AArch64 ones if qemu is installed.
std::vector<const Machine*> TestableMachines();

// A program that calls `kernel` with the buffers of the C call, in order.
Program ProgramOf(Kernel kernel, int slots = 1);

// Returns the call's status, and leaves its results in `buffers`. Each buffer
// and the dirty workspace end at a page that traps. An emulated call gets no
// context.
absl::StatusOr<int> CompileAndRun(const Program& program,
                                  const Machine& machine,
                                  const std::vector<Array>& buffers,
                                  const std::vector<int64_t>& sizes = {},
                                  const kiln_context* context = nullptr);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_TESTING_RUN_H_
