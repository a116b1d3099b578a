#include "generator/gradient/gradient.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "generator/gradient/derivative.h"
#include "generator/gradient/replay.h"
#include "generator/gradient/stage_rules.h"
#include "generator/gradient/transpose.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/index.h"
#include "ir/views.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using gradient::Contribution;
using Names = absl::flat_hash_set<std::string>;
using Optionals = std::vector<std::optional<Tensor>>;

DType GradientType(const Tensor& tensor) {
  return IsHalf(tensor.type) ? DType::kF32 : tensor.type;
}

// The nodes that `seeds` need, producers first.
std::vector<Node> Ancestors(const Builder& builder,
                            const std::vector<Seed>& seeds) {
  std::vector<Node> nodes;
  absl::flat_hash_set<const Node*> seen;
  // A node, and whether its operands are done.
  std::vector<std::pair<const Node*, bool>> pending;
  for (const Seed& seed : seeds) {
    pending.emplace_back(builder.Definition(seed.output.name), false);
  }
  while (!pending.empty()) {
    const auto [node, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) nodes.push_back(*node);
    if (node == nullptr || !seen.insert(node).second) continue;
    pending.emplace_back(node, true);
    for (const std::string& operand : node->operands()) {
      pending.emplace_back(builder.Definition(operand), false);
    }
  }
  return nodes;
}

// Reverse mode. Contributions to a tensor wait until all have been made, and
// then become one sum.
class Backward {
 public:
  Backward(Builder& builder, Names varying)
      : builder_(builder), varying_(std::move(varying)) {}

  // Adds `gradient`, which broadcasts, to the gradient of `tensor`.
  void Contribute(const Tensor& tensor, const Tensor& gradient) {
    const Indices axes = Axes(tensor.shape);
    Add({tensor.At(axes), axes,
         Cast(GradientType(tensor), BroadcastRead(gradient, axes))});
  }

  absl::Status Run(const std::vector<Node>& nodes) {
    std::vector<const Node*> varying_nodes;
    for (const Node& node : nodes) {
      const auto* stage = std::get_if<Stage>(&node.op);
      if ((stage != nullptr && stage->stops_gradient) ||
          std::ranges::none_of(node.operands(), [&](const std::string& name) {
            return varying_.contains(name);
          })) {
        continue;
      }
      varying_nodes.push_back(&node);
      for (const Tensor& result : node.results()) varying_.insert(result.name);
    }
    for (const Node* node : varying_nodes | std::views::reverse) {
      Optionals gradients;
      for (const Tensor& result : node->results())
        gradients.push_back(Total(result));
      if (std::ranges::none_of(gradients, &std::optional<Tensor>::has_value)) {
        continue;
      }
      ABSL_RETURN_IF_ERROR(std::visit(
          [&](const auto& op) { return Through(op, gradients); }, node->op));
    }
    return absl::OkStatus();
  }

  // The gradient of `tensor`, once every reader has contributed.
  std::optional<Tensor> Total(const Tensor& tensor) {
    if (auto it = totals_.find(tensor.name); it != totals_.end())
      return it->second;
    const auto waiting = waiting_.extract(tensor.name);
    if (waiting.empty()) return std::nullopt;
    const std::string op = "d_" + tensor.name;
    const Indices axes = Axes(tensor.shape);
    Expr sum;
    for (const Contribution& contribution : waiting.mapped()) {
      const Expr part = gradient::Transpose(builder_, op, contribution, axes);
      sum = sum ? sum + part : part;
    }
    return totals_[tensor.name] = Materialize(op, axes, tensor.shape, sum);
  }

 private:
  // A tensor of `value` at each of `axes`, with no copy if it is just a read.
  Tensor Materialize(const std::string& op, const Indices& axes,
                     const Shape& shape, Expr value) {
    if (!IsComputed(value)) {
      return builder_.Literal(value, shape);
    }
    const bool is_plain_read =
        value.Is(Op::kRead) && Collect(value, Op::kRead).size() == 1;
    const Node* node =
        is_plain_read ? builder_.Definition(value.name()) : nullptr;
    for (const Tensor& source : node == nullptr ? Tensors() : node->results()) {
      if (source.name != value.name()) continue;
      return builder_.View(op, source, shape, [&](const Indices& i) {
        return Substitute(value.args(), Zip(axes, i));
      });
    }
    return builder_.AddStage(op, {.axes = axes, .values = {value}})[0];
  }

