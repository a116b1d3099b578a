#ifndef KILN_TARGETS_CUDA_RULES_CHAIN_WRITER_H_
#define KILN_TARGETS_CUDA_RULES_CHAIN_WRITER_H_

#include "targets/common/rules/writer.h"
#include "targets/cuda/rules/chain_shape.h"

namespace kiln::cuda {

// Writes the steps that make one launch of the chain.
void WriteChain(ScheduleWriter& writer, const ChainFacts& facts,
                const ChainShape& shape);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CHAIN_WRITER_H_
