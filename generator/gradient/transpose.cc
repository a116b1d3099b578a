#include "generator/gradient/transpose.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::gradient {
namespace {

// Each split removes a division, but may uncover another.
constexpr int kMaxSplits = 16;

bool Has(const Indices& vars, Expr var) {
  return std::ranges::count(vars, var) > 0;
}

bool UsesAny(Expr e, const Indices& vars) {
  return std::ranges::any_of(vars, [&](Expr var) { return Uses(e, var); });
}

Indices UsedBy(Expr e, Indices vars) {
  std::erase_if(vars, [&](Expr var) { return !Uses(e, var); });
  return vars;
}

void AppendFactors(Expr e, std::vector<Expr>& factors) {
  if (!e.Is(Op::kMul) || factors.size() > kMaxSplits)
    return factors.push_back(e);
  for (Expr arg : e.args()) AppendFactors(arg, factors);
}

// The least and the most that a sum of multiples of variables can be.
Span SpanOfTerms(const std::vector<Term>& terms) {
  Span span = {Index(0), Index(0)};
  for (const auto& [var, factor] : terms) {
    Expr& end = factor < 0 ? span.min : span.max;
    end = end + (var.arg(0) - 1) * factor;
  }
  return span;
}

// Whether distinct values of the variables give distinct sums, as the digits of
// a number do. `terms` have the largest coefficient first.
bool AreDigits(const std::vector<Term>& terms) {
  for (auto term = terms.begin(); term != terms.end(); ++term) {
    const Span lower = SpanOfTerms({term + 1, terms.end()});
    if (!ProveLe(lower.max - lower.min + 1,
                 Index(std::abs(term->coefficient)))) {
      return false;
    }
  }
  return true;
}

// The work has two steps. A reduction sums over the variables that the element
// does not determine, and keeps the rest as its axes. Then those are solved
// for, which needs divisions and guards but no sum.
class Transposer {
 public:
  Transposer(Builder& builder, std::string_view op, Contribution contribution)
      : builder_(builder), op_(op), c_(std::move(contribution)) {}

  Expr Run(const Indices& axes) {
    const Expr zero = Like(c_.value, 0);
    for (Expr var : Indices(c_.vars)) {
      if (var.arg(0) == Index(0)) return zero;
      if (var.arg(0) == Index(1)) Replace(var, Index(0));
    }
    const Contribution original = c_;
    for (int i = 0; i < kMaxSplits && SplitADivision(); ++i) {
    }
    while (SplitAStride()) {
    }
    if (!Separate()) {
      c_ = original;
      extents_.clear();
      return Scatter(axes);
    }
    if (kept_.size() < c_.vars.size()) {
      PadFactors();
      Reduce();
    } else {
      EliminatePivots();
    }
    return Solve(axes);
  }

 private:
  // An index whose variables overlap, as a window's do: one of them, `pivot`,
  // gives way to a variable for the whole sum.
  struct Overlap {
    Expr pivot;
    int64_t stride;
    Expr scaled;  // stride * pivot, in the other variables
    Indices others;
  };
  // An axis of the element: the sum of `digits` and `offset`, which uses only
  // the digits of earlier equations.
  struct Equation {
    size_t axis;
    std::vector<Term> digits;
    Expr offset;
  };

  Expr NewVar(std::string name, Expr limit) {
    while (std::ranges::count(c_.vars, name, &Expr::name) > 0 ||
           std::ranges::count(retired_, name, &Expr::name) > 0) {
      name += '_';
    }
    return c_.vars.emplace_back(Var(name, limit));
  }

  void Retire(Expr var) {
    std::erase(c_.vars, var);
    retired_.push_back(var);
  }

  void Replace(Expr var, Expr value) {
    Retire(var);
    for (Expr* e : {&c_.read, &c_.value, &c_.guard}) {
      *e = Substitute(*e, {{var, value}});
    }
  }

  void Require(Expr condition) {
    c_.guard = And(c_.guard, condition);
    c_.needs_guard |= condition != Bool(true);
  }

