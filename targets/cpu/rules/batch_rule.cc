#include "targets/cpu/rules/batch_rule.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "ir/cache_line.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/common/rules/batch.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/footprint.h"
#include "targets/common/rules/inlining.h"
#include "targets/common/rules/structure.h"
#include "targets/common/rules/writer.h"
#include "targets/cpu/rules/loop_choice.h"
#include "targets/cpu/rules/tiling.h"

namespace kiln::cpu {
namespace {

using Names = std::vector<std::string>;

// For one member of the batch, in any one stage.
constexpr int64_t kLongestSide = 32;
constexpr double kMostPoints = 1 << 16;
// How many operations unrolling may put in a loop's body.
constexpr double kMostUnrolled = 96;
// Transposes move this many neighbouring elements at a time.
constexpr int64_t kQuad = 4;
// For each lane of a vector, where that takes transposes.
constexpr double kTransposeInCycles = 0.27;
constexpr double kTransposeOutCycles = 0.35;
constexpr double kStageCycles = 3;
// Measured: tiles with operands from memory on both sides miss the peak.
constexpr double kBelowPeak = 1.05;
constexpr double kCyclesPerSpilledByte = 1.0 / 24;

std::vector<Expr> FirstAxes(const Stage& stage, int count) {
  return {stage.axes.begin(), stage.axes.begin() + count};
}

// Whether the first `rank` axes of every stage are one batch.
bool IsBatched(const Task& task, int rank) {
  std::optional<std::vector<Expr>> shape;
  return std::ranges::all_of(task.stages, [&](const Stage& stage) {
    if (std::ssize(stage.axes) < rank || !stage.rule.empty() ||
        !IsUniform(stage) ||
        (stage.kind == StageKind::kScan && stage.along < rank)) {
      return false;
    }
    const Stage batch = {.axes = FirstAxes(stage, rank)};
    if (!shape) shape = batch.shape();
    const auto is_input = [&](Expr read) {
      return std::ranges::any_of(task.inputs, [&](const TaskInput& input) {
        return input.tensor.name == read.name();
      });
    };
    const auto is_short = [](Expr var) { return Bound(var) < kLongestSide; };
    return batch.shape() == shape && Bound(shape->back()) > 1 &&
           Points(stage) > 0 && Points(stage) <= kMostPoints * Points(batch) &&
           std::ranges::all_of(stage.vars() | std::views::drop(rank),
                               is_short) &&
           std::ranges::all_of(stage.reads(), [&](Expr read) {
             return is_input(read) || StartsWithBatch(read, batch.axes);
           });
  });
}

// The variables of `stage` whose values choose among its formulas.
std::vector<bool> Selectors(const PlannedStage& stage) {
  const std::vector<Expr> vars = stage.stage.vars();
  std::vector<bool> selects(vars.size());
  for (const auto* values : {&stage.stage.values, &stage.finish}) {
    for (const Expr value : *values) {
      for (const Expr choice : Collect(value, Op::kSelect)) {
        if (choice.arg(0).node().reads_memory) continue;
        for (size_t i = 0; i < vars.size(); ++i) {
          if (Uses(choice.arg(0), vars[i])) selects[i] = true;
        }
      }
    }
  }
  return selects;
}

class BatchRule {
 public:
  BatchRule(int rank, const Machine& machine, ScheduleWriter writer)
      : task_(*writer.plan().task),
        machine_(machine),
        rank_(rank),
        lane_(rank - 1),
        writer_(std::move(writer)) {}

