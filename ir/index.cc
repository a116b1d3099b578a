#include "ir/index.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "ir/visit.h"

namespace kiln {
namespace {

Expr Atom(Op op, Expr a, Expr b) {
  const Expr atom(ExprNode{.op = op, .args = {a, b}});
  const Interval bounds = atom.bounds();
  return bounds.min == bounds.max ? Index(bounds.min) : atom;
}

Expr Comparison(Op op, Expr a, Expr b) {
  return Expr(ExprNode{.op = op, .type = DType::kBool, .args = {a, b}});
}

void AddTo(Linear& sum, Expr e, int64_t factor) {
  if (e.Is(Op::kConstant)) {
    sum.constant += factor * e.integer();
  } else if (e.Is(Op::kSum)) {
    sum.constant += factor * e.integer();
    for (size_t i = 0; i < e.args().size(); ++i) {
      sum.terms.push_back({e.arg(i), factor * e.integers()[i]});
    }
  } else {
    sum.terms.push_back({e, factor});
  }
}

Expr Combine(Expr a, int64_t a_factor, Expr b, int64_t b_factor) {
  Linear sum;
  AddTo(sum, a, a_factor);
  AddTo(sum, b, b_factor);
  return FromLinear(std::move(sum));
}

bool Before(Expr a, Expr b) { return Compare(a, b) < 0; }

// Sorts and merges terms, and drops those that have one value.
void Normalize(Linear& sum) {
  std::ranges::sort(sum.terms, Before, &Term::atom);
  std::vector<Term> merged;
  for (const Term& term : sum.terms) {
    if (const Interval b = term.atom.bounds(); b.min == b.max) {
      sum.constant += term.coefficient * b.min;
    } else if (!merged.empty() && merged.back().atom == term.atom) {
      merged.back().coefficient += term.coefficient;
    } else {
      merged.push_back(term);
    }
  }
  std::erase_if(merged, [](const Term& t) { return t.coefficient == 0; });
  sum.terms = std::move(merged);
}

// Finds one k * (x // k) + x % k and makes it x, which undoes a reshape.
bool JoinQuotientAndRemainder(Linear& sum) {
  if (sum.terms.size() < 2) return false;
  for (size_t i = 0; i < sum.terms.size(); ++i) {
    const auto [atom, factor] = sum.terms[i];
    if (!atom.Is(Op::kMod)) continue;
    const Expr whole = FloorDiv(atom.arg(0), atom.arg(1)) * atom.arg(1);
    const auto cancels = [&](const Term& part) {
      return (part.atom.Is(Op::kFloorDiv) || part.atom.Is(Op::kMul)) &&
             std::ranges::any_of(sum.terms, [&](const Term& term) {
               return term.atom == part.atom &&
                      term.coefficient == factor * part.coefficient;
             });
    };
    if (std::ranges::none_of(ToLinear(whole).terms, cancels)) continue;
    sum.terms[i].coefficient = 0;
    AddTo(sum, atom.arg(0), factor);
    AddTo(sum, whole, -factor);
    return true;
  }
  return false;
}

// The operands of a chain of one associative op.
void AppendOperands(Op op, Expr e, std::vector<Expr>& operands) {
  if (!e.Is(op)) {
    operands.push_back(e);
    return;
  }
  for (const Expr arg : e.args()) AppendOperands(op, arg, operands);
}

Expr Chain(Op op, std::vector<Expr> operands) {
  std::ranges::sort(operands, Before);
  Expr result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    result = Atom(op, result, operands[i]);
  }
  return result;
}

Expr Multiply(Expr a, Expr b) {
  const Linear x = ToLinear(a);
  const Linear y = ToLinear(b);
  Linear sum = {.terms = {}, .constant = -x.constant * y.constant};
  AddTo(sum, a, y.constant);
  AddTo(sum, b, x.constant);
  for (const Term& p : x.terms) {
    for (const Term& q : y.terms) {
      std::vector<Expr> factors;
      AppendOperands(Op::kMul, p.atom, factors);
      AppendOperands(Op::kMul, q.atom, factors);
      AddTo(sum, Chain(Op::kMul, factors), p.coefficient * q.coefficient);
    }
  }
  return FromLinear(std::move(sum));
}

// x == divisor * quotient + rest
struct Division {
  Expr quotient;
  Expr rest;
};

Division TakeMultiples(Expr x, int64_t divisor) {
  const Linear sum = ToLinear(x);
  Linear quotient = {.terms = {}, .constant = FloorDiv(sum.constant, divisor)};
  Linear rest = {.terms = {},
                 .constant = sum.constant - quotient.constant * divisor};
  for (const Term& term : sum.terms) {
    if (term.coefficient % divisor == 0) {
      quotient.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      rest.terms.push_back(term);
    }
  }
  const Expr left = FromLinear(std::move(rest));
  const int64_t carry = FloorDiv(left.bounds().min, divisor);
  if (carry != FloorDiv(left.bounds().max, divisor)) {
    return {FromLinear(std::move(quotient)), left};
  }
  quotient.constant += carry;
  return {FromLinear(std::move(quotient)), left - carry * divisor};
}

// The same for a divisor that is a multiple of a product of atoms.
Division TakeMultiples(Expr x, const Term& divisor) {
  std::vector<Expr> wanted;
  AppendOperands(Op::kMul, divisor.atom, wanted);
  const Linear sum = ToLinear(x);
  Linear quotient;
  Linear rest = {.terms = {}, .constant = sum.constant};
  for (const Term& term : sum.terms) {
    std::vector<Expr> factors;
    AppendOperands(Op::kMul, term.atom, factors);
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(factors, wanted, Before)) {
      rest.terms.push_back(term);
      continue;
    }
    std::vector<Expr> others;
    std::ranges::set_difference(factors, wanted, std::back_inserter(others),
                                Before);
    AddTo(quotient, Product(others), term.coefficient / divisor.coefficient);
  }
  return {FromLinear(std::move(quotient)), FromLinear(std::move(rest))};
}

