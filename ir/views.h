#ifndef KILN_IR_VIEWS_H_
#define KILN_IR_VIEWS_H_

#include <vector>

#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"

namespace kiln {

// The read of the source that is the element of `view` at `indices`.
Expr ReadThrough(const ViewNode& view, const std::vector<Expr>& indices);

// A map that copies the elements of `view` into a tensor of its name.
Stage AsStage(const ViewNode& view);

}  // namespace kiln

#endif  // KILN_IR_VIEWS_H_
