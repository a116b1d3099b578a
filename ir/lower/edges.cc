#include "ir/lower/edges.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "ir/index.h"
#include "ir/lower/lane_index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Where each of `margins` is zero or more, `node` is `value` in the whole tile.
struct Fact {
  Expr node;
  Expr value;
  std::vector<Expr> margins;
};

bool IsTile(const StmtNode& s) {
  return s.kind == StmtKind::kFor &&
         (s.loop == LoopKind::kUnrolled || s.loop == LoopKind::kVectorized);
}

bool BindsIndex(const StmtNode& s) {
  return (s.kind == StmtKind::kFor && !IsTile(s)) ||
         (s.kind == StmtKind::kLet && s.var.Is(Op::kVar));
}

Stmt Replace(const Stmt& stmt, const Substitution& substitution) {
  return MapExprs(stmt, [&](Expr e) { return Substitute(e, substitution); });
}

// Expressions that are all zero or more just when `margin` is.
void AppendMargins(Expr margin, std::vector<Expr>& margins) {
  if (margin.bounds().min >= 0) return;
  for (const auto& [atom, factor] : ToLinear(margin).terms) {
    if (atom.Is(factor > 0 ? Op::kMin : Op::kMax)) {
      for (const Expr arg : atom.args()) {
        AppendMargins(margin + (arg - atom) * factor, margins);
      }
      return;
    }
    if (factor == 1 && atom.Is(Op::kFloorDiv) &&
        atom.arg(1).AsInt().value_or(0) > 0) {
      return AppendMargins((margin - atom) * atom.arg(1) + atom.arg(0),
                           margins);
    }
  }
  margins.push_back(margin);
}

// Finds the facts that depend on `var` and on no loop inside it but a tile's.
// With no `var`, those that depend on no loop at all.
class FactFinder {
 public:
  explicit FactFinder(Expr var) : var_(var) {}

  std::vector<Fact> Find(const Stmt& stmt) && {
    Search(stmt);
    return std::move(facts_);
  }

 private:
  void Add(Expr node, Expr value, const std::vector<Expr>& margins) {
    if (node.node().reads_memory || (var_ && !Uses(node, var_)) ||
        std::ranges::count(facts_, node, &Fact::node) > 0 ||
        std::ranges::any_of(inner_, [&](Expr v) { return Uses(node, v); })) {
      return;
    }
    std::vector<Expr> parts;
    for (const Expr margin : margins) AppendMargins(margin, parts);
    Fact fact = {node, value, {}};
    for (const Expr part : parts) {
      AppendMargins(SpanOf(part, tile_).min, fact.margins);
    }
    if (std::ranges::all_of(fact.margins,
                            [](Expr m) { return Bound(m) >= 0; })) {
      facts_.push_back(std::move(fact));
    }
  }

  void AddGuard(Expr guard) {
    if (guard.Is(Op::kAnd)) {
      for (const Expr part : guard.args()) AddGuard(part);
    } else if (guard.Is(Op::kLe) && guard.arg(0).type() == DType::kIndex) {
      Add(guard, Bool(true), {guard.arg(1) - guard.arg(0)});
    }
  }

  void AddAddresses(const Stmt& vectorized) {
    const Expr lane = vectorized->var;
    Visit(vectorized, [&](const StmtNode& s) {
      if (!s.value) return;
      for (const Expr load : Collect(s.value, Op::kLoad)) {
        const Expr index = AccessOf(load).index;
        if (StrideOf(index, lane)) continue;
        if (const auto straight = Straighten(index, lane)) {
          Add(index, straight->index, straight->margins);
        }
      }
    });
  }

  void Search(const Stmt& stmt) {
    const StmtNode& s = *stmt;
    if (IsTile(s)) {
      if (!s.value.AsInt()) {
        const Expr full = Index(Bound(s.value));
        Add(s.value, full, {s.value - full});
      }
      tile_.push_back({s.var, {Index(0), Index(Bound(s.value) - 1)}});
      if (s.loop == LoopKind::kVectorized) AddAddresses(stmt);
    } else if (BindsIndex(s)) {
      inner_.push_back(s.var);
    } else if (s.kind == StmtKind::kIf) {
      if (!tile_.empty()) AddGuard(s.value);
    } else if (s.value) {
      for (const Expr choice : Collect(s.value, Op::kSelect)) {
        if (choice.type() != DType::kIndex) AddGuard(choice.arg(0));
      }
    }
    for (const Stmt& inner : s.body) Search(inner);
    if (IsTile(s)) tile_.pop_back();
    if (BindsIndex(s)) inner_.pop_back();
  }

  Expr var_;
  std::vector<Expr> inner_;
  std::vector<VarSpan> tile_;
  std::vector<Fact> facts_;
};

// The turns of a loop in which some facts hold: first <= var < end, and `also`.
struct Steady {
  Expr first = Index(0);
  Expr end = {};  // none if no fact sets one
  Expr also = Bool(true);
  Substitution known = {};
  // The guards that are false in every turn before `first`, and from `end`.
  Substitution before = {};
  Substitution after = {};
};