bool IsBelow(Expr x, int64_t limit) {
  return x.bounds().min >= 0 && x.bounds().max < limit;
}

void AppendExtremes(Op op, Expr e, std::vector<Expr>& operands);

// x // k or x % k, for k > 0.
Expr DivideByConstant(Op op, Expr x, int64_t k) {
  const bool mod = op == Op::kMod;
  const auto [quotient, rest] = TakeMultiples(x, k);
  if (IsBelow(rest, k)) return mod ? rest : quotient;
  const auto finish = [&](Expr e) { return mod ? e : quotient + e; };

  for (const Op extreme : {Op::kMin, Op::kMax}) {
    std::vector<Expr> operands;
    if (!mod) AppendExtremes(extreme, x, operands);
    if (operands.size() < 2) continue;
    Expr result = FloorDiv(operands.back(), k);
    for (const Expr e : operands)
      result = Apply(extreme, {result, FloorDiv(e, k)});
    return result;
  }

  // (g * a + b) // k is a // (k / g) when 0 <= b < g, which frees the lanes of
  // a vector from a division that they cannot affect.
  const Linear sum = ToLinear(rest);
  std::vector<int64_t> factors;
  factors.reserve(sum.terms.size());
  for (const Term& t : sum.terms) factors.push_back(std::gcd(t.coefficient, k));
  std::ranges::sort(factors, std::greater<>());
  for (const int64_t g : factors) {
    if (g == 1) break;
    const auto [high, low] = TakeMultiples(rest, g);
    if (!IsBelow(low, g)) continue;
    const Expr inner = DivideByConstant(op, high, k / g);
    return finish(mod ? inner * g + low : inner);
  }

  if (rest.Is(Op::kFloorDiv) || rest.Is(Op::kMod)) {
    const int64_t first = rest.arg(1).AsInt().value_or(0);
    if (first > 0 && rest.Is(Op::kFloorDiv) && !mod) {
      return finish(FloorDiv(rest.arg(0), first * k));
    }
    if (first > 0 && rest.Is(Op::kMod) && first % k == 0) {
      const Expr inner = DivideByConstant(op, rest.arg(0), k);
      return finish(mod ? inner : Mod(inner, first / k));
    }
  }
  return finish(Atom(op, rest, Index(k)));
}

