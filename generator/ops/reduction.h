#ifndef KILN_GENERATOR_OPS_REDUCTION_H_
#define KILN_GENERATOR_OPS_REDUCTION_H_

// Reductions for other ops to use. Each folds value(i), for positions i of
// `shape`, over `axes`, which its result lacks. Half types give f32.

#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

using ValueAt = absl::FunctionRef<Expr(const Indices& i)>;

Tensor ReduceOver(Builder& b, std::string_view op, const Shape& shape,
                  const std::vector<int>& axes, Op combine, ValueAt value);

// 1 over the number of positions on `axes`, as a float of `type`.
Expr InverseCount(const Shape& shape, const std::vector<int>& axes, DType type);

// The mean of floats.
Tensor MeanOver(Builder& b, std::string_view op, const Shape& shape,
                const std::vector<int>& axes, ValueAt value);

// The maximum of `x`, to subtract before taking exponentials. It may ignore a
// NaN, which spoils their sum anyway, and gradients treat it as a constant.
Tensor ShiftOver(Builder& b, const Tensor& x, const std::vector<int>& axes);

// Makes `stage`, which has its axes and domain, find the extreme of `value` and
// the least `position` that has it, or the greatest if `last`. NaN counts as an
// infinity in the extreme's direction.
Tensors ArgReduce(Builder& b, std::string_view op, Stage stage, Expr value,
                  Expr position, bool largest, bool last);

// A position that ArgReduce has `found`, as an i64; 0 if it had nothing to
// choose from.
Expr PositionOrZero(Expr found, bool last);
// Likewise for all of them. Unless `may_be_none`, it only converts.
Tensor ChosenPositions(Builder& b, const Tensor& found, bool may_be_none,
                       bool last);

// The i32 or i64 position of the first maximum along `axis`, which is not
// empty.
Tensor FirstMaximum(Builder& b, const Tensor& x, int axis);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_REDUCTION_H_
