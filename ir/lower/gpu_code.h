#ifndef KILN_IR_LOWER_GPU_CODE_H_
#define KILN_IR_LOWER_GPU_CODE_H_

// What reductions do differently on a GPU.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/loops.h"
#include "ir/lower/bounds.h"
#include "ir/lower/nest.h"
#include "ir/lower/storage.h"

namespace kiln {

// Whether a loop over the stage's domain is bound to threads.
bool FoldsAcrossThreads(const Nest& nest);

// The marks that have those threads combine their accumulators. `accumulators`
// is one tuple, of which there is a copy every `step` elements up to `end`.
Stmt CombineMarks(const Nest& nest, std::vector<Access> accumulators,
                  int64_t step, int64_t end);

// Whether the reduction's lowered `values` can be computed for whole tiles,
// past the edges of its axes, which keeps guards out of its inner loops. They
// can if they read only shared memory, which `lengths` is then raised to hold.
bool CanOverrun(const Stage& stage, const std::vector<Expr>& values,
                const StorageMap& storage,
                std::map<std::string, int64_t>& lengths);

// Drops the edges of each stage that can overrun them, and whose buffer has a
// place for every turn of its loops. What it computes there is never used.
Bounds FillWholeTiles(Bounds bounds, std::map<std::string, int64_t>& lengths);

}  // namespace kiln

#endif  // KILN_IR_LOWER_GPU_CODE_H_
