#include "ir/lower/live.h"

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// `e` in terms of the task's inputs, which every stage can read; else nothing.
// Floats are left out, since two copies of a formula may round differently.
Expr FromInputs(const Plan& plan, Expr e) {
  bool possible = true;
  const Expr result = Rewrite(e, [&](Expr node) {
    possible &= !IsFloat(node.type());
    const PlannedStage* producer =
        node.Is(Op::kRead) ? plan.Producer(node.name()) : nullptr;
    if (producer == nullptr || !possible) return node;
    const Stage& stage = producer->stage;
    const auto i =
        std::ranges::find(stage.results, node.name()) - stage.results.begin();
    const Expr value = stage.kind == StageKind::kMap
                           ? FromInputs(plan, ValuesAt(stage, node.args())[i])
                           : Expr();
    possible = static_cast<bool>(value);
    return value ? value : node;
  });
  return possible ? result : Expr();
}

// Adds those operands of a minimum that come from data.
void AppendDataBounds(const Plan& plan, const DomainAxis& axis,
                      std::vector<DomainAxis>& bounds) {
  if (axis.extent.Is(Op::kMin)) {
    for (const Expr operand : axis.extent.args()) {
      AppendDataBounds(plan, {axis.var, operand}, bounds);
    }
  } else if (axis.extent.node().reads_memory) {
    if (const Expr extent = FromInputs(plan, axis.extent)) {
      bounds.push_back({axis.var, extent});
    }
  }
}

// Where `read` stops along its dimension `d` while `bound` holds, in terms of
// `axes`, which are those of the tensor; nothing if they cannot express that.
Expr EndOf(Expr read, size_t d, const DomainAxis& bound,
           const std::vector<Expr>& axes) {
  Expr index = read.arg(d);
  int64_t divisor = 1;
  if (index.Is(Op::kFloorDiv) && index.arg(1).AsInt() > 0) {
    divisor = index.arg(1).integer();
    index = index.arg(0);
  }
  if (index.node().reads_memory || StrideOf(index, bound.var) != Index(1)) {
    return {};
  }
  const Expr end = CeilDiv(bound.extent - bound.var + index, divisor);
  Substitution renamed;
  for (const Expr var : Collect(end, Op::kVar)) {
    const auto it = std::ranges::find(read.args(), var);
    if (it == read.args().end() || var == read.arg(d)) return {};
    renamed.emplace_back(var, axes[it - read.args().begin()]);
  }
  return Substitute(end, renamed);
}

// The furthest that any reader goes along axis `d` of `stage`; nothing unless
// every one of them stops at a bound.
Expr CommonEnd(const Plan& plan, const PlannedStage& stage, size_t d,
               const LiveParts& bounds) {
  const auto is_ours = [&](Expr read) {
    return std::ranges::count(stage.stage.results, read.name()) > 0;
  };
  Expr furthest;
  for (const PlannedStage* reader : plan.Readers(stage)) {
    const auto known = bounds.find(reader->name());
    // Extents are read outside the guards that bounds make.
    if (known == bounds.end() ||
        std::ranges::any_of(Stage{.domain = reader->stage.domain}.reads(),
                            is_ours)) {
      return {};
    }
    for (const Expr read : reader->reads()) {
      if (!is_ours(read)) continue;
      Expr end;
      for (const DomainAxis& bound : known->second) {
        if (!end) end = EndOf(read, d, bound, stage.stage.axes);
      }
      if (!end) return {};
      furthest = furthest ? Max(furthest, end) : end;
    }
  }
  return furthest;
}

bool BindsIndex(const StmtNode& s) {
  return s.kind == StmtKind::kFor
             ? s.loop != LoopKind::kUnrolled && s.loop != LoopKind::kVectorized
             : s.var && s.var.Is(Op::kVar);
}

// Works on one statement of a kernel's body.
class BoundNamer {
 public:
  explicit BoundNamer(const Stmt& stmt) {
    Visit(stmt, [&](const StmtNode& s) {
      if (s.kind == StmtKind::kStore) written_.insert(s.access.buffer);
    });
  }

  // Names the bounds in `stmt` that the variables around it decide.
  Stmt Name(const Stmt& stmt) {
    Substitution named;
    Visit(stmt, [&](const StmtNode& s) {
      if (s.kind != StmtKind::kFor && s.kind != StmtKind::kIf) return;
      for (const Expr bound : Collect(s.value, Op::kCheckedIndex)) {
        if (!IsDecided(bound) ||
            std::ranges::count(named | std::views::keys, bound) > 0) {
          continue;
        }
        named.emplace_back(bound, Var(absl::StrCat("bound.", names_++),
                                      Index(Bound(bound) + 1)));
      }
    });
    if (named.empty()) return Descend(stmt);
    Stmt result =
        Descend(MapExprs(stmt, [&](Expr e) { return Substitute(e, named); }));
    for (const auto& [bound, var] : named) result = Let(var, bound, result);
    return result;
  }

 private:
  // A bound that holds another index from data is left where it is.
  bool IsDecided(Expr bound) const {
    return Collect(bound, Op::kCheckedIndex).size() == 1 &&
           Collect(bound, Op::kLocal).empty() &&
           std::ranges::all_of(
               Collect(bound, Op::kVar),
               [&](Expr v) { return std::ranges::count(scope_, v) > 0; }) &&
           std::ranges::none_of(Collect(bound, Op::kLoad), [&](Expr load) {
             return written_.contains(load.name());
           });
  }

  Stmt Descend(const Stmt& stmt) {
    if (!BindsIndex(*stmt)) {
      return MapBody(stmt, [&](const Stmt& s) { return Descend(s); });
    }
    scope_.push_back(stmt->var);
    Stmt result = MapBody(stmt, [&](const Stmt& s) { return Name(s); });
    scope_.pop_back();
    return result;
  }

  std::set<std::string> written_;
  std::vector<Expr> scope_;
  int names_ = 0;
};

}  // namespace

LiveParts FindLiveParts(const Plan& plan) {
  LiveParts parts;
  LiveParts bounds;  // those parts, and the bounds of each stage's own domain
  for (const PlannedStage& planned : std::views::reverse(plan.stages)) {
    const Stage& stage = planned.stage;
    if (stage.kind == StageKind::kScatter || stage.kind == StageKind::kSort) {
      continue;
    }
    std::vector<DomainAxis> own;
    for (size_t d = 0;
         d < stage.axes.size() && !bounds.empty() && !plan.HasOutput(planned);
         ++d) {
      if (const Expr end = CommonEnd(plan, planned, d, bounds)) {
        own.push_back({stage.axes[d], end});
      }
    }
    if (!own.empty()) parts[stage.name()] = own;
    for (const DomainAxis& axis : stage.domain) {
      AppendDataBounds(plan, axis, own);
    }
    if (!own.empty()) bounds[stage.name()] = std::move(own);
  }
  return parts;
}

Stmt NameDataBounds(const Stmt& body) {
  const auto name = [](const Stmt& s) { return BoundNamer(s).Name(s); };
  return body->kind == StmtKind::kBlock ? MapBody(body, name) : name(body);
}

}  // namespace kiln
