#include "targets/cuda/rules/matrix_form.h"

#include <algorithm>
#include <utility>

#include "ir/index.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kFewestLines = 8;

// Sets the `tile` of `vars` to at most `room` points, by doubling whichever
// wastes least at the edge. Among equals the last variable goes first, until it
// is long enough to coalesce, and then the shortest, which keeps halos small.
void Fill(const std::vector<int>& vars, const Lengths& lengths, int64_t room,
          Lengths& tile) {
  for (const int var : vars) tile[var] = 1;
  const auto doubled = [&](int var) {
    return std::min(2 * tile[var], lengths[var]);
  };
  const auto harm = [&](int var) {
    return std::pair(static_cast<double>(RoundUp(lengths[var], doubled(var))) /
                         static_cast<double>(RoundUp(lengths[var], tile[var])),
                     var == vars.back() ? tile[var] / 4 : tile[var]);
  };
  for (;;) {
    std::optional<int> best;
    for (const int var : vars) {
      if (tile[var] < lengths[var] &&
          VolumeOf(vars, tile) / tile[var] * doubled(var) <= room &&
          (!best || harm(var) <= harm(*best))) {
        best = var;
      }
    }
    if (!best) return;
    tile[*best] = doubled(*best);
  }
}

}  // namespace

int64_t VolumeOf(const std::vector<int>& vars, const Lengths& lengths) {
  int64_t volume = 1;
  for (const int var : vars) volume *= lengths[var];
  return volume;
}

std::optional<MatrixForm> MatrixForm::Of(const Structure& stage) {
  if (!stage.is_contraction) return std::nullopt;
  MatrixForm product;
  for (const Stream& read : stage.reads) {
    if (!read.in_fold) continue;
    if (read.IsGather()) return std::nullopt;
    product.operands.push_back(&read);
  }
  const Stream& first = **std::ranges::max_element(
      product.operands, {},
      [](const Stream* stream) { return stream->tensor.MaxElements(); });
  for (int var = 0; var < stage.axes; ++var) {
    const auto uses = [&](const Stream* stream) { return stream->Uses(var); };
    if (stage.extents[var] == 1 ||
        std::ranges::all_of(product.operands, uses)) {
      product.batch.push_back(var);
    } else {
      (first.Uses(var) ? product.rows : product.columns).push_back(var);
    }
  }
  if (std::ranges::count(stage.extents, 0) > 0 ||
      VolumeOf(product.rows, stage.extents) < kFewestLines ||
      VolumeOf(product.columns, stage.extents) < kFewestLines) {
    return std::nullopt;
  }
  if (product.rows.back() > product.columns.back()) {
    std::swap(product.rows, product.columns);
  }
  product.depth = stage.axes;
  for (int var = stage.axes; var < stage.size(); ++var) {
    if (stage.extents[var] >= stage.extents[product.depth]) product.depth = var;
  }
  for (int var = stage.axes; var < stage.size(); ++var) {
    if (var != product.depth) product.taps.push_back(var);
  }
  return product;
}

std::vector<Lengths> MatrixForm::Tiles(const Lengths& lengths) const {
  std::vector<Lengths> tiles;
  Lengths tile = lengths;
  for (const int var : batch) tile[var] = 1;
  for (const int64_t height : {128, 64, 32, 16}) {
    Fill(rows, lengths, height, tile);
    for (const int64_t width : {256, 128, 64, 32, 16}) {
      Fill(columns, lengths, width, tile);
      if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
    }
    // Powers of two would leave much of a last tile empty, as at 144 columns.
    const int64_t width = lengths[columns.back()];
    for (const int64_t parts : {2, 3}) {
      if (columns.size() > 1 || width % (8 * parts) != 0 || width > 128 * parts)
        continue;
      tile[columns.back()] = width / parts;
      if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
    }
  }
  return tiles;
}

}  // namespace kiln::cuda
