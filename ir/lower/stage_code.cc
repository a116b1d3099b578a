#include "ir/lower/stage_code.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/cache_line.h"
#include "ir/index.h"
#include "ir/lower/box_code.h"
#include "ir/lower/carry.h"
#include "ir/lower/gpu_code.h"
#include "ir/lower/sort.h"
#include "ir/lower/vectorize.h"
#include "ir/schedule/carry.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// The vector loop around a `dot` counts as one, being the same instruction.
size_t FirstFold(const Nest& nest, size_t from) {
  while (from < nest.path.size() && !nest.path[from].domain &&
         nest.path[from].kind != LoopKind::kVectorized)
    ++from;
  if (from + 1 == nest.path.size() && !nest.path[from].domain) ++from;
  return from;
}

// The outermost domain loop inside which every loop over an axis is a tile's.
size_t RegisterFold(const Nest& nest) {
  size_t level = nest.path.size();
  for (; level > nest.own; --level) {
    const Level& loop = nest.path[level - 1];
    if (!loop.domain && !loop.IsTile() && loop.limit() > 1) break;
  }
  return FirstFold(nest, level);
}

// Whether each index from data in `offset` is in range.
Expr HasGoodIndices(Expr offset) {
  Expr good = Bool(true);
  for (const Expr checked : Collect(offset, Op::kCheckedIndex)) {
    const bool is_signed = IsSigned(checked.arg(0).type());
    const DType wide = is_signed ? DType::kI64 : DType::kU64;
    const Expr index = Cast(wide, checked.arg(0));
    const Expr extent = Cast(wide, checked.arg(1));
    good = And(good, is_signed ? Lt(Cast(DType::kU64, index + extent),
                                    Cast(DType::kU64, extent * 2))
                               : Lt(index, extent));
  }
  return good;
}

int PaddedLanes(const Level& level) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(level.limit())));
}

constexpr int kSortLanes = 8;

// How many positions from the start of each line of `sort` matter.
int64_t PositionsRead(const Plan& plan, const PlannedStage& sort) {
  const Stage& stage = sort.stage;
  const int64_t all = Bound(stage.axes[stage.along].arg(0));
  int64_t most = plan.HasOutput(sort) ? all : 0;
  for (const PlannedStage* reader : plan.Readers(sort)) {
    for (const Expr read : reader->reads()) {
      if (std::ranges::count(stage.results, read.name()) == 0) continue;
      most =
          std::max(most, std::min(Bound(read.arg(stage.along)), all - 1) + 1);
    }
  }
  return most;
}

}  // namespace

Stmt StoreAll(const std::vector<Access>& targets, std::vector<Expr> values) {
  if (targets.size() == 1) return Store(targets[0], values[0]);
  std::vector<Expr> locals;
  std::vector<Stmt> stores;
  for (size_t i = 0; i < targets.size(); ++i) {
    locals.push_back(Local(absl::StrCat(targets[i].buffer, ".value", i),
                           values[i].type(), values[i].lanes()));
    stores.push_back(Store(targets[i], locals[i]));
  }
  Stmt result = Block(std::move(stores));
  for (size_t i = targets.size(); i-- > 0;) {
    result = Let(locals[i], values[i], std::move(result));
  }
  return result;
}

std::vector<Expr> LoadAll(const std::vector<Access>& sources) {
  std::vector<Expr> loads;
  loads.reserve(sources.size());
  for (const Access& source : sources) loads.push_back(Load(source));
  return loads;
}

bool FinishesInRegisters(const Nest& nest) {
  return RegisterFold(nest) == FirstFold(nest, nest.own);
}

StageCode::StageCode(const Plan& plan, const Nest& nest,
                     const StorageMap& storage, CodeNotes& notes)
    : plan_(plan),
      nest_(nest),
      stage_(nest.planned->stage),
      storage_(storage),
      notes_(notes),
      first_fold_(FirstFold(nest, nest.own)),
      // Its chunks read such a total between turns.
      register_fold_(KeepsLastTerm(stage_) ? nest.path.size()
                                           : RegisterFold(nest)) {
  for (size_t i = register_fold_; i < nest.path.size(); ++i) {
    const Level& level = nest.path[i];
    if (level.kind != LoopKind::kVectorized) continue;
    lanes_ = PaddedLanes(level);
    if (level.domain && lanes_ > 1) lane_fold_ = &level;
  }
  whole_tiles_ = notes.has_boxes && StoresWholeTiles(nest, storage);
  overruns_ = stage_.kind == StageKind::kReduce && !stage_.domain.empty() &&
              FinishesInRegisters(nest) &&
              CanOverrun(stage_, Values(stage_.values), storage, notes.lengths);
  if (!CarriedBy(*nest.planned) || lane_fold_ || FoldsAcrossThreads(nest))
    return;
  const Expr sum = LowerFinish(nest, storage)[0];
  if (sum.Is(Op::kAdd) && sum.arg(0) == Left(0, sum.type()) &&
      (!overruns_ || CanOverrun(stage_, {sum}, storage, notes.lengths))) {
    start_ = sum.arg(1);
  }
}

