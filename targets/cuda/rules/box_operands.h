#ifndef KILN_TARGETS_CUDA_RULES_BOX_OPERANDS_H_
#define KILN_TARGETS_CUDA_RULES_BOX_OPERANDS_H_

// How TMA brings the operands of a product to shared memory. A `tile` has a
// length for each variable of the product.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/lower/tensor_box.h"
#include "ir/schedule/plan.h"
#include "targets/cuda/rules/mapping.h"

namespace kiln::cuda {

// The box of a copy that `factors` makes of `value`, which has a CopiedRead,
// with its axes in the `order` of these variables. nullopt unless TMA can load
// it, with zeros past the end of the variable `depth`.
std::optional<TensorBox> BoxOfFactor(const Plan& plan, const Structure& product,
                                     Expr value, const std::vector<int>& order,
                                     const Lengths& tile, int depth);

// Whether `box` has zeros where a tile overruns the variable `depth`.
bool EndsInZeros(const Plan& plan, const Structure& product,
                 const TensorBox& box, const Lengths& tile, int depth);

// The box of all that `read` touches in its tensor, if TMA can load it. If
// `is_pad`, that tensor is a map with a CopiedRead, which TMA computes.
std::optional<TensorBox> BoxOfPatch(const Plan& plan, const Structure& product,
                                    Expr read, const Lengths& tile,
                                    bool is_pad);

// The shared memory that one takes.
int64_t BytesOf(const TensorBox& box);

// Has TMA fill `copy` in each turn of `loop`.
void WriteBox(ScheduleWriter& writer, const std::string& copy,
              const std::string& loop);

// The shared memory that is left for rings, if `blocks` blocks share a
// processor and each has this many warps that store results.
int64_t RingRoom(const Machine& machine, int64_t blocks, int64_t warps);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_BOX_OPERANDS_H_
