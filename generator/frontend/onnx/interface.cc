#include "generator/frontend/onnx/interface.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/shapes.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "ir/verify.h"
#include "ir/visit.h"

namespace kiln {
namespace {

absl::Status OrderInputs(const std::vector<std::string>& first,
                         Function& function) {
  std::set<std::string> read;
  for (const Argument& output : function.outputs) {
    read.insert(output.tensor.name);
  }
  for (const Node& node : function.nodes) {
    for (const std::string& name : node.operands()) read.insert(name);
  }
  std::vector<Argument> rest = std::exchange(function.inputs, {});
  for (const std::string& name : first) {
    const auto input = std::ranges::find(rest, name, &Argument::name);
    if (input == rest.end()) {
      return Invalid("`", name, "` cannot be an input: it is named twice, or ",
                     "the graph has no such tensor of a known type and shape");
    }
    function.inputs.push_back(*input);
    rest.erase(input);
  }
  for (const Argument& input : rest) {
    if (read.contains(input.tensor.name)) function.inputs.push_back(input);
  }
  return absl::OkStatus();
}

void DropUnusedSizes(Function& function) {
  std::vector<Expr> extents;
  const auto add = [&](const Tensor& tensor) {
    extents.insert(extents.end(), tensor.shape.begin(), tensor.shape.end());
  };
  for (const Argument& input : function.inputs) add(input.tensor);
  for (const Node& node : function.nodes) {
    std::ranges::for_each(node.results(), add);
  }
  for (const Expr size : std::vector(function.sizes)) {
    if (std::ranges::any_of(extents, [&](Expr e) { return Uses(e, size); })) {
      continue;
    }
    // A formula may still use it as a number.
    Function without = function;
    std::erase(without.sizes, size);
    if (Verify(without).ok()) function = std::move(without);
  }
}

absl::Status Pair(const std::string& in, const std::string& out,
                  Function& function) {
  const auto input = std::ranges::find(function.inputs, in, &Argument::name);
  const auto output = std::ranges::find(function.outputs, out, &Argument::name);
  const int index = static_cast<int>(input - function.inputs.begin());
  if (output == function.outputs.end()) {
    return Invalid("the inout `", in, "` is paired with `", out,
                   "`, which is no output of the function or is paired twice");
  }
  if (input == function.inputs.end() ||
      std::ranges::count(function.updates, index, &Update::input) > 0) {
    return Invalid("the inout `", in, "` is no input, or is paired twice");
  }
  if (input->tensor.type != output->tensor.type ||
      input->tensor.shape != output->tensor.shape) {
    return Invalid("the inout `", in, "` is ", TypeString(input->tensor),
                   ", but `", out, "` is ", TypeString(output->tensor));
  }
  function.updates.push_back({index, output->tensor.name});
  function.outputs.erase(output);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Function> WithInterface(Function function,
                                       const OnnxInterface& interface) {
  if (!interface.name.empty()) function.name = interface.name;
  if (interface.cuts()) {
    ABSL_RETURN_IF_ERROR(OrderInputs(interface.inputs, function));
    DropUnusedSizes(function);
  }
  for (const auto& [in, out] : interface.inouts) {
    ABSL_RETURN_IF_ERROR(Pair(in, out, function));
  }
  std::ranges::sort(function.updates, {}, &Update::input);
  return function;
}

}  // namespace kiln
