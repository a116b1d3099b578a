#ifndef KILN_GENERATOR_OPS_BUILDER_H_
#define KILN_GENERATOR_OPS_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/sizes.h"
#include "ir/stage.h"

namespace kiln {

using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

// Variables for the axes of a result: `i`; `i, j`; `b, i, j`; `b0, b1, i, j`...
Indices Axes(const Shape& shape);
// Axes to reduce or scatter over: `k`, or `k0, k1`...
std::vector<DomainAxis> Domain(const Shape& extents);
Indices VarsOf(const std::vector<DomainAxis>& domain);
// `e` in f32 if it has a half type, without a rounding that it ends with.
Expr Widen(Expr e);

// Builds a Function a node at a time. Nothing here checks users' input: ops and
// front ends do that first. Every `op` is a word for naming what is made.
class Builder {
 public:
  explicit Builder(std::string name, std::string where = {});

  // The signature. Names are as the source spelt them, and may be any text.

  Expr AddSize(std::string_view name, const SizeRange& range);
  Tensor AddInput(std::string_view name, DType type, Shape shape);
  void AddOutput(std::string_view name, const Tensor& tensor);
  // On return from the function, the input `input` holds `tensor`.
  void AddUpdate(const Tensor& input, const Tensor& tensor);
  // The function, without the nodes that no output or update needs.
  Function Finish() &&;

  // Names.

  // Until the next call, nodes get this `where` and tensors are called
  // <result>_<op>, with a number added if that is taken.
  void BeginAssignment(std::string_view result, std::string where);
  // Calls `tensor` by the user's `name` in diagnostics, and in the finished
  // function too if this assignment made it and it has no such name yet. Until
  // then it keeps its present name, so `tensor` stays valid.
  void SetName(const Tensor& tensor, std::string_view name);
  // An unused tensor name, for AddNode.
  std::string NewName(std::string_view op);
  // "`w` is f32[48, 64]", with the user's name if there is one.
  std::string Describe(const Tensor& tensor) const;
  // Sets Stage::rule on the stage that defines `tensor`; false if none does.
  bool SetRule(const Tensor& tensor, std::string rule);

  // Nodes.

  Tensor Constant(Array values);
  // `value`, which reads no tensor, at every position. Stages that read it get
  // `value` itself instead.
  Tensor Literal(Expr value, const Shape& shape = {});
  Tensor Map(std::string_view op, const Shape& shape,
             absl::FunctionRef<Expr(const Indices& i)> value);
  // Folds `value` over `extents` by Combiner::Of(combine). A value of a half
  // type is folded in f32, which is then the result's type. Extents of 1
  // are left out of the domain, and with no other the stage is a map.
  Tensor Reduce(
      std::string_view op, const Shape& shape, const Shape& extents, Op combine,
      absl::FunctionRef<Expr(const Indices& i, const Indices& k)> value);
  // result[i] = source[indices(i)]; `source` itself if that changes nothing.
  Tensor View(std::string_view op, const Tensor& source, const Shape& shape,
              absl::FunctionRef<Indices(const Indices& i)> indices);
  // Any stage: a tuple reduction, scan, scatter or sort too. Names its results.
  std::vector<Tensor> AddStage(std::string_view op, Stage stage);
  // Any node, whose results have names from NewName. Sets its `where` if empty.
  std::vector<Tensor> AddNode(Node node);

  // Starts the body of a loop and returns its variable. Nodes that depend
  // neither on that nor on a carry go before the loop.
  Expr BeginLoop(Expr turns);
  // A tensor of the innermost loop that starts as `initial`.
  Tensor Carry(const Tensor& initial);
  // Ends the loop, with the next value of each carry. Returns the carries' last
  // values and then, for each of `stacked`, all its values along a new axis 0.
  std::vector<Tensor> EndLoop(const std::vector<Tensor>& next,
                              const std::vector<Tensor>& stacked);

  // Starts the body of an extern. EndExtern takes a node whose `results` were
  // computed from its `inputs` since then, adds it with that body, and returns
  // its results. For an extern with no body, use AddNode.
  void BeginExtern();
  std::vector<Tensor> EndExtern(ExternNode node);

  // What has been built.

  // The node that defines `tensor`; null for an input or a carry. It is the
  // loop or the extern once that has ended. Valid until a body next ends.
  const Node* Definition(std::string_view tensor) const;
  // The nodes outside any body, producers first. Adding more moves none.
  const std::deque<Node>& nodes() const { return scopes_.front().nodes; }
  // The value that a tensor made by Literal has everywhere.
  std::optional<Expr> LiteralOf(const Tensor& tensor) const;
  // The values of `tensor`, if they depend only on constants that are not
  // replaceable.
  std::optional<Array> ValueOf(const Tensor& tensor);

 private:
  struct Scope {
    std::deque<Node> nodes = {};
    std::optional<LoopNode> loop = {};  // nullopt for a function or an extern
  };
  struct Entry {
    Node* node = nullptr;
    size_t scope = 0;
    int assignment = 0;
    std::string spelling = {};    // the user's name
    std::string final_name = {};  // what Finish calls it, if not its own name
    Expr literal = {};
    bool is_constant = false;  // depends only on constants
    Array value = {};          // once ValueOf has found it
  };

  std::string Unique(std::string_view name);
  const Entry& EntryOf(std::string_view tensor) const;
  size_t ScopeFor(const Node& node) const;
  std::vector<Tensor> DefinedInBody(const std::vector<Tensor>& tensors);
  std::vector<Tensor> Place(Node node, size_t scope);
  std::vector<Node> EndScope();

  Function function_;
  std::deque<Scope> scopes_;
  absl::flat_hash_map<std::string, Entry> tensors_;
  // Every name in use, and the last number that was added to it.
  absl::flat_hash_map<std::string, int> names_;
  std::string result_;
  std::string where_;
  int assignment_ = 0;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_BUILDER_H_
