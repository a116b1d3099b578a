#ifndef KILN_TARGETS_CUDA_SM90_MEANINGS_H_
#define KILN_TARGETS_CUDA_SM90_MEANINGS_H_

#include "ir/evaluator/instruction.h"

namespace kiln::cuda {

// What sm90_instructions.h means, as the hardware decodes it. It shares no code
// with the passes that build descriptors and tensor maps, so that it checks
// them.
InstructionSet Sm90Instructions();

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_SM90_MEANINGS_H_
