#include "targets/cuda/rules/chain_writer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "targets/cuda/rules/box_operands.h"
#include "targets/cuda/rules/operands.h"

namespace kiln::cuda {
namespace {

using Kind = Part::Kind;
using Parts = ScheduleWriter::Parts;

// An extent for ScheduleWriter::Split that no factor covers.
constexpr int64_t kAnyExtent = std::numeric_limits<int64_t>::max();

class Writer {
 public:
  Writer(ScheduleWriter& writer, const ChainFacts& facts,
         const ChainShape& shape)
      : writer_(writer), facts_(facts), shape_(shape) {}

  void Write() {
    const std::vector<Link>& links = facts_.chain.links;
    for (size_t i = 0; i < links.size(); ++i) {
      const Link& link = links[i];
      const Loops loops =
          i == 0 ? CutIntoTiles() : writer_.LoopsOf(link.stage.name);
      const Loops axes = Spread(link, loops, facts_.matrix[i]);
      if (i == 0) continue;
      // Ragged tiles then leave each thread elements of its own.
      if (!facts_.shared[i]) writer_.LayOut(link.stage.name, axes);
      writer_.Add("compute_at",
                  {link.stage.name, link.IsPerChunk() ? chunk_ : tile_});
    }
    if (shape_.warpgroups) return WriteRings();
    for (const auto& [reader, slice, level] : SeparateOperands()) {
      WriteSlice(writer_, slice, reader, LoopAt(level), shape_.warps,
                 /*quads=*/true);
    }
    writer_.Add("bind", {block_, "block.x"});
    const Level turns = chunk_.empty() ? Level::kTile : Level::kChunk;
    if (LoopAt(turns) != block_ &&
        std::ranges::count(shape_.slices, turns, &ChainSlice::level) > 0) {
      writer_.Add("pipeline", {LoopAt(turns), kChainPipelineDepth});
    }
  }

 private:
  void WriteRings() {
    for (const auto& [reader, slice, level] : shape_.slices) {
      WriteBox(writer_, writer_.Cache(reader, slice.tensor, "slice"),
               LoopAt(level));
    }
    writer_.Add("bind", {block_, "block.x"});
    // A ring of one slot needs no step, and gets none.
    writer_.Add("pipeline", {tile_, shape_.tile_ring});
    writer_.Add("pipeline", {chunk_, shape_.chunk_ring});
  }

  const std::string& LoopAt(Level level) const {
    return level == Level::kChunk  ? chunk_
           : level == Level::kTile ? tile_
                                   : block_;
  }

  // Splits even a short loop, so that every link has the same loops.
  Parts Divide(const std::string& loop, int64_t factor) {
    return loop.empty() ? Parts() : writer_.Split(loop, kAnyExtent, factor);
  }

  // The slices, with a stage of its own for each of two parts of one tensor, as
  // queries and keys often are.
  std::vector<ChainSlice> SeparateOperands() {
    std::vector<ChainSlice> slices = shape_.slices;
    for (size_t i = 0; i + 1 < slices.size(); ++i) {
      if (slices[i].reader != slices[i + 1].reader ||
          slices[i].slice.tensor != slices[i + 1].slice.tensor) {
        continue;
      }
      for (OperandSlice* slice : {&slices[i].slice, &slices[i + 1].slice}) {
        slice->tensor = writer_.Fresh("factor");
        slice->is_staged = true;
        slice->is_packed = false;
        slice->order.clear();
      }
      writer_.Add("factors", {slices[i].reader},
                  {slices[i].slice.tensor, slices[i + 1].slice.tensor});
    }
    return slices;
  }

