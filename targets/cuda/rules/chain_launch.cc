#include "targets/cuda/rules/chain_launch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/schedule/apply.h"
#include "ir/schedule/carry.h"
#include "ir/visit.h"
#include "targets/cuda/rules/box_operands.h"
#include "targets/cuda/rules/contraction.h"
#include "targets/cuda/rules/operands.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

using Kind = Part::Kind;
using Parts = ScheduleWriter::Parts;

// An extent for ScheduleWriter::Split that no factor covers.
constexpr int64_t kAnyExtent = std::numeric_limits<int64_t>::max();
constexpr int64_t kMatrixDepth = 16;
constexpr int64_t kUnrolledDepth = 4;
// Steps of the depth are unrolled whole, so their number bounds the code.
constexpr int64_t kDeepest = 512;
constexpr int64_t kPipelineDepth = 2;
constexpr int64_t kDeepestRing = 4;
constexpr double kTurnSlots = 30;
// How much faster wgmma is than mma.sync.
constexpr double kWarpgroupGain = 2;
// Those that a loader leaves for values, with addresses set aside.
constexpr int64_t kWarpgroupRegisters = 180;

// Where an operand's slice is filled.
enum class Level : uint8_t { kBlock, kTile, kChunk };

struct Slice {
  std::string reader;
  OperandSlice slice;
  Level level = Level::kBlock;
};

// What is known of a chain before its shape is chosen.
struct Facts {
  Chain chain;
  std::vector<bool> matrix = {};  // for each link: it can use mma
  // For each link: an FMA reads whole rows of it, so it stays in shared memory.
  std::vector<bool> shared = {};
  double chunks = 0;  // that an average tile goes through; 0 if rows are whole
};

struct Shape {
  int warps = 1;
  int64_t height = 2;  // a thread's rows
  int64_t tiles = 1;   // that a block takes one after another
  std::vector<Slice> slices = {};
  // TMA fills the slices, for wgmma, in rings of these depths.
  bool warpgroups = false;
  int64_t tile_ring = 1;
  int64_t chunk_ring = 1;

  int64_t rows() const { return 8 * height * warps; }
};

// A thread's columns.
int64_t WidthOf(const Link& link) {
  const int column = link.Find(Kind::kColumn);
  return column < 0 ? 1 : 2 * CeilDiv(link.parts[column].length, 8);
}

class Writer {
 public:
  Writer(ScheduleWriter& writer, const Facts& facts, const Shape& shape)
      : writer_(writer), facts_(facts), shape_(shape) {}

  void Write() {
    const std::vector<Link>& links = facts_.chain.links;
    for (size_t i = 0; i < links.size(); ++i) {
      const Link& link = links[i];
      Loops loops = i == 0 ? CutIntoTiles() : writer_.LoopsOf(link.stage.name);
      const Loops axes = Spread(link, loops, facts_.matrix[i]);
      if (i == 0) continue;
      if (!facts_.shared[i]) {
        // Ragged tiles then leave each thread elements of its own.
        std::vector<Operand> operands = {link.stage.name};
        operands.insert(operands.end(), axes.begin(), axes.end());
        writer_.Add("layout", std::move(operands));
      }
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
        std::ranges::count(shape_.slices, turns, &Slice::level) > 0) {
      writer_.Add("pipeline", {LoopAt(turns), kPipelineDepth});
    }
  }

