#ifndef KILN_IR_LOWER_EDGES_H_
#define KILN_IR_LOWER_EDGES_H_

#include "ir/loops.h"

namespace kiln {

// Separates full tiles from edge tiles, and the inside of a padded tensor from
// its border, so that the common case has constant extents and no guards. Loops
// are peeled where they can be, and branch otherwise. An edge tile gets
// constant extents too, whenever it has one shape or few.
Stmt SeparateEdges(const Stmt& stmt);

}  // namespace kiln

#endif  // KILN_IR_LOWER_EDGES_H_