void FindFalseGuards(Expr var, const std::vector<Fact>& facts, Steady& steady) {
  for (const Fact& fact : facts) {
    // Other guards may hold in part of a tile.
    if (!fact.node.Is(Op::kLe) ||
        fact.margins != std::vector{fact.node.arg(1) - fact.node.arg(0)}) {
      continue;
    }
    const Expr margin = fact.margins[0];
    const Expr start = Substitute(margin, {{var, Index(0)}});
    if (margin == start + var && Max(Index(0), -start) == steady.first) {
      steady.before.emplace_back(fact.node, Bool(false));
    } else if (margin == start - var && start + 1 == steady.end) {
      steady.after.emplace_back(fact.node, Bool(false));
    }
  }
}

// Takes as many of `facts` as can hold together.
Steady Solve(Expr var, const std::vector<Fact>& facts) {
  Steady steady;
  for (const Fact& fact : facts) {
    Steady next = steady;
    for (const Expr margin : fact.margins) {
      const std::optional<Expr> slope =
          var ? StrideOf(margin, var) : std::nullopt;
      const int64_t stride = slope ? slope->AsInt().value_or(0) : 0;
      if (stride == 0) {
        next.also = And(next.also, Le(0, margin));
        continue;
      }
      const Expr start = margin - var * stride;
      if (stride > 0) {
        next.first = Max(next.first, CeilDiv(-start, stride));
      } else {
        const Expr end = FloorDiv(start, -stride) + 1;
        next.end = next.end ? Min(next.end, end) : end;
      }
    }
    if (next.end && ProveLe(next.end, next.first)) continue;
    next.known.emplace_back(fact.node, fact.value);
    steady = std::move(next);
  }
  return steady;
}

// The extents below its bound that `extent` can have, judging by common
// factors.
std::vector<int64_t> ShortExtents(Expr extent) {
  std::vector<Expr> ends;
  AppendMargins(extent - Bound(extent), ends);
  std::vector<int64_t> extents;
  for (int64_t n = std::max<int64_t>(extent.bounds().min, 1); n < Bound(extent);
       ++n) {
    const bool divided = !Collect(extent, Op::kFloorDiv).empty();
    if (divided || std::ranges::any_of(ends, [&](Expr end) {
          const Linear sum = ToLinear(end + (Bound(extent) - n));
          int64_t g = 0;
          for (const Term& term : sum.terms) g = std::gcd(g, term.coefficient);
          return g == 0 ? sum.constant == 0 : sum.constant % g == 0;
        })) {
      extents.push_back(n);
    }
  }
  return extents;
}

// `stmt` with plain loops for those that repeat a whole tile of `height` rows.
Stmt RollRepeats(const Stmt& stmt, Expr height) {
  Stmt inner =
      MapBody(stmt, [&](const Stmt& s) { return RollRepeats(s, height); });
  const StmtNode& loop = *inner;
  if (loop.kind != StmtKind::kFor || loop.loop != LoopKind::kUnrolled) {
    return inner;
  }
  bool has_rows = false;
  bool moves_stores = false;
  Visit(loop.body[0], [&](const StmtNode& s) {
    has_rows |= s.kind == StmtKind::kFor && s.value == height;
    moves_stores |=
        s.kind == StmtKind::kStore && Uses(s.access.index, loop.var);
  });
  return has_rows && !moves_stores
             ? For(loop.var, loop.value, LoopKind::kSerial, loop.body[0])
             : inner;
}

// A reduction's tile of unknown height gets a copy for each height, since
// guards would otherwise stand in its innermost loop.
Stmt CopyForEachHeight(const Stmt& stmt) {
  constexpr int64_t kTallest = 16;
  std::vector<Expr> bound;
  Expr height;
  Visit(stmt, [&](const StmtNode& s) {
    if (s.var) bound.push_back(s.var);
    if (!height && s.kind == StmtKind::kFor && s.loop == LoopKind::kUnrolled &&
        !s.value.AsInt() && !s.value.node().reads_memory &&
        Bound(s.value) <= kTallest && std::ranges::none_of(bound, [&](Expr v) {
          return v.Is(Op::kVar) && Uses(s.value, v);
        })) {
      height = s.value;
    }
  });
  if (!height) return stmt;

  std::vector<int64_t> heights = ShortExtents(height);
  heights.push_back(Bound(height));
  // With no rows there is nothing to do, but other tiles may share `stmt`.
  Stmt result = height.bounds().min >= 1 ? Block({})
                                         : Replace(stmt, {{height, Index(0)}});
  // A run-time size needs every height, and each runs once for many full tiles.
  const Stmt edge =
      Collect(height, Op::kSize).empty() ? stmt : RollRepeats(stmt, height);
  for (const int64_t n : heights) {
    const Stmt& tile = n < Bound(height) ? edge : stmt;
    result = If(Eq(height, n), Replace(tile, {{height, Index(n)}}), result);
  }
  return result;
}

