#include "ir/reference/evaluate.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/index.h"
#include "ir/views.h"

namespace kiln {
namespace {

using Tensors = std::map<std::string, Array>;
using Results = absl::StatusOr<std::vector<Array>>;

absl::Status CheckInput(const Tensor& tensor, const Array& array,
                        const Substitution& sizes) {
  if (array && array.type() == tensor.type &&
      array.shape() == ShapeAt(tensor, sizes)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "`", tensor.name, "` is ", TypeString(tensor), ", but its values are ",
      Name(array.type()), "[", absl::StrJoin(array.shape(), ", "), "]"));
}

absl::Status CheckCount(size_t expected, size_t given) {
  if (expected == given) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("expected ", expected, " inputs, but got ", given));
}

class NodeEvaluator {
 public:
  NodeEvaluator(const Tensors& tensors, const Substitution& sizes,
                const StageHook& hook)
      : tensors_(tensors), sizes_(sizes), hook_(hook) {}

  // Adds the results of `nodes` to `tensors`.
  static absl::Status Run(const std::vector<Node>& nodes, Tensors& tensors,
                          const Substitution& sizes, const StageHook& hook) {
    for (const Node& node : nodes) {
      ABSL_ASSIGN_OR_RETURN(
          const std::vector<Array> values,
          std::visit(NodeEvaluator(tensors, sizes, hook), node.op));
      const std::vector<Tensor> results = node.results();
      for (size_t i = 0; i < results.size(); ++i) {
        tensors[results[i].name] = values[i];
      }
    }
    return absl::OkStatus();
  }

  Results operator()(const ConstantNode& constant) const {
    return std::vector{constant.values};
  }

  Results operator()(const Stage& stage) const {
    return EvaluateStage(hook_ ? hook_(stage, tensors_) : stage, tensors_,
                         sizes_);
  }

  Results operator()(const ViewNode& view) const {
    const Stage copy = AsStage(view);
    if (!view.IsReshape()) return EvaluateStage(copy, tensors_, sizes_);
    return std::vector{
        tensors_.at(view.source.name).Reshaped(ShapeAt(copy.result(), sizes_))};
  }

  Results operator()(const SymbolicNode& node) const {
    return absl::UnimplementedError(absl::StrCat(
        "`", node.op, "` has no reference value until it is legalized"));
  }

  Results operator()(const ExternNode& node) const {
    if (node.body.empty()) {
      return absl::UnimplementedError(
          absl::StrCat("the extern `", node.symbol,
                       "` has no body to serve as its reference"));
    }
    Tensors inner = Operands(Node{node});
    ABSL_RETURN_IF_ERROR(Run(node.body, inner, sizes_, hook_));
    std::vector<Array> values;
    values.reserve(node.results.size());
    for (const Tensor& result : node.results) {
      values.push_back(inner.at(result.name));
    }
    return values;
  }

  Results operator()(const LoopNode& loop) const {
    Tensors inner = Operands(Node{loop});
    std::vector<Array> values;
    values.reserve(loop.carries.size() + loop.stacks.size());
    for (const LoopNode::Carry& carry : loop.carries) {
      values.push_back(tensors_.at(carry.initial));
    }
    for (const LoopNode::Stack& stack : loop.stacks) {
      values.emplace_back(stack.result.type, ShapeAt(stack.result, sizes_));
    }
    const int64_t turns = Bound(Substitute(loop.var.arg(0), sizes_));
    Substitution sizes = sizes_;
    sizes.emplace_back(loop.var, Index(0));
    for (int64_t turn = 0; turn < turns; ++turn) {
      sizes.back().second = Index(turn);
      auto value = values.begin();
      for (const auto& carry : loop.carries)
        inner[carry.current.name] = *value++;
      ABSL_RETURN_IF_ERROR(Run(loop.body, inner, sizes, hook_));
      value = values.begin();
      for (const auto& carry : loop.carries) *value++ = inner.at(carry.next);
      for (const auto& stack : loop.stacks) {
        const auto element = inner.at(stack.element).bytes();
        std::ranges::copy(
            element, (value++)->bytes().begin() + turn * std::ssize(element));
      }
    }
    return values;
  }

