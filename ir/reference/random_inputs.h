#ifndef KILN_IR_REFERENCE_RANDOM_INPUTS_H_
#define KILN_IR_REFERENCE_RANDOM_INPUTS_H_

// Inputs for checks and benchmarks, the same on every machine for one seed.

#include <cstdint>
#include <vector>

#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/graph.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// Floats lie in [-1, 1]. Integers take the values of an i8, or a u8 if they are
// unsigned.
Array RandomArray(DType type, std::vector<int64_t> shape, uint64_t seed = 1);

// One array for each input. Integers that serve as indices or as bounds are in
// range. The weights of a deep function are scaled by their fan-in. A task's
// constant inputs are their constants.
std::vector<Array> RandomInputs(const Function& function,
                                const Substitution& sizes = {},
                                uint64_t seed = 1);
std::vector<Array> RandomInputs(const Task& task,
                                const Substitution& sizes = {},
                                uint64_t seed = 1);

}  // namespace kiln

#endif  // KILN_IR_REFERENCE_RANDOM_INPUTS_H_
