#ifndef KILN_IR_LOWER_CONSTANTS_H_
#define KILN_IR_LOWER_CONSTANTS_H_

// The stages that run at build time, such as those that pack weights.

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/schedule/plan.h"

namespace kiln {

// The names of the stages at root that read constants and nothing else.
std::set<std::string> ConstantStages(const Plan& plan);

// The task's constant inputs and the results of those stages, each in the
// layout that the plan gives it, with zeros in any gaps.
absl::StatusOr<std::map<std::string, Array>> EvaluateConstants(
    const Plan& plan, const std::set<std::string>& stages);

// Whether `weights` is i8 and here to stay, and each of its aligned pairs times
// any two u8 values sums to something that fits an i16.
bool HasSafePairs(const Array& weights);

}  // namespace kiln

#endif  // KILN_IR_LOWER_CONSTANTS_H_
