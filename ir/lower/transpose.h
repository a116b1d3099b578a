#ifndef KILN_IR_LOWER_TRANSPOSE_H_
#define KILN_IR_LOWER_TRANSPOSE_H_

#include "ir/loops.h"

namespace kiln {

// Where statements side by side load or store neighbouring columns of a matrix,
// each as a strided vector, moves short rows instead and transposes them in
// registers.
Stmt TransposeInRegisters(const Stmt& stmt);

}  // namespace kiln

#endif  // KILN_IR_LOWER_TRANSPOSE_H_
