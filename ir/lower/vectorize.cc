#include "ir/lower/vectorize.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/lower/lane_index.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr char kPrefix[] = "prefix";

bool IsEven(Expr index) { return Mod(index, 2) == Index(0); }

// Hands the value that one of `body` stores to later ones that load it. A whole
// vector that is loaded just after part of it was stored would wait long.
Stmt ForwardAStore(const std::vector<Stmt>& body) {
  for (auto store = body.begin(); store != body.end(); ++store) {
    const StmtNode& s = **store;
    if (s.kind != StmtKind::kStore || s.access.mask != Bool(true)) continue;
    const Expr local = Local(s.access.buffer + ".stored", s.access.type);
    const Stmt later = Block({store + 1, body.end()});
    bool overwritten = false;
    Visit(later, [&](const StmtNode& other) {
      overwritten |= other.access.buffer == s.access.buffer;
    });
    bool loaded = false;
    const Stmt forwarded = MapExprs(later, [&](Expr e) {
      const Expr replaced = Substitute(e, {{Load(s.access), local}});
      loaded |= replaced != e;
      return replaced;
    });
    if (overwritten || !loaded) continue;
    return Block(
        {Block({body.begin(), store}),
         Let(local, s.value, Block({Store(s.access, local), forwarded}))});
  }
  return nullptr;
}

class Vectorizer {
 public:
  Vectorizer(const StmtNode& loop, const VectorFacts& facts)
      : facts_(facts),
        var_(loop.var),
        extent_(loop.value),
        lanes_(static_cast<int>(
            std::bit_ceil(static_cast<uint64_t>(Bound(loop.var) + 1)))),
        active_(static_cast<int>(std::min(Bound(extent_), Bound(var_) + 1))) {}

  // `guard`, in terms of the loop's variable, says which turns run `stmt`.
  Stmt Convert(const Stmt& stmt, Expr guard) {
    const StmtNode& s = *stmt;
    switch (s.kind) {
      case StmtKind::kIf:
        if (!Varies(s.value) && !s.value.node().reads_memory) break;
        return Block({Convert(s.body[0], And(guard, s.value)),
                      Convert(s.body[1], And(guard, Not(s.value)))});
      case StmtKind::kLet: {
        const Expr value = Broadcast(Value(s.value, guard), lanes_);
        const Expr local = Local(s.var.name(), s.var.type(), lanes_);
        locals_[s.var] = local;
        return Let(local, value, Convert(s.body[0], guard));
      }
      case StmtKind::kBlock:
        if (const Stmt forwarded = ForwardAStore(s.body)) {
          return Convert(forwarded, guard);
        }
        break;
      case StmtKind::kStore:
        return ConvertStore(s.access, Value(s.value, guard), guard);
      default:
        break;
    }
    return MapBody(stmt, [&](const Stmt& b) { return Convert(b, guard); });
  }

 private:
  bool Varies(Expr e) const { return Uses(e, var_); }
  Expr AtLane(Expr e, int lane) const {
    return Substitute(e, {{var_, Index(lane)}});
  }
  // Whether a turn exists, beyond what `active_` says.
  Expr InLoop() const {
    return extent_.AsInt() ? Bool(true) : Lt(var_, extent_);
  }

  // `e`, a scalar, made harmless where `runs` is false.
  static Expr Guarded(Expr e, Expr runs) {
    if (runs == Bool(true)) return e;
    return Rewrite(e, [&](Expr node) {
      if (node.Is(Op::kCheckedIndex)) {
        return CheckedIndex(Select(runs, node.arg(0), Like(node.arg(0), 0)),
                            node.arg(1));
      }
      if (!node.Is(Op::kLoad)) return node;
      Access access = AccessOf(node);
      access.mask = And(runs, access.mask);
      return Load(access);
    });
  }

  // `e` for each active lane. Indices from data are worked out and checked in
  // vectors.
  std::vector<Expr> InEachLane(Expr e, Expr guard) {
    Substitution checked;
    for (const Expr index : Collect(e, Op::kCheckedIndex)) {
      if (!Varies(index.arg(0)) || Varies(index.arg(1))) continue;
      const Expr local =
          Local(absl::StrCat("checked.", checked.size()), DType::kIndex);
      e = Substitute(e, {{index, local}});
      checked.emplace_back(local, CheckedIndices(index, guard));
    }
    e = Guarded(e, And(InLoop(), guard));
    std::vector<Expr> scalars;
    for (int lane = 0; lane < active_; ++lane) {
      Substitution own = {{var_, Index(lane)}};
      for (const auto& [local, indices] : checked) {
        own.emplace_back(local, Slice(indices, lane, 1));
      }
      scalars.push_back(Substitute(e, own));
    }
    return scalars;
  }

