#include "ir/lower/nest.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/schedule/carry.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// A condition on the loops' values: room > 0.
struct Edge {
  Expr room;
  bool domain = false;
  bool live = false;  // it is one of LiveEnds
};

Expr VarFor(const std::string& name, Expr extent) {
  return Var(name, Index(std::max<int64_t>(Bound(extent), 1)));
}

Expr ValueOf(Expr var) { return Bound(var) == 0 ? Index(0) : var; }

// Gives each loop its value, from the loops that exist up to the stage's
// variables, and lists the edges that splits leave.
std::vector<Edge> AssignValues(Nest& nest) {
  const PlannedStage& stage = *nest.planned;
  std::vector<Expr>& values = nest.loop_values;
  values.resize(stage.loops.size());
  // For a loop that has a variable of its own, the level that binds it.
  std::vector<Level*> binder(stage.loops.size());
  for (size_t i = 0; i < stage.order.size(); ++i) {
    Level& level = nest.path[nest.own + i];
    values[stage.order[i]] = ValueOf(level.var);
    if (!level.IsTile() && level.intrinsic.empty()) {
      binder[stage.order[i]] = &level;
    }
  }
  std::vector<Edge> edges;
  for (const LoopRelation& r : std::views::reverse(stage.relations)) {
    if (r.factor > 0) {
      values[r.whole] = values[r.outer] * r.factor + values[r.inner];
      edges.push_back({nest.loop_extents[r.whole] - values[r.whole],
                       stage.loops[r.whole].domain});
      continue;
    }
    values[r.outer] = FloorDiv(values[r.whole], nest.loop_extents[r.inner]);
    values[r.inner] = Mod(values[r.whole], nest.loop_extents[r.inner]);
    Level* level = binder[r.whole];
    if (level == nullptr) continue;
    // Threads past a run-time end still run the stages inside this loop, which
    // rely on the range of each part.
    if (IsThread(level->kind) && !nest.loop_extents[r.inner].AsInt()) {
      values[r.outer] =
          Min(values[r.outer],
              std::max<int64_t>(Bound(nest.loop_extents[r.outer]) - 1, 0));
    }
    // Variables keep what is inside affine in each part.
    for (const int part : {r.outer, r.inner}) {
      const Expr var =
          VarFor(absl::StrCat(level->var.name(), ".", level->lets.size()),
                 nest.loop_extents[part]);
      if (Bound(var) > 0) level->lets.emplace_back(var, values[part]);
      values[part] = ValueOf(var);
      binder[part] = level;
    }
  }
  return edges;
}

// rest - x // k > 0 just when k * rest - x > 0, which is affine in x.
Expr WithoutQuotient(Expr room, Expr var) {
  for (const auto& [atom, coefficient] : ToLinear(room).terms) {
    if (coefficient == -1 && atom.Is(Op::kFloorDiv) && Uses(atom.arg(0), var) &&
        !Uses(atom.arg(1), var) && atom.arg(1).bounds().min >= 0) {
      return WithoutQuotient((room + atom) * atom.arg(1) - atom.arg(0), var);
    }
  }
  return room;
}

// Whether no loop that `loop` has become is at a position that `moves`.
bool IsFixed(const PlannedStage& stage, int loop,
             absl::FunctionRef<bool(int)> moves) {
  for (const LoopRelation& r : stage.relations) {
    if (r.factor > 0 && r.whole == loop) {
      return IsFixed(stage, r.outer, moves) && IsFixed(stage, r.inner, moves);
    }
    if (r.factor == 0 && (r.outer == loop || r.inner == loop)) {
      return IsFixed(stage, r.whole, moves);
    }
  }
  return !moves(stage.PositionOf(stage.loops[loop].name));
}

// Whether a GPU could end the loop at `level` where `room` does: its grid
// cannot depend on data, and the threads of a block must meet each barrier.
bool AllowsEnd(const Nest& nest, size_t level, Expr room) {
  for (size_t i = 0; i < nest.path.size(); ++i) {
    const Level& other = nest.path[i];
    if (i >= level && (IsBlock(other.kind) || other.mark)) return false;
    std::vector<VarSpan> bound;
    if (i < level && IsThread(other.kind)) other.AppendRanges(bound);
    for (const VarSpan& v : bound) {
      if (Uses(room, v.var)) return false;
    }
  }
  return true;
}

