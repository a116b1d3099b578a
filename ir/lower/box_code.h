#ifndef KILN_IR_LOWER_BOX_CODE_H_
#define KILN_IR_LOWER_BOX_CODE_H_

// The marks with which lowering tells a GPU target what TMA may move.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/loops.h"
#include "ir/lower/nest.h"
#include "ir/lower/storage.h"
#include "ir/schedule/plan.h"

namespace kiln {

// The loop of `stage` that has `tensorize(loop, tma)`, or null.
const PlannedLoop* BoxLoop(const PlannedStage& stage);

// Widens the window of such a stage to its PaddedLengths.
void PadWindow(const PlannedStage& stage, Window& window);

// The kBoxMark that stands for all the loops of such a stage, or an
// InvalidArgument error with the reason why TMA cannot fill it.
absl::StatusOr<Stmt> BoxCopy(const Nest& nest, const StorageMap& storage);

// Whether the stage's results should leave through ResultStore: it is stored
// whole from the registers of a warpgroup, or is an unrolled map of tiles on
// the chip, and its tiles overrun no edge but the tensor's own.
bool StoresWholeTiles(const Nest& nest, const StorageMap& storage);

// A store, with a kResultMark, if the position is inside the result. `value` is
// an expression of the stage, in which `totals` stand for lowered values.
Stmt ResultStore(const Nest& nest, const StorageMap& storage, Expr value,
                 const Substitution& totals);

}  // namespace kiln

#endif  // KILN_IR_LOWER_BOX_CODE_H_
