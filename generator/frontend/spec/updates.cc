// Assignments to part of an inout or a carry.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/frontend/spec/ranges.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::spec {
namespace {

using enum Syntax::Kind;

// The names and binders in an item of a subscript, but not what it reads.
void AppendNames(const Syntax& item, std::vector<const Syntax*>& names) {
  if (item.kind == kName || item.kind == kBinder) return names.push_back(&item);
  if (item.kind != kOperator && item.kind != kCall && item.kind != kSubscript) {
    return;
  }
  for (size_t i = item.kind == kSubscript ? 1 : 0; i < item.parts.size(); ++i) {
    AppendNames(item.parts[i], names);
  }
}

// The formula of `value`, if it is one integer that comes from data.
Expr IntegerFromData(const Builder& builder, const Value& value) {
  Expr scalar = value.As<Expr>() == nullptr ? Expr() : *value.As<Expr>();
  if (const auto* tensor = value.As<Tensor>(); tensor && tensor->rank() == 0) {
    scalar = tensor->At({});
  }
  return scalar && IsInteger(scalar.type()) && scalar.node().reads_memory
             ? Expanded(builder, scalar)
             : Expr();
}

// n, if `end` is first + n; else 0.
int64_t Distance(Expr first, Expr end) {
  if (!end || !end.Is(Op::kAdd) || std::ranges::count(end.args(), first) != 1) {
    return 0;
  }
  return end.arg(end.arg(0) == first ? 1 : 0).AsInt().value_or(0);
}

// The items of `subscript`, with `whole` for each axis that a `...` stands for
// or that is left out at the end. There may be more than `rank`.
std::vector<const Syntax*> ItemsByAxis(const Syntax& subscript, size_t rank,
                                       const Syntax& whole) {
  std::vector<const Syntax*> items;
  for (const Syntax& item : std::span(subscript.parts).subspan(1)) {
    items.push_back(&item);
  }
  auto gap = std::ranges::find(items, kEllipsis, &Syntax::kind);
  if (gap != items.end()) gap = items.erase(gap);
  items.insert(gap, rank - std::min(rank, items.size()), &whole);
  return items;
}

}  // namespace

// An index hides a declaration that could not be a position, as a bias called
// `b` could not.
bool Elaborator::IsNewIndex(const Syntax& name, bool alone) {
  if (name.kind != kName) return name.kind == kBinder;
  if (FindVariable(name.text) != nullptr) return false;
  const Declaration* declaration = FindDeclaration(name);
  if (declaration == nullptr) return true;
  if (!alone || declaration->kind == Declaration::Kind::kParam) return false;
  if (declaration->kind != Declaration::Kind::kConst) return true;
  const Value value = Global(*declaration, name).value_or(Value());
  const auto* tensor = value.As<Tensor>();
  return tensor == nullptr ? value.As<Real>() != nullptr
                           : IsFloat(tensor->type);
}

absl::StatusOr<std::vector<DomainAxis>> Elaborator::BindNewIndices(
    const Statement& statement) {
  const Syntax& left = statement.targets[0];
  std::vector<DomainAxis> domain;
  for (const Syntax& item : std::span(left.parts).subspan(1)) {
    std::vector<const Syntax*> names;
    AppendNames(item, names);
    for (const Syntax* name : names) {
      if (!IsNewIndex(*name, /*alone=*/name == &item)) continue;
      ABSL_ASSIGN_OR_RETURN(const DomainAxis axis,
                            Bind(*name, {&left, &statement.value}));
      if (axis.extent != axis.var.arg(0)) {
        return Error(*name, "a bound on the left must be made of params");
      }
      domain.push_back(axis);
    }
  }
  return domain;
}

absl::StatusOr<Elaborator::SliceRun> Elaborator::WrittenSlice(
    const Syntax& slice, const Tensor& target, int axis) {
  const std::string name = absl::StrCat("k", axis);
  ABSL_ASSIGN_OR_RETURN(const List ends, EvaluateAll(slice.parts));
  const absl::StatusOr<Tensor> part = Slice(slice, target, axis);
  if (part.ok()) {
    const Expr var = Var(name, part->shape[axis]);
    if (*part == target) return SliceRun{var, var};
    const auto& view = std::get<ViewNode>(builder_.Definition(part->name)->op);
    return SliceRun{var,
                    Substitute(view.indices[axis], {{view.axes[axis], var}})};
  }
  const Expr first = IntegerFromData(builder_, ends[0]);
  if (!first) return part.status();
  const int64_t length =
      ends[2].IsNone() ? Distance(first, IntegerFromData(builder_, ends[1]))
                       : 0;
  const int64_t capacity = Bound(target.shape[axis]);
  if (length < 1 || length > capacity) {
    return Error(slice,
                 "a slice that starts at a position from data needs a "
                 "fixed length that fits its axis, as in `p:p + 4`");
  }
  const Expr var = Var(name, Index(length));
  // It does not wrap: a negative start is out of range.
  const Expr start = Min(Cast(DType::kU64, NeverNegative(first)), capacity);
  return SliceRun{var, start + Cast(DType::kU64, var)};
}

