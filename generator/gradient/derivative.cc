#include "generator/gradient/derivative.h"

#include <algorithm>
#include <numbers>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "generator/ops/elementwise.h"
#include "ir/visit.h"

namespace kiln::gradient {
namespace {

DType WideType(Expr e) { return IsHalf(e.type()) ? DType::kF32 : e.type(); }
Expr Wide(Expr e) { return Cast(WideType(e), e); }

bool IsGuard(Expr e) {
  return e.Is(Op::kSelect) && !e.arg(0).node().reads_memory;
}

// `g` times the derivative of `e` by its operand `i`; empty for a step.
Expr Chain(Expr e, size_t i, Expr g) {
  const Expr y = Wide(e);
  const Expr x = Wide(e.arg(0));
  const Expr last = Wide(e.args().back());
  switch (e.op()) {
    case Op::kAdd:
    case Op::kSelect:
    case Op::kMin:
    case Op::kMax:
      return g;
    case Op::kCast:
      return Cast(x.type(), g);
    case Op::kSub:
      return i == 0 ? g : -g;
    case Op::kNeg:
      return -g;
    case Op::kMul:
    case Op::kFma:
      return i == 2 ? g : g * Wide(e.arg(1 - i));
    case Op::kDiv:
      return i == 0 ? g / last : -(g * y) / last;
    case Op::kRem:
      return i == 0 ? g : -g * Unary(Op::kTrunc, x / last);
    case Op::kMod:
      return i == 0 ? g : -g * Unary(Op::kFloor, x / last);
    case Op::kAbs:
      return Select(Lt(x, 0), -g, Select(Eq(x, 0), x, g));
    case Op::kSqrt:
      return 0.5 * g / y;
    case Op::kExp:
      return g * y;
    case Op::kExpm1:
      return g * Unary(Op::kExp, x);
    case Op::kLog:
      return g / x;
    case Op::kLog1p:
      return g / (1 + x);
    case Op::kPow:
      return i == 0 ? Select(Eq(last, 0), last,
                             g * last * Apply(Op::kPow, {x, last - 1}))
                    : Select(Eq(x, 0), x, g * y * Unary(Op::kLog, x));
    case Op::kSin:
      return g * Unary(Op::kCos, x);
    case Op::kCos:
      return -g * Unary(Op::kSin, x);
    case Op::kTan:
      return g * (1 + y * y);
    case Op::kAsin:
      return g / Unary(Op::kSqrt, (1 - x) * (1 + x));
    case Op::kAcos:
      return -g / Unary(Op::kSqrt, (1 - x) * (1 + x));
    case Op::kAtan:
      return g / (1 + x * x);
    case Op::kSinh:
      return g * Unary(Op::kCosh, x);
    case Op::kCosh:
      return g * Unary(Op::kSinh, x);
    case Op::kTanh:
      return g * ((1 - y) * (1 + y));
    case Op::kAsinh:
      return g / Unary(Op::kSqrt, x * x + 1);
    case Op::kAcosh:
      return g / Unary(Op::kSqrt, (x - 1) * (x + 1));
    case Op::kAtanh:
      return g / ((1 - x) * (1 + x));
    case Op::kErf:
      return g * (2 * std::numbers::inv_sqrtpi * Unary(Op::kExp, -(x * x)));
    case Op::kSigmoid:
      return g * (y * (1 - y));
    default:
      return {};
  }
}

// Where `e` takes the value of its operand `i`; true for arithmetic. A tie goes
// to the second operand, so that relu has a slope of 0 at 0.
Expr Chooses(Expr e, size_t i) {
  Expr first;
  if (e.Is(Op::kSelect)) first = e.arg(0);
  if (e.Is(Op::kMin)) first = Lt(e.arg(0), e.arg(1));
  if (e.Is(Op::kMax)) first = Lt(e.arg(1), e.arg(0));
  if (!first) return Bool(true);
  return i + 1 == e.args().size() ? Not(first) : first;
}

Expr Either(Expr a, Expr b) { return a == Not(b) ? Bool(true) : Or(a, b); }

Adjoint Sum(const Adjoint& a, const Adjoint& b) {
  const Expr zero = Like(a.value, 0);
  if (a.guard == b.guard) {
    if (a.when == b.when) return {a.value + b.value, a.guard, a.when};
    return {Select(a.when, a.value, zero) + Select(b.when, b.value, zero),
            a.guard, Either(a.when, b.when)};
  }
  const auto value = [&](const Adjoint& x) {
    return Select(x.guard, Select(x.when, x.value, zero), zero);
  };
  const auto holds = [](const Adjoint& x) {
    return Select(x.guard, x.when, Bool(false));
  };
  const bool plain = a.when == Bool(true) && b.when == Bool(true);
  return {value(a) + value(b), Either(a.guard, b.guard),
          plain ? Bool(true) : Or(holds(a), holds(b))};
}

// The nodes of `e` that are evaluated whatever the guards in it say.
void AddUnguarded(Expr e, absl::flat_hash_set<Expr>& nodes) {
  if (!nodes.insert(e).second || IsGuard(e)) return;
  for (Expr arg : e.args()) AddUnguarded(arg, nodes);
}

}  // namespace

absl::StatusOr<std::vector<Contribution>> Differentiate(
    Expr root, const Adjoint& adjoint,
    const absl::flat_hash_set<std::string>& varying) {
  std::vector<Expr> order;
  absl::flat_hash_set<Expr> varies;
  Visit(root, [&](Expr e) {
    if ((e.Is(Op::kRead) && varying.contains(e.name())) ||
        std::ranges::any_of(e.args(),
                            [&](Expr a) { return varies.contains(a); })) {
      varies.insert(e);
      order.push_back(e);
    }
  });
  absl::flat_hash_set<Expr> safe;
  if (adjoint.guard == Bool(true)) {
    for (Expr e : {root, adjoint.value, adjoint.when}) AddUnguarded(e, safe);
  }

  std::vector<Contribution> contributions;
  absl::flat_hash_map<Expr, Adjoint> adjoints = {{root, adjoint}};
  for (Expr e : order | std::views::reverse) {
    const auto found = adjoints.find(e);
    if (found == adjoints.end()) continue;
    const auto [g, guard, when] = found->second;
    if (e.Is(Op::kBitcast)) {
      return absl::InvalidArgumentError("cannot differentiate `bitcast`");
    }
    if (e.Is(Op::kRead)) {
      if (!varying.contains(e.name())) continue;
      const Expr value = Select(when, g, Like(g, 0));
      contributions.push_back(
          {e,
           {},
           value,
           guard,
           !std::ranges::all_of(Collect(value, Op::kRead), [&](Expr read) {
             return safe.contains(read);
           })});
      continue;
    }
    for (size_t i = 0; i < e.args().size(); ++i) {
      if (!IsFloat(e.arg(i).type()) || !varies.contains(e.arg(i))) continue;
      Adjoint part = {Chain(e, i, g), guard, when};
      if (!part.value) continue;
      Expr& condition = IsGuard(e) ? part.guard : part.when;
      condition = And(condition, Chooses(e, i));
      const auto [it, is_new] = adjoints.emplace(e.arg(i), part);
      if (!is_new) it->second = Sum(it->second, part);
    }
  }
  return contributions;
}

}  // namespace kiln::gradient