// A size of zero leaves no index to compute, so rules may take it as positive.
Expr Divide(Op op, Expr x, Expr divisor) {
  if (const auto k = divisor.AsInt()) {
    if (*k == 0) return Index(0);
    if (*k > 0) return DivideByConstant(op, x, *k);
    const Expr negated = DivideByConstant(op, -x, -*k);
    return op == Op::kMod ? -negated : negated;
  }
  const Linear d = ToLinear(divisor);
  if (d.terms.size() != 1 || d.constant != 0 || divisor.bounds().min < 0 ||
      divisor.node().reads_memory) {
    return Atom(op, x, divisor);
  }
  const auto [quotient, rest] = TakeMultiples(x, d.terms.front());
  if (rest == Index(0) ||
      (rest.bounds().min >= 0 && ProveLe(rest + 1, divisor))) {
    return op == Op::kMod ? rest : quotient;
  }
  const Expr atom = Atom(op, rest, divisor);
  return op == Op::kMod ? atom : quotient + atom;
}

// The operands of a minimum, with min(a, b) + c and c - max(a, b) opened up
// too, and likewise for a maximum. Their intervals are tighter that way.
void AppendExtremes(Op op, Expr e, std::vector<Expr>& operands) {
  constexpr int kMostOpened = 3;
  const Linear sum = ToLinear(e);
  const Op opposite = op == Op::kMin ? Op::kMax : Op::kMin;
  const auto opens = [&](const Term& t) {
    return t.atom.Is(t.coefficient > 0 ? op : opposite);
  };
  const auto it = std::ranges::find_if(sum.terms, opens);
  if (it == sum.terms.end() ||
      std::ranges::count_if(sum.terms, opens) > kMostOpened) {
    operands.push_back(e);
    return;
  }
  const Expr rest = Combine(e, 1, it->atom, -it->coefficient);
  for (const Expr arg : it->atom.args()) {
    AppendExtremes(op, Combine(rest, 1, arg, it->coefficient), operands);
  }
}

Expr Extreme(Op op, Expr a, Expr b) {
  const auto beats = [&](Expr x, Expr y) {
    return op == Op::kMin ? ProveLe(x, y) : ProveLe(y, x);
  };
  std::vector<Expr> all;
  const bool a_wins = beats(a, b);
  if (a_wins || !beats(b, a)) AppendExtremes(op, a, all);
  if (!a_wins) AppendExtremes(op, b, all);
  std::vector<Expr> kept;
  for (const Expr x : all) {
    if (std::ranges::any_of(kept, [&](Expr y) { return beats(y, x); }))
      continue;
    std::erase_if(kept, [&](Expr y) { return beats(x, y); });
    kept.push_back(x);
  }
  return Chain(op, kept);
}

// Writes `difference op 0` with its positive terms on the left.
Expr Balanced(Op op, Expr difference) {
  const Linear sum = ToLinear(difference);
  int64_t g = 0;
  for (const Term& term : sum.terms) g = std::gcd(g, term.coefficient);
  if (op == Op::kEq && sum.constant % g != 0) return Bool(false);
  Linear left;
  Linear right = {.terms = {}, .constant = FloorDiv(-sum.constant, g)};
  for (const Term& term : sum.terms) {
    (term.coefficient > 0 ? left : right)
        .terms.push_back({term.atom, std::abs(term.coefficient) / g});
  }
  if (left.terms.empty()) left.constant = -std::exchange(right.constant, 0);
  return Comparison(op, FromLinear(left), FromLinear(right));
}

