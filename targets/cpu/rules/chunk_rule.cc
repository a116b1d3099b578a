#include "targets/cpu/rules/chunk_rule.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "ir/index.h"
#include "ir/visit.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/footprint.h"
#include "targets/common/rules/structure.h"
#include "targets/common/rules/tile_loops.h"
#include "targets/cpu/rules/loop_choice.h"
#include "targets/cpu/rules/tiling.h"
#include "targets/cpu/rules/write_loops.h"

namespace kiln::cpu {
namespace {

using Names = std::vector<std::string>;

// With more softmaxes than this over the same values, arithmetic takes longer
// than reading them, and tiles of rows serve better.
constexpr int64_t kMostRows = 32;
constexpr int64_t kShortestChunk = 32;
constexpr int64_t kLongestChunk = 1024;
// How far ahead the cache's rows are fetched, and how many of their bytes a
// register tile passes over before the next tile does.
constexpr int64_t kAheadBytes = 8 << 10;
// Chunks are dealt out in turn until threads have about this many piles.
constexpr int64_t kPiles = 32;

// How many neighbouring values of `var` read the same part of `read`.
int64_t Sharers(Expr read, Expr var) {
  int64_t sharers = Bound(var.arg(0));
  for (const Expr index : read.args()) {
    if (!Uses(index, var)) continue;
    const bool divided = index.Is(Op::kFloorDiv) && index.arg(0) == var;
    sharers = std::min(sharers, divided ? Bound(index.arg(1)) : 1);
  }
  return sharers;
}

// Chunks for tiles of rows, if whole rows of scores would overflow the cache.
std::optional<Chunks> ForManyRows(Chunks chunks, Expr weight, Expr values,
                                  Expr along, const ScheduleWriter& writer) {
  constexpr int64_t kShortestRow = 900;
  constexpr std::array<int64_t, 3> kLengths = {384, 192, 768};
  constexpr std::array<int64_t, 3> kHeights = {96, 192, 48};
  constexpr int64_t kFewestTiles = 8;
  int rows = -1;
  int64_t tiles = 1;
  for (int a = 0; a < std::ssize(weight.args()); ++a) {
    const Expr index = weight.arg(a);
    if (index != along && !index.Is(Op::kVar) && index != Index(0))
      return std::nullopt;
    chunks.sizes.push_back(1);
    if (index == along) chunks.axis = a;
    if (index == along || index == Index(0)) continue;
    tiles *= Bound(index) + 1;
    if (!Uses(values, index)) rows = a;
  }
  const int64_t count = rows < 0 ? 0 : Bound(weight.arg(rows)) + 1;
  if (count <= kMostRows || Bound(along) < kShortestRow) return std::nullopt;
  const int64_t parts = std::max(
      CeilDiv(count, kHeights[writer.Pick("rows", kHeights.size())]),
      std::min(CeilDiv(kFewestTiles, tiles / count), CeilDiv(count, 48)));
  chunks.sizes[rows] = RoundUp(CeilDiv(count, parts), 12);
  chunks.sizes[chunks.axis] = kLengths[writer.Pick("chunk", kLengths.size())];
  chunks.many_rows = true;
  return chunks;
}

// The chunks, if `sum` weighs a tensor by `weights` along a long axis.
std::optional<Chunks> ChunksFor(const Stage& weights, const Stage& sum,
                                const ScheduleWriter& writer) {
  // Of the values in one chunk.
  constexpr std::array<int64_t, 3> kBytes = {128 << 10, 32 << 10, 512 << 10};
  if (sum.domain.size() != 1) return std::nullopt;
  const Expr along = sum.domain[0].var;
  std::vector<Expr> reads = Stage{.values = sum.values}.reads();
  std::erase_if(reads, [&](Expr read) { return !Uses(read, along); });
  const auto found = std::ranges::find(reads, weights.name(), &Expr::name);
  if (found == reads.end() || reads.size() < 2) return std::nullopt;
  const Expr weight = *found;
  const Expr values = reads[found == reads.begin() ? 1 : 0];
  if (writer.plan().FindTensor(values.name())->MaxElements() == 0 ||
      weights.result().MaxElements() == 0) {
    return std::nullopt;
  }
  Chunks chunks = {.weights = weights.name()};
  if (!sum.domain[0].extent.node().reads_memory) {
    return ForManyRows(std::move(chunks), weight, values, along, writer);
  }
  const int64_t bytes = kBytes[writer.Pick("chunk", kBytes.size())];
  int64_t position_bytes = ByteSize(values.type());
  for (const Expr axis : sum.axes) {
    if (!Uses(weight, axis) && Uses(values, axis)) {
      position_bytes *= Bound(axis.arg(0));
    }
  }
  const int64_t length = std::clamp<int64_t>(
      static_cast<int64_t>(std::bit_floor(
          static_cast<uint64_t>(bytes / std::max<int64_t>(position_bytes, 1)))),
      kShortestChunk, kLongestChunk);
  std::vector<int64_t>& sizes = chunks.sizes;
  int64_t rows = 1;
  for (const Expr index : weight.args()) {
    if (index == along) {
      chunks.axis = static_cast<int>(sizes.size());
      sizes.push_back(length);
    } else if (index.Is(Op::kVar)) {
      // Rows with different bounds cannot share a loop.
      rows *= sizes.emplace_back(
          Uses(sum.domain[0].extent, index) ? 1 : Sharers(values, index));
    } else if (index == Index(0)) {
      sizes.push_back(1);
    } else {
      return std::nullopt;
    }
  }
  const bool suits =
      rows >= 1 && rows <= kMostRows && Bound(along.arg(0)) > length;
  return suits ? std::optional(chunks) : std::nullopt;
}

class ChunkWriter {
 public:
  ChunkWriter(const Chunks& chunks, const Machine& machine,
              ScheduleWriter& writer)
      : chunks_(chunks),
        machine_(machine),
        writer_(writer),
        graph_(StageGraph::Of(writer.plan())) {}