 private:
  void WriteRings() {
    for (const auto& [reader, slice, level] : shape_.slices) {
      const std::string copy = writer_.Fresh("slice");
      writer_.Add("cache", {reader, slice.tensor}, {copy});
      WriteBox(writer_, copy, LoopAt(level));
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

  Parts Cut(const std::string& loop, int64_t factor) {
    return loop.empty() ? Parts() : writer_.Split(loop, kAnyExtent, factor);
  }

  // The slices, with a stage of its own for each of two parts of one tensor, as
  // queries and keys often are.
  std::vector<Slice> SeparateOperands() {
    std::vector<Slice> slices = shape_.slices;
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
      const Parts run = Cut(loops[axis], runs[axis]);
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
    const Parts row = Cut(rows, shape_.rows());
    rows = row.inner;
    tiles.push_back(row.outer);
    Loops all = tiles;
    all.insert(all.end(), loops.begin(), loops.end());
    writer_.Reorder(std::move(all));
    // Blocks with a loader persist, so even one turn can be pipelined.
    const Parts turns = shape_.warpgroups
                            ? cuda::Cut(writer_, writer_.Fuse(tiles), 1)
                            : Cut(writer_.Fuse(tiles), shape_.tiles);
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
    const Parts line = Cut(loop_of(Kind::kRow), 8);
    const Parts row = Cut(line.outer, shape_.height);
    const Parts pair = Cut(loop_of(Kind::kColumn), 2);
    const Parts quad = Cut(pair.outer, 4);
    const int64_t depth = link.parts.back().length;
    const Parts step = matrix && depth % kMatrixDepth == 0
                           ? Parts{"", loop_of(Kind::kDepth)}
                           : Cut(loop_of(Kind::kDepth),
                                 matrix ? kMatrixDepth : kUnrolledDepth);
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
    writer_.Add("unroll", {row.inner});
    writer_.Add("unroll", {quad.outer});
    const bool stores_pairs = &link == facts_.chain.links.data() &&
                              link.stage.kind == StageKind::kMap &&
                              !shape_.warpgroups;
    writer_.Add(stores_pairs ? "vectorize" : "unroll", {pair.inner});
    writer_.Add("unroll", {matrix ? step.outer : step.inner});
    if (matrix)
      writer_.Add("tensorize",
                  {step.inner, shape_.warpgroups ? "wgmma" : "mma"});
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
  const Facts& facts_;
  const Shape& shape_;
  std::string block_;
  std::string tile_;
  std::string chunk_;
};

class Estimator {
 public:
  Estimator(const Plan& plan, const StageGraph& graph, const Facts& facts,
            const Machine& machine)
      : plan_(plan),
        graph_(graph),
        facts_(facts),
        links_(facts.chain.links),
        machine_(machine) {}

  std::vector<Slice> SlicesFor(const Shape& shape) const {
    std::vector<Slice> slices;
    for (size_t i = links_.size(); i-- > 0;) {
      const Link& link = links_[i];
      if (!link.IsProduct()) continue;
      Site site = {machine_, link.stage, TileOf(link, shape), shape.warps};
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
  bool UseWarpgroups(Shape& shape) const {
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
    return RegistersOf(shape) <= kWarpgroupRegisters &&
           ((shape.warps == kWarpgroupWarps && fill(2)) || fill(1));
  }

  // Of one block.
  Work WorkOf(const Shape& shape) const {
    const auto times = [&](Level level) {
      return level == Level::kBlock
                 ? 1
                 : static_cast<double>(shape.tiles) *
                       (level == Level::kChunk ? facts_.chunks : 1);
    };
    const Level turns = facts_.chunks > 0 ? Level::kChunk : Level::kTile;
    Work work = {.registers = RegistersOf(shape)};
    Pipes pipes = {.plain = kTurnSlots * times(turns)};
    for (size_t i = 0; i < links_.size(); ++i) {
      const Link& link = links_[i];
      const bool repeats = link.IsPerChunk() || link.IsTotal();
      const double count = times(repeats ? Level::kChunk : Level::kTile);
      AddLink(i, shape, count, pipes, work);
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
          (level == turns && times(level) > 1 && !shape.warpgroups
               ? kPipelineDepth
               : ring);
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

 private:
  // Slots of the units that work side by side.
  struct Pipes {
    double matrix = 0;
    double memory = 0;
    double plain = 0;
  };

  static Lengths TileOf(const Link& link, const Shape& shape) {
    Lengths tile;
    for (const Part& part : link.parts) {
      tile.push_back(
          part.kind == Kind::kRow
              ? std::min(shape.rows(), link.stage.extents[tile.size()])
              : part.length);
    }
    return tile;
  }

  static bool IsOfColumns(const Link& link, const Stream& read) {
    return read.Uses(link.Find(Kind::kColumn));
  }

  // An operand's slice as a box, if wgmma can use it. It reads that of the
  // columns in place, so there each of two axes must follow one variable.
  std::optional<TensorBox> BoxOf(const Link& link, const Stream& read,
                                 const Shape& shape) const {
    const Lengths tile = TileOf(link, shape);
    const int depth = link.Find(Kind::kDepth);
    const int column = link.Find(Kind::kColumn);
    std::optional<TensorBox> box =
        BoxOfPatch(plan_, link.stage, read.tensor.At(read.indices), tile,
                   /*is_pad=*/false);
    if (!box || tile[depth] % kMatrixDepth != 0 || tile[column] > 256 ||
        std::ranges::count(link.stage.reads, read.tensor.name,
                           [](const Stream& s) { return s.tensor.name; }) > 1) {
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
                   EndsInZeros(plan_, link.stage, *box, tile, depth)
               ? box
               : std::nullopt;
  }

  static Level LevelOf(const Link& link, const Stream& read) {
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

  void AddLink(size_t i, const Shape& shape, double count, Pipes& pipes,
               Work& work) const {
    const Link& link = links_[i];
    const Structure& stage = link.stage;
    const auto height = static_cast<double>(shape.height);
    const auto width = static_cast<double>(WidthOf(link));
    const bool folds_row = link.Find(Kind::kColumn) >= stage.axes;
    pipes.plain += count * height * (folds_row ? 1 : width) * stage.result_ops;
    if (link.IsProduct()) {
      const bool chained =
          std::ranges::any_of(stage.reads, [&](const Stream& s) {
            return s.in_fold && facts_.chain.Producer(s.tensor.name);
          });
      const auto depth = static_cast<double>(link.parts.back().length);
      if (facts_.matrix[i]) {
        const double steps = count * std::ceil(depth / kMatrixDepth);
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

    const Lengths tile = TileOf(link, shape);
    const auto touch = [&](const Stream& stream) {
      const int row = link.Find(Kind::kRow);
      const int column = link.Find(Kind::kColumn);
      const auto uses = [&](int var) {
        return var >= 0 && std::ranges::any_of(stream.indices, [&](Expr index) {
                 return Uses(index, stage.vars[var]);
               });
      };
      const double accesses =
          (uses(row) ? height : 1) * (uses(column) ? width / 2 : 1);
      pipes.memory += count * accesses * kPassSlots * (uses(row) ? 4 : 1);
      work.traffic += count * stream.bytes() *
                      static_cast<double>((uses(row) ? tile[row] : 1) *
                                          (uses(column) ? tile[column] : 1));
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

  // The most that are live while one link is computed.
  int64_t RegistersOf(const Shape& shape) const {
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
      return shape.height * (has_columns ? WidthOf(link) : 1) * bytes / 4;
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
                                 : kUnrolledDepth * (shape.height + 4);
      }
      most = std::max(most, live);
    }
    return most + (facts_.chunks > 0 ? RegistersOfTurns(shape) : 0);
  }

  // What ptxas keeps from one chunk to the next, or loads early in one.
  int64_t RegistersOfTurns(const Shape& shape) const {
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
        loads += WidthOf(link) *
                 (read.Uses(link.Find(Kind::kRow)) ? shape.height : 1);
      }
    }
    return addresses + loads + (ragged ? kEdgeRegisters : 0);
  }

  const Plan& plan_;
  const StageGraph& graph_;
  const Facts& facts_;
  const std::vector<Link>& links_;
  const Machine& machine_;
};

// nullopt if the chain is too deep to unroll.
std::optional<Facts> FactsOf(const Plan& plan, const Chain& chain) {
  Facts facts = {chain};
  facts.shared.resize(chain.links.size());
  for (const Link& link : chain.links) {
    const Stage& stage = plan.Producer(link.stage.name)->stage;
    const int64_t depth = link.parts.back().length;
    if (link.IsProduct() && depth > kDeepest) return std::nullopt;
    const bool matrix = link.IsProduct() && IsMatrixProduct(stage) &&
                        IsFloat(stage.values[0].type()) &&
                        depth >= kMatrixDepth;
    facts.matrix.push_back(matrix);
    for (const Stream& read : link.stage.reads) {
      const Link* operand = chain.Producer(read.tensor.name);
      if (operand != nullptr && read.in_fold && link.IsProduct() && !matrix) {
        facts.shared[operand - chain.links.data()] = true;
      }
    }
    if (!link.IsTotal()) continue;
    const bool triangular =
        Uses(stage.domain[0].extent, link.stage.vars[link.Find(Kind::kRow)]);
    const auto chunks = static_cast<double>(link.stage.extents.back());
    facts.chunks = triangular ? (chunks + 1) / 2 : chunks;
  }
  return facts;
}

}  // namespace

std::vector<LaunchOption> ChainLaunches(const Plan& plan,
                                        const StageGraph& graph,
                                        const Chain& chain,
                                        const Machine& machine) {
  std::optional<Facts> found = FactsOf(plan, chain);
  if (!found) return {};
  const auto facts = std::make_shared<const Facts>(*std::move(found));
  const Estimator estimator(plan, graph, *facts, machine);
  std::vector<int> stages;
  for (const Link& link : chain.links)
    stages.insert(stages.begin(), link.index);
  const double bytes = DeviceBytes(graph, stages);

  const Link& last = chain.links[0];
  const int64_t rows = last.stage.extents[last.Find(Kind::kRow)];
  std::vector<LaunchOption> options;
  const auto propose = [&](const Shape& shape, int64_t blocks, double start) {
    const double cycles = start + GridCycles(machine, estimator.WorkOf(shape),
                                             shape.warps, blocks);
    if (cycles == kImpossible) return;
    options.push_back({stages, LaunchCycles(machine, cycles, bytes),
                       [facts, shape](ScheduleWriter& writer) {
                         Writer(writer, *facts, shape).Write();
                       }});
  };
  for (const int64_t height : {2, 4, 8}) {
    const int64_t needed = CeilDiv(rows, 8 * height);
    if (height > CeilDiv(rows, 8)) break;
    for (const int64_t warps : {1, 2, 4, 8}) {
      if (warps >= 2 * needed) break;
      Shape shape = {static_cast<int>(std::min(warps, needed)), height};
      shape.slices = estimator.SlicesFor(shape);
      const int64_t tiles = last.Batches() * CeilDiv(rows, shape.rows());
      for (const int64_t turns : {1, 2, 4, 8}) {
        if (turns > 1 && (facts->chunks > 0 || turns > tiles)) break;
        shape.tiles = turns;
        propose(shape, CeilDiv(tiles, turns), 0);
      }
      shape.tiles = 1;
      if (machine.capability == kWarpgroupCapability &&
          shape.warps % kWarpgroupWarps == 0 &&
          estimator.UseWarpgroups(shape)) {
        propose(shape, tiles, 2 * kGlobalLatency);
      }
    }
  }
  return options;
}

}  // namespace kiln::cuda