// `atom`, a variable or a product, with each variable at its greatest.
Expr AtSymbolicLimits(Expr atom) {
  std::vector<Expr> factors;
  AppendOperands(Op::kMul, atom, factors);
  for (Expr& factor : factors) {
    if (factor.bounds().min < 0) return atom;
    if (factor.Is(Op::kVar)) {
      factor = factor.arg(0) - 1;
    } else if (factor.Is(Op::kMod)) {
      factor = factor.arg(1) - 1;
    }
  }
  return Product(factors);
}

bool HasSize(Expr e) { return !Collect(e, Op::kSize).empty(); }

bool ProveNonNegative(Expr e, int depth) {
  if (e.bounds().min >= 0) return true;
  if (e.bounds().max < 0 || depth == 0) return false;
  const Linear sum = ToLinear(e);
  // Cases that must all hold come first, so that each can then pick its own
  // among those of which one is enough.
  for (const bool all : {true, false}) {
    for (const auto& [atom, factor] : sum.terms) {
      if (!atom.Is(all == (factor > 0) ? Op::kMin : Op::kMax)) continue;
      const Expr rest = Combine(e, 1, atom, -factor);
      const auto holds = [&](Expr arg) {
        return ProveNonNegative(Combine(rest, 1, arg, factor), depth - 1);
      };
      return all ? std::ranges::all_of(atom.args(), holds)
                 : std::ranges::any_of(atom.args(), holds);
    }
  }
  if (sum.terms.size() < 2 || !HasSize(e)) return false;
  Linear least = {.terms = {}, .constant = sum.constant};
  for (const auto& [atom, factor] : sum.terms) {
    AddTo(least, factor < 0 ? AtSymbolicLimits(atom) : atom, factor);
  }
  return FromLinear(std::move(least)).bounds().min >= 0;
}

Span WholeRange(Expr e) {
  return {Index(e.bounds().min), Index(e.bounds().max)};
}

}  // namespace

Linear ToLinear(Expr index) {
  Linear sum;
  AddTo(sum, index, 1);
  return sum;
}

Expr FromLinear(Linear linear) {
  Normalize(linear);
  while (JoinQuotientAndRemainder(linear)) Normalize(linear);
  if (linear.terms.empty()) return Index(linear.constant);
  if (linear.terms.size() == 1 && linear.constant == 0 &&
      linear.terms.front().coefficient == 1) {
    return linear.terms.front().atom;
  }
  ExprNode node = {.op = Op::kSum, .integer = linear.constant};
  for (const Term& term : linear.terms) {
    node.args.push_back(term.atom);
    node.integers.push_back(term.coefficient);
  }
  return Expr(std::move(node));
}

Expr ApplyToIndices(Op op, Expr a, Expr b) {
  switch (op) {
    case Op::kAdd:
      return Combine(a, 1, b, 1);
    case Op::kSub:
      return Combine(a, 1, b, -1);
    case Op::kMul:
      return Multiply(a, b);
    case Op::kFloorDiv:
    case Op::kMod:
      return Divide(op, a, b);
    case Op::kMin:
    case Op::kMax:
      return Extreme(op, a, b);
    case Op::kLt:
      return Le(a + 1, b);
    case Op::kLe:
      if (ProveLe(a, b)) return Bool(true);
      return ProveLe(b + 1, a) ? Bool(false) : Balanced(op, a - b);
    case Op::kEq: {
      const Expr difference = a - b;
      const Interval range = difference.bounds();
      if (range.min > 0 || range.max < 0) return Bool(false);
      return range.min == range.max ? Bool(true) : Balanced(op, difference);
    }
    case Op::kXor:
      if (a.AsInt() && b.AsInt()) return Index(a.integer() ^ b.integer());
      [[fallthrough]];
    default:
      return Expr(ExprNode{.op = op, .args = {a, b}});
  }
}