  void Add(Contribution contribution) {
    const std::string& name = contribution.read.name();
    contribution.value = Rewrite(contribution.value, [&](Expr e) {
      return e.Is(Op::kRead)
                 ? builder_.LiteralOf({e.name(), e.type(), {}}).value_or(e)
                 : e;
    });
    waiting_[name].push_back(std::move(contribution));
  }

  Tensor Zeros(const Tensor& like) {
    return builder_.Literal(Constant(GradientType(like), 0), like.shape);
  }

  absl::Status Through(const Stage& stage, const Optionals& gradients) {
    ABSL_ASSIGN_OR_RETURN(
        std::vector<Contribution> contributions,
        gradient::Differentiate(builder_, stage, gradients, varying_));
    for (Contribution& contribution : contributions)
      Add(std::move(contribution));
    return absl::OkStatus();
  }

  absl::Status Through(const ViewNode& view, const Optionals& gradients) {
    const Tensor& gradient = gradients[0].value();
    if (view.IsReshape()) {
      Contribute(view.source, Reshaped(builder_, gradient, view.source.shape));
    } else {
      Add({view.source.At(view.indices), view.axes, gradient.At(view.axes)});
    }
    return absl::OkStatus();
  }

  absl::Status Through(const ExternNode& call, const Optionals& gradients) {
    if (call.body.empty()) {
      return Invalid("cannot differentiate the extern `", call.symbol,
                     "`, which has no body");
    }
    Replay replay(builder_);
    const std::vector<Node> body = replay.Add(call.body);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (const auto& gradient = gradients[i])
        Contribute(replay(call.results[i]), *gradient);
    }
    return Run(body);
  }

  // A second loop runs the turns in reverse, and recomputes each from the
  // carries that a copy of the first has kept.
  absl::Status Through(const LoopNode& loop, const Optionals& gradients) {
    Tensors currents;
    for (const LoopNode::Carry& carry : loop.carries)
      currents.push_back(carry.current);
    const Tensors kept = Replay(builder_).AddLoop(loop, currents);
    const size_t carries = currents.size();
    const Expr turns = loop.var.arg(0);
    const Expr var = builder_.BeginLoop(turns);
    const Expr turn = turns - 1 - var;

    Backward inner(builder_, {});
    const std::vector<std::string> operands = Node{loop}.operands();
    Names outside(operands.begin(), operands.end());
    for (const std::string& name : operands) {
      if (varying_.contains(name)) inner.varying_.insert(name);
    }
    Replay replay(builder_, {{loop.var, turn}});
    for (size_t i = 0; i < carries; ++i) {
      const Tensor& history = kept[kept.size() - carries + i];
      outside.insert(history.name);
      currents[i] = Selected(builder_, history, 0, turn);
      replay.Bind(loop.carries[i].current.name, currents[i]);
      inner.varying_.insert(currents[i].name);
    }
    const std::vector<Node> body = replay.Add(loop.body);
    Tensors carried_gradients;
    for (size_t i = 0; i < carries; ++i) {
      const Tensor& current = currents[i];
      if (!IsFloat(current.type)) continue;
      const Tensor& carried = carried_gradients.emplace_back(
          builder_.Carry(gradients[i].value_or(Zeros(current))));
      inner.Contribute(
          replay({loop.carries[i].next, current.type, current.shape}), carried);
    }
    for (size_t i = 0; i < loop.stacks.size(); ++i) {
      const std::optional<Tensor>& gradient = gradients[carries + i];
      if (!gradient) continue;
      outside.insert(gradient->name);
      inner.Contribute(replay(ElementOf(loop.stacks[i])),
                       Selected(builder_, *gradient, 0, turn));
    }
    ABSL_RETURN_IF_ERROR(inner.Run(body));
    Tensors next;
    for (const Tensor& current : currents) {
      if (IsFloat(current.type))
        next.push_back(inner.Total(current).value_or(Zeros(current)));
    }

    std::vector<Contribution> deferred;
    for (const std::string& name : operands) {
      std::ranges::move(inner.waiting_[name], std::back_inserter(deferred));
    }
    const Tensors lasts =
        EndLoop(var, next, carried_gradients, outside, std::move(deferred));
    auto last = lasts.begin();
    for (const auto& [current, initial, unused_next, unused_result] :
         loop.carries) {
      if (IsFloat(current.type))
        Contribute({initial, current.type, current.shape}, *last++);
    }
    return absl::OkStatus();
  }

  // Ends the reversed loop. Its contributions to tensors outside it are made
  // afterwards, for all turns at once and from stacks of what they read, so
  // that a weight's gradient is one large contraction.
  Tensors EndLoop(Expr var, const Tensors& next, const Tensors& carries,
                  const Names& outside, std::vector<Contribution> deferred) {
    Tensors stacked;
    for (Contribution& contribution : deferred) {
      for (Expr* root : {&contribution.read, &contribution.value}) {
        *root = ThroughViews(*root, outside);
        for (Expr read : Collect(*root, Op::kRead)) {
          const std::string& name = read.name();
          if (outside.contains(name) ||
              std::ranges::count(stacked, name, &Tensor::name) > 0) {
            continue;
          }
          const Node* node = builder_.Definition(name);
          const Tensors known = node == nullptr ? carries : node->results();
          stacked.push_back(*std::ranges::find(known, name, &Tensor::name));
        }
      }
    }
    Tensors results = builder_.EndLoop(next, stacked);
    const Expr turn = Var(builder_.NewName("turn"), var.arg(0));
    for (Contribution& contribution : deferred) {
      for (Expr* root :
           {&contribution.read, &contribution.value, &contribution.guard}) {
        *root = Rewrite(Substitute(*root, {{var, turn}}), [&](Expr e) {
          const auto it = std::ranges::find(stacked, e.name(), &Tensor::name);
          if (!e.Is(Op::kRead) || it == stacked.end()) return e;
          return results[next.size() + (it - stacked.begin())].At(
              Join({{turn}, e.args()}));
        });
      }
      contribution.vars.insert(contribution.vars.begin(), turn);
      Add(std::move(contribution));
    }
    return results;
  }

  // `root`, reading the sources of the views that are not `outside`.
  Expr ThroughViews(Expr root, const Names& outside) const {
    return Rewrite(root, [&](Expr e) {
      if (!e.Is(Op::kRead) || outside.contains(e.name())) return e;
      const Node* node = builder_.Definition(e.name());
      const auto* view =
          node == nullptr ? nullptr : std::get_if<ViewNode>(&node->op);
      if (view == nullptr) return e;
      return ThroughViews(ReadThrough(*view, e.args()), outside);
    });
  }

  template <typename Other>
  absl::Status Through(const Other& op, const Optionals& /*gradients*/) {
    if constexpr (std::is_same_v<Other, SymbolicNode>) {
      return Invalid("cannot differentiate `", op.op, "`");
    }
    return absl::OkStatus();
  }

  Builder& builder_;
  // The tensors, of any type, that depend on what is being varied.
  Names varying_;
  std::map<std::string, std::vector<Contribution>> waiting_;
  std::map<std::string, Tensor> totals_;
};

}  // namespace

