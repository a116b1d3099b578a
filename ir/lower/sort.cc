#include "ir/lower/sort.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/lower/stage_code.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// An element of each column, or a vector of them.
using Tuple = std::vector<Expr>;

Expr Precedes(const SortLine& line, const Tuple& a, const Tuple& b) {
  Substitution operands;
  for (int i = 0; i < std::ssize(line.values); ++i) {
    operands.emplace_back(Left(i, a[i].type()), a[i]);
    operands.emplace_back(Right(i, b[i].type()), b[i]);
  }
  return Substitute(line.before, operands);
}

Tuple Choose(Expr condition, Tuple if_true, const Tuple& if_false) {
  for (size_t i = 0; i < if_true.size(); ++i) {
    if_true[i] = Select(condition, if_true[i], if_false[i]);
  }
  return if_true;
}

// Lane l of the result is lane source(l) of `x` followed by `more`.
Tuple Permute(Tuple x, absl::FunctionRef<int(int)> source,
              const Tuple& more = {}) {
  for (size_t i = 0; i < x.size(); ++i) {
    std::vector<int64_t> picks(x[i].lanes());
    for (int lane = 0; lane < x[i].lanes(); ++lane) picks[lane] = source(lane);
    x[i] = Shuffle(more.empty() ? Tuple{x[i]} : Tuple{x[i], more[i]}, picks);
  }
  return x;
}

// `lanes` elements of each column, from `offset` on.
std::vector<Access> Window(std::vector<Access> columns, Expr offset,
                           int lanes = 1) {
  for (Access& access : columns) {
    access.index = access.index + offset;
    access.lanes = access.active = lanes;
  }
  return columns;
}

Stmt StoreZeros(const std::vector<Access>& columns) {
  Tuple zeros;
  for (const Access& column : columns) {
    zeros.push_back(IntConstant(column.type, 0));
  }
  return StoreAll(columns, zeros);
}

Expr LoopVar(const SortLine& line, const char* name, int64_t limit) {
  return Var(absl::StrCat(line.position.name(), ".", name), Index(limit));
}

Expr VectorVar(const SortLine& line, Expr count) {
  return LoopVar(line, "vector", CeilDiv(Bound(count), line.lanes));
}

Expr LaneVar(const SortLine& line) { return LoopVar(line, "lane", line.lanes); }

// `body` for the positions below `count` in one turn of VectorVar.
Stmt ForEachLane(const SortLine& line, Expr count, LoopKind kind,
                 const Stmt& body) {
  const Expr first = VectorVar(line, count) * line.lanes;
  return For(LaneVar(line), Min(count - first, line.lanes), kind,
             MapExprs(body, [&](Expr e) {
               return Substitute(e, {{line.position, first + LaneVar(line)}});
             }));
}

// `body` for each position below `count`, a vector at a time.
Stmt ForEachPosition(const SortLine& line, Expr count, const Stmt& body) {
  return For(
      VectorVar(line, count), CeilDiv(count, line.lanes), LoopKind::kSerial,
      ForEachLane(line, count,
                  line.lanes > 1 ? LoopKind::kVectorized : LoopKind::kUnrolled,
                  body));
}

Stmt CopyOut(const SortLine& line, std::vector<Access> columns) {
  columns.resize(line.results.size());
  return ForEachPosition(
      line, Min(line.length, line.wanted),
      StoreAll(line.results, LoadAll(Window(columns, line.position))));
}

// A bitonic network in which every exchange orders its pair the same way. Those
// past the end of a line then never move, so any length works.
class Network {
 public:
  Network(const SortLine& line, std::vector<Buffer>& temporaries)
      : line_(line),
        lanes_(line.lanes),
        vectors_(CeilDiv(line.length, lanes_)),
        values_(line.values) {
    // A network is not stable, so positions break ties.
    const Expr place =
        Cast(Bound(vectors_) * lanes_ <= std::numeric_limits<int32_t>::max()
                 ? DType::kI32
                 : DType::kI64,
             line.position);
    places_ = std::ranges::find(values_, place) - values_.begin();
    if (places_ == values_.size()) values_.push_back(place);
    const int64_t padded = Bound(vectors_) * lanes_;
    for (const Expr value : values_) {
      const std::string name =
          absl::StrCat(line.results[0].buffer, ".work", columns_.size());
      temporaries.push_back({name, value.type(), line.lines * padded});
      columns_.push_back({.buffer = name,
                          .type = value.type(),
                          .index = line.number * padded});
    }
  }

