#include "targets/common/rules/inlining.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/visit.h"
#include "targets/common/rules/structure.h"

namespace kiln {
namespace {

// A window with more taps than this reads a padded copy, not guarded loads.
constexpr double kMostGuardedTaps = 25;
// The same, where making that copy takes no pass of its own.
constexpr double kMostTapsOfAFreeCopy = 16;
// A map whose formulas take turns may be read at any index if it has no more.
constexpr double kMostMixedOps = 2;
// Past this, inlining a chain of stencils would grow without end.
constexpr size_t kMostReads = 48;

bool IsOf(Expr read, const PlannedStage& stage) {
  return std::ranges::count(stage.stage.results, read.name()) > 0;
}

// Whether a read that is even now would have uneven parts once inlined, as one
// through a reshape may.
bool BreaksVectors(const Plan& plan, const PlannedStage& map,
                   const PlannedStage& reader, Expr read) {
  if (std::ranges::all_of(read.args(), [](Expr index) {
        return !index.node().reads_memory &&
               Collect(index, Op::kFloorDiv).empty() &&
               Collect(index, Op::kMod).empty();
      })) {
    return false;
  }
  const std::vector<Expr> vars = reader.stage.vars();
  const auto is_even = [&](Expr r, Expr var) {
    return StrideOf(Flatten(r.args(), plan.FindTensor(r.name())->shape), var)
        .has_value();
  };
  const std::vector<Expr> parts =
      Stage{.values = ValuesAt(map.stage, read.args())}.reads();
  return std::ranges::any_of(vars, [&](Expr var) {
    return is_even(read, var) &&
           !std::ranges::all_of(parts, [&](Expr r) { return is_even(r, var); });
  });
}

// Whether `read` takes a map's formulas out of their turn, so that unrolling
// would no longer leave one for each point.
bool BreaksPeriods(const Structure& map, Expr read) {
  for (int i = 0; i < map.axes; ++i) {
    const Expr index = read.arg(i);
    if (map.periods[i] > 0 && !index.Is(Op::kVar) && !index.AsInt())
      return true;
  }
  return false;
}

// Whether no `@schedule_rule` forbids it.
bool MayInline(const Plan& plan, const PlannedStage& stage) {
  return stage.stage.rule != "none" && stage.stage.rule != "root" &&
         std::ranges::none_of(plan.Readers(stage), [](const PlannedStage* r) {
           return r->stage.rule == "none";
         });
}

// Whether each index is a constant plus at most one variable of its own.
bool IsShiftedPoint(Expr read) {
  std::vector<Expr> seen;
  for (const Expr index : read.args()) {
    const std::vector<Term> terms = ToLinear(index).terms;
    if (terms.empty()) continue;
    if (terms.size() > 1 || !terms[0].atom.Is(Op::kVar) ||
        terms[0].coefficient != 1 ||
        std::ranges::count(seen, terms[0].atom) > 0) {
      return false;
    }
    seen.push_back(terms[0].atom);
  }
  return true;
}

bool HasEpilogue(const Plan& plan, const PlannedStage& fold) {
  const std::vector<const PlannedStage*> readers = plan.Readers(fold);
  if (readers.size() != 1 || readers[0]->stage.kind != StageKind::kMap ||
      std::ranges::any_of(PeriodsOf(readers[0]->stage),
                          [](int n) { return n > 0; }) ||
      Structure::Of(plan, fold).stores[0].constant) {
    return false;
  }
  std::vector<std::vector<Expr>> places;
  for (const Expr read : readers[0]->reads()) {
    if (!IsOf(read, fold)) continue;
    if (!IsShiftedPoint(read)) return false;
    if (std::ranges::count(places, read.args()) == 0) {
      places.push_back(read.args());
    }
  }
  return places.size() == 1 &&
         Points(readers[0]->stage) <= Points(Stage{.axes = fold.stage.axes});
}

// A row's sum ends in one lane. A root or a quotient of it is better taken
// for several rows at once.
bool HasSlowScalarEpilogue(const Plan& plan, const PlannedStage& fold) {
  constexpr double kSlowOps = 8;
  constexpr double kFewestRows = 8;
  const Structure s = Structure::Of(plan, fold);
  return !plan.gpu && !s.is_contraction && s.size() > s.axes &&
         Points(Stage{.axes = fold.stage.axes}) >= kFewestRows &&
         OperationCount(plan.Readers(fold)[0]->stage.values) >= kSlowOps &&
         std::ranges::all_of(s.reads, [&](const Stream& read) {
           return !read.Uses(s.size() - 1) || read.strides.back() == 1;
         });
}

// A tile of sums leaves few registers for a long formula, which runs faster in
// a loop of its own. Only after a short sum is that worth a trip through
// memory.
bool HasCrowdedEpilogue(const Plan& plan, const PlannedStage& fold) {
  constexpr double kFewestTerms = 8;
  constexpr double kMostTerms = 128;
  constexpr double kLongFormula = 14;
  const Stage& stage = fold.stage;
  const DType type = stage.values[0].type();
  const double terms = Points(stage) / Points(Stage{.axes = stage.axes});
  return !plan.gpu && IsFloat(type) &&
         stage.combiner == Combiner::Of(Op::kAdd, type) &&
         terms >= kFewestTerms && terms <= kMostTerms &&
         OperationCount(plan.Readers(fold)[0]->stage.values) >= kLongFormula;
}

// Whether `map` costs nothing on a contraction's accumulators, while each of
// several readers would repeat it.
bool IsSharedEpilogue(const Plan& plan, const PlannedStage& map) {
  return plan.Readers(map).size() > 1 &&
         std::ranges::any_of(plan.stages, [&](const PlannedStage& fold) {
           return map.Reads(fold) && IsContraction(fold.stage) &&
                  !plan.HasOutput(fold) && HasEpilogue(plan, fold);
         });
}

bool IsClamped(const Stream& read) {
  return !read.indices.empty() && !read.indices.back().node().reads_memory &&
         (read.indices.back().Is(Op::kMin) || read.indices.back().Is(Op::kMax));
}

// Whether `map` reads one tensor, of a map that nothing else needs.
bool AbsorbsItsProducer(const Plan& plan, const PlannedStage& map) {
  const std::vector<Expr> reads = map.reads();
  const PlannedStage* producer =
      reads.size() == 1 ? plan.Producer(reads[0].name()) : nullptr;
  return producer != nullptr && producer->stage.kind == StageKind::kMap &&
         !plan.HasOutput(*producer) && plan.Readers(*producer).size() == 1;
}

bool IsCheaperInlined(const Plan& plan, const PlannedStage& map) {
  const Structure s = Structure::Of(plan, map);
  if (s.stores[0].constant || IsSharedEpilogue(plan, map)) return false;
  // Reads that stand still in the innermost loop cost nothing there.
  const double loads = static_cast<double>(
      std::ranges::count_if(s.reads, [&](const Stream& stream) {
        return s.axes == 0 || stream.Uses(s.axes - 1);
      }));
  const bool pads =
      s.reads.size() == 1 && s.reads[0].guarded && s.result_ops == 0;
  const bool is_free = !plan.gpu && AbsorbsItsProducer(plan, map);
  const double most_taps = is_free ? kMostTapsOfAFreeCopy : kMostGuardedTaps;
  double uses = 0;
  for (const PlannedStage* reader : plan.Readers(map)) {
    const Stage& stage = reader->stage;
    const std::vector<Expr> all = reader->reads();
    const double results = Points(Stage{.axes = stage.axes});
    size_t reads = all.size();
    for (const Expr read : all) {
      if (!IsOf(read, map)) continue;
      const double times =
          (stage.kind == StageKind::kScatter
               ? std::max(results, Points(stage) / std::max(results, 1.0))
               : Points(stage)) /
          std::max(Points(map.stage), 1.0);
      reads += s.reads.size();
      if ((IsContraction(stage) && (times > 1 || pads)) || reads > kMostReads ||
          BreaksVectors(plan, map, *reader, read) ||
          (s.result_ops > kMostMixedOps && BreaksPeriods(s, read)) ||
          (pads && Points(stage) > most_taps * results)) {
        return false;
      }
      uses += times;
    }
  }
  // Each copy of a concatenation has its own edges to separate.
  const auto guards =
      static_cast<double>(std::ranges::count_if(s.reads, &Stream::guarded));
  // So has each read that is clamped, as at the edge of an image.
  const auto clamps = static_cast<double>(
      std::ranges::count_if(s.reads, [&](const Stream& read) {
        return !plan.gpu && read.local && IsClamped(read);
      }));
  const double cost = s.result_ops + loads + guards + clamps;
  return pads || uses * cost <= cost + 2 + uses;
}

}  // namespace

void InlineCheapMaps(ScheduleWriter& writer) {
  const Plan& plan = writer.plan();
  // Readers first, so that a map sees how often it would really be repeated.
  for (size_t i = plan.stages.size(); i-- > 0;) {
    const PlannedStage& stage = plan.stages[i];
    if (stage.stage.kind == StageKind::kMap && !plan.HasOutput(stage) &&
        !stage.scheduled && MayInline(plan, stage) &&
        (stage.stage.rule == "inline" ||
         writer.Decide("inline " + stage.name(),
                       IsCheaperInlined(plan, stage)))) {
      writer.Add("inline", {stage.name()});
    }
  }
}

void InlineIntoEpilogues(ScheduleWriter& writer, double longest,
                         const std::set<std::string>& kept) {
  const Plan& plan = writer.plan();
  for (size_t i = plan.stages.size(); i-- > 0;) {
    const Stage& stage = plan.stages[i].stage;
    if (stage.kind == StageKind::kReduce && MayInline(plan, plan.stages[i]) &&
        !kept.contains(stage.name()) && !plan.HasOutput(plan.stages[i]) &&
        HasEpilogue(plan, plan.stages[i]) &&
        (stage.rule == "inline" ||
         writer.Decide(
             "inline " + stage.name(),
             Points(stage) <= longest * Points(Stage{.axes = stage.axes}) &&
                 !HasSlowScalarEpilogue(plan, plan.stages[i]) &&
                 !HasCrowdedEpilogue(plan, plan.stages[i])))) {
      writer.Add("inline", {stage.name()});
    }
  }
}

}  // namespace kiln
