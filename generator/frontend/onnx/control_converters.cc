#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/frontend/onnx/converters.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/builder.h"
#include "generator/ops/op.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {
namespace {

using Result = absl::StatusOr<Value>;
using List = std::vector<Value>;

// A condition that is known picks its branch. Otherwise both are computed,
// which needs their results to have equal shapes.
Result If(OnnxNode& n) {
  const absl::StatusOr<bool> known = n.Get<bool>(n.Input(0));
  const auto branch = [&](bool taken) {
    return n.graphs.at(taken ? "then_branch" : "else_branch")({});
  };
  ABSL_ASSIGN_OR_RETURN(const Tensors first, branch(known.value_or(true)));
  List results(first.begin(), first.end());
  if (known.ok()) return results;
  ABSL_ASSIGN_OR_RETURN(const Tensors second, branch(false));
  ABSL_ASSIGN_OR_RETURN(const Value condition,
                        n.Call("reshape", {{n.Input(0), List()}}));
  if (first.size() != second.size()) {
    return Invalid("has branches with unequal numbers of outputs");
  }
  for (size_t r = 0; r < results.size(); ++r) {
    if (first[r].shape != second[r].shape) return known.status();
    ABSL_ASSIGN_OR_RETURN(results[r],
                          n.Call("where", {{condition, first[r], second[r]}}));
  }
  return results;
}

// Given its turn and the carried tensors, a body gives their next values and
// then the elements to stack.
using Body = absl::FunctionRef<absl::StatusOr<Tensors>(Expr, const Tensors&)>;

absl::Status CheckCarries(const Builder& b, const Tensors& carries,
                          const Tensors& results) {
  if (results.size() < carries.size()) {
    return Invalid("has a body with too few outputs");
  }
  for (size_t c = 0; c < carries.size(); ++c) {
    if (TypeString(results[c]) == TypeString(carries[c])) continue;
    return Unsupported("needs its state to stay ", TypeString(carries[c]),
                       ", but ", b.Describe(results[c]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Repeat(Builder& b, Expr turns, Tensors carries,
                               Body body) {
  ABSL_RETURN_IF_ERROR(CheckShape({turns}));
  const Expr turn = b.BeginLoop(turns);
  for (Tensor& carry : carries) carry = b.Carry(carry);
  const absl::StatusOr<Tensors> results = body(turn, carries);
  absl::Status status =
      results.ok() ? CheckCarries(b, carries, *results) : results.status();
  if (!status.ok()) {
    b.EndLoop(carries, {});
    return status;
  }
  const auto stacked = results->begin() + std::ssize(carries);
  return b.EndLoop({results->begin(), stacked}, {stacked, results->end()});
}

Result Loop(OnnxNode& n) {
  if (n.Input(0).IsNone()) return Unsupported("needs a trip count");
  ABSL_ASSIGN_OR_RETURN(const Expr turns, n.Get<Expr>(n.Input(0)));
  ABSL_ASSIGN_OR_RETURN(const auto enters,
                        n.Get<std::optional<bool>>(n.Input(1)));
  const auto first =
      n.inputs.begin() + std::min<int64_t>(std::ssize(n.inputs), 2);
  ABSL_ASSIGN_OR_RETURN(const Tensors initial,
                        n.Get<Tensors>(List(first, n.inputs.end())));
  const auto body = [&](Expr turn, Tensors inputs) -> absl::StatusOr<Tensors> {
    inputs.insert(inputs.begin(), {n.b.Literal(Cast(DType::kI64, turn)),
                                   n.b.Literal(Bool(true))});
    ABSL_ASSIGN_OR_RETURN(Tensors results, n.graphs.at("body")(inputs));
    // Without a condition as its input, a loop ignores its body's.
    if (results.empty() ||
        (enters && !n.Get<bool>(results[0]).value_or(false))) {
      return Unsupported("can end before its trip count");
    }
    results.erase(results.begin());
    return results;
  };
  ABSL_ASSIGN_OR_RETURN(
      const Tensors results,
      Repeat(n.b, enters == false ? Index(0) : Max(turns, 0), initial, body));
  return List(results.begin(), results.end());
}

// An attribute with a value, by default 0, for each of `count` tensors.
absl::StatusOr<Integers> PerTensor(OnnxNode& n, std::string_view name,
                                   size_t count) {
  ABSL_ASSIGN_OR_RETURN(const auto list,
                        n.Get<std::optional<Integers>>(n.Take(name)));
  if (list && list->size() != count) {
    return Invalid("needs ", count, " values for `", name, "`");
  }
  return list.value_or(Integers(count, 0));
}

// Moves each scanned tensor's time axis to the front, in the order of the
// turns, or for outputs does the reverse.
absl::StatusOr<Tensors> Orient(OnnxNode& n, Tensors tensors, bool outputs) {
  ABSL_ASSIGN_OR_RETURN(
      const Integers axes,
      PerTensor(n, outputs ? "scan_output_axes" : "scan_input_axes",
                tensors.size()));
  ABSL_ASSIGN_OR_RETURN(
      const Integers reversed,
      PerTensor(n, outputs ? "scan_output_directions" : "scan_input_directions",
                tensors.size()));
  for (size_t t = 0; t < tensors.size(); ++t) {
    Tensor& x = tensors[t];
    ABSL_ASSIGN_OR_RETURN(const int axis, ResolveAxis(axes[t], x.rank()));
    std::vector<int> order = AxisRange(0, x.rank());
    const int from = outputs ? 0 : axis;
    const int to = outputs ? axis : 0;
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    x = Permuted(n.b, reversed[t] != 0 ? Flipped(n.b, x, {from}) : x, order);
  }
  return tensors;
}

Result Scan(OnnxNode& n) {
  if (n.version < 9) return Unsupported("is supported from opset 9 on");
  ABSL_ASSIGN_OR_RETURN(const Tensors inputs, n.Get<Tensors>(n.inputs));
  ABSL_ASSIGN_OR_RETURN(const int64_t count,
                        n.Get<int64_t>(n.Take("num_scan_inputs")));
  const int64_t states = std::ssize(inputs) - count;
  if (count < 1 || states < 0) return Invalid("cannot scan ", count, " inputs");
  ABSL_ASSIGN_OR_RETURN(
      const Tensors scanned,
      Orient(n, {inputs.begin() + states, inputs.end()}, /*outputs=*/false));
  const Expr turns = scanned[0].shape[0];
  const auto body = [&](Expr turn,
                        Tensors operands) -> absl::StatusOr<Tensors> {
    for (const Tensor& x : scanned) {
      if (x.shape[0] != turns)
        return Invalid("scans inputs of unequal lengths");
      operands.push_back(Selected(n.b, x, 0, turn));
    }
    return n.graphs.at("body")(operands);
  };
  ABSL_ASSIGN_OR_RETURN(
      const Tensors results,
      Repeat(n.b, turns, {inputs.begin(), inputs.begin() + states}, body));
  ABSL_ASSIGN_OR_RETURN(
      const Tensors stacked,
      Orient(n, {results.begin() + states, results.end()}, /*outputs=*/true));
  List outputs(results.begin(), results.begin() + states);
  outputs.insert(outputs.end(), stacked.begin(), stacked.end());
  return outputs;
}

}  // namespace

Converters ControlConverters() {
  return {{"If", If}, {"Loop", Loop}, {"Scan", Scan}};
}

}  // namespace kiln
