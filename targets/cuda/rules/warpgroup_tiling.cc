#include "targets/cuda/rules/warpgroup_tiling.h"

#include <algorithm>

#include "targets/cuda/rules/box_operands.h"

namespace kiln::cuda {
namespace {

using Parts = ScheduleWriter::Parts;

// The loops of `map`, a factor of `reader`, in the order of the variables.
Loops InOrder(const ScheduleWriter& writer, const Structure& reader,
              const std::string& map, const std::vector<int>& order) {
  const std::vector<Expr> reads = writer.plan().Producer(reader.name)->reads();
  const std::vector<Expr>& indices =
      std::ranges::find(reads, map, &Expr::name)->args();
  const Loops loops = writer.LoopsOf(map);
  Loops ordered;
  for (const int var : order) {
    ordered.push_back(
        loops[std::ranges::find(indices, reader.vars[var]) - indices.begin()]);
  }
  return ordered;
}

// `name` is the map that `factors` made of it.
void WriteFactor(ScheduleWriter& writer, const Factor& factor, std::string name,
                 const Structure& reader, const std::string& loop) {
  const auto read_copy_of = [&](const std::string& tensor) {
    return writer.Cache(reader.name, tensor, "slice");
  };
  if (factor.way == Factor::Way::kPatch) {
    writer.Add("inline", {name});
    if (factor.has_prologue()) writer.Add("inline", {factor.map});
    return WriteBox(writer,
                    factor.patched == factor.map ? factor.map
                                                 : read_copy_of(factor.patched),
                    loop);
  }
  writer.Add("inline", {factor.map});
  if (factor.way == Factor::Way::kPacked) {
    // The split rounds rows up to whole 16 bytes.
    Loops loops = InOrder(writer, reader, name, factor.order);
    const Parts last = writer.Cut(loops.back(), kVectorBytes);
    loops.back() = last.outer;
    loops.push_back(last.inner);
    writer.LayOut(name, loops);
    name = read_copy_of(name);
  }
  const Loops loops = InOrder(writer, reader, name, factor.order);
  if (loops != writer.LoopsOf(name)) writer.LayOut(name, loops);
  WriteBox(writer, name, loop);
}

}  // namespace

int64_t WarpgroupTiling::SlotBytes() const {
  return factors[0].bytes + factors[1].bytes - HaloBytes();
}

int64_t WarpgroupTiling::HaloBytes() const {
  return has_halo && Patch() != nullptr ? Patch()->bytes : 0;
}

const Factor* WarpgroupTiling::Patch() const {
  const auto found =
      std::ranges::find(factors, Factor::Way::kPatch, &Factor::way);
  return found == factors.end() ? nullptr : &*found;
}

void WriteWarpgroupTiling(ScheduleWriter& writer, const Structure& stage,
                          const WarpgroupTiling& tiling) {
  const MatrixForm& form = tiling.form;
  const Loops names = {writer.Fresh("left"), writer.Fresh("right")};
  writer.Add("factors", {stage.name}, names);

  Loops outer = writer.LoopsOf(stage.name);
  Loops inner(outer.size());
  for (int var = 0; var < stage.size(); ++var) {
    if (tiling.tile[var] == 1) continue;
    const Parts parts = writer.Cut(outer[var], tiling.tile[var]);
    outer[var] = parts.outer;
    inner[var] = parts.inner;
  }
  const Loops tiles(outer.begin(), outer.begin() + stage.axes);
  const std::string& step = inner[form.depth];
  Loops turns = LoopsAt(form.taps, outer);
  const std::string slice = tiling.has_halo ? outer[form.depth] : "";
  if (!tiling.has_halo) turns.push_back(outer[form.depth]);
  writer.Reorder(Join({tiles,
                       LoopsAt(form.rows, inner),
                       LoopsAt(form.columns, inner),
                       {slice},
                       turns,
                       {step}}));
  const std::string blocks = writer.Fuse(tiles);
  const std::string turn = writer.Fuse(turns);

  // Each thread takes the sums that wgmma gives it.
  const Parts line = writer.Cut(writer.Fuse(LoopsAt(form.rows, inner)), 8);
  const Parts half = writer.Cut(line.outer, 2);
  const Parts slab = writer.Cut(half.outer, tiling.warps);
  const Parts pair = writer.Cut(writer.Fuse(LoopsAt(form.columns, inner)), 2);
  const Parts quad = writer.Cut(pair.outer, 4);
  const Loops unrolled = {slab.outer, half.inner, quad.outer, pair.inner};
  writer.Reorder(Join(
      {{slab.inner, line.inner, quad.inner, slice, turn, step}, unrolled}));
  writer.Add("bind", {writer.Fuse({line.inner, quad.inner}), "thread.x"});
  writer.Add("bind", {slab.inner, "thread.y"});
  writer.Add("bind", {blocks, "block.x"});
  writer.Unroll(unrolled);
  writer.Add("tensorize", {step, "wgmma"});
  for (int i = 0; i < 2; ++i) {
    const Factor& factor = tiling.factors[i];
    const bool outside = tiling.has_halo && factor.way == Factor::Way::kPatch;
    WriteFactor(writer, factor, names[i], stage, outside ? slice : turn);
  }
  writer.Add("pipeline", {slice, kPatchDepth});
  writer.Add("pipeline", {turn, tiling.depth});
}

}  // namespace kiln::cuda
