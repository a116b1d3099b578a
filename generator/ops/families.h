#ifndef KILN_GENERATOR_OPS_FAMILIES_H_
#define KILN_GENERATOR_OPS_FAMILIES_H_

// Each is defined in the file that is named like it, and listed in registry.cc.

#include <vector>

#include "generator/ops/op.h"

namespace kiln {

std::vector<OpDef> ArithmeticOps();
std::vector<OpDef> ActivationOps();
std::vector<OpDef> ViewOps();
std::vector<OpDef> AssemblyOps();
std::vector<OpDef> IndexingOps();
std::vector<OpDef> ReductionOps();
std::vector<OpDef> ProductOps();
std::vector<OpDef> LinearAlgebraOps();
std::vector<OpDef> ConvolutionOps();
std::vector<OpDef> PoolingOps();
std::vector<OpDef> ResamplingOps();
std::vector<OpDef> NormalizationOps();
std::vector<OpDef> RecurrentOps();
std::vector<OpDef> SignalOps();
std::vector<OpDef> QuantizationOps();

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_FAMILIES_H_
