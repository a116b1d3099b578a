#ifndef KILN_GENERATOR_RUN_WORK_H_
#define KILN_GENERATOR_RUN_WORK_H_

// How much one run of a task does. `sizes` are the function's, and those that
// it lacks are at their bounds.

#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// The points that the task's stages visit.
double CountPoints(const Task& task, const Substitution& sizes = {});

// Two for each point of a sum of products.
double CountFlops(const Task& task, const Substitution& sizes = {});

// The bytes of its inputs, weights and outputs. An input of which it reads only
// a part, such as a table of embeddings, counts for no more than its reads.
double CountBytes(const Task& task, const Substitution& sizes = {});

}  // namespace kiln

#endif  // KILN_GENERATOR_RUN_WORK_H_
