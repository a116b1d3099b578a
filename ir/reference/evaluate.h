#ifndef KILN_IR_REFERENCE_EVALUATE_H_
#define KILN_IR_REFERENCE_EVALUATE_H_

// What stages, tasks and functions mean, computed directly from their
// definitions with libm. Each operation is rounded to its type, but combiners
// work in f64 and a sum does not round the products that it adds.
//
// `sizes` pairs every run-time size in use with an Index constant. A bad index
// in the data gives kOutOfRange, which nothing else does, unless it is on the
// side of a select that is not taken.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {

// The extents of `tensor`. A size that `sizes` lacks is at its bound.
std::vector<int64_t> ShapeAt(const Tensor& tensor,
                             const Substitution& sizes = {});

// One array for each of the stage's results. `tensors` holds at least what it
// reads.
absl::StatusOr<std::vector<Array>> EvaluateStage(
    const Stage& stage, const std::map<std::string, Array>& tensors,
    const Substitution& sizes = {});

// Likewise for any node. A symbolic op, or an extern with no body, gives
// kUnimplemented.
absl::StatusOr<std::vector<Array>> EvaluateNode(
    const Node& node, const std::map<std::string, Array>& tensors,
    const Substitution& sizes = {});

// Gives the stage to evaluate in place of `stage`, whose operands are at hand.
using StageHook = std::function<Stage(
    const Stage& stage, const std::map<std::string, Array>& tensors)>;

// One array for each of the task's outputs. `inputs` has one for each of its
// inputs, where an empty one stands for that input's constant.
absl::StatusOr<std::vector<Array>> EvaluateTask(
    const Task& task, const std::vector<Array>& inputs,
    const Substitution& sizes = {}, const StageHook& hook = {});

// One array for each of the function's outputs, then the new value for each of
// its updates. `inputs` are left as they are, but a result may share their
// bytes.
absl::StatusOr<std::vector<Array>> EvaluateFunction(
    const Function& function, const std::vector<Array>& inputs,
    const Substitution& sizes = {}, const StageHook& hook = {});

}  // namespace kiln

#endif  // KILN_IR_REFERENCE_EVALUATE_H_