  std::set<std::string> Write() && {
    const int weights = graph_.Find(chunks_.weights);
    const int peaks = graph_.Find(chunks_.peaks);
    if (std::max(weights, peaks) == graph_.size()) return {};
    // The partial results stay for the stages that combine them.
    for (const int sum : graph_.readers[weights]) {
      tiles_[sum] = PartialTile(graph_.stages[sum], graph_.stages[weights]);
    }
    tiles_[peaks] = PeaksTile(graph_.stages[peaks], graph_.stages[weights]);
    const std::map<int, Footprint> partials = tiles_;
    for (int i = graph_.size(); i-- > 0;) {
      if (!tiles_.contains(i)) Attach(i);
    }

    std::set<std::string> names;
    std::string around;
    for (const int sum : graph_.readers[weights] | std::views::reverse) {
      if (!chunks_.many_rows) break;
      const Structure& total = graph_.stages[graph_.readers[sum].front()];
      WriteTotal(total, tiles_.at(sum), around);
      names.insert(total.name);
    }
    for (const auto& [i, tile] : std::views::reverse(tiles_)) {
      const Structure& s = graph_.stages[i];
      Names loops = writer_.LoopsOf(s.name);
      const std::string own = partials.contains(i) && !chunks_.many_rows
                                  ? CutPiles(s, tile, loops, around.empty())
                                  : "";
      if (around.empty()) around = own;
      const Stream* stream = chunks_.many_rows ? nullptr : StreamOf(s, tile);
      if (stream == nullptr || !WriteDots(s, tile, *stream, loops)) {
        WriteStage(s, tile, stream, loops, around);
      }
      if (own.empty()) {
        writer_.Add("compute_at", {s.name, around});
      } else if (own != around) {
        writer_.Add("compute_with", {own, around});
      }
      names.insert(s.name);
    }
    // Lowering drops the whole maximum, unless a step names it.
    for (const int i : graph_.readers[peaks]) {
      if (graph_.readers[i].empty() && !graph_.is_output[i]) {
        names.insert(graph_.stages[i].name);
      }
    }
    return names;
  }

 private:
  // Tiles count along the axes of the weights.
  Reach Along(const Structure& weights, int axis) const {
    const int64_t size = chunks_.sizes[axis];
    return size >= weights.extents[axis] ? Reach::Whole(weights.extents[axis])
                                         : Reach{axis, size, 0, size - 1};
  }

  static const Stream& ReadOf(const Structure& s, const std::string& tensor) {
    return *std::ranges::find(s.reads, tensor,
                              [](const Stream& r) { return r.tensor.name; });
  }

  Footprint PartialTile(const Structure& sum, const Structure& weights) const {
    Footprint tile = WholeFootprint(sum);
    const std::vector<Expr>& indices = ReadOf(sum, weights.name).indices;
    for (int a = 0; a < weights.axes; ++a) {
      const auto var = std::ranges::find(sum.vars, indices[a]);
      if (Uses(indices[a], sum.vars[0])) {
        tile[0] = {a, 1, 0, 0};
      } else if (var != sum.vars.end()) {
        tile[var - sum.vars.begin()] = Along(weights, a);
      }
    }
    return tile;
  }

