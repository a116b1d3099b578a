#ifndef KILN_GENERATOR_GRADIENT_REPLAY_H_
#define KILN_GENERATOR_GRADIENT_REPLAY_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "generator/ops/builder.h"
#include "ir/graph.h"
#include "ir/visit.h"

namespace kiln {

// Adds copies of nodes to a builder, under new names.
class Replay {
 public:
  // `leaves` replaces run-time sizes and the variables of loops.
  explicit Replay(Builder& builder, Substitution leaves = {})
      : builder_(builder), leaves_(std::move(leaves)) {}

  // Makes the copies read `tensor` in place of `name`.
  void Bind(const std::string& name, const Tensor& tensor);
  // What stands for `tensor`, which is itself unless it was bound or copied.
  Tensor operator()(const Tensor& tensor) const;

  // Returns the copies.
  std::vector<Node> Add(const std::vector<Node>& nodes);
  // Adds a copy of `loop` that also stacks each of `also_stacked`, and returns
  // its results.
  std::vector<Tensor> AddLoop(const LoopNode& loop,
                              const std::vector<Tensor>& also_stacked = {});

 private:
  Expr Change(Expr e) const;
  std::vector<Tensor> Add(const Node& node);
  std::vector<Tensor> Renamed(std::vector<Tensor> tensors);
  std::vector<Tensor> All(std::vector<Tensor> tensors) const;

  Builder& builder_;
  Substitution leaves_;
  std::map<std::string, Tensor> tensors_;
};

// The tensor that each turn of the loop adds to `stack`.
Tensor ElementOf(const LoopNode::Stack& stack);

}  // namespace kiln

#endif  // KILN_GENERATOR_GRADIENT_REPLAY_H_
