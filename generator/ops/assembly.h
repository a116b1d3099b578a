#ifndef KILN_GENERATOR_OPS_ASSEMBLY_H_
#define KILN_GENERATOR_OPS_ASSEMBLY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

absl::StatusOr<Tensor> Concatenate(Builder& b, const Tensors& parts,
                                   int64_t axis);

// x[i] where that is in range, and elsewhere `fill`.
Expr ReadOr(const Tensor& x, const Indices& i, Expr fill);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_ASSEMBLY_H_