  // Returns the last stage's loops within one tile.
  Loops CutIntoTiles() {
    const Link& last = facts_.chain.links[0];
    const Lengths& runs = facts_.chain.runs;
    Loops loops = writer_.LoopsOf(last.stage.name);
    for (int axis = static_cast<int>(runs.size()); axis-- > 0;) {
      if (runs[axis] == 1) continue;
      const Parts run = Divide(loops[axis], runs[axis]);
      loops[axis] = run.inner;
      loops.insert(loops.begin() + axis, run.outer);
    }
    Loops tiles;
    for (int axis = 0; axis < last.stage.axes; ++axis) {
      if (last.parts[axis].kind != Kind::kBatch) continue;
      tiles.push_back(std::exchange(loops[axis], ""));
    }
    // Tiles of one batch are neighbours, since they share their operands.
    std::string& rows = loops[last.Find(Kind::kRow)];
    const Parts row = Divide(rows, shape_.rows());
    rows = row.inner;
    tiles.push_back(row.outer);
    writer_.Reorder(Join({tiles, loops}));
    // Blocks with a loader persist, so even one turn can be pipelined.
    const Parts turns = shape_.warpgroups
                            ? writer_.Cut(writer_.Fuse(tiles), 1)
                            : Divide(writer_.Fuse(tiles), shape_.tiles);
    block_ = turns.outer;
    tile_ = turns.inner.empty() ? block_ : turns.inner;
    return loops;
  }

  // Deals the stage's `loops` to threads. Returns those that it then has over
  // its axes.
  Loops Spread(const Link& link, const Loops& loops, bool matrix) {
    const auto loop_of = [&](Kind kind) {
      return link.Find(kind) < 0 ? "" : loops[link.Find(kind)];
    };
    const Parts line = Divide(loop_of(Kind::kRow), 8);
    const Parts row = Divide(line.outer, shape_.height);
    const Parts pair = Divide(loop_of(Kind::kColumn), 2);
    const Parts quad = Divide(pair.outer, 4);
    const int64_t depth = link.parts.back().length;
    const Parts step =
        matrix && depth % kChainMatrixDepth == 0
            ? Parts{"", loop_of(Kind::kDepth)}
            : Divide(loop_of(Kind::kDepth),
                     matrix ? kChainMatrixDepth : kChainUnrolledDepth);
    const bool folds_row = link.Find(Kind::kColumn) >= link.stage.axes;

    Loops order = {link.IsTotal() ? loops.back() : ""};
    for (int axis = 0; axis < link.stage.axes; ++axis) {
      const Kind kind = link.parts[axis].kind;
      if (kind == Kind::kBatch || kind == Kind::kChunk) {
        order.push_back(loops[axis]);
      }
    }
    order.insert(order.end(), {row.outer, line.inner, quad.inner, step.outer,
                               step.inner, row.inner, quad.outer, pair.inner});
    writer_.Reorder(order);

    writer_.Add("bind", {row.outer, "thread.z"});
    writer_.Add("bind", {line.inner, "thread.y"});
    writer_.Add("bind", {quad.inner, "thread.x"});
    writer_.Unroll({row.inner, quad.outer});
    const bool stores_pairs = &link == facts_.chain.links.data() &&
                              link.stage.kind == StageKind::kMap &&
                              !shape_.warpgroups;
    writer_.Add(stores_pairs ? "vectorize" : "unroll", {pair.inner});
    writer_.Add("unroll", {matrix ? step.outer : step.inner});
    if (matrix) {
      writer_.Add("tensorize",
                  {step.inner, shape_.warpgroups ? "wgmma" : "mma"});
    }
    if (link.IsTotal() && chunk_.empty()) {
      chunk_ = order[0];
    } else if (link.IsTotal()) {
      writer_.Add("compute_with", {order[0], chunk_});
    }

    std::erase_if(order, [&](const std::string& loop) {
      return loop.empty() || loop == step.outer || loop == step.inner ||
             (link.IsTotal() && loop == loops.back()) ||
             (folds_row &&
              (loop == quad.outer || loop == quad.inner || loop == pair.inner));
    });
    return order;
  }

  ScheduleWriter& writer_;
  const ChainFacts& facts_;
  const ChainShape& shape_;
  std::string block_;
  std::string tile_;
  std::string chunk_;
};

}  // namespace

void WriteChain(ScheduleWriter& writer, const ChainFacts& facts,
                const ChainShape& shape) {
  Writer(writer, facts, shape).Write();
}

}  // namespace kiln::cuda