  Candidate Write() && {
    InlineJoins();
    InlineCheapMaps(writer_);
    InlineIntoEpilogues(writer_, kMostPoints);
    Relay();
    const StageGraph graph = StageGraph::Of(writer_.plan());
    int widest = 1;
    for (const Structure& s : graph.stages) {
      widest = std::max(widest, s.widest_bytes);
    }
    vectors_ = writer_.Decide("one vector of the batch", true) ? 1 : 2;
    lanes_ = int64_t{machine_.vector_bytes} / widest * vectors_;

    // The last stage is the copy of an output, and has the loop for all.
    std::string around;
    double cycles = 0;
    double own_bytes = 0;
    for (int i = graph.size(); i-- > 0;) {
      const Structure& s = graph.stages[i];
      Names loops = writer_.LoopsOf(s.name);
      std::string tiles;
      if (graph.is_output[i]) {
        tiles = CutBatch(s, loops);
      } else {
        Names layout(loops.begin(), loops.begin() + s.axes);
        std::rotate(layout.begin() + lane_, layout.begin() + rank_,
                    layout.end());
        if (s.axes > rank_) writer_.LayOut(s.name, std::move(layout));
        for (const Stream& store : s.stores) {
          own_bytes += Count(s, rank_, s.axes) * lanes_ * store.bytes();
        }
      }
      cycles += kStageCycles + (graph.is_output[i] || relayed_.contains(s.name)
                                    ? WriteCopy(s, loops, graph.is_output[i])
                                    : WriteStage(s, loops));
      if (i == graph.size() - 1) {
        around = tiles;
      } else if (graph.is_output[i]) {
        writer_.Add("compute_with", {tiles, around});
      } else {
        writer_.Add("compute_at", {s.name, around});
      }
    }
    cycles += own_bytes * MissRate(own_bytes, machine_.l1_bytes) *
              kCyclesPerSpilledByte;

    const Structure& last = graph.stages.back();
    const int64_t turns = static_cast<int64_t>(Count(last, 0, lane_)) *
                          CeilDiv(last.extents[lane_], lanes_);
    const Pass pass = EstimatePass(task_, machine_,
                                   cycles * static_cast<double>(turns), turns);
    if (writer_.Decide("threads", pass.parallel))
      writer_.Add("parallel", {around});
    return {writer_.schedule(), pass.cycles};
  }

 private:
  // How many values the variables from `first` to before `end` take together.
  static double Count(const Structure& s, int first, int end) {
    double count = 1;
    for (int i = first; i < end; ++i)
      count *= static_cast<double>(s.extents[i]);
    return count;
  }

  // Gives every output a buffer in the loop, and every input that has a small
  // tensor for each member of the batch.
  void Relay() {
    for (const TaskInput& input : task_.inputs) {
      const Tensor& tensor = input.tensor;
      bool batched = tensor.rank() > rank_;
      for (const PlannedStage& stage : writer_.plan().stages) {
        const Stage batch = {.axes = FirstAxes(stage.stage, rank_)};
        for (const Expr read : stage.reads()) {
          batched &= read.name() != tensor.name ||
                     (StartsWithBatch(read, batch.axes) &&
                      tensor.shape[lane_] == batch.shape().back());
        }
      }
      const std::string name = writer_.Fresh("in");
      if (batched && !input.constant &&
          writer_.Add("relay", {tensor.name}, {name})) {
        relayed_.insert(name);
      }
    }
    for (const Tensor& output : task_.outputs) {
      writer_.Add("relay", {output.name}, {writer_.Fresh("out")});
    }
  }

  // A map that only puts tensors side by side need not be stored for other
  // maps: once unrolled, each of their reads goes straight to one part.
  void InlineJoins() {
    const Plan& plan = writer_.plan();
    for (size_t i = plan.stages.size(); i-- > 0;) {
      const PlannedStage& stage = plan.stages[i];
      const auto is_plain_map = [&](const PlannedStage* s) {
        return s->stage.kind == StageKind::kMap;
      };
      if (is_plain_map(&stage) && !plan.HasOutput(stage) &&
          OperationCount(stage.stage.values) == 0 &&
          std::ranges::all_of(plan.Readers(stage), is_plain_map)) {
        writer_.Add("inline", {stage.name()});
      }
    }
  }

  // Gives an output's copy its loop over the batch, and returns that.
  std::string CutBatch(const Structure& s, Names& loops) {
    Names outer(loops.begin(), loops.begin() + lane_);
    std::fill_n(loops.begin(), lane_, "");
    // Even a short batch gets a loop, for the other stages to stand in.
    auto [tiles, lanes] = writer_.Split(
        loops[lane_], std::max(s.extents[lane_], lanes_ + 1), lanes_);
    outer.push_back(std::move(tiles));
    loops[lane_] = std::move(lanes);
    return writer_.Fuse(outer);
  }