bool IsRegisterTile(const StmtNode& s) {
  return s.kind == StmtKind::kAllocate && s.buffer.memory == Memory::kRegister;
}

// Whether `stmt` is several pieces of work, which can branch one by one.
bool IsDivisible(const Stmt& stmt) {
  return stmt->kind == StmtKind::kBlock ||
         (stmt->kind == StmtKind::kAllocate &&
          (!IsRegisterTile(*stmt) ||
           !absl::StrContains(stmt->buffer.name, ".acc")));
}

Stmt Separate(const Stmt& stmt);

// Branches on the facts of `var`, which takes values below `limit`.
Stmt Branch(Expr var, Expr limit, const Stmt& stmt) {
  if (IsDivisible(stmt)) {
    return MapBody(stmt, [&](const Stmt& s) { return Branch(var, limit, s); });
  }
  const Steady steady = Solve(var, FactFinder(var).Find(stmt));
  if (steady.known.empty()) return Separate(stmt);
  Expr holds = steady.also;
  if (var) holds = And(holds, Le(steady.first, var));
  const bool only_the_end = holds == Bool(true) && steady.end;
  if (steady.end) holds = And(holds, Lt(var, steady.end));
  const bool one_edge = only_the_end && ProveLe(limit, steady.end + 1);
  return If(holds, Separate(Replace(stmt, steady.known)),
            Separate(one_edge ? Replace(stmt, {{var, steady.end}}) : stmt));
}

// The turns of `loop` from `first` to before `end`, as a loop from zero.
Stmt Turns(const StmtNode& loop, const Stmt& body, Expr first, Expr end) {
  if (ProveLe(end, first + 1)) {
    return If(Lt(first, end), Separate(Replace(body, {{loop.var, first}})));
  }
  const Expr var =
      Var(loop.var.name(),
          Index(std::min(Bound(end - first), Bound(loop.var) + 1)));
  const Stmt moved = Replace(body, {{loop.var, var + first}});
  // A shorter range may decide more, as in the later parts of a concatenation.
  const bool again =
      first.AsInt() && end.AsInt() && Bound(var) < Bound(loop.var);
  return again ? Separate(For(var, end - first, loop.loop, moved))
               : For(var, end - first, loop.loop, Separate(moved));
}

Stmt Peel(const Stmt& stmt) {
  const StmtNode& loop = *stmt;
  const Stmt& body = loop.body[0];
  const std::vector<Fact> facts = FactFinder(loop.var).Find(body);
  Steady steady = Solve(loop.var, facts);
  if (steady.known.empty() || steady.also != Bool(true)) {
    return For(loop.var, loop.value, loop.loop,
               Branch(loop.var, loop.value, body));
  }
  FindFalseGuards(loop.var, facts, steady);
  const Stmt late = Replace(body, steady.after);
  const Expr first =
      steady.first == Index(0) ? steady.first : Min(steady.first, loop.value);
  const Expr end = steady.end ? Min(steady.end, loop.value) : loop.value;
  std::vector<Stmt> parts = {
      Turns(loop, Replace(body, steady.before), Index(0), first),
      Turns(loop, Replace(body, steady.known), first, end)};
  if (steady.end && ProveLe(loop.value, steady.end + 1)) {
    parts.push_back(If(Le(Max(first, 0), steady.end),
                       Turns(loop, late, steady.end, loop.value)));
  } else if (steady.end) {
    parts.push_back(Turns(loop, late, Max(Max(first, 0), end), loop.value));
  }
  return Block(std::move(parts));
}

// Whether no loop or buffer inside would make copying `body` costly.
bool IsOnePiece(const Stmt& body) {
  bool plain = true;
  Visit(body, [&](const StmtNode& s) { plain &= !BindsIndex(s); });
  return plain || !IsDivisible(body);
}

Stmt Separate(const Stmt& stmt) {
  const StmtNode& s = *stmt;
  if (!BindsIndex(s)) return MapBody(stmt, Separate);
  if (s.kind == StmtKind::kFor && s.loop == LoopKind::kSerial &&
      !s.value.node().reads_memory && IsOnePiece(s.body[0])) {
    return Peel(stmt);
  }
  const Expr limit = s.kind == StmtKind::kFor ? s.value : s.var.arg(0);
  return MapBody(stmt, [&](const Stmt& b) { return Branch(s.var, limit, b); });
}

Stmt CopyTiles(const Stmt& stmt) {
  if (IsRegisterTile(*stmt) && !IsDivisible(stmt)) {
    return CopyForEachHeight(stmt);
  }
  return MapBody(stmt, CopyTiles);
}

}  // namespace

Stmt SeparateEdges(const Stmt& stmt) { return CopyTiles(Separate(stmt)); }

}  // namespace kiln
