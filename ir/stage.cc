#include "ir/stage.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

std::string List(const std::vector<Expr>& exprs) {
  return absl::StrJoin(exprs, ", ",
                       [](std::string* out, Expr e) { *out += ToString(e); });
}

std::string Range(Expr var, Expr extent) {
  std::string text = absl::StrCat(var.name(), " < ", ToString(extent));
  if (extent == var.arg(0)) return text;
  return absl::StrCat(text, " <= ", ToString(var.arg(0)));
}

std::string FoldText(const Stage& stage) {
  return absl::StrCat(
      " by (", List(stage.combiner.combine), ") from (",
      List(stage.kind == StageKind::kScatter ? stage.base
                                             : stage.combiner.identity),
      ")");
}

}  // namespace

Expr Tensor::At(std::vector<Expr> indices) const {
  return Read(name, type, std::move(indices));
}

int64_t Tensor::MaxElements() const {
  int64_t elements = 1;
  for (const Expr extent : shape) {
    elements *= std::max<int64_t>(Bound(extent), 0);
  }
  return elements;
}

std::string TypeString(const Tensor& tensor) {
  return absl::StrCat(Name(tensor.type), "[", List(tensor.shape), "]");
}

Expr Left(int i, DType type) { return Local(absl::StrCat("left", i), type); }
Expr Right(int i, DType type) { return Local(absl::StrCat("right", i), type); }

Combiner Combiner::Of(Op op, DType type) {
  Expr identity;
  switch (op) {
    case Op::kAdd:
    case Op::kOr:
      identity = IntConstant(type, 0);
      break;
    case Op::kMul:
      identity = IntConstant(type, 1);
      break;
    case Op::kAnd:
      identity = IntConstant(type, -1);
      break;
    case Op::kMin:
      identity = Highest(type);
      break;
    case Op::kMax:
      identity = Lowest(type);
      break;
    default:
      LOG(FATAL) << Name(op) << " has no identity";
  }
  return {{identity}, {Apply(op, {Left(0, type), Right(0, type)})}};
}

std::vector<Expr> Combiner::operator()(const std::vector<Expr>& left,
                                       const std::vector<Expr>& right) const {
  Substitution operands;
  for (int i = 0; i < std::ssize(combine); ++i) {
    operands.emplace_back(Left(i, combine[i].type()), left[i]);
    operands.emplace_back(Right(i, combine[i].type()), right[i]);
  }
  return Substitute(combine, operands);
}

std::vector<Expr> Stage::shape() const {
  std::vector<Expr> extents = axes;
  for (Expr& extent : extents) extent = extent.arg(0);
  return extents;
}

Tensor Stage::result(int i) const {
  return {results[i], values[i].type(), shape()};
}

std::vector<Expr> Stage::vars() const {
  std::vector<Expr> all = axes;
  for (const DomainAxis& axis : domain) all.push_back(axis.var);
  return all;
}

std::vector<Expr> Stage::expressions() const {
  std::vector<Expr> all = values;
  for (const DomainAxis& axis : domain) all.push_back(axis.extent);
  all.insert(all.end(), base.begin(), base.end());
  all.insert(all.end(), positions.begin(), positions.end());
  return all;
}

std::vector<Expr> Stage::reads() const {
  std::vector<Expr> all;
  absl::flat_hash_set<Expr> seen;
  // Scheduling asks this of each stage for each other one, and expressions are
  // immutable.
  thread_local absl::flat_hash_map<Expr, std::vector<Expr>> known;
  for (const Expr e : expressions()) {
    if (!e.node().reads_memory) continue;
    const auto [it, fresh] = known.try_emplace(e);
    if (fresh) it->second = Collect(e, Op::kRead);
    for (const Expr read : it->second) {
      if (seen.insert(read).second) all.push_back(read);
    }
  }
  return all;
}

Stage Stage::Map(absl::FunctionRef<Expr(Expr)> change) const {
  Stage stage = *this;
  for (auto* list : {&stage.values, &stage.base, &stage.positions}) {
    for (Expr& e : *list) e = change(e);
  }
  for (DomainAxis& axis : stage.domain) axis.extent = change(axis.extent);
  return stage;
}

double Points(const Stage& stage) {
  double points = 1;
  for (const Expr var : stage.vars()) {
    points *= static_cast<double>(Bound(var.arg(0)));
  }
  return points;
}

std::vector<Expr> ValuesAt(const Stage& stage,
                           const std::vector<Expr>& indices) {
  return Substitute(stage.values, Zip(stage.axes, indices));
}

std::string ToString(const Stage& stage) {
  std::vector<std::string> results;
  for (size_t i = 0; i < stage.results.size(); ++i) {
    results.push_back(
        absl::StrCat(stage.results[i], ": ", Name(stage.values[i].type())));
  }
  const std::string axes = absl::StrJoin(
      stage.axes, ", ",
      [](std::string* out, Expr var) { *out += Range(var, var.arg(0)); });
  const std::string domain = absl::StrJoin(
      stage.domain, ", ", [](std::string* out, const DomainAxis& axis) {
        *out += Range(axis.var, axis.extent);
      });
  const std::string values = List(stage.values);
  std::string text =
      absl::StrCat(absl::StrJoin(results, ", "), "[", axes, "] = ");
  switch (stage.kind) {
    case StageKind::kMap:
      return text + values;
    case StageKind::kReduce:
      return absl::StrCat(text, "reduce[", domain, "](", values, ")",
                          FoldText(stage));
    case StageKind::kScan:
      return absl::StrCat(text, "scan[", stage.axes[stage.along].name(), "](",
                          values, ")", FoldText(stage));
    case StageKind::kScatter:
      return absl::StrCat(text, "scatter[", domain, "](", values, ") at [",
                          List(stage.positions), "]", FoldText(stage));
    case StageKind::kSort:
      return absl::StrCat(text, "sort[", stage.axes[stage.along].name(), "](",
                          values, ") by (", ToString(stage.before), ")");
  }
  return text;
}

}  // namespace kiln
