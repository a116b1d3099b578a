#ifndef KILN_IR_LOWER_GPU_EDGES_H_
#define KILN_IR_LOWER_GPU_EDGES_H_

#include "ir/loops.h"

namespace kiln {

// What SeparateEdges is for a GPU, where a guard is cheap but a vector that is
// cut short is not. A guard that holds for all of a vector or none of it stops
// depending on the lane, and a vector that an edge may cut gets a branch for
// when it is whole.
Stmt KeepVectorsWhole(const Stmt& stmt);

}  // namespace kiln

#endif  // KILN_IR_LOWER_GPU_EDGES_H_
