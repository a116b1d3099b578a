#include "targets/cuda/rules/operands.h"

#include <algorithm>
#include <optional>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/common/rules/footprint.h"
#include "targets/cuda/rules/spread.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kSectorBytes = 32;
constexpr double kCopySlots = 4;

// The dimension of `stream` that the inner loop would like to be contiguous.
std::optional<int> WantedLast(const Structure& stage, const MatrixForm& product,
                              const Stream& stream, bool matrix) {
  const int column = product.columns.back();
  int var = product.depth;
  if (matrix) {
    // ldmatrix can transpose halves.
    const int line = stream.Uses(column) ? column : product.rows.back();
    if (stream.bytes() == 2 && stream.strides[line] == 1 &&
        stage.extents[line] % 8 == 0 && product.taps.empty()) {
      return std::nullopt;
    }
  } else if (stream.constant && stream.Uses(column)) {
    var = column;
  } else {
    return std::nullopt;
  }
  const auto index = std::ranges::find_if(
      stream.indices, [&](Expr i) { return Uses(i, stage.vars[var]); });
  if (stream.strides[var] == 1 || index == stream.indices.end()) {
    return std::nullopt;
  }
  return index - stream.indices.begin();
}

OperandSlice SliceOf(const Site& site, const Stream& stream,
                     const Footprint& footprint, std::optional<int> last) {
  OperandSlice slice{stream.tensor.name};
  for (const Reach& reach : footprint) {
    slice.order.push_back(static_cast<int>(slice.lengths.size()));
    slice.lengths.push_back(reach.length());
  }
  if (last) {
    std::rotate(slice.order.begin() + *last, slice.order.begin() + *last + 1,
                slice.order.end());
    slice.is_packed = stream.constant;
  }
  double slots = kCopySlots + 2 * kPassSlots;
  for (const Structure* map : site.staged) {
    if (map->name != slice.tensor) continue;
    slice.is_staged = true;
    slots += map->result_ops;
  }
  int64_t run = 1;
  if (!footprint.empty()) {
    const int inner = slice.is_packed ? slice.order.back()
                                      : static_cast<int>(footprint.size()) - 1;
    const Expr row = stream.tensor.shape[inner];
    run = slice.lengths[inner];
    slice.vector = last && !slice.is_packed ? 1 : kVectorBytes / stream.bytes();
    while (slice.vector > 1 &&
           (run % slice.vector != 0 || Mod(row, slice.vector) != Index(0) ||
            !footprint[inner].AlignedTo(slice.vector))) {
      slice.vector /= 2;
    }
    if (run == Bound(row)) run = kSectorBytes;
  }
  const int64_t count = Volume(slice.lengths);
  const int64_t run_bytes = run * stream.bytes();
  slice.work.slots = slots * static_cast<double>(CeilDiv(
                                 count, slice.vector * kWarpSize * site.warps));
  slice.work.traffic = static_cast<double>(count * stream.bytes()) *
                       static_cast<double>(RoundUp(run_bytes, kSectorBytes)) /
                       static_cast<double>(run_bytes);
  // With room for the padding that avoids bank conflicts.
  const int64_t line =
      slice.order.empty() ? 1 : slice.lengths[slice.order.back()];
  slice.work.shared_bytes =
      count * stream.bytes() +
      std::min(count / line * kVectorBytes, count * stream.bytes() / 2);
  return slice;
}

}  // namespace

void SeparateFactors(ScheduleWriter& writer) {
  for (size_t i = writer.plan().stages.size(); i-- > 0;) {
    const Stage stage = writer.plan().stages[i].stage;
    const std::vector<Expr> reads = Stage{.values = stage.values}.reads();
    if (IsContraction(stage) && stage.rule != "none" && reads.size() == 2 &&
        reads[0].name() == reads[1].name()) {
      writer.Add("factors", {stage.name()},
                 {writer.Fresh("left"), writer.Fresh("right")});
    }
  }
}

std::vector<OperandSlice> SlicesOf(const Site& site, const MatrixForm& product,
                                   const Lengths& tile, bool matrix) {
  const Structure& stage = site.stage;
  Footprint moving = WholeFootprint(stage);
  for (int var = 0; var < stage.size(); ++var) {
    if (tile[var] < stage.extents[var]) {
      moving[var] = {var, tile[var], 0, tile[var] - 1};
    }
  }
  std::vector<OperandSlice> slices;
  for (const Stream* stream : product.operands) {
    const Tensor& tensor = stream->tensor;
    if (site.on_chip.contains(tensor.name) ||
        std::ranges::count(slices, tensor.name, &OperandSlice::tensor) > 0) {
      continue;
    }
    Footprint footprint = FootprintOf(stage, *stream, moving);
    for (const Stream* other : product.operands) {
      if (other->tensor.name != tensor.name) continue;
      footprint =
          Union(footprint, FootprintOf(stage, *other, moving), tensor.shape);
    }
    slices.push_back(SliceOf(site, *stream, footprint,
                             WantedLast(stage, product, *stream, matrix)));
  }
  return slices;
}

void WriteSlice(ScheduleWriter& writer, const OperandSlice& slice,
                const std::string& reader, const std::string& loop, int warps,
                bool quads) {
  const auto in_order = [&](const std::string& stage) {
    return LoopsAt(slice.order, writer.LoopsOf(stage));
  };
  std::string stage = slice.tensor;
  if (slice.is_packed) {
    stage = writer.Cache(reader, stage, "packed");
    writer.LayOut(stage, in_order(stage));
  }
  if (!slice.is_staged) stage = writer.Cache(reader, stage, "slice");
  writer.Add("compute_at", {stage, loop});
  writer.Add("store_in", {stage, "shared"});
  if (!std::ranges::is_sorted(slice.order)) {
    writer.LayOut(stage, in_order(stage));
  }
  SpreadLoops(writer, slice.is_packed ? in_order(stage) : writer.LoopsOf(stage),
              Volume(slice.lengths), warps, slice.vector, quads);
}

}  // namespace kiln::cuda
