#include "targets/cuda/rules/warpgroups.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "ir/index.h"
#include "ir/lower/tensor_box.h"
#include "ir/schedule/apply.h"
#include "ir/visit.h"
#include "targets/cuda/passes/specialize.h"
#include "targets/cuda/rules/contraction.h"
#include "targets/cuda/rules/cost.h"
#include "targets/cuda/rules/matrix_form.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

using Parts = ScheduleWriter::Parts;
using Vars = std::vector<int>;

constexpr int64_t kWarpRows = 16;
constexpr int64_t kMostSums = 128;
constexpr int64_t kDeepestRing = 8;
constexpr int64_t kRowBytes = 128;
constexpr int64_t kBarrierBytes = 512;

// For one processor in one cycle.
constexpr double kHalfFmas = 2048;
constexpr double kSharedBytes = 128;
// From the L2 cache: while all processors load, and at most.
constexpr double kBusyCacheBytes = 48;
constexpr double kIdleCacheBytes = 64;
constexpr double kLoadLatency = 900;
constexpr double kTurnCycles = 40;

// One side of the product, as `factors` makes it.
struct Factor {
  Expr value;  // in terms of the stage's variables
  Vars vars;   // that it uses
  Vars order;  // the same, as shared memory holds them
  Tensor source;
  // A constant, of which a copy in that order is made at build time.
  bool is_packed = false;
};

struct Tiling {
  MatrixForm form;
  Lengths tile;
  int64_t warps = 0;
  std::array<Factor, 2> factors = {};
  std::vector<std::string> pads = {};  // stages that the factors take over
  int64_t depth = 0;                   // of the pipeline
};

Loops Pick(const Vars& vars, const Loops& loops) {
  Loops chosen;
  for (const int var : vars) chosen.push_back(loops[var]);
  return chosen;
}