Expr StageCode::Value(Expr e) const {
  return LowerValue(e, nest_.values, storage_);
}

std::vector<Expr> StageCode::Values(std::vector<Expr> exprs) const {
  for (Expr& e : exprs) e = Value(e);
  return exprs;
}

std::vector<Access> StageCode::Results(
    const std::vector<Expr>& position) const {
  std::vector<Access> accesses;
  accesses.reserve(stage_.results.size());
  for (const std::string& name : stage_.results) {
    accesses.push_back(storage_.at(name).At(position));
  }
  return accesses;
}

// One vector for each point of the unrolled loops over the axes.
std::vector<Access> StageCode::Accumulators(Expr lane) const {
  Expr vector = Index(0);
  for (size_t i = register_fold_; i < nest_.path.size(); ++i) {
    const Level& level = nest_.path[i];
    if (level.domain) continue;
    if (level.kind == LoopKind::kVectorized) {
      lane = level.var;
    } else {
      vector = vector * level.limit() + level.var;
    }
  }
  std::vector<Access> accesses;
  for (size_t i = 0; i < stage_.values.size(); ++i) {
    accesses.push_back({.buffer = absl::StrCat(stage_.name(), ".acc", i),
                        .type = stage_.values[i].type(),
                        .index = vector * lanes_ + lane});
  }
  return accesses;
}

size_t StageCode::levels() const {
  if (BoxLoop(*nest_.planned) != nullptr) return nest_.own;
  const bool tensorized =
      nest_.path.size() > nest_.own && !nest_.path.back().intrinsic.empty();
  return nest_.path.size() - (tensorized ? 1 : 0);
}

Stmt StageCode::Loop(size_t level, Stmt body) const {
  return Loop(level, std::move(body),
              (overruns_ && level >= register_fold_) ||
                  (whole_tiles_ && stage_.kind == StageKind::kMap &&
                   nest_.path[level].IsTile()));
}

Stmt StageCode::Loop(size_t level, Stmt body, bool overrun) const {
  Level loop = nest_.path[level];
  if (overrun && !loop.domain) loop.extent = loop.var.arg(0);
  if (loop.extent.node().reads_memory) {
    loop.extent = LowerValue(loop.extent, {}, storage_);
  }
  return loop.Around(std::move(body));
}

Stmt StageCode::Inside(size_t level, bool domain, Stmt body,
                       bool overrun) const {
  const Expr guard = domain ? nest_.domain_guard : nest_.axes_guard;
  if (!overrun) body = If(LowerValue(guard, {}, storage_), std::move(body));
  for (size_t i = nest_.path.size(); i-- > level;) {
    if (nest_.path[i].domain == domain)
      body = Loop(i, std::move(body), overrun);
  }
  return body;
}

// The hints are spread over all turns of the loops inside the one that has the
// prefetch, so that they never queue up.
Stmt StageCode::Prefetches(size_t level) const {
  constexpr int64_t kMostLines = 8;
  constexpr int64_t kFewTurns = 3;
  const PlannedStage& planned = *nest_.planned;
  std::vector<Stmt> hints;
  for (const auto& [loop, tensor, distance] : planned.prefetches) {
    const std::vector<Expr> reads = planned.reads();
    const auto read = std::ranges::find(reads, tensor, &Expr::name);
    if (read == reads.end()) continue;  // it has been inlined since
    const Storage& storage = storage_.at(tensor);
    size_t innermost = nest_.own + planned.PositionOf(loop);
    std::vector<VarSpan> inside;
    Expr turn = Index(0);
    for (size_t i = innermost + 1; i < nest_.path.size(); ++i) {
      const Level& inner = nest_.path[i];
      inner.AppendRanges(inside);
      if (inner.IsTile() || i >= levels() || inner.limit() == 1) continue;
      innermost = i;
      // A small call runs few turns of a loop over a run-time size.
      const int64_t turns = Collect(inner.extent, Op::kSize).empty()
                                ? inner.limit()
                                : std::min(inner.limit(), kFewTurns);
      turn = turn * turns + Min(inner.var, turns - 1);
    }
    if (innermost != level || nest_.path[level].kind == LoopKind::kVectorized ||
        storage.buffer().memory != Memory::kGlobal) {
      continue;
    }
    Access access = storage.At(Substitute(read->args(), nest_.values));
    const Span span = SpanOf(access.index, inside);
    const int64_t length = Bound(span.max - span.min) + 1;
    const int64_t share = CeilDiv(length, Bound(turn) + 1);
    const int64_t line = kCacheLineBytes / ByteSize(access.type);
    for (int64_t at = 0; at < std::min(share, kMostLines * line); at += line) {
      access.index = span.min + turn * share + (distance * length + at);
      hints.push_back(Prefetch(access));
    }
  }
  return Block(std::move(hints));
}

