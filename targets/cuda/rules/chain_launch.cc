#include "targets/cuda/rules/chain_launch.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "ir/index.h"
#include "targets/cuda/rules/box_operands.h"
#include "targets/cuda/rules/chain_cost.h"
#include "targets/cuda/rules/chain_shape.h"
#include "targets/cuda/rules/chain_writer.h"
#include "targets/cuda/rules/operands.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

using Kind = Part::Kind;

constexpr int64_t kDeepestRing = 4;
// Those that a loader leaves for values, with addresses set aside.
constexpr int64_t kWarpgroupRegisters = 180;

bool IsOfColumns(const Link& link, const Stream& read) {
  return read.Uses(link.Find(Kind::kColumn));
}

Level LevelOf(const Link& link, const Stream& read) {
  Level level = Level::kBlock;
  for (int var = 0; var < link.stage.size(); ++var) {
    const Part& part = link.parts[var];
    if (!read.Uses(var)) continue;
    if (part.chunked || part.kind == Kind::kChunk) return Level::kChunk;
    if (part.kind == Kind::kBatch || part.kind == Kind::kRow) {
      level = Level::kTile;
    }
  }
  return level;
}

// Of the chain that ends in `last`.
int64_t TilesOf(const Link& last, const ChainShape& shape) {
  return last.Batches() *
         CeilDiv(last.stage.extents[last.Find(Kind::kRow)], shape.rows());
}

// Chooses how the operands of a chain's products reach shared memory.
class Slicer {
 public:
  Slicer(const LaunchRequest& request, const ChainFacts& facts)
      : request_(request),
        facts_(facts),
        links_(facts.chain.links),
        machine_(request.machine) {}

  // Those that threads fill.
  std::vector<ChainSlice> SlicesFor(const ChainShape& shape) const {
    std::vector<ChainSlice> slices;
    for (size_t i = links_.size(); i-- > 0;) {
      const Link& link = links_[i];
      if (!link.IsProduct()) continue;
      Site site = {machine_, link.stage, shape.TileOf(link), shape.warps};
      MatrixForm product;
      product.rows = {link.Find(Kind::kRow)};
      product.columns = {link.Find(Kind::kColumn)};
      product.depth = link.Find(Kind::kDepth);
      for (const Stream& read : link.stage.reads) {
        if (!read.in_fold || facts_.chain.Producer(read.tensor.name)) continue;
        product.operands = {&read};
        slices.push_back(
            {link.stage.name,
             SlicesOf(site, product, site.lengths, facts_.matrix[i])[0],
             LevelOf(link, read)});
      }
    }
    return slices;
  }

  // Has TMA fill the slices of `shape`, in rings as deep as there is room for.
  // False if wgmma cannot do all the products so.
  bool UseWarpgroups(ChainShape& shape) const {
    shape.warpgroups = true;
    shape.slices.clear();
    std::array<int64_t, 3> bytes = {};  // by Level
    for (size_t i = links_.size(); i-- > 0;) {
      const Link& link = links_[i];
      if (!link.IsProduct()) continue;
      if (!facts_.matrix[i]) return false;
      for (const Stream& read : link.stage.reads) {
        if (!read.in_fold) continue;
        const bool chained = facts_.chain.Producer(read.tensor.name) != nullptr;
        if (chained && !IsOfColumns(link, read)) continue;
        const std::optional<TensorBox> box = BoxOf(link, read, shape);
        if (chained || !box) return false;
        const Work work = {.traffic = static_cast<double>(BytesOf(*box)),
                           .shared_bytes = BytesOf(*box)};
        shape.slices.push_back({link.stage.name,
                                {.tensor = read.tensor.name, .work = work},
                                LevelOf(link, read)});
        bytes[static_cast<int>(shape.slices.back().level)] += BytesOf(*box);
      }
    }
    const auto [lasting, tile, chunk] = bytes;
    const auto fill = [&](int64_t blocks) {
      const int64_t room = RingRoom(machine_, blocks, shape.warps) - lasting;
      shape.chunk_ring =
          chunk == 0 ? 2 : std::min((room - tile) / chunk, kDeepestRing);
      shape.tile_ring = std::min(
          (room - shape.chunk_ring * chunk) / std::max<int64_t>(tile, 1),
          chunk == 0 ? kDeepestRing : 2);
      return shape.chunk_ring >= 2 && shape.tile_ring >= 1;
    };
    return ChainRegisters(request_, facts_, shape) <= kWarpgroupRegisters &&
           ((shape.warps == kWarpgroupWarps && fill(2)) || fill(1));
  }

