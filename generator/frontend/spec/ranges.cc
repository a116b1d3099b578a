#include "generator/frontend/spec/ranges.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_set.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::spec {
namespace {

// Indices that are known not to be negative.
using Facts = std::vector<Expr>;

// Nested guards multiply the paths to a read, and facts the ways to a proof.
// Past these, a read counts as not proved.
constexpr int kMaxGuards = 4096;
constexpr int kMaxAttempts = 256;
constexpr int kFactsInAProof = 3;

// A variable has a value, so its extent is positive: a maximum of that with 0
// can be dropped.
void AddBelow(Expr var, Expr extent, Facts& facts) {
  if (extent.Is(Op::kMax) && extent.arg(0) == Index(0)) extent = extent.arg(1);
  if (!extent.AsInt()) facts.push_back(extent - 1 - var);
}

void AddCondition(Expr condition, bool holds, Facts& facts) {
  if (facts.size() > kMaxAttempts) return;
  if (condition.Is(Op::kNot)) {
    AddCondition(condition.arg(0), !holds, facts);
  } else if (condition.Is(holds ? Op::kAnd : Op::kOr)) {
    for (Expr part : condition.args()) AddCondition(part, holds, facts);
  } else if ((condition.Is(Op::kLe) || condition.Is(Op::kEq)) &&
             condition.arg(0).type() == DType::kIndex) {
    const Expr gap = condition.arg(1) - condition.arg(0);
    if (condition.Is(Op::kLe)) {
      facts.push_back(holds ? gap : -gap - 1);
    } else if (holds) {
      facts.insert(facts.end(), {gap, -gap});
    } else if (ProveLe(Index(0), gap)) {
      facts.push_back(gap - 1);
    } else if (ProveLe(gap, Index(0))) {
      facts.push_back(-gap - 1);
    }
  }
}

// Subtracts multiples of facts that cancel a term of `goal`.
bool ProveNonNegative(Expr goal, const Facts& facts, int depth, int& attempts) {
  if (ProveLe(Index(0), goal)) return true;
  if (depth == 0 || ++attempts > kMaxAttempts) return false;
  for (const auto& [atom, wanted] : ToLinear(goal).terms) {
    if (atom.Is(Op::kFloorDiv) && atom.arg(1).AsInt() > 0) {
      // k * (a // k) lies from a - k + 1 to a, and the goal is a whole number.
      const Expr k = atom.arg(1);
      const Expr worst = wanted > 0 ? atom.arg(0) - k + 1 : atom.arg(0);
      const Expr scaled = (goal - wanted * atom) * k + wanted * worst;
      if (ProveNonNegative(scaled + k - 1, facts, depth, attempts)) {
        return true;
      }
    }
    for (Expr fact : facts) {
      for (const auto& [other, has] : ToLinear(fact).terms) {
        if (other != atom || wanted % has != 0 || wanted / has < 0) continue;
        if (ProveNonNegative(goal - fact * (wanted / has), facts, depth - 1,
                             attempts)) {
          return true;
        }
      }
    }
  }
  return false;
}

bool InRange(Expr index, Expr extent, Facts facts) {
  if (index.Is(Op::kCheckedIndex) && index.arg(1) == extent) return true;
  for (Expr var : Collect(index, Op::kVar)) AddBelow(var, var.arg(0), facts);
  return std::ranges::all_of(Facts{index, extent - 1 - index}, [&](Expr goal) {
    int attempts = 0;
    return ProveNonNegative(goal, facts, kFactsInAProof, attempts);
  });
}

Facts FactsOf(const std::vector<DomainAxis>& domain) {
  Facts facts;
  for (const auto& [var, extent] : domain) AddBelow(var, extent, facts);
  return facts;
}

class Finder {
 public:
  explicit Finder(absl::FunctionRef<const std::vector<Expr>*(Expr)> shape_of)
      : shape_of_(shape_of) {}

  std::optional<StrayRead> Find(Expr root, const Facts& facts) {
    Visit(root, [&](Expr e) {
      if (StrayAxis(e, facts) || std::ranges::any_of(e.args(), [&](Expr arg) {
            return needs_guard_.contains(arg);
          })) {
        needs_guard_.insert(e);
      }
    });
    return Under(root, facts);
  }

 private:
  std::optional<StrayRead> StrayAxis(Expr e, const Facts& facts) const {
    const std::vector<Expr>* shape = e.Is(Op::kRead) ? shape_of_(e) : nullptr;
    for (size_t axis = 0; shape != nullptr && axis < shape->size(); ++axis) {
      if (!InRange(e.arg(axis), (*shape)[axis], facts)) return {{e, axis}};
    }
    return std::nullopt;
  }

  std::optional<StrayRead> Under(Expr root, const Facts& facts) {
    absl::flat_hash_set<Expr> seen;
    for (std::vector<Expr> pending = {root}; !pending.empty();) {
      const Expr e = pending.back();
      pending.pop_back();
      if (!needs_guard_.contains(e) || !seen.insert(e).second) continue;
      if (auto stray = StrayAxis(e, facts)) return stray;
      if (!e.Is(Op::kSelect) || e.arg(0).node().reads_memory ||
          ++guards_ > kMaxGuards) {
        pending.insert(pending.end(), e.args().rbegin(), e.args().rend());
        continue;
      }
      for (const bool holds : {true, false}) {
        Facts more = facts;
        AddCondition(e.arg(0), holds, more);
        if (auto stray = Under(e.arg(holds ? 1 : 2), more)) return stray;
      }
    }
    return std::nullopt;
  }

  absl::FunctionRef<const std::vector<Expr>*(Expr)> shape_of_;
  absl::flat_hash_set<Expr> needs_guard_;
  int guards_ = 0;
};

}  // namespace

bool ProveInRange(Expr index, Expr extent,
                  const std::vector<DomainAxis>& domain) {
  return InRange(index, extent, FactsOf(domain));
}

Expr WithoutWrapping(Expr value) {
  if (ByteSize(value.type()) >= 4 ||
      !(value.Is(Op::kAdd) || value.Is(Op::kSub) || value.Is(Op::kMul))) {
    return value;
  }
  std::vector<Expr> operands = value.args();
  for (Expr& e : operands) {
    const bool narrows = e.Is(Op::kCast) && e.arg(0).type() == DType::kIndex;
    e = Cast(DType::kI64, narrows ? e.arg(0) : WithoutWrapping(e));
  }
  return Apply(value.op(), std::move(operands));
}

Expr NeverNegative(Expr value) {
  if (IsUnsigned(value.type())) return value;
  const Expr wide = Cast(DType::kI64, value);
  return Select(Lt(wide, 0), Highest(DType::kI64), wide);
}

Expr Expanded(const Builder& builder, Expr e) {
  return Rewrite(e, [&](Expr read) {
    const Node* node = read.Is(Op::kRead) && read.args().empty()
                           ? builder.Definition(read.name())
                           : nullptr;
    const Stage* map =
        node == nullptr ? nullptr : std::get_if<Stage>(&node->op);
    return map != nullptr && map->kind == StageKind::kMap &&
                   map->values.size() == 1
               ? Expanded(builder, map->values[0])
               : read;
  });
}

std::optional<StrayRead> FindStrayRead(
    Expr e, const std::vector<DomainAxis>& domain,
    absl::FunctionRef<const std::vector<Expr>*(Expr)> shape_of) {
  return Finder(shape_of).Find(e, FactsOf(domain));
}

}  // namespace kiln::spec