  // Changes variables so that some (v + rest) // k and (v + rest) % k become
  // variables themselves.
  bool SplitADivision() {
    for (const Op op : {Op::kFloorDiv, Op::kMod}) {
      for (Expr division : Collect(c_.read, op)) {
        const Expr dividend = division.arg(0);
        const int64_t k = division.arg(1).AsInt().value_or(0);
        if (k <= 0 || dividend.node().reads_memory) continue;
        for (Expr var : Indices(c_.vars)) {
          if (StrideOf(dividend, var) != Index(1)) continue;
          const int64_t least = FloorDiv(dividend.bounds().min, k);
          const Expr high =
              NewVar(var.name() + "_high",
                     dividend == var
                         ? CeilDiv(var.arg(0), k)
                         : Index(FloorDiv(Bound(dividend), k) - least + 1));
          const Expr low = NewVar(var.name() + "_low", Index(k));
          const Expr value = (high + least) * k + low - (dividend - var);
          Replace(var, value);
          Require(InRange(value, var.arg(0)));
          return true;
        }
      }
    }
    return false;
  }

  // Whether two variables meet in one index of the read, and nowhere else.
  bool AreApart(Expr a, Expr b) const {
    std::vector<Expr> factors;
    AppendFactors(c_.value, factors);
    return std::ranges::count_if(c_.read.args(),
                                 [&](Expr i) { return UsesAny(i, {a, b}); }) ==
               1 &&
           std::ranges::none_of(
               factors, [&](Expr f) { return Uses(f, a) && Uses(f, b); });
  }

  // In stride * o + k, makes k into stride * high + low. The element then fixes
  // `low`, and only the taps that meet it are summed.
  bool SplitAStride() {
    for (const Expr index : c_.read.args()) {
      std::vector<Term> terms = ToLinear(index).terms;
      std::ranges::stable_sort(terms, {}, &Term::coefficient);
      if (terms.size() != 2 || terms[0].coefficient != 1 ||
          !Has(c_.vars, terms[0].atom) || !Has(c_.vars, terms[1].atom)) {
        continue;
      }
      const Expr tap = terms[0].atom;
      const int64_t stride = terms[1].coefficient;
      const int64_t taps = tap.arg(0).AsInt().value_or(0);
      if (stride < 2 || taps <= stride || Bound(terms[1].atom) < taps ||
          !AreApart(tap, terms[1].atom)) {
        continue;
      }
      const Expr high =
          NewVar(tap.name() + "_high", Index(CeilDiv(taps, stride)));
      const Expr low = NewVar(tap.name() + "_low", Index(stride));
      // The sum ends before the last tap is passed, which the value cannot
      // show.
      c_.value =
          Substitute(c_.value, {{tap, Min(high * stride + low, taps - 1)}});
      Replace(tap, high * stride + low);
      extents_.emplace_back(high, CeilDiv(taps - low, stride));
      return true;
    }
    return false;
  }

  // Makes an equation of each axis; false if some index is not affine in the
  // variables that the others leave undetermined.
  bool Separate() {
    std::vector<size_t> order(c_.read.args().size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t axis) {
      const Expr index = c_.read.arg(axis);
      return std::pair(index.node().reads_memory,
                       UsedBy(index, c_.vars).size());
    });
    for (const size_t axis : order) {
      Equation equation = {axis, {}, c_.read.arg(axis)};

      for (const auto& [atom, factor] : ToLinear(equation.offset).terms) {
        if (std::ranges::any_of(overlaps_, [&](const Overlap& overlap) {
              return Uses(atom, overlap.pivot);
            })) {
          return false;
        }
        if (Has(c_.vars, atom) && !Has(kept_, atom) &&
            !c_.read.arg(axis).node().reads_memory) {
          equation.digits.push_back({atom, factor});
          equation.offset = equation.offset - atom * factor;
        }
      }
      if (UsedBy(equation.offset, c_.vars).size() !=
          UsedBy(equation.offset, kept_).size()) {
        return false;
      }
      std::ranges::stable_sort(
          equation.digits, std::greater<>(),
          [](const Term& t) { return std::abs(t.coefficient); });
      if (!AreDigits(equation.digits)) Merge(equation);
      for (const Term& digit : equation.digits) kept_.push_back(digit.atom);
      equations_.push_back(std::move(equation));
    }
    return true;
  }