  Expr CheckedIndices(Expr index, Expr guard) {
    const Expr data = Broadcast(Value(index.arg(0), guard), lanes_);
    const Expr runs =
        And(Lt(Ramp(Index(0), Index(1), lanes_), Min(extent_, active_)),
            Mask(guard));
    return CheckedIndex(extent_ == Index(lanes_) && guard == Bool(true)
                            ? data
                            : Select(runs, data, Like(data, 0)),
                        index.arg(1));
  }

  // A vector of one scalar for each active lane, then zeros.
  Expr EachLane(Expr e, Expr guard) {
    std::vector<Expr> values = InEachLane(e, guard);
    if (const Expr joined = JoinLoads(values)) return joined;
    std::vector<int64_t> lanes(lanes_, -1);
    std::iota(lanes.begin(), lanes.begin() + active_, 0);
    return Shuffle(std::move(values), std::move(lanes));
  }

  // The same as a shuffle of a few contiguous loads, if the lanes allow it.
  Expr JoinLoads(const std::vector<Expr>& values) const {
    const auto is_read = [](Expr e) {
      return e.Is(Op::kLoad) && AccessOf(e).mask != Bool(false);
    };
    const auto first = std::ranges::find_if(values, is_read);
    if (!facts_.reads_between_lanes || first == values.end()) return {};
    Access access = AccessOf(*first);
    std::vector<Expr> indices;
    for (const Expr e : values) {
      if (!e.Is(Op::kLoad)) return {};
      if (!is_read(e)) continue;
      if (e.name() != access.buffer || AccessOf(e).mask != access.mask)
        return {};
      indices.push_back(AccessOf(e).index);
    }
    const std::vector<LaneRun> runs = RunsHolding(indices, lanes_);
    if (2 * runs.size() > indices.size()) return {};
    std::vector<Expr> loads;
    std::vector<int64_t> picks(lanes_, -1);
    for (const auto& [start, length] : runs) {
      for (int lane = 0; lane < active_; ++lane) {
        const auto at = (AccessOf(values[lane]).index - start).AsInt();
        if (is_read(values[lane]) && at && *at >= 0 && *at < length) {
          picks[lane] = std::ssize(loads) * lanes_ + *at;
        }
      }
      access.index = start;
      access.lanes = lanes_;
      access.active = static_cast<int>(length);
      loads.push_back(Load(Whole(access)));
    }
    return Shuffle(std::move(loads), std::move(picks));
  }

  // In each step, the upper half of every run takes in the lower half's last.
  Expr Prefix(Expr x, Op op) const {
    const Combiner combiner = Combiner::Of(op, x.type());
    x = Broadcast(x, lanes_);
    for (int half = 1; half < lanes_; half *= 2) {
      std::vector<int64_t> picks;
      picks.reserve(lanes_);
      for (int lane = 0; lane < lanes_; ++lane) {
        picks.push_back((lane & half) != 0 ? (lane & -half) - 1
                                           : lanes_ + lane);
      }
      const Expr nothing = Broadcast(combiner.identity[0], lanes_);
      x = Apply(op, {Shuffle({x, nothing}, std::move(picks)), x});
    }
    return x;
  }

  // `access` for all turns, unless its addresses are not evenly spaced.
  std::optional<Access> Widen(Access access, Expr guard) {
    const std::optional<Expr> stride = StrideOf(access.index, var_);
    if (!stride || (access.index.node().reads_memory && Varies(guard))) {
      return std::nullopt;
    }
    access.index = Guarded(AtLane(access.index, 0), AnyTurn(guard));
    access.stride = *stride;
    access.lanes = access.active = lanes_;
    if (facts_.accumulators.contains(access.buffer)) return access;
    access.active = active_;
    access.mask = Mask(And(And(InLoop(), guard), access.mask));
    return access;
  }

  // For a guard that does not vary: whether the first turn runs.
  Expr AnyTurn(Expr guard) const {
    return Varies(guard) ? Bool(true) : And(Lt(0, extent_), guard);
  }

