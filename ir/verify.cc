#include "ir/verify.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/visit.h"

namespace kiln {
namespace {

template <typename... Parts>
absl::Status Require(bool holds, const Parts&... parts) {
  return holds ? absl::OkStatus() : absl::InternalError(absl::StrCat(parts...));
}

absl::Status CheckForm(const Stage& stage) {
  const size_t count = stage.results.size();
  ABSL_RETURN_IF_ERROR(Require(count > 0 && stage.values.size() == count,
                               "a stage needs one value for each result"));
  const std::string& name = stage.name();
  const StageKind kind = stage.kind;
  const bool folds = kind != StageKind::kMap && kind != StageKind::kSort;
  ABSL_RETURN_IF_ERROR(Require(!folds || stage.combiner.combine.size() == count,
                               name, " needs a combiner for each result"));
  for (size_t i = 0; i < count; ++i) {
    const DType type = stage.values[i].type();
    const bool overwrites =
        kind == StageKind::kScatter &&
        stage.combiner.combine[i] == Right(static_cast<int>(i), type);
    ABSL_RETURN_IF_ERROR(Require(
        type != DType::kIndex &&
            (!folds || overwrites ||
             (!IsHalf(type) && stage.combiner.combine[i].type() == type)),
        name, " cannot have a result of type ", Name(type)));
  }
  ABSL_RETURN_IF_ERROR(Require(stage.domain.empty() ||
                                   kind == StageKind::kReduce ||
                                   kind == StageKind::kScatter,
                               name, " cannot have a domain"));
  ABSL_RETURN_IF_ERROR(
      Require((kind != StageKind::kScan && kind != StageKind::kSort) ||
                  (stage.along >= 0 && stage.along < std::ssize(stage.axes)),
              name, " has no axis ", stage.along));
  return Require(kind != StageKind::kScatter ||
                     (stage.base.size() == count &&
                      stage.positions.size() == stage.axes.size()),
                 name, " needs a base and a position for each axis");
}

class Verifier {
 public:
  absl::Status Check(const Function& function) {
    sizes_ = function.sizes;
    for (const Argument& input : function.inputs) {
      ABSL_RETURN_IF_ERROR(Define(input.tensor));
    }
    ABSL_RETURN_IF_ERROR(Check(function.nodes));
    for (const Argument& output : function.outputs) {
      ABSL_RETURN_IF_ERROR(Expect(output.tensor.name, output.tensor));
    }
    for (const Update& update : function.updates) {
      ABSL_RETURN_IF_ERROR(
          Expect(update.tensor, function.inputs[update.input].tensor));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Define(const Tensor& tensor) {
    return Require(tensors_.emplace(tensor.name, tensor).second, tensor.name,
                   " is defined twice");
  }

  // That `name` exists and has the type and shape of `like`.
  absl::Status Expect(const std::string& name, const Tensor& like) {
    const auto it = tensors_.find(name);
    ABSL_RETURN_IF_ERROR(Require(it != tensors_.end(), name, " is undefined"));
    const Tensor& found = it->second;
    if (found.type == like.type && found.shape == like.shape) {
      return absl::OkStatus();
    }
    return Require(false, name, " is ", TypeString(found), ", not ",
                   TypeString(like));
  }

  absl::Status Check(Expr root, const std::vector<Expr>& vars) {
    absl::Status status;
    Visit(root, [&](Expr e) {
      if (e.Is(Op::kVar) || e.Is(Op::kSize)) {
        status.Update(Require(
            std::ranges::count(vars, e) + std::ranges::count(sizes_, e) > 0,
            e.name(), " is not bound, or is bound with another limit"));
      } else if (e.Is(Op::kRead)) {
        const auto it = tensors_.find(e.name());
        status.Update(Require(it != tensors_.end() &&
                                  it->second.type == e.type() &&
                                  it->second.shape.size() == e.args().size(),
                              "a read of ", e.name(), " does not fit it"));
      }
    });
    return status;
  }

  absl::Status Check(const Stage& stage) {
    ABSL_RETURN_IF_ERROR(CheckForm(stage));
    const std::vector<Expr> vars = stage.vars();
    for (const Expr var : vars) {
      ABSL_RETURN_IF_ERROR(
          Require(var.Is(Op::kVar) &&
                      std::ranges::count(vars, var.name(), &Expr::name) == 1,
                  stage.name(), " needs distinct variables as its axes"));
    }
    for (const Expr e : stage.expressions()) {
      ABSL_RETURN_IF_ERROR(Check(e, vars)) << "in " << ToString(stage);
    }
    return absl::OkStatus();
  }

  absl::Status Check(const LoopNode& loop) {
    sizes_.push_back(loop.var);
    for (const LoopNode::Carry& carry : loop.carries) {
      ABSL_RETURN_IF_ERROR(Expect(carry.initial, carry.current));
      ABSL_RETURN_IF_ERROR(Define(carry.current));
    }
    ABSL_RETURN_IF_ERROR(Check(loop.body));
    for (const LoopNode::Carry& carry : loop.carries) {
      ABSL_RETURN_IF_ERROR(Expect(carry.next, carry.current));
    }
    for (const LoopNode::Stack& stack : loop.stacks) {
      Tensor element = stack.result;
      element.shape.erase(element.shape.begin());
      ABSL_RETURN_IF_ERROR(Expect(stack.element, element));
    }
    sizes_.pop_back();
    return absl::OkStatus();
  }

  absl::Status Check(const Node& node) {
    if (const auto* stage = std::get_if<Stage>(&node.op)) return Check(*stage);
    if (const auto* loop = std::get_if<LoopNode>(&node.op)) return Check(*loop);
    if (const auto* view = std::get_if<ViewNode>(&node.op)) {
      ABSL_RETURN_IF_ERROR(Expect(view->source.name, view->source));
      return Check(view->source.At(view->indices), view->axes);
    }
    for (const std::string& name : node.operands()) {
      ABSL_RETURN_IF_ERROR(
          Require(tensors_.contains(name), name, " is undefined"));
    }
    return absl::OkStatus();
  }

  absl::Status Check(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      ABSL_RETURN_IF_ERROR(Check(node));
      for (const Tensor& result : node.results()) {
        ABSL_RETURN_IF_ERROR(Define(result));
      }
    }
    return absl::OkStatus();
  }

  absl::flat_hash_map<std::string, Tensor> tensors_;
  // The run-time sizes, and the variables of the enclosing loops.
  std::vector<Expr> sizes_;
};

}  // namespace

absl::Status Verify(const Function& function) {
  return Verifier().Check(function);
}

}  // namespace kiln
