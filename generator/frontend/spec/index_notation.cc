// Indices, their extents, and the stages that they define.

#include <algorithm>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/frontend/spec/ranges.h"
#include "generator/ops/reduction.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::spec {
namespace {

using enum Syntax::Kind;

bool Mentions(const Syntax& syntax, const std::string& name) {
  return (syntax.kind == kName && syntax.text == name) ||
         std::ranges::any_of(syntax.parts, [&](const Syntax& part) {
           return Mentions(part, name);
         });
}

// The most that `index` can be, whatever its variables are.
Expr Greatest(Expr index) {
  std::vector<VarSpan> spans;
  for (Expr var : Collect(index, Op::kVar)) {
    spans.push_back({var, {Index(0), var.arg(0) - 1}});
  }
  return SpanOf(index, spans).max;
}

std::optional<Op> CombinerNamed(const std::string& name) {
  if (name == "sum" || name == "mean") return Op::kAdd;
  if (name == "prod") return Op::kMul;
  if (name == "min" || name == "argmin") return Op::kMin;
  if (name == "max" || name == "argmax") return Op::kMax;
  if (name == "all") return Op::kAnd;
  if (name == "any") return Op::kOr;
  return std::nullopt;
}

}  // namespace

Expr Elaborator::BindIndex(const std::string& name, Expr limit) {
  // A def may use a name that its caller is using.
  std::string unique = name;
  while (std::ranges::count(indices_, unique, &Expr::name) > 0) unique += '_';
  const Expr var = indices_.emplace_back(Var(unique, limit));
  scope_->variables[name] = {.value = var, .is_index = true};
  return var;
}

// Finds the axes that the index `name` reads: alone if `plain`, or else as part
// of an expression. Errors are left for the evaluation that follows.
void Elaborator::CollectUses(const std::string& name, const Syntax& syntax,
                             bool plain, std::vector<Use>& uses) {
  if (syntax.kind == kReduction && !plain) {
    const Enter enter(*this, {.parent = scope_, .owner = scope_->owner});
    const Syntax& body = syntax.parts.back();
    for (const Syntax& binder :
         std::span(syntax.parts).first(syntax.parts.size() - 1)) {
      const absl::StatusOr<Expr> extent = binder.parts[0]
                                              ? Extent(binder.parts[0])
                                              : PlainExtent(binder, {&body});
      if (extent.ok() && *extent) BindIndex(binder.text, *extent);
    }
    return CollectUses(name, body, plain, uses);
  }
  for (size_t i = 1; syntax.kind == kSubscript && i < syntax.parts.size();
       ++i) {
    const Syntax& item = syntax.parts[i];
    if ((item.kind == kName) != plain || !Mentions(item, name)) continue;
    const Value base = Subscripted(syntax).value_or(Value());
    const Value index = plain ? Expr() : Evaluate(item).value_or(Value());
    const Tensor* tensor = base.As<Tensor>();
    if (tensor == nullptr || tensor->shape.size() + 1 != syntax.parts.size() ||
        index.As<Expr>() == nullptr) {
      continue;
    }
    uses.push_back({&item, tensor->shape[i - 1], *index.As<Expr>()});
  }
  for (const Syntax& part : syntax.parts) CollectUses(name, part, plain, uses);
}

// The extent of the axes that `index` reads alone; empty if there are none.
absl::StatusOr<Expr> Elaborator::PlainExtent(
    const Syntax& index, const std::vector<const Syntax*>& readers) {
  std::vector<Use> uses;
  for (const Syntax* reader : readers)
    CollectUses(index.text, *reader, true, uses);
  for (const Use& use : uses) {
    if (use.extent == uses[0].extent) continue;
    return Error(*use.index, "`", index.text, "` runs over ",
                 ToString(use.extent), " elements here, but over ",
                 ToString(uses[0].extent), " before; a bound such as `",
                 index.text, " < 4` takes part of an axis");
  }
  return uses.empty() ? Expr() : uses[0].extent;
}