  // The caller's rows run across the lanes, and are taken in fours.
  double WriteCopy(const Structure& s, const Names& loops, bool leaves) {
    const auto elements = static_cast<int64_t>(Count(s, rank_, s.axes));
    const std::string within =
        writer_.Fuse({loops.begin() + rank_, loops.end()});
    const auto [quads, quad] = writer_.Split(
        within, elements, elements <= 4 * kQuad ? elements : 2 * kQuad);
    writer_.Reorder({quads, quad, loops[lane_]});
    writer_.Add("unroll", {quad});
    writer_.Add("vectorize", {loops[lane_]});
    if (elements == 1) return vectors_;
    const double each = leaves ? kTransposeOutCycles : kTransposeInCycles;
    return static_cast<double>(RoundUp(elements, kQuad) * lanes_) * each;
  }

  // Loads for one vector of `read`: more than one if it was not transposed.
  double LoadCost(const Stream& read) const {
    if (!read.Uses(lane_)) return 1;
    return vectors_ *
           (read.local
                ? 1
                : MoveCost(read, lane_, static_cast<int>(lanes_) / vectors_));
  }

  // What it costs to read, in each turn, the operands that stay with the caller
  // and do not fit the first cache. The lanes take only part of each line.
  double RefetchCycles(const Structure& s) const {
    std::vector<int64_t> one_turn = s.extents;
    std::fill_n(one_turn.begin(), rank_, 1);
    double bytes = 0;
    for (const Stream& read : s.reads) {
      if (read.local || !read.in_fold) continue;
      bytes += BytesTouched(s, read, one_turn) *
               (read.Uses(lane_) ? double{kCacheLineBytes} / read.bytes() : 1);
    }
    return bytes * MissRate(bytes, machine_.l1_bytes) * kCyclesPerSpilledByte;
  }

  // The register tile of a reduction: how far it goes along each axis.
  struct Tile {
    std::vector<int64_t> sizes;
    double cycles = 0;  // for the whole stage
  };

  std::optional<Tile> Estimate(const Structure& s,
                               std::vector<int64_t> sizes) const {
    double results = 1;
    double tiles = 1;
    for (int a = rank_; a < s.axes; ++a) {
      results *= static_cast<double>(sizes[a]);
      tiles *= static_cast<double>(CeilDiv(s.extents[a], sizes[a]));
    }
    // The average tile, edges included.
    const double mean = Count(s, rank_, s.axes) / tiles;
    double loads = 0;
    double held = results;
    for (const Stream& read : s.reads) {
      if (!read.in_fold) continue;
      double count = 1;
      double average = 1;
      for (int a = rank_; a < s.axes; ++a) {
        if (!read.Uses(a)) continue;
        count *= static_cast<double>(sizes[a]);
        average *= static_cast<double>(s.extents[a]) /
                   static_cast<double>(CeilDiv(s.extents[a], sizes[a]));
      }
      loads += average * LoadCost(read);
      held = std::min(held, count);
    }
    const int spare = machine_.has_fma && s.fold_ops <= 1 ? 1 : 2;
    if (results > 1 && (results * s.totals + held) * vectors_ + spare >
                           machine_.vector_registers) {
      return std::nullopt;
    }
    const double steps = Count(s, s.axes, s.size()) / (s.diagonal < 0 ? 1 : 2);
    // Short sums overlap with those of the next tile.
    const double step =
        std::max({kBelowPeak * std::max(s.fold_ops, 1.0) * mean * vectors_ /
                      machine_.fma_per_cycle,
                  loads / machine_.loads_per_cycle,
                  machine_.fma_latency * std::min(steps / 16, 1.0)}) +
        0.02 * loads;
    return Tile{std::move(sizes),
                tiles * (steps * step + 1 +
                         mean * vectors_ * (0.5 + s.result_ops / 2.5))};
  }

  // Tries every tile of the last two axes that are longer than one.
  Tile BestTile(const Structure& s, const std::vector<bool>& selects) const {
    std::vector<int> axes;
    for (int a = s.axes - 1; a >= rank_ && axes.size() < 2; --a) {
      if (s.extents[a] > 1 && a != s.diagonal && !selects[a]) axes.push_back(a);
    }
    std::vector<int64_t> sizes(s.axes, 1);
    std::vector<Tile> tiles;
    const auto longest = [&](size_t i) {
      return i < axes.size() ? std::min<int64_t>(s.extents[axes[i]],
                                                 machine_.vector_registers)
                             : 1;
    };
    for (int64_t m = 1; m <= longest(0); ++m) {
      for (int64_t n = 1; n <= longest(1); ++n) {
        if (!axes.empty()) sizes[axes[0]] = m;
        if (axes.size() > 1) sizes[axes[1]] = n;
        if (std::optional<Tile> tile = Estimate(s, sizes))
          tiles.push_back(*tile);
      }
    }
    std::ranges::stable_sort(tiles, {}, &Tile::cycles);
    return tiles[writer_.Pick("loops of " + s.name,
                              std::min<size_t>(tiles.size(), 4))];
  }

