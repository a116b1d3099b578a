#include "targets/cuda/rules/chain_cost.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/schedule/carry.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

using Kind = Part::Kind;

constexpr double kTurnSlots = 30;
// How much faster wgmma is than mma.sync.
constexpr double kWarpgroupGain = 2;

class Estimator {
 public:
  Estimator(const LaunchRequest& request, const ChainFacts& facts)
      : plan_(request.plan),
        graph_(request.graph),
        facts_(facts),
        links_(facts.chain.links),
        machine_(request.machine) {}

  Work WorkOf(const ChainShape& shape, double depth) const {
    const double chunks = std::max(facts_.chunks * depth, 1.0);
    const auto times = [&](Level level) {
      return level == Level::kBlock ? 1
                                    : static_cast<double>(shape.tiles) *
                                          (level == Level::kChunk ? chunks : 1);
    };
    const Level turns = facts_.chunks > 0 ? Level::kChunk : Level::kTile;
    const bool is_pipelined =
        !shape.warpgroups && (facts_.chunks > 1 || shape.tiles > 1);
    Work work = {.registers = RegistersOf(shape)};
    Pipes pipes = {.plain = kTurnSlots * times(turns)};
    for (size_t i = 0; i < links_.size(); ++i) {
      const Link& link = links_[i];
      const bool repeats = link.IsPerChunk() || link.IsTotal();
      const double count = times(repeats ? Level::kChunk : Level::kTile);
      AddArithmetic(i, shape, count, pipes, work);
      AddAccesses(i, shape, count, pipes, work);
    }
    for (const auto& [reader, slice, level] : shape.slices) {
      pipes.memory += slice.work.slots * times(level);
      // A block that persists loads such a slice once for all its tiles.
      if (!shape.warpgroups || level != Level::kBlock) {
        work.traffic += slice.work.traffic * times(level);
      }
      const int64_t ring = level == Level::kChunk  ? shape.chunk_ring
                           : level == Level::kTile ? shape.tile_ring
                                                   : 1;
      work.shared_bytes +=
          slice.work.shared_bytes *
          (level == turns && is_pipelined ? kChainPipelineDepth : ring);
    }
    const double busiest = std::max({pipes.matrix, pipes.memory, pipes.plain});
    work.slots =
        0.75 * busiest + 0.25 * (pipes.matrix + pipes.memory + pipes.plain);
    // One warp's links follow each other; only other warps fill the idle pipes.
    work.waits += (pipes.matrix + pipes.memory + pipes.plain) * 4 * kWarpSize /
                  machine_.f32_fmas / 2;
    if (shape.warpgroups) return work;  // the loader runs ahead
    work.waits += 2 * kGlobalLatency +
                  std::max(kSharedLatency * times(turns),
                           kGlobalLatency * times(turns) - 2 * work.slots);
    return work;
  }

  // The most that are live while one link is computed.
  int64_t RegistersOf(const ChainShape& shape) const {
    const auto held = [&](size_t i, bool as_sums) {
      const Link& link = links_[i];
      // A chunk that goes on from its total does so in the total's registers.
      if (CarriedBy(*plan_.Producer(link.stage.name)) && link.IsProduct()) {
        return int64_t{0};
      }
      int bytes = 0;
      for (const Stream& store : link.stage.stores) bytes += store.bytes();
      if (as_sums) bytes = link.stage.totals * link.stage.widest_bytes;
      const bool has_columns = link.Find(Kind::kColumn) < link.stage.axes;
      return shape.height * (has_columns ? link.Width() : 1) * bytes / 4;
    };
    int64_t most = 0;
    for (size_t i = 0; i < links_.size(); ++i) {
      const Link& link = links_[i];
      // A map's results take the place of the operands that die with it.
      int64_t live = link.IsTotal() ? 0 : held(i, /*as_sums=*/true);
      for (size_t j = 0; j < links_.size(); ++j) {
        const Link& other = links_[j];
        const int last_use =
            j == 0 ? other.index : graph_.readers[other.index].back();
        const bool spans_chunks = link.IsPerChunk() && !other.IsPerChunk() &&
                                  (other.IsTotal() || other.index < link.index);
        if (!facts_.shared[j] && (spans_chunks || (other.index < link.index &&
                                                   last_use >= link.index))) {
          live += held(j, /*as_sums=*/false);
        }
      }
      if (link.IsProduct()) {
        live += facts_.matrix[i] ? 2 * shape.height + 16
                                 : kChainUnrolledDepth * (shape.height + 4);
      }
      most = std::max(most, live);
    }
    return most + (facts_.chunks > 0 ? RegistersOfTurns(shape) : 0);
  }

 private:
  // Slots of the units that work side by side.
  struct Pipes {
    double matrix = 0;
    double memory = 0;
    double plain = 0;
  };

