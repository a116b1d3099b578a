#include "generator/quantize/contraction.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

Expr Wide(Expr e) { return Cast(DType::kI32, e); }

// The same differences from the zero point, with values of `type`.
Factor AsType(Builder& b, Factor factor, DType type) {
  if (factor.values.type == type) return factor;
  const auto flipped = [type](Expr e) {
    return Apply(Op::kXor, {Cast(type, e), IntConstant(type, 128)});
  };
  const Tensor& x = factor.values;
  return {b.Map("flip", x.shape,
                [&](const Indices& i) { return flipped(x.At(i)); }),
          factor.at, flipped(factor.zero_point)};
}

// Dot instructions take four neighbouring bytes.
constexpr int64_t kGroup = 4;

// The axis of `factor` that `var` alone runs along from end to end, if it moves
// no other.
std::optional<int> AxisOf(const Factor& factor, Expr var) {
  const auto uses = [var](Expr index) { return Uses(index, var); };
  const auto axis = absl::c_find(factor.at, var) - factor.at.begin();
  if (axis == std::ssize(factor.at) || absl::c_count_if(factor.at, uses) != 1 ||
      factor.values.shape[axis] != var.arg(0)) {
    return std::nullopt;
  }
  return axis;
}

// A convolution over three channels reads each pixel many times, and three
// bytes are slow to load. This gives both factors a fourth channel of zeros.
void FillGroups(Builder& b, std::vector<DomainAxis>& domain, Factor& x,
                Factor& y) {
  std::vector<DomainAxis*> channels;
  for (DomainAxis& axis : domain) {
    if (AxisOf(x, axis.var) && AxisOf(y, axis.var)) channels.push_back(&axis);
  }
  if (domain.size() == 1 || channels.size() != 1 ||
      channels[0]->extent != Index(kGroup - 1)) {
    return;
  }
  const Expr var = Var(channels[0]->var.name(), Index(kGroup));
  for (Factor* factor : {&x, &y}) {
    const Tensor source = factor->values;
    const int axis = *AxisOf(*factor, channels[0]->var);
    factor->at[axis] = var;
    factor->values =
        b.Map("grouped", With(source.shape, axis, Index(kGroup)),
              [&](const Indices& i) {
                return ReadOr(source, i, IntConstant(source.type, 0));
              });
  }
  *channels[0] = {var, Index(kGroup)};
}

// A stage of `value` over `axes`, summed over `domain` if that has any axis.
Tensor Sum(Builder& b, std::string_view op, const Indices& axes,
           const std::vector<DomainAxis>& domain, Expr value) {
  Stage stage = {.axes = axes, .domain = domain, .values = {value}};
  if (!domain.empty()) {
    stage.kind = StageKind::kReduce;
    stage.combiner = Combiner::Of(Op::kAdd, value.type());
  }
  return b.AddStage(op, std::move(stage))[0];
}

}  // namespace

Expr ZeroPointAt(const Builder& b, const Tensor& zero_points,
                 const Indices& i) {
  return b.LiteralOf(zero_points).value_or(BroadcastRead(zero_points, i));
}

Expr Hoisted(Builder& b, std::string_view op, Indices axes, Expr value,
             const std::vector<DomainAxis>& domain) {
  std::erase_if(axes, [&](Expr axis) { return !Uses(value, axis); });
  return Sum(b, op, axes, domain, value).At(axes);
}

Tensor CenteredProduct(Builder& b, const Stage& like, Factor x, Factor y,
                       bool gpu) {
  if (x.values.type == DType::kI8 && y.values.type == DType::kU8) {
    std::swap(x, y);
  }
  if (!gpu) {
    x = AsType(b, std::move(x), DType::kU8);
    y = AsType(b, std::move(y), DType::kI8);
  }
  const Expr y_value = Wide(y.values.At(y.at));
  std::vector<DomainAxis> domain = like.domain;
  FillGroups(b, domain, x, y);
  const Expr x_value = Wide(x.values.At(x.at));
  const Expr x_zero = Wide(x.zero_point);
  const Expr y_zero = Wide(y.zero_point);
  Tensor dot =
      Sum(b, "dot", like.axes, domain, x_value * Wide(y.values.At(y.at)));
  if (dot.MaxElements() == 0) return dot;

  // sum (x - p)(y - q) = sum xy - q sum x - p sum (y - q). Wrapping does no
  // harm: the result is right whenever it fits.
  Expr value = dot.At(like.axes);
  if (y_zero.AsInt() != 0) {
    value = value - y_zero * Hoisted(b, "sum", like.axes, x_value, domain);
  }
  if (x_zero.AsInt() != 0) {
    const Expr sum =
        Hoisted(b, "sum", like.axes, y_value - y_zero, like.domain);
    value = value - Hoisted(b, "offset", like.axes, x_zero * sum);
  }
  return value.Is(Op::kRead) ? dot : Sum(b, "centered", like.axes, {}, value);
}

}  // namespace kiln
