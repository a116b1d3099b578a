#include "targets/cuda/rules/contraction.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "targets/cuda/occupancy.h"
#include "targets/cuda/rules/operands.h"

namespace kiln::cuda {
namespace {

using Parts = ScheduleWriter::Parts;

constexpr int64_t kMostSums = 64;
constexpr int64_t kMostMatrixSums = 128;
constexpr int64_t kUnrolledDepth = 4;
constexpr double kTurnSlots = 20;

// The block's tile of sums is `down` x `across` threads, or warps for mma, each
// with `height` x `width` sums.
struct Tiling {
  Lengths tile;  // for the domain, one slice
  bool matrix = false;
  int64_t down = 1;
  int64_t across = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t vector = 1;
  double step_slots = kImpossible;  // for one turn of the depth
  int64_t pipeline = 1;
  std::vector<OperandSlice> slices = {};
};

// The loops of a thread's share of the sums.
struct Share {
  std::string warp;
  std::string lane;
  Loops unrolled;
  std::string vector = {};
};

// Neighbouring threads take neighbouring rows, and vectors of columns.
Share DivideForFmas(ScheduleWriter& writer, const Tiling& tiling,
                    const std::string& rows, const std::string& columns) {
  const Parts row = writer.Cut(rows, tiling.down);
  const Parts group = tiling.vector > 1 ? writer.Cut(columns, tiling.vector)
                                        : Parts{columns, ""};
  const Parts column = writer.Cut(group.outer, tiling.across);
  writer.Reorder({row.inner, column.inner, row.outer, column.outer});
  const Parts thread =
      writer.Cut(writer.Fuse({row.inner, column.inner}), kWarpSize);
  return {thread.outer, thread.inner, {row.outer, column.outer}, group.inner};
}

// Each thread takes the sums that mma gives it: every eighth row, and two of
// every eight columns.
Share DivideForMatrices(ScheduleWriter& writer, const Tiling& tiling,
                        const std::string& rows, const std::string& columns) {
  const Parts line = writer.Cut(rows, 8);
  const Parts row = writer.Cut(line.outer, tiling.height);
  const Parts pair = writer.Cut(columns, 2);
  const Parts quad = writer.Cut(pair.outer, 4);
  const Parts column = writer.Cut(quad.outer, tiling.width / 2);
  writer.Reorder({row.outer, column.outer, line.inner, quad.inner, row.inner,
                  column.inner, pair.inner});
  return {writer.Fuse({row.outer, column.outer}),
          writer.Fuse({line.inner, quad.inner}),
          {row.inner, column.inner, pair.inner}};
}

void WriteTiling(ScheduleWriter& writer, const Loops& loops, const Site& site,
                 const MatrixForm& product, const Tiling& tiling) {
  const Structure& stage = site.stage;
  Loops outer(loops.size());
  Loops inner(loops.size());
  for (int var = 0; var < stage.size(); ++var) {
    const Parts parts =
        var == product.depth
            ? writer.Cut(loops[var], tiling.tile[var])
            : writer.Split(loops[var], site.lengths[var], tiling.tile[var]);
    outer[var] = parts.outer;
    inner[var] = parts.inner;
  }
  const Loops tiles(outer.begin(), outer.begin() + stage.axes);
  writer.Reorder(
      Join({tiles, LoopsAt(product.batch, inner), LoopsAt(product.rows, inner),
            LoopsAt(product.columns, inner)}));
  const std::string rows = writer.Fuse(LoopsAt(product.rows, inner));
  const std::string columns = writer.Fuse(LoopsAt(product.columns, inner));
  const Share share = tiling.matrix
                          ? DivideForMatrices(writer, tiling, rows, columns)
                          : DivideForFmas(writer, tiling, rows, columns);
  const std::string slice = outer[product.depth];
  const Parts step =
      tiling.matrix ? Parts{inner[product.depth], ""}
                    : writer.Split(inner[product.depth],
                                   tiling.tile[product.depth], kUnrolledDepth);
  writer.Reorder(Join({{share.warp, share.lane},
                       LoopsAt(product.taps, outer),
                       {slice},
                       LoopsAt(product.taps, inner),
                       {step.outer, step.inner},
                       share.unrolled,
                       {share.vector}}));

  for (const OperandSlice& operand : tiling.slices) {
    WriteSlice(writer, operand, stage.name, slice, site.warps);
  }
  writer.Add("bind", {share.warp, "thread.y"});
  writer.Add("bind", {share.lane, "thread.x"});
  writer.Add("unroll", {step.inner});
  writer.Unroll(share.unrolled);
  writer.Add("vectorize", {share.vector});
  if (tiling.matrix) writer.Add("tensorize", {step.outer, "mma"});
  if (tiling.pipeline > 1) writer.Add("pipeline", {slice, tiling.pipeline});
}

class Tiler {
 public:
  Tiler(const Site& site, const MatrixForm& product)
      : site_(site), stage_(site.stage), product_(product) {}

