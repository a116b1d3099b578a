#ifndef KILN_TARGETS_CUDA_MEANINGS_H_
#define KILN_TARGETS_CUDA_MEANINGS_H_

#include "ir/evaluator/instruction.h"

namespace kiln::cuda {

// What the evaluator needs to run CUDA kernels.
const InstructionSet& Instructions();

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_MEANINGS_H_