  Expr Mask(Expr condition) {
    if (!condition.Is(Op::kAnd) || !condition.node().reads_memory) {
      return Value(condition, Bool(true));
    }
    // The later parts may read only where the earlier ones hold.
    return And(Mask(condition.arg(0)),
               Value(condition.arg(1), condition.arg(0)));
  }

  // Lanes past the end of a loop may hold anything, as nothing keeps them.
  Access Whole(Access access) const {
    const auto it = facts_.own_lengths.find(access.buffer);
    const Interval range = access.index.bounds();
    if (it != facts_.own_lengths.end() && access.stride == Index(1) &&
        access.mask == Bool(true) && range.min >= 0 &&
        range.max + access.lanes <= it->second) {
      access.active = access.lanes;
    }
    return access;
  }

  // The same for a load whose only mask is the end of the loop.
  Access PastTheEnd(Access access) const {
    const auto it = facts_.own_lengths.find(access.buffer);
    if (it == facts_.own_lengths.end() || access.stride != Index(1) ||
        !facts_.reads_between_lanes) {
      return Whole(access);
    }
    const Expr fits =
        And(Le(0, access.index), Le(access.index + access.active, it->second));
    if (fits == Bool(true) || ByteSize(access.type) < 4) {
      access.mask = Or(access.mask, fits);
    }
    return Whole(access);
  }

  Expr ConvertLoad(Expr load, Expr guard) {
    Access access = AccessOf(load);
    if (!Varies(access.index) && !Varies(access.mask) && !Varies(guard)) {
      return Guarded(load, AnyTurn(guard));
    }
    const std::optional<Access> wide = Widen(access, guard);
    if (!wide) return EachLane(load, guard);
    if (guard == Bool(true) && access.mask == Bool(true)) {
      return Load(PastTheEnd(*wide));
    }
    // No CPU is sure to have masked loads of narrow or strided lanes, but at
    // the edge of a padded row it is known which lanes are on.
    if (wide->mask.lanes() > 1 &&
        (ByteSize(access.type) < 4 || wide->stride != Index(1))) {
      if (const Expr joined = JoinLoads(InEachLane(load, guard))) return joined;
    }
    return Load(Whole(*wide));
  }

  // The n scalars of `terms` for each turn, side by side.
  Expr Interleave(Expr terms, Expr guard, bool read_on) {
    const int n = terms.lanes();
    std::vector<Expr> parts;
    parts.reserve(n);
    for (const Expr term : terms.args()) parts.push_back(Value(term, guard));
    // Terms that are all one expression were folded into a broadcast.
    parts.resize(n, parts.front());
    std::vector<int64_t> lanes;
    if (const std::optional<Access> run = Adjacent(parts, read_on)) {
      if (run->lanes == n * lanes_) return Load(*run);
      for (int i = 0; i < n * lanes_; ++i) lanes.push_back(i % n);
      return Shuffle({Load(*run)}, std::move(lanes));
    }
    for (Expr& part : parts) part = Broadcast(part, lanes_);
    for (int i = 0; i < n * lanes_; ++i)
      lanes.push_back(i % n * lanes_ + i / n);
    return Shuffle(std::move(parts), std::move(lanes));
  }

  // One contiguous access for loads of neighbouring elements. Zeros may follow
  // them where a tile ends: a scalar's access is then shorter, while a vector
  // is read on, to be multiplied by the other operand's zeros.
  std::optional<Access> Adjacent(std::vector<Expr> loads, bool read_on) const {
    const int n = static_cast<int>(loads.size());
    while (loads.size() > 1 && loads.back() == Like(loads.back(), 0))
      loads.pop_back();
    if (!loads[0].Is(Op::kLoad)) return std::nullopt;
    const int present = static_cast<int>(loads.size());
    Access run = AccessOf(loads[0]);
    for (int k = 0; k < present; ++k) {
      Access next = run;
      next.index = run.index + k;
      if (Load(next) != loads[k]) return std::nullopt;
    }
    const bool scalar = run.lanes == 1;
    if (run.mask.lanes() > 1 || (!scalar && run.stride != Index(n)))
      return std::nullopt;
    run.stride = Index(1);
    run.lanes *= n;
    run.active *= scalar ? present : n;
    if (scalar) return run;
    run = Whole(run);
    const auto length = facts_.own_lengths.find(run.buffer);
    const bool can_read_on = read_on && length != facts_.own_lengths.end() &&
                             Bound(run.index) + run.lanes <= length->second;
    return present == n || can_read_on ? std::optional(run) : std::nullopt;
  }