absl::StatusOr<Value> Elaborator::WrittenPosition(const Syntax& item) {
  ABSL_ASSIGN_OR_RETURN(Value position,
                        item.kind == kBinder ? Lookup(item) : Evaluate(item));
  const auto* tensor = position.As<Tensor>();
  if (tensor == nullptr || tensor->rank() == 0) return position;
  return Error(item, "expected a new index or one position, but ",
               builder_.Describe(*tensor),
               "; several positions need an index, as in `c[at[i]] = k[i]`");
}

absl::StatusOr<Expr> Elaborator::WrittenValue(const Syntax& right,
                                              const Tensor& target,
                                              const Indices& sliced) {
  ABSL_ASSIGN_OR_RETURN(Value value, Evaluate(right));
  if (!sliced.empty()) {
    ABSL_ASSIGN_OR_RETURN(const Tensor whole,
                          AsTensor(right, value, target.type));
    const absl::Status fits =
        CheckBroadcastsTo(builder_, whole, Stage{.axes = sliced}.shape());
    if (!fits.ok()) return Error(right, "this slice ", fits.message());
    value = BroadcastRead(whole, sliced);
  }
  ABSL_ASSIGN_OR_RETURN(const Expr element,
                        AsScalar(right, value, target.type));
  if (element.type() == target.type) return element;
  return Error(right, "this is ", Name(element.type()), ", but ",
               builder_.Describe(target));
}

// Either the left side has new indices, and the right side is an element; or it
// has slices, and the right side is a whole tensor.
absl::StatusOr<Tensor> Elaborator::UpdatePart(const Statement& statement,
                                              const Tensor& target) {
  const Syntax& left = statement.targets[0];
  const Syntax whole = {kSlice, left.location, "", std::vector<Syntax>(3)};
  const std::vector<const Syntax*> items =
      ItemsByAxis(left, target.rank(), whole);
  if (std::ssize(items) > target.rank()) return NeedsAllIndices(left, target);
  Syntax written = {kSubscript, left.location, "", {left.parts[0]}};
  std::set<std::string> plain;
  for (const Syntax* item : items) {
    written.parts.push_back(*item);
    if (item->kind == kName && IsNewIndex(*item, /*alone=*/true)) {
      plain.insert(item->text);
    }
  }
  if (std::ssize(plain) == target.rank()) return DefineByIndices(statement);

  const Enter enter(*this, {.parent = scope_, .owner = scope_->owner});
  Stage stage = {.kind = StageKind::kScatter};
  ABSL_ASSIGN_OR_RETURN(stage.domain, BindNewIndices(statement));
  List positions;
  Indices sliced;
  for (int axis = 0; axis < target.rank(); ++axis) {
    const Syntax& item = *items[axis];
    if (item.kind != kSlice) {
      ABSL_ASSIGN_OR_RETURN(positions.emplace_back(), WrittenPosition(item));
      continue;
    }
    if (!stage.domain.empty()) return NeedsAllIndices(left, target);
    ABSL_ASSIGN_OR_RETURN(const SliceRun run, WrittenSlice(item, target, axis));
    sliced.push_back(run.var);
    positions.emplace_back(run.position);
  }
  for (const Expr var : sliced) stage.domain.push_back({var, var.arg(0)});
  ABSL_ASSIGN_OR_RETURN(const Expr update,
                        WrittenValue(statement.value, target, sliced));

  // The elements are checked as if they were being read.
  ABSL_ASSIGN_OR_RETURN(const Value place, Element(written, target, positions));
  stage.values = {std::get<Expr>(place), update};
  const absl::Status in_range = CheckReads(stage);
  read_sites_.erase(stage.values[0]);
  ABSL_RETURN_IF_ERROR(in_range);

  for (const Expr extent : target.shape) {
    std::string axis = absl::StrCat("i", stage.axes.size());
    while (FindVariable(axis) != nullptr) axis += '_';
    stage.axes.push_back(Var(axis, extent));
  }
  stage.positions = stage.values[0].args();
  stage.values = {update};
  stage.combiner = {{IntConstant(target.type, 0)}, {Right(0, target.type)}};
  stage.base = {target.At(stage.axes)};
  return builder_.AddStage("update", stage)[0];
}

}  // namespace kiln::spec
