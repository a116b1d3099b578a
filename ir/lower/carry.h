#ifndef KILN_IR_LOWER_CARRY_H_
#define KILN_IR_LOWER_CARRY_H_

// Lowers the stages that go on from a total; see ir/schedule/carry.h.

#include <vector>

#include "absl/status/status.h"
#include "ir/lower/bounds.h"

namespace kiln {

// Refuses a schedule in which such a stage would not find the total so far.
absl::Status CheckCarries(const Plan& plan, const Bounds& bounds);

// The stage's `finish`, lowered, with a load for any value that it carries.
std::vector<Expr> LowerFinish(const Nest& nest, const StorageMap& storage);

}  // namespace kiln

#endif  // KILN_IR_LOWER_CARRY_H_
