#include "targets/common/rules/footprint.h"

#include <algorithm>
#include <cstddef>
#include <span>

#include "absl/container/inlined_vector.h"
#include "ir/index.h"

namespace kiln {
namespace {

Reach Wandering(const Reach& like, int64_t length) {
  return {like.source == Reach::kStill ? Reach::kStill : Reach::kWanders, 0, 0,
          length - 1};
}

// A clamp or a reflection at the edge of a tensor changes little of what a tile
// reads. Gives the operand of the minimum or maximum `index` that holds away
// from the edges, or null. Lowering bounds a tile of a stage only through
// clamps.
Expr AwayFromEdges(Expr index, bool local) {
  const Expr a = index.arg(0);
  const Expr b = index.arg(1);
  if (index.node().reads_memory) return {};
  if (a.AsInt() || b.AsInt()) return a.AsInt() ? b : a;
  if (local) return {};
  const Interval lead = (a - b).bounds();
  return (lead.min / 2 + lead.max / 2 > 0) == index.Is(Op::kMax) ? a : b;
}

Reach ReachOf(Expr index, bool local, const Structure& stage,
              std::span<const Reach> tile) {
  const Interval bounds = index.bounds();
  const Reach anywhere = {Reach::kStill, 0, bounds.min, bounds.max};
  if (index.Is(Op::kVar)) {
    return tile[std::ranges::find(stage.vars, index) - stage.vars.begin()];
  }
  if (index.Is(Op::kSum)) {
    Reach sum = {Reach::kStill, 0, index.integer(), index.integer()};
    for (size_t i = 0; i < index.args().size(); ++i) {
      const Reach part = ReachOf(index.arg(i), local, stage, tile);
      const int64_t factor = index.integers()[i];
      sum.first += factor * (factor > 0 ? part.first : part.last);
      sum.last += factor * (factor > 0 ? part.last : part.first);
      if (part.source == Reach::kStill) continue;
      sum.source = sum.source == Reach::kStill && factor > 0 ? part.source
                                                             : Reach::kWanders;
      sum.step = factor * part.step;
    }
    return sum;
  }
  // A variable times a run-time size, which merged rows are read at.
  if (index.Is(Op::kMul) && index.arg(0).Is(Op::kVar) &&
      index.arg(1).Is(Op::kSize)) {
    return ReachOf(index.arg(0) * Bound(index.arg(1)), local, stage, tile);
  }
  if (index.Is(Op::kMin) || index.Is(Op::kMax)) {
    const Expr inner = AwayFromEdges(index, local);
    const Reach reach = inner ? ReachOf(inner, local, stage, tile) : anywhere;
    return reach.source >= 0 ? reach : anywhere;
  }
  if (!index.Is(Op::kFloorDiv) && !index.Is(Op::kMod)) return anywhere;
  const int64_t k = index.arg(1).AsInt().value_or(0);
  const Reach x = ReachOf(index.arg(0), local, stage, tile);
  if (k <= 0 || x.source == Reach::kStill) return anywhere;
  if (x.source >= 0 && x.step % k == 0) {
    return index.Is(Op::kMod)
               ? anywhere
               : Reach{x.source, x.step / k, FloorDiv(x.first, k),
                       FloorDiv(x.last, k)};
  }
  const bool within = x.Partitions() && k % x.step == 0;
  if (index.Is(Op::kMod)) return within ? Wandering(x, x.length()) : anywhere;
  return Wandering(x, within ? 1 : CeilDiv(x.length() - 1, k) + 1);
}

}  // namespace

Footprint WholeFootprint(const Structure& stage) {
  Footprint whole;
  for (const int64_t extent : stage.extents) {
    whole.push_back(Reach::Whole(extent));
  }
  return whole;
}

Footprint FootprintOf(const Structure& stage, const Stream& stream,
                      const Footprint& tile) {
  Footprint footprint;
  footprint.reserve(stream.indices.size());
  for (size_t i = 0; i < stream.indices.size(); ++i) {
    const int64_t extent = Bound(stream.tensor.shape[i]);
    const Reach reach = ReachOf(stream.indices[i], stream.local, stage, tile);
    footprint.push_back(reach.length() > extent ? Reach::Whole(extent) : reach);
  }
  return footprint;
}

Footprint Union(const Footprint& a, const Footprint& b,
                const std::vector<Expr>& shape) {
  Footprint both = a;
  for (size_t i = 0; i < a.size(); ++i) {
    both[i].first = std::min(a[i].first, b[i].first);
    both[i].last = std::max(a[i].last, b[i].last);
    if (a[i].source != b[i].source || a[i].step != b[i].step ||
        both[i].length() > Bound(shape[i])) {
      both[i] = Reach::Whole(Bound(shape[i]));
    }
  }
  return both;
}

double Elements(const Footprint& footprint) {
  double elements = 1;
  for (const Reach& reach : footprint) {
    elements *= static_cast<double>(reach.length());
  }
  return elements;
}

double ResultsIn(const Structure& stage, const Footprint& tile) {
  return Elements({tile.begin(), tile.begin() + stage.axes});
}

double BytesTouched(const Structure& stage, const Stream& stream,
                    const std::vector<int64_t>& lengths) {
  // A search asks this so often that allocating would be most of its time.
  absl::InlinedVector<Reach, 12> tile;
  double points = 1;
  for (int i = 0; i < stage.size(); ++i) {
    tile.push_back({i, lengths[i], 0, lengths[i] - 1});
    if (stream.Uses(i)) points *= static_cast<double>(lengths[i]);
  }
  double elements = 1;
  for (size_t i = 0; i < stream.indices.size(); ++i) {
    elements *= static_cast<double>(
        std::min(ReachOf(stream.indices[i], stream.local, stage, tile).length(),
                 Bound(stream.tensor.shape[i])));
  }
  return std::min(points, elements) * stream.bytes();
}

}  // namespace kiln
