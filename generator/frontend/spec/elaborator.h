#ifndef KILN_GENERATOR_FRONTEND_SPEC_ELABORATOR_H_
#define KILN_GENERATOR_FRONTEND_SPEC_ELABORATOR_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/lexer.h"
#include "generator/frontend/spec/syntax.h"
#include "generator/ops/builder.h"
#include "generator/ops/op.h"
#include "generator/ops/value.h"
#include "ir/graph.h"

namespace kiln::spec {

// "<path>:<line>:<column>".
std::string Where(const Syntax& syntax);

// Interprets syntax to build one function. Each group of methods below has a
// source file of its own.
class Elaborator {
 public:
  Elaborator(Bindings& bindings, const Declaration& root);

  // The value of the root, a param or a const.
  absl::StatusOr<Value> RootValue();
  // Builds the root, a func. Call it only once.
  absl::StatusOr<Function> Build();

 private:
  using Result = absl::StatusOr<Value>;
  using List = std::vector<Value>;

  struct Variable {
    Value value;
    bool is_index = false;
    bool is_state = false;  // an inout or a carry, which is assigned once more
    bool is_updated = false;
  };
  struct Scope {
    const Scope* parent = nullptr;
    const Declaration* owner = nullptr;
    // Whether its assignments name tensors, which those of a callee do not.
    bool names_tensors = false;
    List* yields = nullptr;  // for the body of a scan
    std::map<std::string, Variable> variables = {};
  };
  // Makes a new scope the current one while it lives.
  class Enter {
   public:
    Enter(Elaborator& elaborator, Scope scope);
    Enter(const Enter&) = delete;
    Enter& operator=(const Enter&) = delete;
    ~Enter();

   private:
    Elaborator& elaborator_;
    Scope scope_;
    Scope* previous_;
    size_t indices_;
  };
  // A read that has yet to be proved in range.
  struct ReadSite {
    const Syntax* subscript;
    Shape shape;
  };
  // An axis of a tensor, and the index that reads it.
  struct Use {
    const Syntax* index;
    Expr extent;
    Expr value;  // of the index; empty if it is just the variable
  };

  // A slice that is assigned to: a variable that runs along it, and the
  // position in the tensor that this stands for.
  struct SliceRun {
    Expr var;
    Expr position;
  };

  template <typename... Parts>
  absl::Status Error(const Syntax& at, const Parts&... parts) const {
    return ErrorAt(at.location, absl::StrCat(parts...));
  }

  // declarations.cc
  absl::Status ErrorAt(Place place, const std::string& message) const;
  Result Global(const Declaration& declaration, const Syntax& use);
  Result Param(const Declaration& param);
  Result Const(const Declaration& constant);
  absl::StatusOr<Tensor> Weight(const Declaration& constant);
  absl::StatusOr<Tensor> Typed(const Syntax& name, const TypeSyntax& type);
  // `value` as a tensor, which must have `type` if there is one.
  absl::StatusOr<Tensor> Conform(const Syntax& at, const std::string& name,
                                 const Value& value,
                                 const std::optional<TypeSyntax>& type);

  // calls.cc
  absl::StatusOr<List> Match(const Declaration& callee, const Syntax& call,
                             OpArguments arguments);
  Result Invoke(const Declaration& callee, const Syntax& call,
                OpArguments arguments);
  // Whether `values`, for the root's arguments, have other extents than the
  // run-time sizes that it declares.
  absl::StatusOr<bool> IsGivenOtherSizes(const List& values);
  // Runs `callee` in a scope of its own, with `values` for its arguments.
  Result Inline(const Declaration& callee, const Syntax& call, List values);
  absl::StatusOr<List> RunBody(const Declaration& declaration);
  absl::StatusOr<List> CallExtern(const Declaration& callee,
                                  const List& inputs);
  absl::StatusOr<List> CallModel(const Function& model, const Syntax& call,
                                 const List& inputs);

  // statements.cc
  absl::Status Define(const Syntax& name, Variable variable);
  absl::Status Assign(const Syntax& name, Value value);
  absl::Status Unpack(const Statement& statement, const Value& value);
  void BeginAssignment(const Statement& statement);
  absl::Status Run(const Statement& statement);
  absl::Status ApplyRule(const Statement& statement, size_t first_node);
  Result Scan(const Statement& statement);