  Footprint PeaksTile(const Structure& peaks, const Structure& weights) const {
    Footprint tile = WholeFootprint(peaks);
    const std::vector<Expr>& indices = ReadOf(weights, peaks.name).indices;
    tile[0] = {chunks_.axis, 1, 0, 0};
    for (int a = 0; a < weights.axes; ++a) {
      const auto index = std::ranges::find(indices, weights.vars[a]);
      if (index != indices.end())
        tile[index - indices.begin()] = Along(weights, a);
    }
    return tile;
  }

  // Takes in a stage of which each chunk needs its own part, and nothing else
  // needs any.
  void Attach(int i) {
    const Structure& s = graph_.stages[i];
    if (graph_.is_output[i] || graph_.keeps_its_loops[i] || s.ordered >= 0 ||
        s.kind == StageKind::kScatter) {
      return;
    }
    std::optional<Footprint> needed;
    for (const int reader : graph_.readers[i]) {
      if (!tiles_.contains(reader)) return;
      for (const Stream& read : graph_.stages[reader].reads) {
        if (writer_.plan().Producer(read.tensor.name) !=
            writer_.plan().Producer(s.name)) {
          continue;
        }
        const Footprint part =
            FootprintOf(graph_.stages[reader], read, tiles_.at(reader));
        needed = Union(needed.value_or(part), part, read.tensor.shape);
      }
    }
    if (!needed ||
        std::ranges::count(*needed, chunks_.axis, &Reach::source) == 0) {
      return;
    }
    tiles_[i] = WholeFootprint(s);
    std::ranges::copy(*needed, tiles_[i].begin());
  }

  // The variable of `s` that runs through one chunk.
  int PositionIn(const Structure& s, const Footprint& tile) const {
    const auto it = std::ranges::find(tile, chunks_.axis, &Reach::source);
    return it->length() > 1 ? static_cast<int>(it - tile.begin())
                            : s.size() - 1;
  }

  // What a sum of products takes from memory, a row for each position.
  const Stream* StreamOf(const Structure& s, const Footprint& tile) const {
    const int position = PositionIn(s, tile);
    const auto it = std::ranges::find_if(s.reads, [&](const Stream& read) {
      return read.in_fold && !read.local && read.strides[position] > 1 &&
             read.strides[position] != kUneven;
    });
    return it == s.reads.end() || s.size() != s.axes + 1 ? nullptr : &*it;
  }

  static int64_t RowsAhead(const Stream& stream, int position) {
    return CeilDiv(kAheadBytes, stream.strides[position] * stream.bytes());
  }

  // Few queries do not repay a transposed copy of the keys, so each key is read
  // where it lies, for all of them at once. Returns whether that applies.
  bool WriteDots(const Structure& s, const Footprint& tile, const Stream& keys,
                 Names loops) {
    constexpr int64_t kMostQueries = 8;
    const int position = PositionIn(s, tile);
    const int depth = s.axes;
    const int lanes = machine_.vector_bytes / s.widest_bytes;
    int query = -1;
    for (int a = 0; a < s.axes; ++a) {
      if (a != position && tile[a].length() > 1) query = a;
    }
    const int64_t queries = query < 0 ? 1 : tile[query].length();
    if (position == depth || keys.strides[depth] != 1 ||
        s.extents[depth] < 2 * lanes ||
        !writer_.Decide("keys in place for " + s.name,
                        queries <= kMostQueries)) {
      return false;
    }
    const int64_t sums = machine_.vector_registers / 2;
    const int64_t height = CeilDiv(queries, CeilDiv(queries, sums / 2));
    const int64_t width =
        std::min<int64_t>(std::bit_floor<uint64_t>(sums / height), 4);
    const auto cut = [&](int var, int64_t size) {
      auto [outer, inner] = writer_.Split(loops[var], tile[var].length(), size);
      loops[var] = std::move(outer);
      return inner;
    };
    const Names unrolled = {query < 0 ? "" : cut(query, height),
                            cut(position, width)};
    const std::string vector = cut(depth, lanes);
    // Every query meets a key while that is in the first cache.
    const std::string keys_loop = loops[position];
    std::rotate(loops.begin(), loops.begin() + position,
                loops.begin() + position + 1);
    loops.insert(loops.end(), {unrolled[0], unrolled[1], vector});
    writer_.Reorder(loops);
    writer_.Unroll(unrolled);
    writer_.Add("vectorize", {vector});
    writer_.Add("prefetch", {keys_loop, keys.tensor.name,
                             CeilDiv(RowsAhead(keys, position), width)});
    return true;
  }