  // Link `i`, computed `count` times.
  void AddArithmetic(size_t i, const ChainShape& shape, double count,
                     Pipes& pipes, Work& work) const {
    const Link& link = links_[i];
    const Structure& stage = link.stage;
    const auto height = static_cast<double>(shape.height);
    const auto width = static_cast<double>(link.Width());
    const bool folds_row = link.Find(Kind::kColumn) >= stage.axes;
    pipes.plain += count * height * (folds_row ? 1 : width) * stage.result_ops;
    if (link.IsProduct()) {
      const bool chained =
          std::ranges::any_of(stage.reads, [&](const Stream& s) {
            return s.in_fold && facts_.chain.Producer(s.tensor.name);
          });
      const auto depth = static_cast<double>(link.parts.back().length);
      if (facts_.matrix[i]) {
        const double steps = count * std::ceil(depth / kChainMatrixDepth);
        pipes.matrix += steps * height * width / 4 * MatrixSlots(machine_) /
                        (shape.warpgroups ? kWarpgroupGain : 1);
        // The warps of a group read the columns once for all.
        const double columns =
            shape.warpgroups ? width * height / 2 / kWarpgroupWarps : width;
        pipes.memory +=
            steps * ((chained ? 0 : 2 * height) + columns) * kPassSlots;
      } else {
        pipes.plain += count * depth *
                       (height * width * stage.fold_ops + (height + width) / 4);
        pipes.memory += count * depth * (height + width) * kPassSlots / 2;
      }
    } else {
      pipes.plain += count * height * width * stage.fold_ops;
    }
    if (folds_row) {
      pipes.plain += count * height * 2 * (stage.totals + stage.fold_ops);
      work.waits += count * 2 * kSharedLatency;
    }
  }

  // Likewise its reads and stores, but for the operands of a product.
  void AddAccesses(size_t i, const ChainShape& shape, double count,
                   Pipes& pipes, Work& work) const {
    const Link& link = links_[i];
    const Structure& stage = link.stage;
    const auto height = static_cast<double>(shape.height);
    const auto width = static_cast<double>(link.Width());
    const int column = link.Find(Kind::kColumn);
    const bool folds_row = column >= stage.axes;
    const Lengths tile = shape.TileOf(link);
    const auto touch = [&](const Stream& stream) {
      const bool down = link.Moves(stream, Kind::kRow);
      const bool across = link.Moves(stream, Kind::kColumn);
      const double accesses = (down ? height : 1) * (across ? width / 2 : 1);
      pipes.memory += count * accesses * kPassSlots * (down ? 4 : 1);
      work.traffic +=
          count * stream.bytes() *
          static_cast<double>((down ? tile[link.Find(Kind::kRow)] : 1) *
                              (across ? tile[column] : 1));
    };
    for (const Stream& read : stage.reads) {
      if (!facts_.chain.Producer(read.tensor.name) &&
          !(read.in_fold && link.IsProduct())) {
        touch(read);
      }
    }
    const int64_t bytes =
        Volume(std::span(tile).first(stage.axes)) * stage.stores[0].bytes();
    if (i == 0) {
      pipes.memory += count * height * (folds_row ? 1 : width) * 2 * kPassSlots;
      work.traffic += count * static_cast<double>(bytes);
    } else if (facts_.shared[i]) {
      pipes.memory += count * height * width * kPassSlots;
      work.shared_bytes += bytes * 9 / 8;
    }
  }

  // What ptxas keeps from one chunk to the next, or loads early in one.
  int64_t RegistersOfTurns(const ChainShape& shape) const {
    constexpr int64_t kEdgeRegisters = 16;
    int64_t addresses = 0;
    for (const auto& [reader, slice, level] : shape.slices) {
      if (level != Level::kChunk || shape.warpgroups) continue;
      addresses += 2 * CeilDiv(Volume(slice.lengths),
                               slice.vector * kWarpSize * shape.warps);
    }
    int64_t loads = 0;
    bool ragged = false;
    for (const Link& link : links_) {
      const int column = link.Find(Kind::kColumn);
      if (column < 0 || !link.parts[column].chunked) continue;
      const Expr length = link.stage.vars[column].arg(0);
      ragged |= Mod(length, link.parts[column].length) != Index(0);
      for (const Stream& read : link.stage.reads) {
        if (read.in_fold || facts_.chain.Producer(read.tensor.name)) continue;
        loads += link.Width() *
                 (read.Uses(link.Find(Kind::kRow)) ? shape.height : 1);
      }
    }
    return addresses + loads + (ragged ? kEdgeRegisters : 0);
  }

  const Plan& plan_;
  const StageGraph& graph_;
  const ChainFacts& facts_;
  const std::vector<Link>& links_;
  const Machine& machine_;
};

}  // namespace

Work ChainWork(const LaunchRequest& request, const ChainFacts& facts,
               const ChainShape& shape, double depth) {
  return Estimator(request, facts).WorkOf(shape, depth);
}

int64_t ChainRegisters(const LaunchRequest& request, const ChainFacts& facts,
                       const ChainShape& shape) {
  return Estimator(request, facts).RegistersOf(shape);
}

}  // namespace kiln::cuda
