#ifndef KILN_GENERATOR_OPS_VIEW_H_
#define KILN_GENERATOR_OPS_VIEW_H_

// Views for other ops to use. They check nothing.

#include <vector>

#include "generator/ops/builder.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// `shape` has as many elements as `x`.
Tensor Reshaped(Builder& b, const Tensor& x, const Shape& shape);
// Axis d of the result is axis order[d] of `x`.
Tensor Permuted(Builder& b, const Tensor& x, const std::vector<int>& order);
// `count` positions along `axis`, from `first` on.
Tensor Sliced(Builder& b, const Tensor& x, int axis, Expr first, Expr count);
// One position along `axis`, without that axis.
Tensor Selected(Builder& b, const Tensor& x, int axis, Expr position);
Tensor Flipped(Builder& b, const Tensor& x, const std::vector<int>& axes);
// With an axis of size 1 at each of `axes`, which count in the result.
Tensor Unsqueezed(Builder& b, const Tensor& x, const std::vector<int>& axes);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_VIEW_H_
