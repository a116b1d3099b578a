#ifndef KILN_IR_REFERENCE_COMPARE_H_
#define KILN_IR_REFERENCE_COMPARE_H_

// The one comparison that checking, tuning and tests use. A difference gives
// kDataLoss, with a count and the worst element.

#include <vector>

#include "absl/status/status.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/graph.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// 1e-4 for f32; 0 for integers and bools.
double Tolerance(DType type);

// Whether types and shapes are equal and, for each element,
//   |error| <= Tolerance(type) * (|expected| + the RMS of `expected`).
// A NaN or an infinity must be matched by the same.
absl::Status CompareArrays(const Array& expected, const Array& actual);

// Compares `actual` with what EvaluateFunction or EvaluateTask gives, and
// passes on their errors. Two things are allowed beyond CompareArrays: a result
// has the tolerance of the narrowest floating-point type that is computed, and
// a decision on a computed value (an arg-reduction, a comparison, rounding to
// an integer) may go either way at a near-tie. Where rounded values are summed
// again, a result may also stray in as many elements, and by as much, as such
// ties are seen to move it.
absl::Status CheckFunction(const Function& function,
                           const std::vector<Array>& inputs,
                           const std::vector<Array>& actual,
                           const Substitution& sizes = {});
absl::Status CheckTask(const Task& task, const std::vector<Array>& inputs,
                       const std::vector<Array>& actual,
                       const Substitution& sizes = {});

}  // namespace kiln

#endif  // KILN_IR_REFERENCE_COMPARE_H_
