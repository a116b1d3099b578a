#ifndef KILN_IR_LOWER_LIVE_H_
#define KILN_IR_LOWER_LIVE_H_

// Bounds that come from data, as in `sum[j < length[b]]`.

#include <map>
#include <string>
#include <vector>

#include "ir/loops.h"
#include "ir/schedule/plan.h"

namespace kiln {

// For a stage, by name: axes of which its readers need only a first part, each
// with the end of that part. An end uses the stage's other axes, and reads only
// inputs of the task.
using LiveParts = std::map<std::string, std::vector<DomainAxis>>;

// Carries each bound from a reduction to the stages that only it needs, so that
// they neither compute nor read what lies past it.
LiveParts FindLiveParts(const Plan& plan);

// Reads each bound in `body`, fresh from BuildLoops, once into a variable, as
// far out as it can be. Its edge can then be peeled like any other.
Stmt NameDataBounds(const Stmt& body);

}  // namespace kiln

#endif  // KILN_IR_LOWER_LIVE_H_