 private:
  // An operand's slice as a box, if wgmma can use it. It reads that of the
  // columns in place, so there each of two axes must follow one variable.
  std::optional<TensorBox> BoxOf(const Link& link, const Stream& read,
                                 const ChainShape& shape) const {
    const Lengths tile = shape.TileOf(link);
    const int depth = link.Find(Kind::kDepth);
    const int column = link.Find(Kind::kColumn);
    std::optional<TensorBox> box = BoxOfPatch(
        request_.plan, link.stage, read.tensor.At(read.indices), tile,
        /*is_pad=*/false);
    if (!box || tile[depth] % kChainMatrixDepth != 0 || tile[column] > 256 ||
        link.stage.CountReads(read.tensor.name) > 1) {
      return std::nullopt;
    }
    if (!IsOfColumns(link, read)) return box;
    const auto axis_of = [&](int var) {
      const auto follows = [&](Expr index) {
        return StrideOf(index, link.stage.vars[var]) == Index(1);
      };
      return std::ranges::find_if(read.indices, follows) - read.indices.begin();
    };
    const auto [outer, inner] = std::minmax({axis_of(depth), axis_of(column)});
    return outer < inner && inner == read.tensor.rank() - 1 &&
                   std::ranges::count(box->axes, 1, &BoxAxis::length) + 2 ==
                       std::ssize(box->axes) &&
                   EndsInZeros(request_.plan, link.stage, *box, tile, depth)
               ? box
               : std::nullopt;
  }

  const LaunchRequest& request_;
  const ChainFacts& facts_;
  const std::vector<Link>& links_;
  const Machine& machine_;
};

}  // namespace

std::vector<LaunchOption> ChainLaunches(const LaunchRequest& request,
                                        const Chain& chain) {
  std::optional<ChainFacts> found = ChainFacts::Of(request.plan, chain);
  if (!found) return {};
  const auto facts = std::make_shared<const ChainFacts>(*std::move(found));
  const Machine& machine = request.machine;
  const Slicer slicer(request, *facts);
  std::vector<int> stages;
  for (const Link& link : chain.links) {
    stages.insert(stages.begin(), link.index);
  }
  const std::vector<Demand> demands = request.forecast.DemandsOf(stages);

  const Link& last = chain.links[0];
  const int64_t rows = last.stage.extents[last.Find(Kind::kRow)];
  std::vector<LaunchOption> options;
  const auto propose = [&](const ChainShape& shape) {
    // A loader's first boxes are not fetched ahead.
    const double start = shape.warpgroups ? 2 * kGlobalLatency : 0;
    const double cycles = ExpectedCycles(demands, [&](const Demand& demand) {
      const Link sized = {last.index, AtSizes(last.stage, demand.sizes),
                          last.parts};
      const Work work = ChainWork(request, *facts, shape, demand.depth);
      const int64_t blocks = CeilDiv(TilesOf(sized, shape), shape.tiles);
      return LaunchCycles(
          machine, start + GridCycles(machine, work, shape.warps, blocks),
          demand.bytes);
    });
    if (cycles == kImpossible) return;
    options.push_back({stages, cycles, [facts, shape](ScheduleWriter& writer) {
                         WriteChain(writer, *facts, shape);
                       }});
  };
  for (const int64_t height : {2, 4, 8}) {
    const int64_t needed = CeilDiv(rows, 8 * height);
    if (height > CeilDiv(rows, 8)) break;
    for (const int64_t warps : {1, 2, 4, 8}) {
      if (warps >= 2 * needed) break;
      ChainShape shape = {static_cast<int>(std::min(warps, needed)), height};
      shape.slices = slicer.SlicesFor(shape);
      const int64_t tiles = TilesOf(last, shape);
      for (const int64_t turns : {1, 2, 4, 8}) {
        if (turns > 1 && (facts->chunks > 0 || turns > tiles)) break;
        shape.tiles = turns;
        propose(shape);
      }
      shape.tiles = 1;
      if (machine.capability == kWarpgroupCapability &&
          shape.warps % kWarpgroupWarps == 0 && slicer.UseWarpgroups(shape)) {
        propose(shape);
      }
    }
  }
  return options;
}

}  // namespace kiln::cuda
