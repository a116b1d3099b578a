#ifndef KILN_GENERATOR_GRADIENT_TRANSPOSE_H_
#define KILN_GENERATOR_GRADIENT_TRANSPOSE_H_

#include <string_view>
#include <vector>

#include "generator/gradient/derivative.h"
#include "generator/ops/builder.h"
#include "ir/expr.h"

namespace kiln::gradient {

// The total that `contribution` adds to the element at `axes`, which are
// variables that span the tensor it reads. Stages that this needs are added,
// and named after `op`.
//
// Quasi-affine indices are inverted, so the transpose of a contraction is a
// contraction. Any other index needs a scatter, unless the rest of the
// element's indices determine it.
Expr Transpose(Builder& builder, std::string_view op, Contribution contribution,
               const Indices& axes);

}  // namespace kiln::gradient

#endif  // KILN_GENERATOR_GRADIENT_TRANSPOSE_H_