Stmt StageCode::Update(const std::vector<Access>& totals) const {
  const Expr guard = LowerValue(nest_.domain_guard, {}, storage_);
  if (levels() == nest_.path.size()) {
    return If(guard, StoreAll(totals, stage_.combiner(LoadAll(totals),
                                                      Values(stage_.values))));
  }
  // A dot product takes zeros for the terms past an edge.
  const Level& terms = nest_.path.back();
  std::vector<Expr> factors;
  for (const Expr factor : stage_.values[0].args()) {
    std::vector<Expr> lanes;
    for (int k = 0; k < std::max(PaddedLanes(terms), 2); ++k) {
      const Expr zero = Like(factor.arg(0), 0);
      const Expr inside = Substitute(guard, {{terms.var, Index(k)}});
      const Expr term =
          Rewrite(Substitute(Value(factor.arg(0)), {{terms.var, Index(k)}}),
                  [&](Expr e) {
                    if (!e.Is(Op::kLoad)) return e;
                    Access access = AccessOf(e);
                    access.mask = And(access.mask, inside);
                    return Load(access);
                  });
      lanes.push_back(k < terms.limit() ? Select(inside, term, zero) : zero);
    }
    factors.push_back(Concat(std::move(lanes)));
  }
  return Store(totals[0], Dot(Load(totals[0]), factors[0], factors[1], false));
}

Stmt StageCode::Finish(const std::vector<Expr>& totals) const {
  const std::vector<Access> results = Results(nest_.AxisValues());
  if (nest_.planned->finish.empty() || start_) return StoreAll(results, totals);
  Substitution folded;
  for (int i = 0; i < std::ssize(totals); ++i) {
    folded.emplace_back(Left(i, totals[i].type()), totals[i]);
  }
  return StoreAll(results, Substitute(LowerFinish(nest_, storage_), folded));
}

Stmt StageCode::Innermost() const {
  if (BoxLoop(*nest_.planned) != nullptr) return *BoxCopy(nest_, storage_);
  if (whole_tiles_ && stage_.kind == StageKind::kMap) {
    return ResultStore(nest_, storage_, stage_.values[0], {});
  }
  std::vector<Expr> position = nest_.AxisValues();
  const std::vector<Access> results = Results(position);
  Stmt code;
  if (stage_.kind == StageKind::kMap) {
    code = StoreAll(results, Values(stage_.values));
  } else if (stage_.kind == StageKind::kScan) {
    std::vector<Expr> values = Values(stage_.values);
    if (const Level& last = nest_.path.back();
        last.kind == LoopKind::kVectorized &&
        Uses(position[stage_.along], last.var)) {
      position[stage_.along] =
          Substitute(position[stage_.along], {{last.var, Index(0)}});
      values[0] = PrefixOverLanes(stage_.combiner.combine[0].op(), values[0]);
    }
    const Expr has_earlier = Le(1, position[stage_.along]);
    position[stage_.along] = position[stage_.along] - 1;
    std::vector<Expr> earlier;
    for (Access access : Results(position)) {
      access.mask = has_earlier;
      earlier.push_back(Select(has_earlier, Load(access),
                               stage_.combiner.identity[earlier.size()]));
    }
    code = StoreAll(results, stage_.combiner(earlier, values));
  } else if (stage_.domain.empty()) {
    code = Finish(
        stage_.combiner(stage_.combiner.identity, Values(stage_.values)));
  } else if (register_fold_ < nest_.path.size()) {
    code = Update(Accumulators(lane_fold_ ? lane_fold_->var : Index(0)));
  } else {
    code = Update(results);
  }
  if (overruns_) return code;
  return If(LowerValue(nest_.axes_guard, {}, storage_), std::move(code));
}

Stmt StageCode::StartAccumulators() const {
  std::vector<Access> accumulators = Accumulators(Index(0));
  if (lane_fold_ != nullptr) {
    for (Access& access : accumulators) access.lanes = access.active = lanes_;
  }
  const bool resumes = register_fold_ != first_fold_ && lane_fold_ == nullptr;
  return Inside(
      register_fold_, /*domain=*/false,
      StoreAll(accumulators, resumes  ? LoadAll(Results(nest_.AxisValues()))
                             : start_ ? std::vector{start_}
                                      : stage_.combiner.identity),
      overruns_);
}

