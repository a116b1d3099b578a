#ifndef KILN_TARGETS_CUDA_RULES_OPERANDS_H_
#define KILN_TARGETS_CUDA_RULES_OPERANDS_H_

// How a contraction's operands reach shared memory, one slice at a time.

#include <cstdint>
#include <string>
#include <vector>

#include "targets/cuda/rules/mapping.h"
#include "targets/cuda/rules/matrix_form.h"

namespace kiln::cuda {

struct OperandSlice {
  std::string tensor;
  bool is_staged = false;       // a map that is computed in place of a copy
  bool is_packed = false;       // a constant that is first put in `order`
  Lengths lengths = {};         // of each dimension
  std::vector<int> order = {};  // of the dimensions in shared memory
  int64_t vector = 1;
  Work work = {};  // of filling it once
};

// Gives each factor a map of its own, in every contraction that reads one
// tensor at two places. One slice would have to span both.
void SeparateFactors(ScheduleWriter& writer);

// The slices that `tile` reads of the operands that are not on the chip. Their
// order suits mma if `matrix`, and otherwise vectors along the columns.
std::vector<OperandSlice> SlicesOf(const Site& site, const MatrixForm& product,
                                   const Lengths& tile, bool matrix);

// Has all threads fill `slice` in each turn of `loop`, for `reader`. `quads` is
// as for SpreadLoops.
void WriteSlice(ScheduleWriter& writer, const OperandSlice& slice,
                const std::string& reader, const std::string& loop, int warps,
                bool quads = false);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_OPERANDS_H_