  Results operator()(const Task& task) const {
    std::vector<Array> inputs;
    inputs.reserve(task.inputs.size());
    for (const TaskInput& input : task.inputs) {
      inputs.push_back(input.constant ? input.constant
                                      : tensors_.at(task.outer_tensors.at(
                                            input.tensor.name)));
    }
    return EvaluateTask(task, inputs,
                        Zip(task.sizes, Substitute(task.outer_sizes, sizes_)),
                        hook_);
  }

 private:
  Tensors Operands(const Node& node) const {
    Tensors operands;
    for (const std::string& name : node.operands()) {
      operands[name] = tensors_.at(name);
    }
    return operands;
  }

  const Tensors& tensors_;
  const Substitution& sizes_;
  const StageHook& hook_;
};

// `sizes`, with each of `all` that it lacks at its bound.
Substitution Completed(Substitution sizes, const std::vector<Expr>& all) {
  for (Expr size : all) {
    if (Substitute(size, sizes) != size) continue;
    sizes.emplace_back(size, Index(Bound(size)));
  }
  return sizes;
}

}  // namespace

std::vector<int64_t> ShapeAt(const Tensor& tensor, const Substitution& sizes) {
  std::vector<int64_t> shape;
  shape.reserve(tensor.shape.size());
  for (Expr extent : tensor.shape) {
    shape.push_back(Bound(
        Substitute(extent, Completed(sizes, Collect(extent, Op::kSize)))));
  }
  return shape;
}

Results EvaluateNode(const Node& node, const Tensors& tensors,
                     const Substitution& sizes) {
  return std::visit(NodeEvaluator(tensors, sizes, {}), node.op);
}

Results EvaluateTask(const Task& task, const std::vector<Array>& inputs,
                     const Substitution& sizes, const StageHook& hook) {
  ABSL_RETURN_IF_ERROR(CheckCount(task.inputs.size(), inputs.size()));
  const Substitution all_sizes = Completed(sizes, task.sizes);
  Tensors tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [tensor, constant] = task.inputs[i];
    const Array& values = tensors[tensor.name] =
        inputs[i] ? inputs[i] : constant;
    ABSL_RETURN_IF_ERROR(CheckInput(tensor, values, all_sizes));
  }
  std::vector<Node> nodes;
  nodes.reserve(task.stages.size());
  for (const Stage& stage : task.stages) nodes.push_back({stage});
  ABSL_RETURN_IF_ERROR(NodeEvaluator::Run(nodes, tensors, all_sizes, hook));
  std::vector<Array> values;
  values.reserve(task.outputs.size());
  for (const Tensor& output : task.outputs) {
    values.push_back(tensors.at(output.name));
  }
  return values;
}

Results EvaluateFunction(const Function& function,
                         const std::vector<Array>& inputs,
                         const Substitution& sizes, const StageHook& hook) {
  ABSL_RETURN_IF_ERROR(CheckCount(function.inputs.size(), inputs.size()));
  const Substitution all_sizes = Completed(sizes, function.sizes);
  Tensors tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& tensor = function.inputs[i].tensor;
    ABSL_RETURN_IF_ERROR(CheckInput(tensor, inputs[i], all_sizes));
    tensors[tensor.name] = inputs[i];
  }
  ABSL_RETURN_IF_ERROR(
      NodeEvaluator::Run(function.nodes, tensors, all_sizes, hook));
  std::vector<Array> values;
  values.reserve(function.outputs.size() + function.updates.size());
  for (const Argument& output : function.outputs) {
    values.push_back(tensors.at(output.tensor.name));
  }
  for (const Update& update : function.updates) {
    values.push_back(tensors.at(update.tensor));
  }
  return values;
}

}  // namespace kiln