// The greatest extent that keeps reads such as x[2 * i + k] from passing their
// ends; empty if there are none.
Expr Elaborator::FittingExtent(const Syntax& index,
                               const std::vector<const Syntax*>& readers) {
  const Enter enter(*this, {.parent = scope_, .owner = scope_->owner});
  const Expr var = BindIndex(index.text, Index(kMaxElements));
  std::vector<Use> uses;
  for (const Syntax* reader : readers)
    CollectUses(index.text, *reader, false, uses);
  Expr least;
  for (const auto& [item, extent, value] : uses) {
    if (value.type() != DType::kIndex) continue;
    const int64_t stride =
        StrideOf(value, var).value_or(var).AsInt().value_or(0);
    if (stride <= 0) continue;
    const Expr room = CeilDiv(extent - Greatest(value - var * stride), stride);
    least = least ? Min(least, room) : room;
  }
  return least ? Max(least, 0) : least;
}

// Finds why the subscripts that mention `index` did not show its extent.
absl::Status Elaborator::CheckSubscripts(const Syntax& syntax,
                                         const std::string& index) {
  if (syntax.kind == kSubscript && Mentions(syntax, index)) {
    ABSL_ASSIGN_OR_RETURN(const Value base, Subscripted(syntax));
    const Tensor* tensor = base.As<Tensor>();
    if (tensor != nullptr && tensor->shape.size() + 1 != syntax.parts.size()) {
      return NeedsAllIndices(syntax, *tensor);
    }
  }
  for (const Syntax& part : syntax.parts) {
    ABSL_RETURN_IF_ERROR(CheckSubscripts(part, index));
  }
  return absl::OkStatus();
}

absl::StatusOr<DomainAxis> Elaborator::Bind(
    const Syntax& index, const std::vector<const Syntax*>& readers,
    Expr fallback) {
  const Variable* variable = FindVariable(index.text);
  const Declaration* global = FindDeclaration(index);
  if ((variable != nullptr && variable->is_index) ||
      (global != nullptr && global->kind == Declaration::Kind::kParam)) {
    return Error(index, "`", index.text, "` is already ",
                 variable != nullptr ? "an index" : "a param");
  }
  if (indices_.size() >= kMaxRank) {
    return Error(index, "more than ", kMaxRank, " indices are in use here");
  }
  if (index.kind == kBinder && index.parts[0])
    return BindBounded(index, readers);
  ABSL_ASSIGN_OR_RETURN(Expr extent, PlainExtent(index, readers));
  if (!extent) extent = fallback ? fallback : FittingExtent(index, readers);
  if (extent) return DomainAxis{BindIndex(index.text, extent), extent};
  for (const Syntax* reader : readers) {
    ABSL_RETURN_IF_ERROR(CheckSubscripts(*reader, index.text));
  }
  return Error(index, "no read shows the extent of `", index.text,
               "`; give it a bound, as in `", index.text, " < 8`");
}

absl::StatusOr<DomainAxis> Elaborator::BindBounded(
    const Syntax& binder, const std::vector<const Syntax*>& readers) {
  const Syntax& at = binder.parts[0];
  ABSL_ASSIGN_OR_RETURN(const Value value, Evaluate(at));
  ABSL_ASSIGN_OR_RETURN(Expr bound, AsScalar(at, value, DType::kIndex));
  if (!IsInteger(bound.type())) {
    return Error(at, "a bound must be an integer, not ", Name(bound.type()));
  }
  Expr limit;
  if (binder.parts[1]) {
    ABSL_ASSIGN_OR_RETURN(limit, Extent(binder.parts[1]));
  }
  if (bound.type() == DType::kIndex) {
    if (Bound(bound) < 0 || Bound(bound) > kMaxElements) {
      return Error(at, "a bound must be from 0 to 2^40, but this is ",
                   ToString(bound));
    }
    if (limit) bound = Min(bound, limit);
    return DomainAxis{BindIndex(binder.text, Max(Greatest(bound), 0)),
                      Max(bound, 0)};
  }
  if (!limit) {
    ABSL_ASSIGN_OR_RETURN(limit, PlainExtent(binder, readers));
  }
  if (!limit) {
    return Error(at,
                 "no read shows the most that this bound can be; add it, as "
                 "in `",
                 binder.text, " < n <= 64`");
  }
  if (ByteSize(bound.type()) < 4) {
    bound = WithoutWrapping(Expanded(builder_, bound));
  }
  return DomainAxis{BindIndex(binder.text, limit),
                    CheckedIndex(NeverNegative(bound), limit + 1)};
}