  // The longest variable gives way, which leaves the least to sum.
  void Merge(Equation& equation) {
    // A last digit that is below all the others' steps stays as it is.
    if (const Term low = equation.digits.back(); low.coefficient == 1) {
      Equation high = {equation.axis, equation.digits, Index(0)};
      high.digits.pop_back();
      int64_t step = 0;
      for (const Term& term : high.digits)
        step = std::gcd(step, term.coefficient);
      if (Bound(low.atom) < step) {
        for (Term& term : high.digits) term.coefficient /= step;
        Merge(high);
        for (Term& term : high.digits) term.coefficient *= step;
        equation.digits = std::move(high.digits);
        equation.digits.push_back(low);
        equation.offset = equation.offset + high.offset * step;
        return;
      }
    }
    const Span span = SpanOfTerms(equation.digits);
    const auto [pivot, stride] = *std::ranges::max_element(
        equation.digits, {}, [](const Term& t) { return Bound(t.atom); });
    const Expr whole =
        NewVar(pivot.name() + "_in", Max(span.max - span.min + 1, 0));
    Overlap overlap = {pivot, stride, whole + span.min, {}};
    for (const auto& [var, factor] : equation.digits) {
      if (var == pivot) continue;
      overlap.scaled = overlap.scaled - var * factor;
      overlap.others.push_back(var);
    }
    Retire(pivot);
    overlaps_.push_back(overlap);
    equation.digits = {{whole, 1}};
    equation.offset = equation.offset + span.min;
  }

  // The pivot's value, given stride * pivot, and the guard that it has one.
  static std::pair<Expr, Expr> Unscale(const Overlap& overlap, Expr scaled) {
    const Expr value = FloorDiv(scaled, overlap.stride);
    return {value, And(Eq(Mod(scaled, overlap.stride), 0),
                       InRange(value, overlap.pivot.arg(0)))};
  }

  // Moves the factors that use pivots into a map with zeros around and between
  // them, so that the reduction needs no guard.
  void PadFactors() {
    Indices pivots;
    for (const Overlap& overlap : overlaps_) pivots.push_back(overlap.pivot);
    std::vector<Expr> factors;
    AppendFactors(c_.value, factors);
    Expr padded = Like(c_.value, 1);
    Expr rest = padded;
    for (Expr factor : factors) {
      Expr& product = UsesAny(factor, pivots) ? padded : rest;
      product = product * factor;
    }
    if (overlaps_.empty() || c_.needs_guard ||
        std::ranges::any_of(overlaps_, [&](const Overlap& overlap) {
          return UsesAny(padded, overlap.others);
        })) {
      return EliminatePivots();
    }
    Stage pad = {.axes = UsedBy(padded, c_.vars)};
    Indices at = pad.axes;
    Expr guard = Bool(true);
    for (const Overlap& overlap : overlaps_) {
      const Linear scaled = ToLinear(overlap.scaled);
      const Span span = SpanOfTerms(scaled.terms);
      const bool is_fixed = std::ranges::all_of(
          scaled.terms, [](const Term& t) { return t.atom.Is(Op::kVar); });
      if (!is_fixed) return EliminatePivots();
      const Expr least = span.min + scaled.constant;
      const Expr position =
          Var(overlap.pivot.name(), Max(span.max - span.min + 1, 0));
      const auto [value, exists] = Unscale(overlap, position + least);
      padded = Substitute(padded, {{overlap.pivot, value}});
      guard = And(guard, exists);
      pad.axes.push_back(position);
      at.push_back(overlap.scaled - least);
    }
    pad.values = {Select(guard, padded, Like(padded, 0))};
    c_.value =
        builder_.AddStage(absl::StrCat(op_, "_pad"), pad)[0].At(at) * rest;
    for (const Overlap& overlap : overlaps_) {
      c_.guard = WithoutPivot(c_.guard, overlap);
    }
  }

  // A guard such as 0 <= 2 * pivot + k comes out free of divisions.
  static Expr WithoutPivot(Expr root, const Overlap& overlap) {
    const Expr value = Unscale(overlap, overlap.scaled).first;
    Substitution whole = {{overlap.pivot, value}};
    Visit(root, [&](Expr e) {
      if (!e.Is(Op::kSum)) return;
      const int64_t stride =
          StrideOf(e, overlap.pivot).value_or(Index(0)).AsInt().value_or(0);
      if (stride == 0 || stride % overlap.stride != 0) return;
      whole.emplace_back(e, e - overlap.pivot * stride +
                                overlap.scaled * (stride / overlap.stride));
    });
    return Substitute(root, whole);
  }

