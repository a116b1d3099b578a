#ifndef KILN_TARGETS_COMMON_RULES_BATCH_H_
#define KILN_TARGETS_COMMON_RULES_BATCH_H_

// What fusion and the rules both ask of work on a batch of small matrices.

#include <vector>

#include "ir/stage.h"

namespace kiln {

// Whether every position of the axes of `stage` takes the same steps: it is no
// scatter or sort, and no index or bound in it comes from data.
bool IsUniform(const Stage& stage);

// Whether `read` has the variables `batch` for its first indices, and in no
// other.
bool StartsWithBatch(Expr read, const std::vector<Expr>& batch);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_BATCH_H_