  std::optional<Mapping> MappingOf(const Lengths& tile, bool matrix) const {
    Tiling tiling = matrix ? ForMatrices(tile) : ForFmas(tile);
    if (tiling.step_slots == kImpossible || !ChooseSlices(tiling)) {
      return std::nullopt;
    }
    return Mapping{WorkOf(tiling),
                   [site = site_, product = product_, tiling](
                       ScheduleWriter& writer, const Loops& loops) {
                     WriteTiling(writer, loops, site, product, tiling);
                   }};
  }

 private:
  int64_t MatrixDepth() const { return 32 / product_.operands[0]->bytes(); }

  Tiling ForFmas(const Lengths& tile) const {
    const int64_t threads = int64_t{kWarpSize} * site_.warps;
    const int64_t rows = VolumeOf(product_.rows, tile);
    const int64_t columns = VolumeOf(product_.columns, tile);
    const int column = product_.columns.back();
    const bool contiguous =
        tile[column] % 4 == 0 &&
        std::ranges::all_of(product_.operands, [&](const Stream* stream) {
          return stream->constant || stream->strides[column] <= 1;
        });
    Tiling best{tile};
    for (int64_t across = 2; across <= kWarpSize; across *= 2) {
      Tiling t{tile, false, threads / across, across};
      t.vector = contiguous && columns >= 4 * across ? 4 : 1;
      t.height = CeilDiv(rows, t.down);
      t.width = RoundUp(CeilDiv(columns, across), t.vector);
      // Loads of 16 bytes serve four turns, or four columns.
      t.step_slots = static_cast<double>(t.height * t.width) * stage_.fold_ops +
                     static_cast<double>(t.height + t.width) * kPassSlots /
                         (contiguous && t.vector == 1 ? 2 : 4);
      if (t.height * t.width * stage_.totals * stage_.widest_bytes <=
              4 * kMostSums &&
          t.step_slots <= best.step_slots) {
        best = t;
      }
    }
    return best;
  }

  Tiling ForMatrices(const Lengths& tile) const {
    const int64_t rows = CeilDiv(VolumeOf(product_.rows, tile), 8);
    const int64_t columns = CeilDiv(VolumeOf(product_.columns, tile), 8);
    Tiling best{tile};
    for (int64_t across = 1; across <= site_.warps; across *= 2) {
      Tiling t{tile, true, site_.warps / across, across};
      t.height = RoundUp(CeilDiv(rows, t.down), 2);
      t.width = 2 * CeilDiv(columns, across);
      // Every warp must have a share, and splits are no longer than their loop.
      if (t.height > rows || VolumeOf(product_.columns, tile) < 8 ||
          CeilDiv(rows, t.height) != t.down ||
          CeilDiv(columns, t.width / 2) != across ||
          t.height * t.width > kMostMatrixSums) {
        continue;
      }
      const double mma = MatrixSlots(site_.machine);
      const double products = static_cast<double>(t.height * t.width) / 4 * mma;
      const double loads =
          static_cast<double>(2 * t.height + t.width) * kPassSlots;
      t.step_slots = (std::max(products, loads) + 0.25 * loads) /
                     static_cast<double>(MatrixDepth());
      if (t.step_slots < best.step_slots) best = t;
    }
    return best;
  }