  Stmt Code() const {
    const int64_t rounds =
        std::bit_width(static_cast<uint64_t>(Bound(vectors_) - 1));
    const Expr round = LoopVar(line_, "round", std::max<int64_t>(rounds, 1));
    const Expr step = LoopVar(line_, "step", std::max<int64_t>(rounds, 1));
    const Stmt merge = Block({AcrossVectors(round, /*mirrored=*/true),
                              For(step, round, LoopKind::kSerial,
                                  AcrossVectors(round - 1 - step, false)),
                              WithinVectors(/*sorts=*/false)});
    return Block(
        {Pad(),
         ForEachPosition(line_, line_.length,
                         StoreAll(Window(columns_, line_.position), values_)),
         WithinVectors(/*sorts=*/true),
         For(round, Index(rounds), LoopKind::kSerial,
             If(Lt(PowerOfTwo(round), Wide(vectors_)), merge)),
         CopyOut(line_, columns_)});
  }

 private:
  static Expr Wide(Expr index) { return Cast(DType::kI64, index); }
  static Expr PowerOfTwo(Expr index) {
    return Apply(Op::kShl, {IntConstant(DType::kI64, 1), Wide(index)});
  }

  bool IsPadded() const { return Mod(line_.length, lanes_) != Index(0); }
  std::vector<Access> Vector(Expr number) const {
    return Window(columns_, number * lanes_, lanes_);
  }

  // Marks the lanes past the end by a negative position.
  Stmt Pad() const {
    if (!IsPadded()) return Block({});
    const std::vector<Access> last = Vector(vectors_ - 1);
    return If(Lt(0, vectors_),
              Block({StoreZeros(last),
                     Store(last[places_], Like(values_[places_], -1))}));
  }

  Expr MustSwap(const Tuple& low, const Tuple& high) const {
    const Expr swap = Or(
        Precedes(line_, high, low),
        And(Lt(high[places_], low[places_]), Not(Precedes(line_, low, high))));
    return IsPadded() ? And(swap, Le(0, high[places_])) : swap;
  }

  // Orders each lane with the one whose number differs in the bits of `mask`.
  Tuple Exchange(const Tuple& x, int mask) const {
    return Choose(
        MustSwap(Permute(x, [&](int l) { return std::min(l, l ^ mask); }),
                 Permute(x, [&](int l) { return std::max(l, l ^ mask); })),
        Permute(x, [&](int l) { return l ^ mask; }), x);
  }

  // Sorts each vector; unless `sorts`, it must be bitonic already.
  Stmt WithinVectors(bool sorts) const {
    if (lanes_ == 1) return Block({});
    const Expr number = LoopVar(line_, "vector", Bound(vectors_));
    Tuple x = LoadAll(Vector(number));
    for (int run = sorts ? 2 : lanes_; run <= lanes_; run *= 2) {
      x = Exchange(x, sorts ? run - 1 : run / 2);
      for (int gap = run / 4; gap > 0; gap /= 2) x = Exchange(x, gap);
    }
    return For(number, vectors_, LoopKind::kSerial,
               StoreAll(Vector(number), x));
  }

  // Orders the two halves of each run of 2 << `level` vectors, element by
  // element, with the upper half taken backwards if `mirrored`.
  Stmt AcrossVectors(Expr level, bool mirrored) const {
    const auto pairs = static_cast<int64_t>(
        std::bit_ceil(static_cast<uint64_t>(Bound(vectors_) + 1) / 2));
    const Expr pair = LoopVar(line_, "pair", pairs);
    const Expr low = LoopVar(line_, "low", Bound(vectors_));
    const Expr high = LoopVar(line_, "high", Bound(vectors_));
    const Expr gap = PowerOfTwo(level);
    const Expr first = Wide(pair) + And(Wide(pair), -gap);
    const Expr second = Apply(Op::kXor, {first, mirrored ? gap * 2 - 1 : gap});
    const auto turn = [&](const Tuple& x) {
      return Permute(x, [&](int l) { return mirrored ? lanes_ - 1 - l : l; });
    };
    const Tuple a = LoadAll(Vector(low));
    const Tuple b = turn(LoadAll(Vector(high)));
    const Expr swap = MustSwap(a, b);
    std::vector<Access> targets = Vector(low);
    Tuple values = Choose(swap, b, a);
    for (const Access& target : Vector(high)) targets.push_back(target);
    for (const Expr value : turn(Choose(swap, a, b))) values.push_back(value);
    return For(pair, Min(vectors_, pairs), LoopKind::kSerial,
               If(Lt(second, Wide(vectors_)),
                  Let(low, Cast(DType::kIndex, first),
                      Let(high, Cast(DType::kIndex, second),
                          StoreAll(targets, values)))));
  }

