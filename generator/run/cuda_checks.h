#ifndef KILN_GENERATOR_RUN_CUDA_CHECKS_H_
#define KILN_GENERATOR_RUN_CUDA_CHECKS_H_

// What the tests of default CUDA schedules expect of a function.

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "targets/cuda/assembler.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// Those that $PTXAS and $FATBINARY name.
const Tools& TestTools();

// One processor is kept busy by few blocks, so small shapes get the tiles that
// large ones get on a real card.
Machine WithOneProcessor(std::string_view name);

// It matches the reference, in the evaluator or on this machine's GPU. Run-time
// sizes are tried at 70, 33 and 0.
void ExpectRight(const Function& function, const Machine& machine,
                 bool evaluate);

// It assembles with no spill, no stack frame and no C75xx message. Each of
// `words` is text that its PTX holds, `!text` that it lacks, or `launches=N`
// for the number of its distinct kernels.
void ExpectCode(const Function& function, const Machine& machine,
                const std::vector<std::string>& words);

}  // namespace kiln::cuda

#endif  // KILN_GENERATOR_RUN_CUDA_CHECKS_H_
