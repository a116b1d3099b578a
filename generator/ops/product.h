#ifndef KILN_GENERATOR_OPS_PRODUCT_H_
#define KILN_GENERATOR_OPS_PRODUCT_H_

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// x * y, each converted to its Accumulator type first. Those must be equal.
Expr WideProduct(Expr x, Expr y);

// NumPy's matmul as one reduction, left in the Accumulator type. It checks
// shapes but not types.
absl::StatusOr<Tensor> WideMatmul(Builder& b, const Tensor& x, const Tensor& y);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_PRODUCT_H_