  // Takes the deepest slices that leave room for two blocks on a processor,
  // holding every tap at once if it can. If it cannot, the depth needs several
  // turns, for copies to overlap with.
  bool ChooseSlices(Tiling& tiling) const {
    const int64_t room = std::min(site_.machine.block_shared_bytes,
                                  SharedRoom(site_.machine, 2));
    const int64_t depth = site_.lengths[product_.depth];
    const int64_t least = tiling.matrix ? MatrixDepth() : 8;
    for (size_t apart = 0; apart <= product_.taps.size(); ++apart) {
      if (apart > 0) tiling.tile[product_.taps[apart - 1]] = 1;
      for (int64_t slice = 4 * least; slice >= least; slice /= 2) {
        if (slice > depth && (tiling.matrix || slice > least)) continue;
        tiling.tile[product_.depth] = std::min(slice, depth);
        tiling.slices = SlicesOf(site_, product_, tiling.tile, tiling.matrix);
        const int64_t turns = tiling.slices.empty() ? 1 : CeilDiv(depth, slice);
        // Only the shallowest slices may give up a third stage, or more room.
        const bool last = slice == least;
        for (int64_t stages = tiling.matrix ? 3 : 2;
             stages >= (tiling.matrix && !last ? 3 : 2); --stages) {
          tiling.pipeline = std::min(stages, turns);
          if ((turns > 1 || apart == 0 || last) &&
              SharedBytes(tiling) <=
                  (tiling.matrix || last ? room : room / 2)) {
            return true;
          }
        }
      }
    }
    return false;
  }

  static int64_t SharedBytes(const Tiling& tiling) {
    int64_t bytes = 0;
    for (const OperandSlice& slice : tiling.slices)
      bytes += slice.work.shared_bytes;
    return bytes * tiling.pipeline;
  }

  Work WorkOf(const Tiling& tiling) const {
    double tiles = 1;
    double turns = 1;
    double steps = 1;
    for (int var = 0; var < stage_.size(); ++var) {
      (var < stage_.axes ? tiles : turns) *=
          static_cast<double>(CeilDiv(site_.lengths[var], tiling.tile[var]));
      if (var >= stage_.axes) steps *= static_cast<double>(tiling.tile[var]);
    }
    Work turn{.slots = steps * tiling.step_slots + kTurnSlots};
    for (const OperandSlice& slice : tiling.slices) turn.Then(slice.work);
    const double wait =
        tiling.slices.empty()
            ? 0
            : std::max(kSharedLatency,
                       kGlobalLatency -
                           2 * turn.slots *
                               static_cast<double>(tiling.pipeline - 1));
    const int64_t sums = tiling.height * tiling.width;
    const Stream& store = stage_.stores[0];
    const double results =
        site_.on_chip.contains(store.tensor.name)
            ? 0
            : static_cast<double>(
                  Volume(std::span(site_.lengths).first(stage_.axes)) *
                  store.bytes());
    return {.slots = tiles * (turns * turn.slots +
                              static_cast<double>(sums) *
                                  (stage_.result_ops +
                                   kPassSlots / (tiling.matrix ? 2 : 1))),
            .waits = tiles * (turns * wait + 2 * kGlobalLatency),
            .traffic = tiles * turns * turn.traffic + results,
            .shared_bytes = SharedBytes(tiling),
            .registers = sums * stage_.totals * stage_.widest_bytes / 4 +
                         2 * (tiling.height + tiling.width)};
  }

  const Site& site_;
  const Structure& stage_;
  const MatrixForm& product_;
};

}  // namespace

std::vector<Mapping> ContractionMappings(const Site& site,
                                         const MatrixForm& product,
                                         bool matrix) {
  const Tiler tiler(site, product);
  std::vector<Mapping> mappings;
  for (const Lengths& tile : product.Tiles(site.lengths)) {
    if (VolumeOf(product.rows, tile) == 1 ||
        VolumeOf(product.columns, tile) == 1) {
      continue;
    }
    std::optional<Mapping> mapping;
    if (matrix) mapping = tiler.MappingOf(tile, /*matrix=*/true);
    if (!mapping) mapping = tiler.MappingOf(tile, /*matrix=*/false);
    if (mapping) mappings.push_back(*std::move(mapping));
  }
  return mappings;
}

}  // namespace kiln::cuda