  // One result of a map, with typical values for the variables that select.
  double MapCycles(const Structure& s, const std::vector<bool>& selects,
                   double& operations) const {
    const Stage& stage = writer_.plan().Producer(s.name)->stage;
    Substitution typical;
    for (int a = rank_; a < s.axes; ++a) {
      if (selects[a]) typical.emplace_back(s.vars[a], Index(s.extents[a] / 2));
    }
    const Stage one = {.values = Substitute(stage.values, typical)};
    const double ops = OperationCount(one.values) * vectors_;
    double loads = 0;
    for (const Expr read : one.reads()) {
      const Stream& stream = *std::ranges::find(
          s.reads, read.name(), [](const Stream& r) { return r.tensor.name; });
      // What the innermost loop does not move is read once for all its turns.
      const bool still = s.axes > rank_ && !selects[s.axes - 1] &&
                         !Uses(read, s.vars[s.axes - 1]);
      loads += LoadCost(stream) /
               static_cast<double>(still ? s.extents[s.axes - 1] : 1);
    }
    operations = ops + loads + 1;
    return std::max({ops / 2.5, loads / machine_.loads_per_cycle,
                     static_cast<double>(vectors_)});
  }

  double WriteStage(const Structure& s, Names loops) {
    const std::vector<bool> selects =
        Selectors(*writer_.plan().Producer(s.name));
    const bool folds = s.size() > s.axes;
    double cycles = 0;
    double body = 0;
    std::vector<std::pair<int64_t, std::string>> tile;
    if (folds) {
      const Tile best = BestTile(s, selects);
      cycles = best.cycles + RefetchCycles(s);
      body = std::max(s.fold_ops, 1.0) * vectors_;
      for (int a = rank_; a < s.axes; ++a) {
        auto [outer, inner] =
            writer_.Split(loops[a], s.extents[a], best.sizes[a]);
        loops[a] = std::move(outer);
        tile.emplace_back(-best.sizes[a], std::move(inner));
        body *= static_cast<double>(best.sizes[a]);
      }
    } else {
      cycles = MapCycles(s, selects, body) * Count(s, rank_, s.axes);
    }
    // The longer side goes outside, so that the shorter stays in registers.
    std::ranges::stable_sort(tile, {}, [](const auto& t) { return t.first; });
    Names order(loops.begin() + rank_, loops.end());
    for (const std::string& loop : std::views::values(tile)) {
      order.push_back(loop);
    }
    order.push_back(loops[lane_]);
    writer_.Reorder(order);
    for (const std::string& loop : std::views::values(tile)) {
      writer_.Add("unroll", {loop});
    }
    for (int i = s.size(); i-- > rank_;) {
      body *= static_cast<double>(s.extents[i]);
      const bool small =
          body <= kMostUnrolled && s.diagonal < 0 && (!folds || i >= s.axes);
      if (s.extents[i] > 1 && s.vars[i].arg(0).AsInt() &&
          (selects[i] || small)) {
        writer_.Add("unroll", {loops[i]});
      }
    }
    writer_.Add("vectorize", {loops[lane_]});
    return cycles;
  }

  const Task& task_;
  const Machine& machine_;
  int rank_;
  int lane_;  // the last axis of the batch
  ScheduleWriter writer_;
  std::set<std::string> relayed_;  // the copies of inputs
  int vectors_ = 1;
  int64_t lanes_ = 1;
};

}  // namespace

std::vector<int> BatchRanks(const Task& task) {
  constexpr int kMostBatchAxes = 4;
  std::vector<int> ranks;
  for (int rank = 1; rank <= kMostBatchAxes; ++rank) {
    // With nothing but the batch, the other rules do the same.
    const auto has_more = [&](const Stage& stage) {
      return std::ssize(stage.vars()) > rank;
    };
    if (IsBatched(task, rank) && std::ranges::any_of(task.stages, has_more)) {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

Candidate AcrossBatch(int rank, const Machine& machine, ScheduleWriter writer) {
  return BatchRule(rank, machine, std::move(writer)).Write();
}

}  // namespace kiln::cpu