  // expressions.cc
  const Variable* FindVariable(const std::string& name) const;
  static const Declaration* FindDeclaration(const Syntax& name);
  Result Evaluate(const Syntax& syntax);
  Result Dispatch(const Syntax& syntax);
  absl::StatusOr<List> EvaluateAll(const std::vector<Syntax>& parts);
  Result Lookup(const Syntax& name);
  Result Compare(const Syntax& comparison);
  Result Call(const Syntax& call);
  Result Grad(const Syntax& call, const OpArguments& arguments);
  Result Apply(const Syntax& at, std::string_view op, OpArguments arguments);
  absl::Status Harmonize(const Syntax& at, const OpDef& op,
                         OpArguments& arguments);
  // Whether `value` changes with an index of the present statement.
  bool Varies(const Value& value) const;
  // An untyped value takes `type`.
  absl::StatusOr<Tensor> AsTensor(const Syntax& at, const Value& value,
                                  std::optional<DType> type = std::nullopt);
  absl::StatusOr<Expr> AsScalar(const Syntax& at, const Value& value,
                                std::optional<DType> type = std::nullopt);
  // An integer that uses at most run-time sizes, and is not negative.
  absl::StatusOr<Expr> Extent(const Syntax& syntax);

  // subscripts.cc
  absl::Status NeedsAllIndices(const Syntax& subscript,
                               const Tensor& tensor) const;
  Result Subscript(const Syntax& subscript);
  Result Subscripted(const Syntax& subscript);
  Result ListElement(const Syntax& subscript, const List& list,
                     const List& indices) const;
  // The tensor that slices, picks and new axes make of `tensor`. A `...` stands
  // for `skipped` axes.
  Result Section(const Syntax& subscript, Tensor tensor, const List& indices,
                 int skipped);
  Result Element(const Syntax& subscript, const Tensor& tensor,
                 const List& indices);
  absl::StatusOr<Expr> Position(const Syntax& at, const Value& index,
                                Expr extent);
  absl::StatusOr<Tensor> Slice(const Syntax& slice, const Tensor& tensor,
                               int axis);
  absl::StatusOr<Tensor> Pick(const Syntax& at, const Value& index,
                              const Tensor& tensor, int axis);

  // index_notation.cc
  Expr BindIndex(const std::string& name, Expr limit);
  void CollectUses(const std::string& name, const Syntax& syntax, bool plain,
                   std::vector<Use>& uses);
  absl::StatusOr<Expr> PlainExtent(const Syntax& index,
                                   const std::vector<const Syntax*>& readers);
  Expr FittingExtent(const Syntax& index,
                     const std::vector<const Syntax*>& readers);
  absl::Status CheckSubscripts(const Syntax& syntax, const std::string& index);
  absl::StatusOr<DomainAxis> Bind(const Syntax& index,
                                  const std::vector<const Syntax*>& readers,
                                  Expr fallback = {});
  absl::StatusOr<DomainAxis> BindBounded(
      const Syntax& binder, const std::vector<const Syntax*>& readers);
  absl::Status CheckReads(const Stage& stage);
  Result Reduce(const Syntax& reduction);
  // `argmin` or `argmax` of `value`, over the axes and the domain of `stage`.
  Result ArgPosition(const Syntax& reduction, const Stage& stage, Expr value);
  absl::StatusOr<Tensor> DefineByIndices(const Statement& statement);

  // updates.cc
  // Whether `name`, on the left of an assignment to part of a tensor,
  // introduces an index. `alone` says that it is a whole item of the subscript.
  bool IsNewIndex(const Syntax& name, bool alone);
  absl::StatusOr<std::vector<DomainAxis>> BindNewIndices(
      const Statement& statement);
  absl::StatusOr<SliceRun> WrittenSlice(const Syntax& slice,
                                        const Tensor& target, int axis);
  absl::StatusOr<Value> WrittenPosition(const Syntax& item);
  // The element that is written, at the variables of any slices.
  absl::StatusOr<Expr> WrittenValue(const Syntax& right, const Tensor& target,
                                    const Indices& sliced);
  absl::StatusOr<Tensor> UpdatePart(const Statement& statement,
                                    const Tensor& target);

  Bindings& bindings_;
  const Declaration& root_;
  Builder builder_;
  Scope* scope_ = nullptr;
  absl::flat_hash_map<const Declaration*, Value> globals_;
  // The declarations being elaborated, outermost first, and what called each.
  std::vector<std::pair<const Declaration*, const Syntax*>> callers_;
  // The variables of index notation that are in force, outermost first.
  std::vector<Expr> indices_;
  absl::flat_hash_map<Expr, ReadSite> read_sites_;
  // What subscripts apply to, which inferring extents evaluates early.
  absl::flat_hash_map<const Syntax*, Value> subscripted_;
  int depth_ = 0;
  int steps_ = 0;
  int scalar_steps_ = 0;
};

}  // namespace kiln::spec

#endif  // KILN_GENERATOR_FRONTEND_SPEC_ELABORATOR_H_
