#ifndef KILN_IR_REFERENCE_STAGES_H_
#define KILN_IR_REFERENCE_STAGES_H_

#include <vector>

#include "ir/graph.h"
#include "ir/stage.h"

namespace kiln::reference {

// The stages in `nodes` and in their bodies and tasks, producers first, with
// the names that the function uses for tensors. Views, carries and stacks
// appear as copies. Only what they read and compute is meaningful, not their
// shapes.
std::vector<Stage> AllStages(const std::vector<Node>& nodes);

}  // namespace kiln::reference

#endif  // KILN_IR_REFERENCE_STAGES_H_
