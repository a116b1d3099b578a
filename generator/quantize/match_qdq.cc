#include <cstdint>
#include <limits>
#include <optional>
#include <variant>

#include "absl/algorithm/container.h"
#include "generator/ops/builder.h"
#include "generator/ops/quantization.h"
#include "generator/ops/shapes.h"
#include "generator/quantize/contraction.h"
#include "generator/quantize/quantize.h"
#include "generator/quantize/replace.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/stage.h"
#include "ir/views.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr int64_t kMaxTerms = std::numeric_limits<int32_t>::max() / (255 * 255);
// Bounds the recursion through views and padding.
constexpr int kMaxDepth = 32;

// A float that equals (factor - its zero point) * scale.
struct Dequantized {
  Factor factor;
  Expr scale;

  bool ParametersUse(Expr var) const {
    return Uses(scale, var) || Uses(factor.zero_point, var);
  }
};

std::optional<Dequantized> Trace(Expr e, Replacement& r, int depth);

// A read at `at` of `map`, if that copies a dequantized tensor or pads one with
// zeros. The integers are then padded with their zero point.
std::optional<Dequantized> TraceMap(const Stage& map, const Indices& at,
                                    Replacement& r, int depth) {
  if (map.kind != StageKind::kMap || map.values.size() != 1)
    return std::nullopt;
  Expr value = map.values[0];
  Expr inside = Bool(true);
  while (value.Is(Op::kSelect) && !value.arg(0).node().reads_memory &&
         value.arg(2) == Constant(value.type(), 0)) {
    inside = And(inside, value.arg(0));
    value = value.arg(1);
  }
  const std::optional<Dequantized> inner = Trace(value, r, depth);
  if (!inner || absl::c_any_of(Collect(inside, Op::kVar), [&](Expr var) {
        return inner->ParametersUse(var);
      })) {
    return std::nullopt;
  }
  const auto& [values, indices, zero_point] = inner->factor;
  const Tensor padded = r.builder().AddStage(
      "pad", {.axes = map.axes,
              .values = {Select(inside, values.At(indices), zero_point)}})[0];
  const Substitution there = Zip(map.axes, at);
  return Dequantized{{padded, at, Substitute(zero_point, there)},
                     Substitute(inner->scale, there)};
}

std::optional<Dequantized> Trace(Expr e, Replacement& r, int depth) {
  if (e.Is(Op::kCast) && IsHalf(e.arg(0).type()) && IsFloat(e.type())) {
    e = e.arg(0);
  }
  if (!e.Is(Op::kRead) || depth == kMaxDepth) return std::nullopt;
  const Indices& at = e.args();
  const Node* node = r.Definition(e.name());
  if (node == nullptr ||
      absl::c_any_of(at, [](Expr i) { return i.node().reads_memory; })) {
    return std::nullopt;
  }
  if (const auto* view = std::get_if<ViewNode>(&node->op)) {
    return Trace(ReadThrough(*view, at), r, depth + 1);
  }
  if (const auto* map = std::get_if<Stage>(&node->op)) {
    return TraceMap(*map, at, r, depth + 1);
  }
  const auto* symbolic = std::get_if<SymbolicNode>(&node->op);
  if (symbolic == nullptr || symbolic->op != kDequantize ||
      ByteSize(symbolic->inputs[0].type) != 1) {
    return std::nullopt;
  }
  const Tensors& inputs = symbolic->inputs;
  return Dequantized{
      {r.Import(inputs[0]), at,
       ZeroPointAt(r.builder(), r.ImportZeroPoint(inputs[2]), at)},
      BroadcastRead(r.Import(inputs[1]), at)};
}

// Whether `stage` is an f32 sum of so few products that an i32 would hold it.
bool IsShortSumOfProducts(const Stage& stage) {
  if (stage.kind != StageKind::kReduce || stage.values.size() != 1 ||
      !stage.rule.empty() || !stage.values[0].Is(Op::kMul) ||
      stage.combiner != Combiner::Of(Op::kAdd, DType::kF32)) {
    return false;
  }
  Shape extents;
  for (const DomainAxis& axis : stage.domain) {
    if (axis.extent != axis.var.arg(0)) return false;
    extents.push_back(axis.extent);
  }
  return Bound(Product(extents)) <= kMaxTerms;
}

std::optional<Tensor> Match(const Node& node, Replacement& r, bool gpu) {
  const auto* stage = std::get_if<Stage>(&node.op);
  if (stage == nullptr || !IsShortSumOfProducts(*stage)) return std::nullopt;
  const std::optional<Dequantized> x = Trace(stage->values[0].arg(0), r, 0);
  const std::optional<Dequantized> y = Trace(stage->values[0].arg(1), r, 0);
  if (!x || !y || absl::c_any_of(VarsOf(stage->domain), [&](Expr var) {
        return x->ParametersUse(var) || y->ParametersUse(var);
      })) {
    return std::nullopt;
  }
  Builder& b = r.builder();
  const Tensor sum = CenteredProduct(b, *stage, x->factor, y->factor, gpu);
  const Expr scale =
      Hoisted(b, "scale", stage->axes,
              Cast(DType::kF32, x->scale) * Cast(DType::kF32, y->scale));
  return b.AddStage(
      "scaled",
      {.axes = stage->axes,
       .values = {Cast(DType::kF32, sum.At(stage->axes)) * scale}})[0];
}

}  // namespace

Function MatchQdq(const Function& function, bool gpu) {
  return ReplaceNodes(function, [&](const Node& node, Replacement& r) {
    return Match(node, r, gpu);
  });
}

}  // namespace kiln