Loops Join(const std::vector<Loops>& groups) {
  Loops all;
  for (const Loops& group : groups) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

// The loops of `map`, a factor of `reader`, in the order of the variables.
Loops InOrder(const ScheduleWriter& writer, const Structure& reader,
              const std::string& map, const Vars& order) {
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

void LayOut(ScheduleWriter& writer, const std::string& stage,
            const Loops& loops) {
  std::vector<Operand> operands = {stage};
  operands.insert(operands.end(), loops.begin(), loops.end());
  writer.Add("layout", std::move(operands));
}

void WriteFactor(ScheduleWriter& writer, const Factor& factor, std::string name,
                 const Structure& reader, const std::string& turn) {
  if (factor.is_packed) {
    // The split rounds rows up to whole 16 bytes.
    Loops loops = InOrder(writer, reader, name, factor.order);
    const Parts last = Cut(writer, loops.back(), kVectorBytes);
    loops.back() = last.outer;
    loops.push_back(last.inner);
    LayOut(writer, name, loops);
    const std::string packed = std::exchange(name, writer.Fresh("slice"));
    writer.Add("cache", {reader.name, packed}, {name});
  }
  writer.Add("compute_at", {name, turn});
  writer.Add("store_in", {name, "shared"});
  const Loops loops = InOrder(writer, reader, name, factor.order);
  if (loops != writer.LoopsOf(name)) LayOut(writer, name, loops);
  writer.Add("tensorize", {writer.LoopsOf(name)[0], "tma"});
}

void WriteTiling(ScheduleWriter& writer, const Structure& stage,
                 const Tiling& tiling) {
  const MatrixForm& form = tiling.form;
  const Loops names = {writer.Fresh("left"), writer.Fresh("right")};
  writer.Add("factors", {stage.name}, names);
  for (const std::string& pad : tiling.pads) writer.Add("inline", {pad});

  Loops outer = writer.LoopsOf(stage.name);
  Loops inner(outer.size());
  for (int var = 0; var < stage.size(); ++var) {
    if (tiling.tile[var] == 1) continue;
    const Parts parts = Cut(writer, outer[var], tiling.tile[var]);
    outer[var] = parts.outer;
    inner[var] = parts.inner;
  }
  const Loops tiles(outer.begin(), outer.begin() + stage.axes);
  const Loops turns = Join({Pick(form.taps, outer), {outer[form.depth]}});
  const std::string& step = inner[form.depth];
  writer.Reorder(Join({tiles,
                       Pick(form.rows, inner),
                       Pick(form.columns, inner),
                       turns,
                       {step}}));
  const std::string blocks = writer.Fuse(tiles);
  const std::string turn = writer.Fuse(turns);

  // Each thread takes the sums that wgmma gives it.
  const Parts line = Cut(writer, writer.Fuse(Pick(form.rows, inner)), 8);
  const Parts half = Cut(writer, line.outer, 2);
  const Parts slab = Cut(writer, half.outer, tiling.warps);
  const Parts pair = Cut(writer, writer.Fuse(Pick(form.columns, inner)), 2);
  const Parts quad = Cut(writer, pair.outer, 4);
  const Loops unrolled = {slab.outer, half.inner, quad.outer, pair.inner};
  writer.Reorder(
      Join({{slab.inner, line.inner, quad.inner, turn, step}, unrolled}));
  writer.Add("bind", {writer.Fuse({line.inner, quad.inner}), "thread.x"});
  writer.Add("bind", {slab.inner, "thread.y"});
  writer.Add("bind", {blocks, "block.x"});
  for (const std::string& loop : unrolled) writer.Add("unroll", {loop});
  for (int i = 0; i < 2; ++i) {
    WriteFactor(writer, tiling.factors[i], names[i], stage, turn);
  }
  writer.Add("tensorize", {step, "wgmma"});
  writer.Add("pipeline", {turn, tiling.depth});
}

// Finds lengths for `vars` that cover `extents` with the fewest tiles, each of
// `least` to `most` points. Among equals it takes powers of two, from which TMA
// can also store, and then long rows.
class Shaper {
 public:
  Shaper(const Vars& vars, const Lengths& extents, int64_t least, int64_t most)
      : vars_(vars), extents_(extents), least_(least), most_(most) {}

  // False if there are none.
  bool Shape(Lengths& tile) {
    Try(tile, vars_.size(), 1);
    if (best_score_) tile = best_;
    return best_score_.has_value();
  }

 private:
  void Try(Lengths& tile, size_t left, int64_t points) {
    const int var = vars_[left - 1];
    const int64_t longest = std::min(extents_[var], most_ / points);
    for (tile[var] = longest; tile[var] >= (left == 1 ? longest : 1);
         --tile[var]) {
      if (left > 1) {
        Try(tile, left - 1, points * tile[var]);
      } else if (points * longest >= least_) {
        Consider(tile);
      }
    }
  }

  void Consider(const Lengths& tile) {
    int64_t tiles = 1;
    for (const int var : vars_) tiles *= CeilDiv(extents_[var], tile[var]);
    const std::pair score(
        tiles,
        !std::has_single_bit(static_cast<uint64_t>(VolumeOf(vars_, tile))));
    if (best_score_ && *best_score_ <= score) return;
    best_score_ = score;
    best_ = tile;
  }

  const Vars& vars_;
  const Lengths& extents_;
  const int64_t least_;
  const int64_t most_;
  std::optional<std::pair<int64_t, bool>> best_score_;
  Lengths best_;
};

class Tiler {
 public:
  Tiler(const Plan& plan, const StageGraph& graph,
        const std::vector<bool>& open, int sink, const Machine& machine)
      : plan_(plan),
        graph_(graph),
        stage_(graph.stages[sink]),
        machine_(machine),
        stages_({sink}) {
    const Stage& product = plan.Producer(stage_.name)->stage;
    for (int i = 0; i < 2; ++i) {
      const Expr read = product.values[0].arg(i).arg(0);
      Factor& factor = factors_[i];
      for (int var = 0; var < stage_.size(); ++var) {
        if (Uses(read, stage_.vars[var])) factor.vars.push_back(var);
      }
      factor.value = SeeThroughPad(read, open, sink);
      factor.source = *plan.FindTensor(CopiedRead(factor.value).name());
      size_ = ByteSize(read.type());
    }
    std::ranges::sort(stages_);
  }

  void Propose(const MatrixForm& form, std::vector<LaunchOption>& options) {
    const double bytes = DeviceBytes(graph_, stages_);
    for (const auto& [warps, slabs] :
         {std::pair(8, 1), {8, 2}, {4, 2}, {4, 1}}) {
      const int64_t rows = kWarpRows * warps * slabs;
      Tiling tiling{form, Lengths(stage_.size(), 1), warps, factors_, pads_};
      if (!Shaper(form.rows, stage_.extents, rows - kWarpRows + 1, rows)
               .Shape(tiling.tile)) {
        continue;
      }
      Lengths last;
      for (const int64_t columns : {256, 192, 128, 96, 64, 32, 16}) {
        if (!Shaper(form.columns, stage_.extents, 7, columns)
                 .Shape(tiling.tile) ||
            std::exchange(last, tiling.tile) == tiling.tile ||
            slabs * Width(tiling) / 2 > kMostSums) {
          continue;
        }
        if (const std::optional<double> cycles = Complete(tiling)) {
          options.push_back({stages_, LaunchCycles(machine_, *cycles, bytes),
                             [&stage = stage_, tiling](ScheduleWriter& writer) {
                               WriteTiling(writer, stage, tiling);
                             }});
        }
        tiling.tile[form.depth] = 1;
      }
    }
  }

 private:
  // The value of `read`, from further back if only a pad lies between.
  Expr SeeThroughPad(Expr read, const std::vector<bool>& open, int sink) {
    const auto found =
        std::ranges::find(graph_.stages, read.name(), &Structure::name);
    const auto i = static_cast<int>(found - graph_.stages.begin());
    if (found == graph_.stages.end() || found->kind != StageKind::kMap ||
        found->stores.size() != 1 || !open[i] || graph_.is_output[i] ||
        graph_.keeps_its_loops[i] || graph_.readers[i] != Vars{sink}) {
      return read;
    }
    const Expr value =
        ValuesAt(plan_.Producer(read.name())->stage, read.args())[0];
    if (!CopiedRead(value)) return read;
    if (std::ranges::count(stages_, i) == 0) {
      stages_.push_back(i);
      pads_.push_back(read.name());
    }
    return value;
  }

  static int64_t Width(const Tiling& tiling) {
    return RoundUp(VolumeOf(tiling.form.columns, tiling.tile), 8);
  }

  // The bytes of the box that holds the factor's tile, in its order, if TMA can
  // load it and it has zeros past the end of the depth.
  std::optional<int64_t> BoxBytes(const Factor& factor,
                                  const Tiling& tiling) const {
    Lengths lengths;
    for (const int var : factor.order) {
      lengths.push_back(std::min(tiling.tile[var], stage_.extents[var]));
    }
    lengths = PaddedLengths(lengths, factor.source.type);
    if (factor.is_packed) return Volume(lengths) * size_;
    std::vector<TileAxis> tile;
    for (const int var : factor.order) {
      const Expr axis = stage_.vars[var];
      const Expr number =
          Var(axis.name() + ".tile", CeilDiv(axis.arg(0), tiling.tile[var]));
      tile.push_back({axis, number * tiling.tile[var], lengths[tile.size()]});
    }
    // `factors` guards a read that may stray.
    const Expr read = CopiedRead(factor.value);
    Expr value = factor.value;
    for (int i = 0; i < factor.source.rank(); ++i) {
      value = Select(Lt(read.arg(i), factor.source.shape[i]), value,
                     Like(value, 0));
    }
    const absl::StatusOr<TensorBox> box =
        FindBox(value, tile, factor.source, [&](const std::vector<Expr>& at) {
          return Flatten(at, factor.source.shape);
        });
    if (!box.ok() || !EndsInZeros(*box, tiling)) return std::nullopt;
    return Volume(lengths) * size_;
  }

  bool EndsInZeros(const TensorBox& box, const Tiling& tiling) const {
    const int var = tiling.form.depth;
    const Stage& product = plan_.Producer(stage_.name)->stage;
    const DomainAxis& depth = product.domain[var - stage_.axes];
    const int64_t slice = tiling.tile[var];
    if (Mod(depth.extent, slice) == Index(0)) return true;
    // Each limit on the depth must fall between slices, or be the array's edge.
    const auto is_edge = [&](Expr limit) {
      if (Mod(limit, slice) == Index(0)) return true;
      return std::ranges::any_of(box.axes, [&](const BoxAxis& axis) {
        const Expr start = Rewrite(axis.start, [&](Expr e) {
          if (!e.Is(Op::kVar)) return e;
          const auto own = std::ranges::find_if(stage_.vars, [&](Expr v) {
            return v.name() + ".tile" == e.name();
          });
          return *own == depth.var ? Index(0) : *own;
        });
        return axis.length > 1 && axis.extent - start == limit;
      });
    };
    return depth.extent.Is(Op::kMin)
               ? std::ranges::all_of(depth.extent.args(), is_edge)
               : is_edge(depth.extent);
  }

  // Orders a factor for wgmma, and returns the bytes of its tile.
  std::optional<int64_t> Arrange(Factor& factor, const Tiling& tiling) const {
    const MatrixForm& form = tiling.form;
    if (std::ranges::count(factor.vars, form.depth) == 0) return std::nullopt;
    const auto with_last = [&](int last) {
      factor.order = factor.vars;
      std::erase(factor.order, last);
      factor.order.push_back(last);
      return BoxBytes(factor, tiling);
    };
    factor.is_packed = false;
    if (const std::optional<int64_t> bytes = with_last(form.depth))
      return bytes;
    // Halves may also lie along their one row or column axis.
    Vars lines;
    for (const int var : factor.vars) {
      if (var < stage_.axes && tiling.tile[var] > 1) lines.push_back(var);
    }
    if (size_ == 2 && lines.size() == 1) {
      if (const std::optional<int64_t> bytes = with_last(lines[0]))
        return bytes;
    }
    const auto read = std::ranges::find_if(stage_.reads, [&](const Stream& s) {
      return s.tensor.name == factor.source.name;
    });
    factor.is_packed = read != stage_.reads.end() && read->constant &&
                       std::ranges::count_if(factor.vars, [&](int var) {
                         return stage_.extents[var] > 1;
                       }) <= 4;
    return factor.is_packed ? with_last(form.depth) : std::nullopt;
  }

  // Chooses the slices and the pipeline, and returns the grid's cycles.
  std::optional<double> Complete(Tiling& tiling) const {
    const int64_t width = Width(tiling);
    if (size_ == 1 && width > 24 && width % 16 != 0) return std::nullopt;
    std::optional<double> best;
    const Tiling start = tiling;
    for (const int64_t row_bytes : {kRowBytes, kRowBytes / 2}) {
      Tiling next = start;
      next.tile[next.form.depth] = row_bytes / size_;
      int64_t bytes = 0;
      for (Factor& factor : next.factors) {
        const std::optional<int64_t> own = Arrange(factor, next);
        // Rows are read, and so kept, in whole groups of 16.
        bytes = own && bytes >= 0 ? bytes + RoundUp(*own, kWarpRows * row_bytes)
                                  : -1;
      }
      if (bytes < 0) continue;
      const double cycles = Cycles(next, bytes);
      if (next.depth >= 2 && (!best || cycles < *best)) {
        best = cycles;
        tiling = next;
      }
    }
    return best;
  }

  // Also gives the pipeline all the room that there is.
  double Cycles(Tiling& tiling, int64_t slot_bytes) const {
    const MatrixForm& form = tiling.form;
    int64_t tiles = 1;
    int64_t turns = 1;
    for (int var = 0; var < stage_.size(); ++var) {
      (var < stage_.axes ? tiles : turns) *=
          CeilDiv(stage_.extents[var], tiling.tile[var]);
    }
    const int64_t each = CeilDiv(tiles, machine_.processors);
    const int64_t other_bytes =
        kBarrierBytes + tiling.warps * 2 * kWarpRows * kRowBytes;
    const int64_t blocks = each > 1
                               ? ResidentBlocks(machine_, tiling.warps,
                                                other_bytes + 3 * slot_bytes)
                               : 1;
    const int64_t room = machine_.processor_shared_bytes / blocks - 1024;
    tiling.depth = std::min({(room - other_bytes) / slot_bytes, kDeepestRing,
                             std::max<int64_t>(each * turns, 2)});

    const auto rows = static_cast<double>(
        RoundUp(VolumeOf(form.rows, tiling.tile), kWarpRows));
    const auto columns = static_cast<double>(Width(tiling));
    const auto deep = static_cast<double>(RoundUp(
        std::min(tiling.tile[form.depth], stage_.extents[form.depth]) * size_,
        32));
    const auto bytes = static_cast<double>(slot_bytes);
    const double cache = std::min(
        kIdleCacheBytes,
        kBusyCacheBytes * machine_.processors /
            static_cast<double>(std::min<int64_t>(tiles, machine_.processors)));
    const std::array limits = {
        rows * columns * deep / 2 / kHalfFmas,
        rows / 64 * (64 + columns) * deep / kSharedBytes, bytes / cache,
        kLoadLatency / static_cast<double>(
                           blocks * std::max<int64_t>(tiling.depth - 1, 1))};
    const double sums =
        static_cast<double>(turns) *
        (0.9 * std::ranges::max(limits) +
         0.1 * std::reduce(limits.begin(), limits.end()) + kTurnCycles);
    const double results =
        std::max(rows * columns * (stage_.result_ops + 2) / machine_.f32_fmas,
                 rows * columns * stage_.stores[0].bytes() / cache);
    // One block's results leave while the other multiplies.
    const double hidden = blocks > 1 ? 0.8 * std::min(sums, results) : 0;
    return 2 * kLoadLatency + hidden +
           static_cast<double>(each) * (sums + results - hidden);
  }

  const Plan& plan_;
  const StageGraph& graph_;
  const Structure& stage_;
  const Machine& machine_;
  std::vector<int> stages_;
  std::vector<std::string> pads_;
  std::array<Factor, 2> factors_;
  int64_t size_ = 0;  // of an operand's element
};

}  // namespace

std::vector<LaunchOption> WarpgroupLaunches(const Plan& plan,
                                            const StageGraph& graph,
                                            const std::vector<bool>& open,
                                            int sink, const Machine& machine) {
  const Structure& stage = graph.stages[sink];
  std::optional<MatrixForm> form = MatrixForm::Of(stage);
  const Stage& product = plan.Producer(stage.name)->stage;
  if (machine.capability != kWarpgroupCapability || !form ||
      graph.keeps_its_loops[sink] || !IsMatrixProduct(product)) {
    return {};
  }
  // All threads must take the same turns.
  for (const DomainAxis& axis : product.domain) {
    const auto moves = [&](int var) {
      return Uses(axis.extent, stage.vars[var]);
    };
    if (axis.extent.node().reads_memory ||
        std::ranges::any_of(form->rows, moves) ||
        std::ranges::any_of(form->columns, moves) ||
        (axis.var != stage.vars[form->depth] &&
         axis.extent != axis.var.arg(0))) {
      return {};
    }
  }
  std::vector<LaunchOption> options;
  Tiler tiler(plan, graph, open, sink, machine);
  tiler.Propose(*form, options);
  // An instruction has 64 rows, but as few as 8 columns.
  if (VolumeOf(form->rows, stage.extents) < 64) {
    std::swap(form->rows, form->columns);
    tiler.Propose(*form, options);
  }
  return options;
}

}  // namespace kiln::cuda