absl::Status Elaborator::CheckReads(const Stage& stage) {
  std::vector<DomainAxis> ranges = stage.domain;
  for (Expr var : stage.axes) ranges.push_back({var, var.arg(0)});
  if (std::ranges::count(ranges, Index(0), &DomainAxis::extent) > 0) {
    return absl::OkStatus();
  }
  for (Expr e : stage.expressions()) {
    const std::optional<StrayRead> stray =
        FindStrayRead(e, ranges, [&](Expr read) -> const Shape* {
          const auto it = read_sites_.find(read);
          return it == read_sites_.end() ? nullptr : &it->second.shape;
        });
    if (!stray) continue;
    const auto& [subscript, shape] = read_sites_.at(stray->read);
    const Expr index = stray->read.arg(stray->axis);
    return Error(
        subscript->parts[stray->axis + 1], "this index ",
        index.AsInt() ? absl::StrCat("is ", ToString(index))
                      : absl::StrCat("may be from ", index.bounds().min, " to ",
                                     index.bounds().max),
        ", but its axis has ", ToString(shape[stray->axis]), " elements",
        index.AsInt() ? ""
                      : "; narrow a bound, or guard the read with `where`");
  }
  return absl::OkStatus();
}

// A reduction is a stage of its own, over the indices around it that it uses.
Elaborator::Result Elaborator::Reduce(const Syntax& reduction) {
  const std::string& name = reduction.text;
  const std::optional<Op> combine = CombinerNamed(name);
  const bool finds_position = name.starts_with("arg");
  const auto binders =
      std::span(reduction.parts).first(reduction.parts.size() - 1);
  if (!combine) {
    return Error(
        reduction, "there is no reduction called `", name,
        "`; there are sum, prod, mean, min, max, argmin, argmax, all and any");
  }
  if (binders.empty() || (finds_position && binders.size() > 1)) {
    return Error(reduction, "`", name, "` needs ",
                 finds_position ? "exactly one index" : "an index");
  }
  const Syntax& body = reduction.parts.back();
  const Indices outer = indices_;
  const Enter enter(*this, {.parent = scope_, .owner = scope_->owner});
  Stage stage = {.kind = StageKind::kReduce};
  Expr inside = Bool(true);
  Indices extents;
  for (const Syntax& binder : binders) {
    ABSL_ASSIGN_OR_RETURN(DomainAxis axis, Bind(binder, {&body}));
    extents.push_back(axis.extent);
    // An extent cannot use the stage's other domain axes, but a guard can.
    if (std::ranges::any_of(VarsOf(stage.domain),
                            [&](Expr var) { return Uses(axis.extent, var); })) {
      inside = And(inside,
                   Lt(axis.var, std::exchange(axis.extent, axis.var.arg(0))));
    }
    stage.domain.push_back(axis);
  }
  ABSL_ASSIGN_OR_RETURN(const Value term, Evaluate(body));
  ABSL_ASSIGN_OR_RETURN(const Expr value, AsScalar(body, term));
  const bool is_logical = *combine == Op::kAnd || *combine == Op::kOr;
  if (is_logical != (value.type() == DType::kBool) ||
      (name == "mean" && !IsFloat(value.type()))) {
    return Error(reduction, "`", name, "` needs ",
                 is_logical ? "bools" : (name == "mean" ? "floats" : "numbers"),
                 ", not ", Name(value.type()));
  }
  if (name == "mean" && inside != Bool(true)) {
    return Error(reduction,
                 "the bounds of a `mean` cannot use its own indices");
  }
  stage.combiner = Combiner::Of(*combine, Widen(value).type());
  stage.values = {Select(inside, Widen(value), stage.combiner.identity[0])};
  const std::vector<Expr> used = stage.expressions();
  for (Expr var : outer) {
    // A read drops an index that has one value.
    if (Bound(var) == 0 ||
        std::ranges::any_of(used, [&](Expr e) { return Uses(e, var); })) {
      stage.axes.push_back(var);
    }
  }
  const absl::Status fits = CheckShape(Stage{.axes = stage.vars()}.shape());
  if (!fits.ok()) return Error(reduction, "`", name, "` ", fits.message());
  ABSL_RETURN_IF_ERROR(CheckReads(stage));
  if (finds_position) return ArgPosition(reduction, stage, value);
  Expr result = builder_.AddStage(name, stage)[0].At(stage.axes);
  if (name == "mean") result = result / Cast(result.type(), Product(extents));
  return Cast(value.type(), result);
}

