#include <cstdint>
#include <optional>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/builder.h"
#include "generator/ops/convolution.h"
#include "generator/ops/product.h"
#include "generator/ops/quantization.h"
#include "generator/ops/shapes.h"
#include "generator/ops/view.h"
#include "generator/ops/window.h"
#include "generator/quantize/contraction.h"
#include "generator/quantize/quantize.h"
#include "generator/quantize/replace.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"

namespace kiln {
namespace {

// The float type in which an elementwise node works.
DType WorkingType(const SymbolicNode& node) {
  const DType result = node.results[0].type;
  bool wide = result == DType::kF64 || result == DType::kI32;
  for (const Tensor& input : node.inputs) wide |= input.type == DType::kF64;
  return wide ? DType::kF64 : DType::kF32;
}

// x - zero_point, which is exact before it becomes a float.
Expr Centered(Expr x, Expr zero_point, DType type) {
  const bool fits = ByteSize(x.type()) < 4 || zero_point.AsInt() == 0;
  const DType wide = fits ? DType::kI32 : DType::kI64;
  return Cast(type, Cast(wide, x) - Cast(wide, zero_point));
}

// The cast saturates.
Expr Rounded(Expr x, Expr zero_point) {
  const Expr whole = Apply(Op::kRound, {x});
  return Cast(zero_point.type(), zero_point.AsInt() == 0
                                     ? whole
                                     : whole + Cast(x.type(), zero_point));
}

Tensor LegalizeElementwise(const SymbolicNode& node, Replacement& r) {
  Builder& b = r.builder();
  const Tensor& result = node.results[0];
  const DType type = WorkingType(node);
  return b.Map(node.op, result.shape, [&](const Indices& i) {
    const auto read = [&](int input) {
      return BroadcastRead(r.Import(node.inputs[input]), i);
    };
    const auto zero_point = [&](int input) {
      return ZeroPointAt(b, r.ImportZeroPoint(node.inputs[input]), i);
    };
    const Expr x = read(0);
    if (node.op == kRequantize) {
      const Expr centered = Centered(x, zero_point(1), type);
      const Expr ratio = Cast(type, read(2));
      return Rounded(centered * ratio, zero_point(3));
    }
    const Expr scale = read(1);
    const Expr zero = zero_point(2);
    if (node.op == kDequantize) {
      return Cast(result.type, Centered(x, zero, type) * Cast(type, scale));
    }
    Expr quotient = Cast(type, x) / Cast(type, scale);
    // ONNX divides in the scale's type.
    if (IsHalf(scale.type()))
      quotient = Cast(type, Cast(scale.type(), quotient));
    return Rounded(quotient, zero);
  });
}

// The product of the uncentered operands tells where each is read.
Tensor LegalizeContraction(const SymbolicNode& node, Replacement& r, bool gpu) {
  Builder& b = r.builder();
  const Tensor x = r.Import(node.inputs[0]);
  const Tensor y = r.Import(node.inputs[1]);
  const Tensor x_zero = r.ImportZeroPoint(node.inputs[2]);
  const Tensor y_zero = r.ImportZeroPoint(node.inputs[3]);
  Tensor product;
  if (node.op == kMatmulInteger) {
    product = WideMatmul(b, x, y).value();
  } else {
    const int64_t groups = node.attributes.at("group")[0];
    const SlidingWindow window =
        ConvolutionWindow(b, x, y, WindowOptionsOf(node.attributes), groups)
            .value();
    product =
        WideConvolution(b, x, y, window, groups, ZeroPointAt(b, x_zero, {}));
  }
  const Node* sum = b.Definition(product.name);
  if (const auto* view = std::get_if<ViewNode>(&sum->op)) {
    sum = b.Definition(view->source.name);
  }
  const Stage& stage = std::get<Stage>(sum->op);
  const auto factor = [&](int side, const Tensor& operand, const Tensor& zero) {
    const Expr read = stage.values[0].arg(side).arg(0);
    const Node* padded = b.Definition(read.name());
    return Factor{padded != nullptr ? padded->results()[0] : operand,
                  read.args(), ZeroPointAt(b, zero, read.args())};
  };
  return Reshaped(b,
                  CenteredProduct(b, stage, factor(0, x, x_zero),
                                  factor(1, y, y_zero), gpu),
                  product.shape);
}

}  // namespace

absl::StatusOr<Function> Legalize(const Function& function, bool gpu) {
  absl::Status status;
  Function legal = ReplaceNodes(
      function, [&](const Node& node, Replacement& r) -> std::optional<Tensor> {
        const auto* symbolic = std::get_if<SymbolicNode>(&node.op);
        if (symbolic == nullptr) return std::nullopt;
        const auto& op = symbolic->op;
        if (op == kQuantize || op == kDequantize || op == kRequantize) {
          return LegalizeElementwise(*symbolic, r);
        }
        if (op == kMatmulInteger || op == kConvInteger) {
          return LegalizeContraction(*symbolic, r, gpu);
        }
        status.Update(absl::InternalError(absl::StrCat(
            node.where, ": error: no rule legalizes the symbolic op `", op,
            "`")));
        return std::nullopt;
      });
  if (!status.ok()) return status;
  return legal;
}

}  // namespace kiln