  const SortLine& line_;
  int lanes_;
  Expr vectors_;
  Tuple values_;
  size_t places_ = 0;  // the column of original positions
  std::vector<Access> columns_;
};

// Puts the element at `position` in its place among the `best` before it.
Stmt Insert(const SortLine& line, const std::vector<Access>& best,
            int64_t vectors) {
  const int lanes = line.lanes;
  Tuple x = line.values;
  for (Expr& value : x) value = Broadcast(value, lanes);
  const auto at = [&](int64_t v) {
    return Window(best, Index(v * lanes), lanes);
  };
  // Whether the places from `first` on are empty or hold something later.
  const auto yields = [&](const Tuple& held, int64_t first) {
    const Expr place =
        lanes > 1 ? Ramp(Index(first), Index(1), lanes) : Index(first);
    return Or(Le(line.position, place), Precedes(line, x, held));
  };
  std::vector<Stmt> code;
  for (int64_t v = vectors; v-- > 0;) {
    const Tuple own = LoadAll(at(v));
    const Tuple earlier = Permute(
        v > 0 ? LoadAll(at(v - 1)) : x, [&](int l) { return lanes - 1 + l; },
        own);
    const Tuple next = Choose(yields(earlier, v * lanes - 1), earlier, x);
    code.push_back(StoreAll(at(v), Choose(yields(own, v * lanes), next, own)));
  }
  return Block(std::move(code));
}

// Keeps the wanted elements in order in registers. Most vectors of a long line
// have none that belongs there, which one comparison shows.
Stmt SelectFirst(const SortLine& line) {
  const int64_t vectors = CeilDiv(line.wanted, line.lanes);
  std::vector<Access> best;
  for (const Access& result : line.results) {
    best.push_back({.buffer = result.buffer + ".best",
                    .type = result.type,
                    .index = Index(0)});
  }
  const Expr enters = Precedes(line, line.values,
                               LoadAll(Window(best, Index(line.wanted - 1))));
  const Expr vector = VectorVar(line, line.length);
  Stmt turn = ForEachLane(line, line.length, LoopKind::kSerial,
                          If(Or(Lt(line.position, line.wanted), enters),
                             Insert(line, best, vectors)));
  if (line.lanes > 1) {
    const Access flag = {.buffer = line.results[0].buffer + ".enters",
                         .type = DType::kI32,
                         .index = Index(0)};
    const std::vector<Access> flags = Window({flag}, Index(0), line.lanes);
    Expr any = Lt(Load(flags[0]), 0);
    for (int half = line.lanes / 2; half > 0; half /= 2) {
      any = Or(any, Permute({any}, [&](int l) { return l ^ half; })[0]);
    }
    turn = Allocate(
        {flag.buffer, flag.type, line.lanes, Memory::kRegister},
        Block({StoreZeros(flags),
               ForEachLane(line, line.length, LoopKind::kVectorized,
                           Store(Window({flag}, LaneVar(line))[0],
                                 -Cast(flag.type, enters))),
               If(Or(Lt(vector * line.lanes, line.wanted), Slice(any, 0, 1)),
                  turn)}));
  }
  std::vector<Stmt> code;
  code.reserve(vectors + 2);
  for (int64_t v = 0; v < vectors; ++v) {
    code.push_back(StoreZeros(Window(best, Index(v * line.lanes), line.lanes)));
  }
  code.push_back(
      For(vector, CeilDiv(line.length, line.lanes), LoopKind::kSerial, turn));
  code.push_back(CopyOut(line, best));
  Stmt result = Block(std::move(code));
  for (const Access& column : best) {
    result = Allocate(
        {column.buffer, column.type, vectors * line.lanes, Memory::kRegister},
        std::move(result));
  }
  return result;
}

}  // namespace

Stmt Sort(const SortLine& line, std::vector<Buffer>& temporaries) {
  constexpr int64_t kMostHeldVectors = 16;
  if (std::min(line.wanted, Bound(line.length)) <= 0) return Block({});
  const bool few = line.wanted <= kMostHeldVectors * line.lanes &&
                   line.wanted <= Bound(line.length) / 8;
  return few ? SelectFirst(line) : Network(line, temporaries).Code();
}

}  // namespace kiln