Elaborator::Result Elaborator::ArgPosition(const Syntax& reduction,
                                           const Stage& stage, Expr value) {
  const std::string& name = reduction.text;
  const auto [k, extent] = stage.domain[0];
  if (k.arg(0) == Index(0)) {
    return Error(reduction, "`", name, "` has nothing to choose from");
  }
  const Tensors best =
      ArgReduce(builder_, name, stage, value, Cast(PositionType(k.arg(0)), k),
                /*largest=*/name == "argmax", /*last=*/false);
  const Expr found = best[1].At(stage.axes);
  return extent.bounds().min > 0 ? Cast(DType::kI64, found)
                                 : PositionOrZero(found, /*last=*/false);
}

absl::StatusOr<Tensor> Elaborator::DefineByIndices(const Statement& statement) {
  const Syntax& target = statement.targets[0];
  const Syntax& name = target.parts[0];
  const auto items = std::span(target.parts).subspan(1);
  // What is declared about the tensor fills in what the reads leave open.
  std::optional<Tensor> declared;
  if (const Variable* old = FindVariable(name.text);
      old != nullptr && old->is_state) {
    declared = std::get<Tensor>(old->value);
  }
  for (const Formal& result : scope_->owner->results) {
    if (result.name.text != name.text || !result.type || declared) continue;
    ABSL_ASSIGN_OR_RETURN(declared, Typed(name, *result.type));
  }
  const Enter enter(*this, {.parent = scope_, .owner = scope_->owner});
  Stage stage;
  for (const Syntax& item : items) {
    if (item.kind != kName && item.kind != kBinder) {
      return Error(item,
                   "expected a new index, such as `i` or `i < 8`; only an "
                   "`inout` can be assigned in part");
    }
    const bool has_extent = declared && declared->shape.size() == items.size();
    ABSL_ASSIGN_OR_RETURN(
        const DomainAxis axis,
        Bind(item, {&statement.value},
             has_extent ? declared->shape[stage.axes.size()] : Expr()));
    if (axis.extent != axis.var.arg(0)) {
      return Error(item, "the bound of a result's axis must be made of params");
    }
    stage.axes.push_back(axis.var);
  }
  const absl::Status fits = CheckShape(stage.shape());
  if (!fits.ok()) return Error(name, "`", name.text, "` ", fits.message());
  ABSL_ASSIGN_OR_RETURN(const Value element, Evaluate(statement.value));
  ABSL_ASSIGN_OR_RETURN(
      const Expr value,
      AsScalar(statement.value, element,
               declared ? std::optional(declared->type) : std::nullopt));
  // A reduction that is the whole right side needs no copy.
  if (value.Is(Op::kRead) && !read_sites_.contains(value) &&
      element.As<Expr>() != nullptr) {
    const Node* node = builder_.Definition(value.name());
    const Stage* reduction =
        node == nullptr ? nullptr : std::get_if<Stage>(&node->op);
    if (reduction != nullptr && reduction->name() == value.name() &&
        reduction->axes == stage.axes) {
      return reduction->result();
    }
  }
  stage.values = {value};
  ABSL_RETURN_IF_ERROR(CheckReads(stage));
  return builder_.AddStage(scope_->parent->names_tensors ? "map" : name.text,
                           stage)[0];
}

}  // namespace kiln::spec