  void EliminatePivots() {
    for (const Overlap& overlap : overlaps_) {
      const auto [value, exists] = Unscale(overlap, overlap.scaled);
      c_.value = Substitute(c_.value, {{overlap.pivot, value}});
      c_.guard = Substitute(c_.guard, {{overlap.pivot, value}});
      Require(exists);
    }
  }

  // Sums over the variables that are not kept.
  void Reduce() {
    Stage stage = {.kind = StageKind::kReduce,
                   .combiner = Combiner::Of(Op::kAdd, c_.value.type())};
    for (size_t axis = 0; axis < c_.read.args().size(); ++axis) {
      for (Expr var : kept_) {
        if (AxisOf(var) == axis) stage.axes.push_back(var);
      }
    }
    for (Expr var : c_.vars) {
      if (!Has(kept_, var)) stage.domain.push_back({var, ExtentOf(var)});
    }
    stage.values = {c_.value};
    if (c_.needs_guard || UsesAny(c_.guard, VarsOf(stage.domain))) {
      stage.values = {Select(c_.guard, c_.value, Like(c_.value, 0))};
      c_.guard = Bool(true);
    }
    c_.value = builder_.AddStage(op_, stage)[0].At(stage.axes);
  }

  Expr ExtentOf(Expr var) const {
    const auto it =
        std::ranges::find(extents_, var, &Substitution::value_type::first);
    return it == extents_.end() ? var.arg(0) : it->second;
  }

  size_t AxisOf(Expr kept) const {
    for (const Equation& equation : equations_) {
      if (std::ranges::count(equation.digits, kept, &Term::atom) > 0) {
        return equation.axis;
      }
    }
    return 0;
  }

  Expr Solve(const Indices& axes) const {
    Substitution solved;
    Expr exists = Bool(true);
    Expr matches = Bool(true);  // the indices from data, which make no guard
    for (const auto& [axis, digits, offset] : equations_) {
      Expr rest =
          axes[axis] - Substitute(offset, solved) - SpanOfTerms(digits).min;
      for (const auto& [var, factor] : digits) {
        const Expr digit = FloorDiv(rest, std::abs(factor));
        exists = And(exists, InRange(digit, var.arg(0)));
        solved.emplace_back(var, factor > 0 ? digit : var.arg(0) - 1 - digit);
        rest = Mod(rest, std::abs(factor));
      }
      Expr& condition = offset.node().reads_memory ? matches : exists;
      condition = And(condition, Eq(rest, 0));
    }
    const Expr zero = Like(c_.value, 0);
    return Select(And(exists, Substitute(c_.guard, solved)),
                  Select(matches, Substitute(c_.value, solved), zero), zero);
  }

  Expr Scatter(const Indices& axes) {
    equations_.clear();
    retired_.clear();
    kept_ = c_.vars;
    std::erase_if(kept_, [&](Expr var) {
      return !Uses(c_.read, var) && !Uses(c_.guard, var);
    });
    const Expr guard = c_.guard;
    if (kept_.size() < c_.vars.size()) Reduce();
    const Expr zero = Like(c_.value, 0);
    Stage stage = {.kind = StageKind::kScatter,
                   .values = {Select(c_.guard, c_.value, zero)},
                   .combiner = Combiner::Of(Op::kAdd, zero.type()),
                   .base = {zero}};
    for (Expr var : kept_) stage.domain.push_back({var, var.arg(0)});
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      stage.axes.push_back(NewVar(axes[axis].name(), axes[axis].arg(0)));
      stage.positions.push_back(Select(guard, c_.read.arg(axis), Index(0)));
    }
    return builder_.AddStage(op_, stage)[0].At(axes);
  }

  Builder& builder_;
  std::string_view op_;
  Contribution c_;
  Indices retired_;
  Indices kept_;
  Substitution extents_;  // of variables that stop short of their limits
  std::vector<Overlap> overlaps_;
  std::vector<Equation> equations_;
};

}  // namespace

Expr Transpose(Builder& builder, std::string_view op, Contribution contribution,
               const Indices& axes) {
  return Transposer(builder, op, std::move(contribution)).Run(axes);
}

}  // namespace kiln::gradient