  bool HasSafePairs(Expr a, Expr b) const {
    if (a.type() != DType::kU8) return false;
    if (b.Is(Op::kShuffle) && b.args().size() == 1) b = b.arg(0);
    return b.Is(Op::kLoad) && facts_.safe_pairs.contains(b.name()) &&
           IsEven(b.arg(0));
  }

  Expr Value(Expr e, Expr guard) {
    if (!Varies(e) && !e.node().reads_memory) return e;
    if (const auto it = locals_.find(e); it != locals_.end()) return it->second;
    if (const auto it = done_.find({e, guard}); it != done_.end()) {
      return it->second;
    }
    const Expr result = Compute(e, guard);
    return done_[{e, guard}] = result;
  }

  Expr Compute(Expr e, Expr guard) {
    if (e.Is(Op::kLoad)) return ConvertLoad(e, guard);
    if (e.Is(Op::kCall) && e.name() == kPrefix) {
      return Prefix(Value(e.arg(0), guard), static_cast<Op>(e.integers()[0]));
    }
    if (e.Is(Op::kDot)) {
      const Expr a = Interleave(e.arg(1), guard, !Varies(e.arg(2)));
      const Expr b = Interleave(e.arg(2), guard, !Varies(e.arg(1)));
      return Dot(Value(e.arg(0), guard), a, b,
                 HasSafePairs(a, b) || HasSafePairs(b, a));
    }
    if (e.type() == DType::kIndex) {
      const std::optional<Expr> stride = StrideOf(e, var_);
      if (!stride || (e.node().reads_memory && Varies(guard))) {
        return EachLane(e, guard);
      }
      const Expr first = Guarded(AtLane(e, 0), AnyTurn(guard));
      return *stride == Index(0) ? first : Ramp(first, *stride, lanes_);
    }
    std::vector<Expr> args = e.args();
    for (Expr& arg : args) arg = Value(arg, guard);
    return WithArgs(e, std::move(args));
  }

  Stmt ConvertStore(const Access& access, Expr value, Expr guard) {
    const std::optional<Access> wide = Widen(access, guard);
    if (const auto it = facts_.accumulators.find(access.buffer);
        it != facts_.accumulators.end()) {
      Expr changes = Mask(guard);
      if (it->second) {
        changes = And(changes, Lt(Ramp(Index(0), Index(1), lanes_), extent_));
      }
      return Store(*wide, Select(changes, value, Load(*wide)));
    }
    if (wide) return Store(*wide, value);
    const Expr local = Local(access.buffer + ".lanes", value.type(), lanes_);
    std::vector<Stmt> stores;
    for (int lane = 0; lane < active_; ++lane) {
      Access one = access;
      one.index = AtLane(access.index, lane);
      stores.push_back(If(AtLane(InLoop(), lane),
                          If(AtLane(guard, lane),
                             Store(std::move(one), Slice(local, lane, 1)))));
    }
    return Let(local, Broadcast(value, lanes_), Block(std::move(stores)));
  }

  const VectorFacts& facts_;
  Expr var_;
  Expr extent_;
  int lanes_;
  int active_;
  absl::flat_hash_map<Expr, Expr> locals_;
  absl::flat_hash_map<std::pair<Expr, Expr>, Expr> done_;
};

}  // namespace

Expr PrefixOverLanes(Op op, Expr value) {
  return Call(kPrefix, value.type(), 1, {value}, {static_cast<int64_t>(op)});
}

Stmt Unroll(const Stmt& stmt) {
  const StmtNode& s = *stmt;
  if (s.kind != StmtKind::kFor || s.loop != LoopKind::kUnrolled) {
    return MapBody(stmt, Unroll);
  }
  std::vector<Stmt> turns;
  for (int64_t i = 0; i < std::min(Bound(s.value), Bound(s.var) + 1); ++i) {
    const Substitution turn = {{s.var, Index(i)}};
    turns.push_back(If(Lt(i, s.value), Unroll(MapExprs(s.body[0], [&](Expr e) {
                         return Substitute(e, turn);
                       }))));
  }
  return Block(std::move(turns));
}

Stmt Vectorize(const Stmt& stmt, const VectorFacts& facts) {
  if (stmt->kind == StmtKind::kFor && stmt->loop == LoopKind::kVectorized) {
    return Vectorizer(*stmt, facts).Convert(stmt->body[0], Bool(true));
  }
  return MapBody(stmt, [&](const Stmt& s) { return Vectorize(s, facts); });
}

}  // namespace kiln
