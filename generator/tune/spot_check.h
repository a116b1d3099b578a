#ifndef KILN_GENERATOR_TUNE_SPOT_CHECK_H_
#define KILN_GENERATOR_TUNE_SPOT_CHECK_H_

#include <vector>

#include "absl/status/status.h"
#include "ir/array.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// CheckTask, but quick: of a large task it checks only the first few elements
// along each axis of each output. `sizes` gives all of the task's.
absl::Status SpotCheck(const Task& task, const std::vector<Array>& inputs,
                       const std::vector<Array>& actual,
                       const Substitution& sizes);

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_SPOT_CHECK_H_