// The room that `bound` leaves, which can be worked out anywhere in the loops:
// past an edge of the stage's axes it reads nothing.
Expr RoomBelow(const DomainAxis& bound, const Nest& nest) {
  const Expr extent = Rewrite(bound.extent, [&](Expr e) {
    if (!e.Is(Op::kCheckedIndex)) return e;
    Expr inside = Bool(true);
    for (const auto& [var, value] : nest.values) {
      if (Uses(e, var)) inside = And(inside, Lt(value, var.arg(0)));
    }
    return CheckedIndex(
        Select(inside, Substitute(e.arg(0), nest.values), Like(e.arg(0), 0)),
        e.arg(1));
  });
  return Substitute(extent - bound.var, nest.values);
}

// The greatest `room` while the loops `inner` run. It keeps the bounds from
// data that they do not affect, which SpanOf would replace by their limits.
Expr MostRoom(Expr room, const std::vector<VarSpan>& inner) {
  Substitution hidden;
  Substitution shown;
  for (const Expr bound : Collect(room, Op::kCheckedIndex)) {
    if (std::ranges::any_of(
            inner, [&](const VarSpan& v) { return Uses(bound, v.var); })) {
      continue;
    }
    const Expr name =
        Var(absl::StrCat("bound.", hidden.size()), Index(Bound(bound) + 1));
    hidden.emplace_back(bound, name);
    shown.emplace_back(name, bound);
  }
  return Substitute(SpanOf(Substitute(room, hidden), inner).max, shown);
}

// Shortens the stage's loops to stop at `edge`. Returns whether that is enough.
// Unless `exact`, only the innermost of them takes account of data.
bool Shorten(Nest& nest, const Edge& edge, bool exact) {
  for (size_t i = nest.own; i < nest.path.size(); ++i) {
    Level& level = nest.path[i];
    if (level.domain != edge.domain || IsThread(level.kind) ||
        !level.intrinsic.empty()) {
      continue;
    }
    const Expr room = WithoutQuotient(edge.room, level.var);
    const std::optional<Expr> stride = StrideOf(room, level.var);
    if (!stride || stride->AsInt().value_or(0) >= 0) continue;
    std::vector<VarSpan> inner;
    for (size_t j = i; j < nest.path.size(); ++j) {
      nest.path[j].AppendRanges(inner);
    }
    inner.erase(inner.begin());
    const bool last = std::ranges::none_of(
        inner, [&](const VarSpan& v) { return Uses(room, v.var); });
    Expr most = Substitute(room, {{level.var, Index(0)}});
    if (!last) most = exact ? MostRoom(most, inner) : SpanOf(most, inner).max;
    if (edge.live ? !AllowsEnd(nest, i, room)
                  : most.node().reads_memory && nest.axes_guard != Bool(true)) {
      return false;
    }
    level.extent = Min(level.extent, CeilDiv(most, -*stride));
    if (last) return true;
  }
  return false;
}

}  // namespace

void Level::AppendRanges(std::vector<VarSpan>& spans) const {
  spans.push_back({var, {Index(0), var.arg(0) - 1}});
  for (const Expr part : std::views::keys(lets)) {
    spans.push_back({part, {Index(0), part.arg(0) - 1}});
  }
}

Stmt Level::Around(Stmt body) const {
  for (const auto& [part, value] : std::views::reverse(lets)) {
    body = Let(part, value, std::move(body));
  }
  if (limit() > 1 || IsBlock(kind) || IsThread(kind)) {
    if (mark && !IsEmpty(body)) body = Block({Evaluate(mark), body});
    return For(var, extent, kind, std::move(body));
  }
  return If(Lt(0, extent), std::move(body));
}

std::vector<Expr> Nest::AxisValues() const {
  return Substitute(planned->stage.axes, values);
}

