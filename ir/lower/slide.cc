#include "ir/lower/slide.h"

#include <algorithm>

#include "ir/visit.h"

namespace kiln {
namespace {

// An upper bound that sees through minima and maxima, where interval
// arithmetic would lose that the two ends of a span move together.
int64_t TightBound(Expr e, int depth = 6) {
  const std::vector<Term> terms = ToLinear(e).terms;
  if (depth == 0) return Bound(e);
  const auto inner = [&](Expr x) { return TightBound(x, depth - 1); };
  // A choice that the bound must allow for comes before one that it may pick.
  for (const bool picks : {false, true}) {
    for (const auto& [atom, factor] : terms) {
      if ((!atom.Is(Op::kMin) && !atom.Is(Op::kMax)) ||
          (atom.Is(Op::kMin) == (factor > 0)) != picks) {
        continue;
      }
      const int64_t a = inner(e + (atom.arg(0) - atom) * factor);
      const int64_t b = inner(e + (atom.arg(1) - atom) * factor);
      return std::min(Bound(e), picks ? std::min(a, b) : std::max(a, b));
    }
  }
  for (const auto& [high, factor] : terms) {
    for (const auto& [low, other] : terms) {
      if (factor <= 0 || other != -factor || !high.Is(Op::kFloorDiv) ||
          !low.Is(Op::kFloorDiv) || high.arg(1) != low.arg(1) ||
          high.arg(1).AsInt().value_or(0) <= 0) {
        continue;
      }
      const int64_t gap =
          CeilDiv(inner(high.arg(0) - low.arg(0)), high.arg(1).integer());
      return std::min(Bound(e), inner(e + (low - high + gap) * factor));
    }
  }
  return Bound(e);
}

// The upper end `e`, less the minima that stop it from moving with `v`. One
// that moves in two ways or backwards is left.
Expr WithoutCaps(Expr e, Expr v) {
  if (e.Is(Op::kMin) && Uses(e.arg(0), v) != Uses(e.arg(1), v)) {
    return WithoutCaps(e.arg(Uses(e.arg(0), v) ? 0 : 1), v);
  }
  if (!e.Is(Op::kSum)) return e;
  const auto moves = [&](const Term& term) { return Uses(term.atom, v); };
  const std::vector<Term> terms = ToLinear(e).terms;
  if (std::ranges::count_if(terms, moves) != 1) return e;
  const auto& [atom, factor] = *std::ranges::find_if(terms, moves);
  return factor > 0 ? e + (WithoutCaps(atom, v) - atom) * factor : e;
}

}  // namespace

int64_t Length(const Span& span) {
  return std::max<int64_t>(TightBound(span.max - span.min + 1), 0);
}

std::optional<Slide> SlideOf(const Level& loop, const Box& box) {
  const Expr v = loop.var;
  const auto moves = [&](const Span& s) {
    return Uses(s.min, v) || Uses(s.max, v);
  };
  if (loop.kind != LoopKind::kSerial || !loop.lets.empty() ||
      std::ranges::count_if(box, moves) != 1) {
    return std::nullopt;
  }
  const Span& span = *std::ranges::find_if(box, moves);
  const auto at = [&](Expr e, Expr turn) { return Substitute(e, {{v, turn}}); };
  if (!ProveLe(span.min, at(span.min, v + 1))) return std::nullopt;
  // An end that stands still has been reached for good, so only the end that
  // moves says where the turn before stopped.
  const Expr last = WithoutCaps(Min(span.max, Bound(span.max)), v);
  const int64_t step = StrideOf(last, v).value_or(Index(0)).AsInt().value_or(0);
  if (step <= 0) return std::nullopt;
  const Expr next = last - step + 1;
  const int64_t overlap = TightBound(at(next - span.min, Index(0)));
  if (overlap <= 0) return std::nullopt;
  // The first turn starts `overlap` earlier.
  return Slide{.axis = static_cast<int>(&span - box.data()),
               .rows = std::max(Length(span), overlap + step),
               .fresh = {Min(next, next + (v - 1) * overlap), span.max},
               .steady = {next - overlap, last}};
}

}  // namespace kiln
