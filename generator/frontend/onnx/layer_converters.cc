#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/builder.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/normalization.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Result = absl::StatusOr<Value>;
using List = std::vector<Value>;

// Before opset 13, a row was all the axes from `axis` on.
Converter Rowwise(std::string_view op) {
  return [op](OnnxNode& n) -> Result {
    if (n.version >= 13) return n.Forward(op, {n.inputs});
    ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
    ABSL_ASSIGN_OR_RETURN(const int64_t given, n.Get<int64_t>(n.Take("axis")));
    ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x.rank()));
    const Tensor rows = Reshaped(
        n.b, x, Join({Part(x.shape, 0, axis), {Product(Part(x.shape, axis))}}));
    ABSL_ASSIGN_OR_RETURN(const Value y, n.Call(op, {{rows}}));
    return Reshaped(n.b, *y.As<Tensor>(), x.shape);
  };
}

Result MaxPool(OnnxNode& n) {
  const Value order = n.Take("storage_order");
  ABSL_ASSIGN_OR_RETURN(Value y, n.Forward("max_pool", {n.inputs}));
  if (!n.Wants(1)) return y;
  ABSL_ASSIGN_OR_RETURN(
      const Value indices,
      n.Forward("max_pool_indices", {n.inputs, {{"storage_order", order}}}));
  return List{y, indices};
}

// Some exporters start `output_shape` with the batch and the channels.
Result ConvTranspose(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_RETURN_IF_ERROR(CheckRank(n.b, x, 3));
  Value shape = n.Take("output_shape");
  if (auto* sizes = std::get_if<List>(&shape);
      sizes != nullptr && std::ssize(*sizes) == x.rank()) {
    sizes->erase(sizes->begin(), sizes->begin() + 2);
  }
  n.Take("kernel_shape");
  return n.Forward("conv_transpose", {n.inputs, {{"output_shape", shape}}});
}

Result GlobalLpPool(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_RETURN_IF_ERROR(CheckRank(n.b, x, 3));
  return n.Forward("lp_pool", {{x, List(x.shape.begin() + 2, x.shape.end())}});
}

// In training, the batch's own statistics normalize it and update the running
// ones.
Result BatchNormalization(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const auto training,
                        n.Get<std::optional<bool>>(n.Take("training_mode")));
  ABSL_ASSIGN_OR_RETURN(const double momentum,
                        n.Get<double>(n.Take("momentum")));
  n.Take("spatial");
  List results = {Value()};
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  List axes = {IntegerValue(0)};
  for (int d = 2; d < x.rank(); ++d) axes.push_back(IntegerValue(d));
  for (int i = 3; training == true && i <= 4; ++i) {
    const Value running = n.inputs[i];
    ABSL_ASSIGN_OR_RETURN(
        n.inputs[i],
        n.Call(i == 3 ? "reduce_mean" : "reduce_var", {{x, axes}}));
    ABSL_ASSIGN_OR_RETURN(
        results.emplace_back(),
        ApplyElementwise(n.b, "running", {running, n.inputs[i]}, Takes::kFloats,
                         [&](const Operands& e) {
                           return e[0] * momentum + e[1] * (1 - momentum);
                         }));
  }
  ABSL_ASSIGN_OR_RETURN(results[0], n.Forward("batch_norm", {n.inputs}));
  return results;
}

// ONNX defines this as a function too, but by a formula that cancels.
Result LayerNorm(OnnxNode& n) {
  using Optional = std::optional<Tensor>;
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_ASSIGN_OR_RETURN(const Optional scale, n.Get<Optional>(n.Input(1)));
  ABSL_ASSIGN_OR_RETURN(const Optional bias, n.Get<Optional>(n.Input(2)));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, n.Get<int64_t>(n.Take("axis")));
  ABSL_ASSIGN_OR_RETURN(const double epsilon, n.Get<double>(n.Take("epsilon")));
  ABSL_ASSIGN_OR_RETURN(const int64_t code,
                        n.Get<int64_t>(n.Take("stash_type")));
  ABSL_ASSIGN_OR_RETURN(const DType stash, FromOnnxType(code));
  ABSL_ASSIGN_OR_RETURN(const Tensors y,
                        LayerNormalization(n.b, x, scale, bias, axis, epsilon));
  return List{y[0], CastTo(n.b, y[1], stash), CastTo(n.b, y[2], stash)};
}

// The result has the scale's type.
Result RmsNorm(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor scale, n.Get<Tensor>(n.Input(1)));
  ABSL_ASSIGN_OR_RETURN(const Value y, As("rms_norm", {"stash_type"})(n));
  return n.Call("cast", {{y, scale.type}});
}

Result Dropout(OnnxNode& n) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, n.Get<Tensor>(n.Input(0)));
  ABSL_ASSIGN_OR_RETURN(const auto training,
                        n.Get<std::optional<bool>>(n.Input(2)));
  if (training == true) {
    ABSL_ASSIGN_OR_RETURN(const auto ratio,
                          n.Get<std::optional<double>>(n.Input(1)));
    if (ratio != 0) return Unsupported("is random in training mode");
  }
  const DType mask = n.version < 10 ? x.type : DType::kBool;
  return List{x, n.b.Literal(IntConstant(mask, 1), x.shape)};
}

}  // namespace

Converters LayerConverters() {
  return {
      {"AveragePool", As("average_pool")},
      {"BatchNormalization", BatchNormalization},
      {"Col2Im", As("col2im")},
      {"Conv", As("conv", {"kernel_shape"})},
      {"ConvTranspose", ConvTranspose},
      {"Dropout", Dropout},
      {"GRU", As("gru", {"hidden_size"})},
      {"GlobalAveragePool", As("global_average_pool")},
      {"GlobalLpPool", GlobalLpPool},
      {"GlobalMaxPool", As("global_max_pool")},
      {"GroupNormalization", As("group_norm", {"stash_type"})},
      {"Hardmax", Rowwise("hardmax")},
      {"InstanceNormalization", As("instance_norm")},
      {"LRN", As("lrn")},
      {"LSTM", As("lstm", {"hidden_size"})},
      {"LayerNormalization", LayerNorm},
      {"LogSoftmax", Rowwise("log_softmax")},
      {"LpNormalization", As("lp_normalization")},
      {"LpPool", As("lp_pool")},
      {"MaxPool", MaxPool},
      {"MaxUnpool", As("max_unpool")},
      {"RMSNormalization", RmsNorm},
      {"RNN", As("rnn", {"hidden_size"})},
      {"Softmax", Rowwise("softmax")},
  };
}

}  // namespace kiln