std::vector<VarSpan> Nest::Spans(absl::FunctionRef<bool(size_t)> moves) const {
  std::vector<VarSpan> moving;
  for (size_t i = 0; i < path.size(); ++i) {
    if (moves(i)) path[i].AppendRanges(moving);
  }
  std::vector<Span> spans(planned->loops.size());
  for (size_t i = 0; i < planned->order.size(); ++i) {
    const int loop = planned->order[i];
    spans[loop] = moves(own + i) ? Span{Index(0), loop_extents[loop] - 1}
                                 : Span{loop_values[loop], loop_values[loop]};
  }
  for (const LoopRelation& r : std::views::reverse(planned->relations)) {
    const Span whole = spans[r.whole];
    const Expr length = loop_extents[r.inner];
    const auto is_full = [&](int loop) {
      return spans[loop].min == Index(0) &&
             spans[loop].max == loop_extents[loop] - 1;
    };
    // Where the extent varies, no proof shows that its tiles just cover it.
    if (r.factor > 0 && !Collect(loop_extents[r.whole], Op::kSize).empty() &&
        is_full(r.outer) && is_full(r.inner)) {
      spans[r.whole] = {Index(0), loop_extents[r.whole] - 1};
    } else if (r.factor > 0) {
      spans[r.whole] = {spans[r.outer].min * r.factor + spans[r.inner].min,
                        Min(spans[r.outer].max * r.factor + spans[r.inner].max,
                            loop_extents[r.whole] - 1)};
    } else if (whole.min == loop_values[r.whole] &&
               (whole.min == whole.max ||
                IsFixed(*planned, r.whole,
                        [&](int position) { return moves(own + position); }))) {
      spans[r.outer] = {loop_values[r.outer], loop_values[r.outer]};
      spans[r.inner] = {loop_values[r.inner], loop_values[r.inner]};
    } else if (is_full(r.whole)) {
      spans[r.outer] = {Index(0), loop_extents[r.outer] - 1};
      spans[r.inner] = {Index(0), length - 1};
    } else {
      const Expr x = VarFor("whole", loop_extents[r.whole]);
      spans[r.outer] = SpanOf(FloorDiv(x, length), {{x, whole}});
      spans[r.inner] = SpanOf(Mod(x, length), {{x, whole}});
    }
  }

  const Stage& stage = planned->stage;
  std::vector<VarSpan> result;
  for (const Expr var : stage.vars()) {
    const size_t i = result.size();
    Span span = spans[i];
    if (i < stage.axes.size()) {
      span = {span.min + region.first[i], span.max + region.first[i]};
    }
    // Min brings any minimum in the sum to the top, where SpanOf is exact.
    span.max = Min(span.max, var.arg(0) - 1);
    span = {SpanOf(span.min, moving).min, SpanOf(span.max, moving).max};
    if (i >= stage.axes.size()) {
      const Expr extent = stage.domain[i - stage.axes.size()].extent;
      const bool uses_later = std::ranges::any_of(
          stage.domain,
          [&](const DomainAxis& axis) { return Uses(extent, axis.var); });
      if (!uses_later && !KeepsLastTerm(stage)) {
        span.max = Min(span.max, SpanOf(extent, result).max - 1);
      }
    }
    result.push_back({var, span});
  }
  return result;
}

std::vector<Expr> LoopExtents(const PlannedStage& stage,
                              std::vector<Expr> extents, int64_t multiple) {
  for (const DomainAxis& axis : stage.stage.domain) {
    extents.push_back(axis.var.arg(0));
  }
  extents.resize(stage.loops.size());
  for (const LoopRelation& r : stage.relations) {
    if (r.factor > 0) {
      extents[r.outer] = CeilDiv(extents[r.whole], r.factor);
      extents[r.inner] = Index(std::clamp<int64_t>(
          RoundUp(Bound(extents[r.whole]), multiple), 1, r.factor));
    } else {
      // An extent past an edge is negative, and two must not make a positive.
      const bool both = extents[r.inner].bounds().min < 0;
      extents[r.whole] = (both ? Max(extents[r.outer], 0) : extents[r.outer]) *
                         extents[r.inner];
    }
  }
  return extents;
}

