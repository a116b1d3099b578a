#include "generator/gradient/replay.h"

#include <variant>

#include "absl/functional/overload.h"
#include "absl/log/log.h"

namespace kiln {

Tensor ElementOf(const LoopNode::Stack& stack) {
  const Shape& shape = stack.result.shape;
  return {stack.element, stack.result.type, {shape.begin() + 1, shape.end()}};
}

void Replay::Bind(const std::string& name, const Tensor& tensor) {
  tensors_[name] = tensor;
}

Tensor Replay::operator()(const Tensor& tensor) const {
  const auto it = tensors_.find(tensor.name);
  return it == tensors_.end() ? tensor : it->second;
}

std::vector<Node> Replay::Add(const std::vector<Node>& nodes) {
  std::vector<Node> copies;
  for (const Node& node : nodes) {
    const std::vector<Tensor> results = node.results();
    const std::vector<Tensor> copied = Add(node);
    for (size_t i = 0; i < results.size(); ++i)
      Bind(results[i].name, copied[i]);
    copies.push_back(*builder_.Definition(copied[0].name));
  }
  return copies;
}

std::vector<Tensor> Replay::AddLoop(const LoopNode& loop,
                                    const std::vector<Tensor>& also_stacked) {
  const Expr turns = Change(loop.var.arg(0));
  leaves_.emplace_back(loop.var, builder_.BeginLoop(turns));
  std::vector<Tensor> next;
  for (const LoopNode::Carry& carry : loop.carries) {
    const auto& [name, type, shape] = carry.current;
    Bind(name, builder_.Carry((*this)({carry.initial, type, shape})));
    next.push_back({carry.next, type, shape});
  }
  Add(loop.body);
  leaves_.pop_back();
  std::vector<Tensor> stacked;
  for (const LoopNode::Stack& stack : loop.stacks)
    stacked.push_back(ElementOf(stack));
  stacked.insert(stacked.end(), also_stacked.begin(), also_stacked.end());
  return builder_.EndLoop(All(next), All(stacked));
}

Expr Replay::Change(Expr root) const {
  return Rewrite(Substitute(root, leaves_), [&](Expr e) {
    return e.Is(Op::kRead) ? (*this)({e.name(), e.type(), {}}).At(e.args()) : e;
  });
}

std::vector<Tensor> Replay::Renamed(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    tensor.name = builder_.NewName(tensor.name);
    tensor.shape = Substitute(tensor.shape, leaves_);
  }
  return tensors;
}

std::vector<Tensor> Replay::All(std::vector<Tensor> tensors) const {
  for (Tensor& tensor : tensors) tensor = (*this)(tensor);
  return tensors;
}

std::vector<Tensor> Replay::Add(const Node& node) {
  using Tensors = std::vector<Tensor>;
  return std::visit(
      absl::Overload{
          [&](const ConstantNode& constant) {
            return builder_.AddNode({ConstantNode{
                builder_.NewName(constant.result), constant.values}});
          },
          [&](const Stage& stage) {
            Stage copy = stage.Map([&](Expr e) { return Change(e); });
            copy.axes = Substitute(stage.axes, leaves_);
            for (DomainAxis& axis : copy.domain) axis.var = Change(axis.var);
            return builder_.AddStage(stage.name(), copy);
          },
          [&](const ViewNode& view) {
            return builder_.AddNode({ViewNode{
                builder_.NewName(view.result), Substitute(view.axes, leaves_),
                (*this)(view.source), Substitute(view.indices, leaves_)}});
          },
          [&](const SymbolicNode& op) {
            return builder_.AddNode({SymbolicNode{
                op.op, All(op.inputs), Renamed(op.results), op.attributes}});
          },
          [&](const ExternNode& call) {
            ExternNode copy = {
                call.symbol, call.cuda_symbol, All(call.inputs), {}, {}};
            if (call.body.empty()) {
              copy.results = Renamed(call.results);
              return builder_.AddNode({copy});
            }
            builder_.BeginExtern();
            Add(call.body);
            copy.results = All(call.results);
            return builder_.EndExtern(copy);
          },
          [&](const LoopNode& loop) { return AddLoop(loop); },
          [](const Task& task) -> Tensors {
            LOG(FATAL) << "cannot copy the task " << task.name;
          }},
      node.op);
}

}  // namespace kiln
