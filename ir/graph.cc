#include "ir/graph.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "ir/index.h"
#include "ir/sizes.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Names = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

std::vector<Expr> ShapeOf(const ViewNode& view) {
  return Stage{.axes = view.axes}.shape();
}

Names NamesOf(const Tensors& tensors) {
  Names names;
  for (const Tensor& tensor : tensors) names.push_back(tensor.name);
  return names;
}

// What the body of `loop` reads from outside, and the carries' first values.
Names OperandsOf(const LoopNode& loop) {
  Names names;
  absl::flat_hash_set<std::string> inside;
  for (const LoopNode::Carry& carry : loop.carries) {
    names.push_back(carry.initial);
    names.push_back(carry.next);
    inside.insert(carry.current.name);
  }
  for (const LoopNode::Stack& stack : loop.stacks) {
    names.push_back(stack.element);
  }
  for (const Node& node : loop.body) {
    std::ranges::move(node.operands(), std::back_inserter(names));
    for (const Tensor& result : node.results()) inside.insert(result.name);
  }
  std::erase_if(names,
                [&](const std::string& n) { return inside.contains(n); });
  return names;
}

std::string Declare(const Tensors& tensors) {
  return absl::StrJoin(tensors, ", ", [](std::string* out, const Tensor& t) {
    absl::StrAppend(out, t.name, ": ", TypeString(t));
  });
}

std::string Indented(const std::string& lines) {
  std::string text;
  for (const auto line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, "  ", line, "\n");
  }
  return text;
}

std::string ToString(const std::vector<Node>& nodes);

std::string ToString(const LoopNode& loop) {
  std::string text;
  for (const LoopNode::Carry& carry : loop.carries) {
    absl::StrAppend(&text, "carry ", carry.current.name, " = ", carry.initial,
                    ", then ", carry.next, "\n");
  }
  text += ToString(loop.body);
  for (const LoopNode::Stack& stack : loop.stacks) {
    absl::StrAppend(&text, "stack ", stack.element, "\n");
  }
  return absl::StrCat("loop[", loop.var.name(), " < ",
                      ToString(loop.var.arg(0)), "] {\n", Indented(text), "}");
}

std::string ToString(const Node& node) {
  const std::string results = Declare(node.results());
  const std::string operands = absl::StrJoin(node.operands(), ", ");
  return std::visit(
      absl::Overload{
          [&](const ConstantNode&) { return "const " + results; },
          [](const Stage& stage) { return ToString(stage); },
          [](const ViewNode& view) {
            return "view " +
                   ToString(Stage{.results = {view.result},
                                  .axes = view.axes,
                                  .values = {view.source.At(view.indices)}});
          },
          [&](const SymbolicNode& op) {
            std::string text =
                absl::StrCat(results, " = ", op.op, "(", operands);
            for (const auto& [name, values] : op.attributes) {
              absl::StrAppend(&text, ", ", name, " = [",
                              absl::StrJoin(values, ", "), "]");
            }
            return text + ")";
          },
          [&](const ExternNode& call) {
            return absl::StrCat(results, " = extern ", call.symbol, "(",
                                operands, ")");
          },
          [&](const LoopNode& loop) {
            return absl::StrCat(results, " = ", ToString(loop));
          },
          [](const Task& task) {
            return absl::StrCat(
                "task ", task.name, " {\n",
                Indented(WithAliases(task, CanonicalText(task))), "}");
          }},
      node.op);
}

std::string ToString(const std::vector<Node>& nodes) {
  std::string text;
  for (const Node& node : nodes) absl::StrAppend(&text, ToString(node), "\n");
  return text;
}

}  // namespace

bool ViewNode::IsReshape() const {
  const std::vector<Expr> shape = ShapeOf(*this);
  return Product(shape) == Product(source.shape) &&
         Flatten(axes, shape) == Flatten(indices, source.shape);
}

Tensors Node::results() const {
  return std::visit(
      absl::Overload{
          [](const ConstantNode& constant) {
            Tensor tensor = {constant.result, constant.values.type(), {}};
            for (const int64_t extent : constant.values.shape()) {
              tensor.shape.push_back(Index(extent));
            }
            return Tensors{tensor};
          },
          [](const Stage& stage) {
            Tensors tensors;
            for (int i = 0; i < std::ssize(stage.results); ++i) {
              tensors.push_back(stage.result(i));
            }
            return tensors;
          },
          [](const ViewNode& view) {
            return Tensors{{view.result, view.source.type, ShapeOf(view)}};
          },
          [](const LoopNode& loop) {
            Tensors tensors;
            for (const LoopNode::Carry& carry : loop.carries) {
              tensors.push_back(
                  {carry.result, carry.current.type, carry.current.shape});
            }
            for (const LoopNode::Stack& stack : loop.stacks) {
              tensors.push_back(stack.result);
            }
            return tensors;
          },
          [](const Task& task) {
            Tensors tensors = task.outputs;
            for (Tensor& tensor : tensors) {
              tensor.name = task.outer_tensors.at(tensor.name);
              tensor.shape =
                  Substitute(tensor.shape, Zip(task.sizes, task.outer_sizes));
            }
            return tensors;
          },
          [](const auto& call) { return call.results; }},
      op);
}

Names Node::operands() const {
  Names names = std::visit(
      absl::Overload{
          [](const ConstantNode&) { return Names(); },
          [](const Stage& stage) {
            Names read;
            for (const Expr e : stage.reads()) read.push_back(e.name());
            return read;
          },
          [](const ViewNode& view) { return Names{view.source.name}; },
          [](const LoopNode& loop) { return OperandsOf(loop); },
          [](const Task& task) {
            Names read;
            for (const TaskInput& input : task.inputs) {
              read.push_back(task.outer_tensors.at(input.tensor.name));
            }
            return read;
          },
          [](const auto& call) { return NamesOf(call.inputs); }},
      op);
  absl::flat_hash_set<std::string> seen;
  std::erase_if(names,
                [&](const std::string& n) { return !seen.insert(n).second; });
  return names;
}

std::string ToString(const Function& function) {
  Tensors inputs;
  for (const Argument& input : function.inputs) inputs.push_back(input.tensor);
  Tensors outputs;
  for (const Argument& out : function.outputs) outputs.push_back(out.tensor);
  std::string body = Declarations(function.sizes);
  body += ToString(function.nodes);
  for (const Update& update : function.updates) {
    absl::StrAppend(&body, "update ", inputs[update.input].name, " = ",
                    update.tensor, "\n");
  }
  return absl::StrCat("func ", function.name, "(", Declare(inputs), ") -> (",
                      Declare(outputs), ") {\n", Indented(body), "}\n");
}

}  // namespace kiln