std::vector<Expr> LoopValuesAt(const PlannedStage& stage,
                               const std::vector<Expr>& loop_extents,
                               std::vector<Expr> position) {
  position.resize(stage.loops.size(), Index(0));
  for (const LoopRelation& r : stage.relations) {
    if (r.factor == 0) {
      position[r.whole] =
          position[r.outer] * loop_extents[r.inner] + position[r.inner];
    } else if (loop_extents[r.outer] == Index(1)) {
      position[r.inner] = position[r.whole];
    } else {
      position[r.outer] = FloorDiv(position[r.whole], r.factor);
      position[r.inner] = Mod(position[r.whole], r.factor);
    }
  }
  return position;
}

const PlannedLoop& SharedLoop(const Plan& plan, const PlannedStage& stage,
                              int position) {
  if (position >= stage.shared_loops) return stage.loops[stage.order[position]];
  return SharedLoop(plan, *plan.Owner(stage.compute_with.loop), position);
}

Nest BuildNest(const Plan& plan, const PlannedStage& planned,
               std::vector<Level> outer, Region region, LiveEnds live) {
  const Stage& stage = planned.stage;
  Nest nest;
  nest.planned = &planned;
  nest.own = outer.size();
  nest.path = std::move(outer);
  nest.region = std::move(region);
  std::vector<Expr> extents = nest.region.extent;
  // Threads share a tile out by fusing its loops, which would otherwise divide
  // by extents that differ at the edges, and by splits, under which such
  // extents would nest.
  if (plan.gpu && planned.compute_at &&
      (std::ranges::count(planned.relations, 0, &LoopRelation::factor) > 0 ||
       std::ranges::any_of(planned.loops, IsThread, &PlannedLoop::kind))) {
    for (Expr& extent : extents) extent = Index(Bound(extent));
  }
  nest.loop_extents = LoopExtents(planned, extents);

  std::vector<Edge> edges;
  for (int i = 0; i < std::ssize(planned.order); ++i) {
    const PlannedLoop& own = planned.loops[planned.order[i]];
    const PlannedLoop& loop = SharedLoop(plan, planned, i);
    Expr extent = nest.loop_extents[planned.order[i]];
    const Expr var = VarFor(loop.name, extent);
    if (IsThread(loop.kind) || !own.intrinsic.empty()) {
      edges.push_back({extent - var, own.domain});
      extent = var.arg(0);
    }
    nest.path.push_back(
        {var, extent, loop.kind, own.domain, own.intrinsic, loop.mark});
  }
  std::ranges::move(AssignValues(nest), std::back_inserter(edges));

  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == nest.region.extent[i]) continue;
    edges.push_back({nest.region.extent[i] - nest.loop_values[i], false});
  }

  for (const Expr var : stage.vars()) {
    const size_t i = nest.values.size();
    const Expr first = i < stage.axes.size() ? nest.region.first[i] : Index(0);
    nest.values.emplace_back(var, first + nest.loop_values[i]);
  }
  for (const DomainAxis& axis : stage.domain) {
    if (axis.extent == axis.var.arg(0)) continue;
    edges.push_back({RoomBelow(axis, nest), true});
  }

  // Axes first: a bound that reads data must know whether they are guarded.
  std::ranges::stable_sort(edges, {}, &Edge::domain);
  nest.live = std::move(live.axes);
  for (const DomainAxis& axis : nest.live) {
    edges.push_back({.room = RoomBelow(axis, nest), .live = true});
  }
  nest.axes_guard = Bool(true);
  nest.domain_guard = Bool(true);
  for (const Edge& edge : edges) {
    const Expr inside = Lt(0, edge.room);
    if (inside == Bool(true) ||
        ((live.shorten || !edge.live) &&
         Shorten(nest, edge, live.shorten && !plan.gpu))) {
      continue;
    }
    if (edge.domain && KeepsLastTerm(stage)) continue;
    Expr& guard = edge.domain ? nest.domain_guard : nest.axes_guard;
    guard = And(guard, inside);
  }
  return nest;
}

}  // namespace kiln