absl::StatusOr<Optionals> Gradients(Builder& builder,
                                    const std::vector<Seed>& seeds,
                                    const std::vector<Tensor>& inputs) {
  Names varying;
  for (const Tensor& input : inputs) {
    ABSL_RETURN_IF_ERROR(CheckFloat(builder, input));
    if (builder.LiteralOf(input)) {
      return Invalid("needs a tensor that is computed or stored, but ",
                     builder.Describe(input), " and just a number");
    }
    varying.insert(input.name);
  }
  Backward backward(builder, std::move(varying));
  const std::vector<Node> nodes = Ancestors(builder, seeds);
  for (const auto& [output, head] : seeds) {
    ABSL_RETURN_IF_ERROR(CheckFloat(builder, output));
    if (head) {
      ABSL_RETURN_IF_ERROR(CheckSameType(builder, output, *head));
      ABSL_RETURN_IF_ERROR(CheckBroadcastsTo(builder, *head, output.shape));
    } else if (Product(output.shape) != Index(1)) {
      return Invalid("needs a scalar or a `head`, but ",
                     builder.Describe(output));
    }
    backward.Contribute(
        output, head ? *head : builder.Literal(Constant(output.type, 1)));
  }
  ABSL_RETURN_IF_ERROR(backward.Run(nodes));
  Optionals gradients;
  for (const Tensor& input : inputs) {
    std::optional<Tensor>& total =
        gradients.emplace_back(backward.Total(input));
    if (total) total = CastTo(builder, *total, input.type);
  }
  return gradients;
}

}  // namespace kiln
