#include "generator/ops/rename.h"

#include <string>
#include <variant>
#include <vector>

#include "absl/log/log.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

class Renamer {
 public:
  explicit Renamer(const Renaming& renaming) : renaming_(renaming) {}

  template <typename... Parts>
  void All(Parts&... parts) const {
    ((*this)(parts), ...);
  }
  template <typename T>
  void operator()(std::vector<T>& list) const {
    for (T& element : list) (*this)(element);
  }

  void operator()(std::string& name) const {
    if (auto it = renaming_.find(name); it != renaming_.end()) {
      name = it->second;
    }
  }
  void operator()(Tensor& tensor) const { All(tensor.name); }
  void operator()(Argument& argument) const { All(argument.tensor); }
  void operator()(Update& update) const { All(update.tensor); }
  void operator()(Node& node) const { std::visit(*this, node.op); }
  void operator()(ConstantNode& node) const { All(node.result); }
  void operator()(ViewNode& node) const { All(node.result, node.source); }
  void operator()(SymbolicNode& node) const { All(node.inputs, node.results); }
  void operator()(ExternNode& node) const {
    All(node.inputs, node.results, node.body);
  }
  void operator()(LoopNode::Carry& carry) const {
    All(carry.current, carry.initial, carry.next, carry.result);
  }
  void operator()(LoopNode::Stack& stack) const {
    All(stack.element, stack.result);
  }
  void operator()(LoopNode& node) const {
    All(node.carries, node.stacks, node.body);
  }
  void operator()(Task& task) const {
    LOG(FATAL) << "cannot rename the tensors of task " << task.name;
  }
  void operator()(Stage& stage) const {
    stage = stage.Map([this](Expr value) {
      return Rewrite(value, [this](Expr e) {
        if (!e.Is(Op::kRead)) return e;
        auto it = renaming_.find(e.name());
        return it == renaming_.end() ? e : Read(it->second, e.type(), e.args());
      });
    });
    All(stage.results);
  }

 private:
  const Renaming& renaming_;
};

}  // namespace

void RenameTensors(const Renaming& renaming, Node& node) {
  Renamer(renaming).All(node);
}

void RenameTensors(const Renaming& renaming, Function& function) {
  Renamer(renaming).All(function.inputs, function.outputs, function.updates,
                        function.nodes);
}

}  // namespace kiln