std::optional<Expr> StrideOf(Expr index, Expr var) {
  if (!Uses(index, var)) return Index(0);
  Linear stride;
  for (const auto& [atom, coefficient] : ToLinear(index).terms) {
    if (!Uses(atom, var)) continue;
    std::vector<Expr> factors;
    AppendOperands(Op::kMul, atom, factors);
    if (std::erase(factors, var) != 1) return std::nullopt;
    const Expr others = Product(factors);
    if (Uses(others, var)) return std::nullopt;
    AddTo(stride, others, coefficient);
  }
  return FromLinear(std::move(stride));
}

bool ProveLe(Expr a, Expr b) {
  if (a == b || a.bounds().max <= b.bounds().min) return true;
  if (a.bounds().min > b.bounds().max) return false;
  return ProveNonNegative(b - a, /*depth=*/6);
}

Span SpanOf(Expr index, const std::vector<VarSpan>& vars) {
  const bool moves = std::ranges::any_of(
      vars, [&](const VarSpan& v) { return Uses(index, v.var); });
  if (!moves && !index.node().reads_memory) return {index, index};
  const auto span = [&](size_t i) { return SpanOf(index.arg(i), vars); };
  switch (index.op()) {
    case Op::kVar:
      return std::ranges::find(vars, index, &VarSpan::var)->span;
    case Op::kSum: {
      Linear low = {.terms = {}, .constant = index.integer()};
      Linear high = low;
      for (size_t i = 0; i < index.args().size(); ++i) {
        const Span part = span(i);
        const int64_t factor = index.integers()[i];
        AddTo(low, factor > 0 ? part.min : part.max, factor);
        AddTo(high, factor > 0 ? part.max : part.min, factor);
      }
      return {FromLinear(low), FromLinear(high)};
    }
    case Op::kMin:
    case Op::kMax: {
      const Span a = span(0);
      const Span b = span(1);
      return {Extreme(index.op(), a.min, b.min),
              Extreme(index.op(), a.max, b.max)};
    }
    case Op::kSelect: {
      const Span a = span(1);
      const Span b = span(2);
      return {Min(a.min, b.min), Max(a.max, b.max)};
    }
    case Op::kCheckedIndex:
      return {Index(0), span(1).max - 1};
    case Op::kMul:
    case Op::kFloorDiv:
    case Op::kMod:
      break;
    default:
      return WholeRange(index);
  }
  const Span a = span(0);
  const Span b = span(1);
  if (index.arg(1).bounds().min < 0) return WholeRange(index);
  if (index.Is(Op::kMul)) {
    if (index.arg(0).bounds().min < 0) return WholeRange(index);
    return {a.min * b.min, a.max * b.max};
  }
  if (b.min != b.max) return WholeRange(index);
  const Span quotient = {FloorDiv(a.min, b.min), FloorDiv(a.max, b.min)};
  if (index.Is(Op::kFloorDiv)) return quotient;
  if (quotient.min != quotient.max) return {Index(0), b.min - 1};
  const Expr first = Mod(a.min, b.min);
  return {first, first + (a.max - a.min)};
}

Expr Product(const std::vector<Expr>& extents) {
  return std::accumulate(extents.begin(), extents.end(), Index(1), Multiply);
}

Expr Flatten(const std::vector<Expr>& indices, const std::vector<Expr>& shape) {
  CHECK_EQ(indices.size(), shape.size());
  Expr offset = Index(0);
  for (size_t i = 0; i < shape.size(); ++i) {
    offset = offset * shape[i] + indices[i];
  }
  return offset;
}

std::vector<Expr> Unflatten(Expr offset, const std::vector<Expr>& shape) {
  std::vector<Expr> indices(shape.size());
  for (size_t i = shape.size(); i-- > 0;) {
    indices[i] = i == 0 ? offset : Mod(offset, shape[i]);
    offset = FloorDiv(offset, shape[i]);
  }
  return indices;
}

}  // namespace kiln