  // By the usual rules. A sum over the positions takes `values` in blocks, so
  // that its passes over each row do not leave memory idle.
  void WriteStage(const Structure& s, Footprint tile, const Stream* values,
                  Names loops, const std::string& around) {
    constexpr size_t kMostChoices = 4;
    std::string blocks;
    if (values != nullptr && PositionIn(s, tile) == s.axes) {
      const int64_t block = RoundUp(RowsAhead(*values, s.axes), 16);
      auto [outer, inner] =
          writer_.Split(loops.back(), s.extents.back(), block);
      blocks = std::move(outer);
      loops.back() = std::move(inner);
      tile.back() = Reach::Whole(std::min(block, s.extents.back()));
      Names order = loops;
      order.insert(order.begin(), blocks);
      writer_.Reorder(order);
    }
    const LoopRequest request = {s, tile, machine_};
    const std::vector<LoopChoice> choices = SortedChoices(request);
    const size_t choice = writer_.Pick("loops of " + s.name,
                                       std::min(choices.size(), kMostChoices));
    WriteLoops(request, choices[choice], loops, around, writer_);
    if (values != nullptr)
      writer_.Add("prefetch", {blocks, values->tensor.name, 1});
  }

  // Has `total` take the chunks of `partial` in turn, for a tile of rows. The
  // first total sets `around` to that loop, and later ones share it.
  void WriteTotal(const Structure& total, const Footprint& partial,
                  std::string& around) {
    Names loops = writer_.LoopsOf(total.name);
    const std::string chunks = std::exchange(loops.back(), "");
    const Names outer =
        SplitIntoTiles(writer_, total, std::span(partial).subspan(1),
                       chunks_.sizes.size(), loops);
    const int last = total.axes - 1;
    auto [vectors, lanes] =
        writer_.Split(loops[last], partial[last + 1].length(),
                      2 * machine_.vector_bytes / total.widest_bytes);
    loops[last] = std::move(vectors);
    writer_.Reorder(Join({outer, {chunks}, loops, {lanes}}));
    const std::string fused = writer_.Fuse(outer);
    writer_.Add("vectorize", {lanes});
    if (around.empty()) {
      writer_.Add("parallel", {fused});
      around = chunks;
    } else {
      writer_.Add("compute_with", {chunks, around});
    }
  }

  // Gives a stage of partial results a loop over piles of chunks, whose turns
  // do not depend on the length, and returns the loop over the chunks of one.
  std::string CutPiles(const Structure& s, const Footprint& tile, Names& loops,
                       bool leads) {
    Names outer(chunks_.sizes.size());
    int64_t count = 1;
    for (int i = 1; i < s.axes; ++i) {
      if (tile[i].source < 0) continue;
      auto [tiles, within] =
          writer_.Split(loops[i], s.extents[i], tile[i].step);
      outer[tile[i].source] = std::move(tiles);
      loops[i] = std::move(within);
      count *= CeilDiv(s.extents[i], tile[i].step);
    }
    const int64_t piles = std::min(CeilDiv(kPiles, count), s.extents[0]);
    // Even a pile of one chunk gets a loop.
    const auto [chunks, pile] =
        writer_.Split(std::exchange(loops[0], ""), s.extents[0] + 1, piles);
    outer.push_back(pile);
    writer_.Reorder(Join({outer, {chunks}, loops}));
    const std::string fused = writer_.Fuse(outer);
    if (leads) writer_.Add("parallel", {fused});
    return chunks;
  }

  const Chunks& chunks_;
  const Machine& machine_;
  ScheduleWriter& writer_;
  StageGraph graph_;
  std::map<int, Footprint> tiles_;  // of the stages that work chunk by chunk
};

}  // namespace

std::optional<Chunks> CutIntoChunks(ScheduleWriter& writer) {
  const Plan& plan = writer.plan();
  for (const PlannedStage& weights : plan.stages) {
    const std::vector<const PlannedStage*> readers = plan.Readers(weights);
    if (std::ranges::any_of(readers, [](const PlannedStage* reader) {
          return reader->stage.kind != StageKind::kReduce;
        })) {
      continue;
    }
    for (const PlannedStage* sum : readers) {
      std::optional<Chunks> chunks =
          ChunksFor(weights.stage, sum->stage, writer);
      if (!chunks || !weights.stage.rule.empty() || !sum->stage.rule.empty()) {
        continue;
      }
      for (const PlannedStage* total : readers)
        chunks->totals.insert(total->name());
      chunks->peaks = writer.Fresh("peaks");
      if (writer.Add("online", {chunks->weights, chunks->sizes[chunks->axis]},
                     {chunks->peaks})) {
        return chunks;
      }
    }
  }
  return std::nullopt;
}

std::set<std::string> WriteChunks(const Chunks& chunks, const Machine& machine,
                                  ScheduleWriter& writer) {
  return ChunkWriter(chunks, machine, writer).Write();
}

}  // namespace kiln::cpu
