#ifndef KILN_GENERATOR_QUANTIZE_CONTRACTION_H_
#define KILN_GENERATOR_QUANTIZE_CONTRACTION_H_

#include <string_view>
#include <vector>

#include "generator/ops/builder.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// One side of a product, in the variables of a stage.
struct Factor {
  Tensor values;  // u8 or i8
  Indices at;
  Expr zero_point;  // of the same type; it uses no variable of the domain
};

// The zero point for element `i` of the tensor that `zero_points` belongs to; a
// constant if they are a literal.
Expr ZeroPointAt(const Builder& b, const Tensor& zero_points, const Indices& i);

// A read of a new stage that holds `value`, summed over `domain`, and has just
// those of `axes` that it depends on.
Expr Hoisted(Builder& b, std::string_view op, Indices axes, Expr value,
             const std::vector<DomainAxis>& domain = {});

// The i32 sum of (x - its zero point) * (y - its zero point), with the axes and
// the domain of `like`.
//
// The work is one sum of Cast(i32, u8) * Cast(i32, i8), which CPUs have
// instructions for; a `gpu` has them for any signs, so its types stay. Zero
// points come in through sums of one factor alone, each a stage of its own, so
// that those of constant weights fold away.
Tensor CenteredProduct(Builder& b, const Stage& like, Factor x, Factor y,
                       bool gpu);

}  // namespace kiln

#endif  // KILN_GENERATOR_QUANTIZE_CONTRACTION_H_