Stmt StageCode::EndAccumulators(int64_t elements) const {
  std::vector<Access> accumulators = Accumulators(Index(0));
  if (lane_fold_ != nullptr) {
    for (Access& access : accumulators) access.lanes = access.active = lanes_;
  }
  std::vector<Expr> totals = LoadAll(accumulators);
  for (int half = totals[0].lanes() / 2; half >= 1; half /= 2) {
    std::vector<Expr> low;
    std::vector<Expr> high;
    for (const Expr total : totals) {
      low.push_back(Slice(total, 0, half));
      high.push_back(Slice(total, half, half));
    }
    totals = stage_.combiner(low, high);
  }
  if (register_fold_ != first_fold_ && lane_fold_ != nullptr) {
    totals = stage_.combiner(LoadAll(Results(nest_.AxisValues())), totals);
  }
  const auto for_each = [&](Stmt body) {
    return Inside(register_fold_, /*domain=*/false, std::move(body));
  };
  if (whole_tiles_) {
    const std::vector<Expr>& finish = nest_.planned->finish;
    const Expr total = Left(0, totals[0].type());
    return Inside(
        register_fold_, /*domain=*/false,
        ResultStore(nest_, storage_, finish.empty() ? total : finish[0],
                    {{total, totals[0]}}),
        /*overrun=*/true);
  }
  if (!FoldsAcrossThreads(nest_)) return for_each(Finish(totals));
  const std::vector<Access> firsts = Accumulators(Index(0));
  return Block({lane_fold_ ? for_each(StoreAll(firsts, totals)) : Block({}),
                CombineMarks(nest_, firsts, lane_fold_ ? lanes_ : 1, elements),
                for_each(Finish(LoadAll(firsts)))});
}

Stmt StageCode::Surround(size_t level, Stmt loop) const {
  if (stage_.kind != StageKind::kReduce || level == nest_.path.size()) {
    return loop;
  }
  if (level == register_fold_) {
    const std::vector<Access> accumulators = Accumulators(Index(0));
    const int64_t elements = RoundUp(Bound(accumulators[0].index) + 1, lanes_);
    loop = Block(
        {StartAccumulators(), std::move(loop), EndAccumulators(elements)});
    for (const Access& access : accumulators) {
      notes_.accumulators[access.buffer] = lane_fold_ != nullptr;
      loop = Allocate({access.buffer, access.type, elements, Memory::kRegister},
                      std::move(loop));
    }
  } else if (level == first_fold_) {
    loop = Block({Inside(level, /*domain=*/false,
                         StoreAll(Results(nest_.AxisValues()),
                                  stage_.combiner.identity)),
                  std::move(loop)});
  }
  return loop;
}

bool StageCode::IsWhole() const {
  return stage_.kind == StageKind::kScatter || stage_.kind == StageKind::kSort;
}

Stmt StageCode::Whole() const {
  const std::vector<Access> results = Results(nest_.AxisValues());
  if (stage_.kind == StageKind::kScatter) {
    const std::vector<Access> targets = Results(Values(stage_.positions));
    std::vector<Expr> updated =
        stage_.combiner(LoadAll(targets), Values(stage_.values));
    // A bad index stands for position 0, whose value the caller may still need.
    if (stage_.base[0].Is(Op::kRead)) {
      updated[0] = Select(HasGoodIndices(targets[0].index), updated[0],
                          Load(targets[0]));
    }
    return Block(
        {Inside(0, /*domain=*/false, StoreAll(results, Values(stage_.base))),
         Inside(0, /*domain=*/true, StoreAll(targets, updated))});
  }
  const auto along = std::ranges::find(nest_.planned->order, stage_.along) -
                     nest_.planned->order.begin();
  SortLine line = {.position = nest_.path[along].var,
                   .length = stage_.axes[stage_.along].arg(0),
                   .values = Values(stage_.values),
                   .results = results,
                   .before = LowerValue(stage_.before, {}, storage_),
                   .wanted = PositionsRead(plan_, *nest_.planned),
                   .number = Index(0),
                   .lines = 1,
                   .lanes = plan_.gpu ? 1 : kSortLanes};
  for (int i = 0; i < std::ssize(stage_.axes); ++i) {
    if (i == stage_.along) continue;
    const int64_t extent = Bound(stage_.axes[i].arg(0));
    line.number = line.number * extent + nest_.AxisValues()[i];
    line.lines *= extent;
  }
  Stmt code = If(nest_.axes_guard, Sort(line, notes_.temporaries));
  for (size_t i = nest_.path.size(); i-- > 0;) {
    if (std::cmp_not_equal(i, along)) code = Loop(i, std::move(code));
  }
  return code;
}

}  // namespace kiln
