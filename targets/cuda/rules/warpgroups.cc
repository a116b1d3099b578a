#include "targets/cuda/rules/warpgroups.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "ir/index.h"
#include "ir/lower/tensor_box.h"
#include "ir/schedule/apply.h"
#include "ir/visit.h"
#include "targets/cuda/rules/box_operands.h"
#include "targets/cuda/rules/cost.h"
#include "targets/cuda/rules/matrix_form.h"
#include "targets/cuda/rules/warpgroup_tiling.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

using Tiling = WarpgroupTiling;
using Vars = std::vector<int>;

constexpr int64_t kWarpRows = 16;
constexpr int64_t kMostSums = 128;
constexpr int64_t kDeepestRing = 8;
constexpr int64_t kRowBytes = 128;

// For one processor in one cycle.
constexpr double kHalfFmas = 2048;
constexpr double kSharedBytes = 128;
// From the L2 cache: while all processors load, and at most.
constexpr double kBusyCacheBytes = 48;
constexpr double kIdleCacheBytes = 64;
constexpr double kLoadLatency = 900;
constexpr double kTurnCycles = 40;
// From the end of a product to the next, if its operand comes from registers.
constexpr double kReloadCycles = 120;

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
  explicit Tiler(const LaunchRequest& request)
      : request_(request),
        plan_(request.plan),
        stage_(request.stage()),
        machine_(request.machine),
        product_(plan_.Producer(stage_.name)->stage.values[0]),
        size_(ByteSize(product_.arg(0).arg(0).type())) {}

  // `prologue` asks for the launches that compute a map on the rows' side.
  void Propose(const MatrixForm& form, bool prologue,
               std::vector<LaunchOption>& options) const {
    Tiling start{form, Lengths(stage_.size(), 1)};
    std::vector<int> stages = {request_.sink};
    for (int i = 0; i < 2; ++i) {
      const Expr read = product_.arg(i).arg(0);
      start.factors[i] =
          FactorOf(read, prologue && IsOnRows(read, form), stages);
    }
    if (prologue &&
        std::ranges::none_of(start.factors, &Factor::has_prologue)) {
      return;
    }
    std::ranges::sort(stages);
    const std::vector<Demand> demands = request_.forecast.DemandsOf(stages);
    for (const auto& [warps, slabs] :
         {std::pair(8, 1), {8, 2}, {4, 2}, {4, 1}}) {
      const int64_t rows = kWarpRows * warps * slabs;
      start.warps = warps;
      if (!Shaper(form.rows, stage_.extents, rows - kWarpRows + 1, rows)
               .Shape(start.tile)) {
        continue;
      }
      Lengths last;
      for (const int64_t columns : {256, 192, 128, 96, 64, 32, 16}) {
        if (!Shaper(form.columns, stage_.extents, 7, columns)
                 .Shape(start.tile) ||
            std::exchange(last, start.tile) == start.tile ||
            slabs * Width(start) / 2 > kMostSums) {
          continue;
        }
        const auto [cycles, tiling] = Complete(start, demands);
        if (cycles == kImpossible) continue;
        options.push_back(
            {stages, cycles, [&stage = stage_, tiling](ScheduleWriter& writer) {
               WriteWarpgroupTiling(writer, stage, tiling);
             }});
      }
    }
  }

 private:
  bool IsOnRows(Expr read, const MatrixForm& form) const {
    return Uses(read, stage_.vars[form.rows.back()]);
  }

  // Adds to `stages` the map that makes `read`, if that only pads a tensor, or
  // is cheap and a `prologue` is wanted.
  Factor FactorOf(Expr read, bool prologue, std::vector<int>& stages) const {
    const StageGraph& graph = request_.graph;
    const int i = graph.Find(read.name());
    if (i == graph.size() || !request_.IsOwnOperand(i, request_.sink) ||
        stage_.CountReads(read.name()) != 1) {
      return {read, read};
    }
    const Expr value =
        ValuesAt(plan_.Producer(read.name())->stage, read.args())[0];
    if (!CopiedRead(value) &&
        (!prologue || graph.stages[i].result_ops > kMostOperandOps ||
         !Collect(value, Op::kCheckedIndex).empty())) {
      return {read, read};
    }
    stages.push_back(i);
    return {read, value, read.name()};
  }

  static int64_t Width(const Tiling& tiling) {
    return RoundUp(VolumeOf(tiling.form.columns, tiling.tile), 8);
  }

  // Orders a factor so that wgmma can read it in place.
  bool ArrangeBox(Factor& factor, const Tiling& tiling) const {
    const int depth = tiling.form.depth;
    Vars vars;
    Vars lines;
    for (int var = 0; var < stage_.size(); ++var) {
      if (!Uses(factor.read, stage_.vars[var])) continue;
      vars.push_back(var);
      if (var < stage_.axes && tiling.tile[var] > 1) lines.push_back(var);
    }
    if (std::ranges::count(vars, depth) == 0) return false;
    const auto put_last = [&](int last) {
      factor.order = vars;
      std::erase(factor.order, last);
      factor.order.push_back(last);
    };
    // Halves may also lie along their one row or column axis.
    for (const int last : size_ == 2 && lines.size() == 1
                              ? Vars{depth, lines[0]}
                              : Vars{depth}) {
      put_last(last);
      if (const std::optional<TensorBox> box = BoxOfFactor(
              plan_, stage_, factor.value, factor.order, tiling.tile, depth)) {
        factor.bytes = BytesOf(*box);
        return true;
      }
    }
    put_last(depth);
    factor.way = Factor::Way::kPacked;
    factor.bytes = RoundUp(VolumeOf(lines, tiling.tile), 2 * kWarpRows) *
                   tiling.tile[depth] * size_;
    return vars.size() <= 4 &&
           std::ranges::any_of(stage_.reads, [&](const Stream& stream) {
             return stream.constant && stream.tensor.name == factor.read.name();
           });
  }

  // Finds the patch that the rows' factor reads, with its depth contiguous.
  bool ArrangePatch(Factor& factor, const Tiling& tiling) const {
    const MatrixForm& form = tiling.form;
    const Expr depth = stage_.vars[form.depth];
    Lengths tile = tiling.tile;
    for (const int var : form.taps) tile[var] = stage_.extents[var];
    std::vector<Expr> reads =
        Collect(factor.has_prologue() ? factor.value : factor.read, Op::kRead);
    // Threads read the others from global memory, with no guards.
    for (int var = 0; var < stage_.size() && reads.size() > 1; ++var) {
      if (Mod(stage_.vars[var].arg(0), tile[var]) != Index(0)) return false;
    }
    const auto large = [&](Expr read) {
      return IsOnRows(read, form) && Uses(read, depth);
    };
    if (std::ranges::count_if(reads, large) != 1) return false;
    const Expr read = *std::ranges::find_if(reads, large);
    const Tensor tensor = *plan_.FindTensor(read.name());
    const std::optional<TensorBox> box =
        BoxOfPatch(plan_, stage_, read, tile, read.name() == factor.map);
    if (!box || !IsInRange(read, tensor.shape) ||
        std::ranges::count(reads, read.name(), &Expr::name) > 1 ||
        std::ranges::any_of(stage_.reads,
                            [&](const Stream& stream) {
                              return stream.in_fold &&
                                     stream.tensor.name == read.name() &&
                                     stream.indices != read.args();
                            }) ||
        StrideOf(Flatten(read.args(), tensor.shape), depth) != Index(1)) {
      return false;
    }
    factor.way = Factor::Way::kPatch;
    factor.patched = read.name();
    factor.bytes = BytesOf(*box);
    return true;
  }

  // Chooses the slices and the pipeline, and returns the launch's cycles too.
  std::pair<double, Tiling> Complete(const Tiling& start,
                                     const std::vector<Demand>& demands) const {
    std::pair best(kImpossible, start);
    if (!HasWgmma(Width(start), size_)) return best;
    const bool has_taps = VolumeOf(start.form.taps, stage_.extents) > 1;
    for (const bool halo : {false, true}) {
      for (const int64_t row_bytes : {kRowBytes, kRowBytes / 2}) {
        Tiling next = start;
        next.tile[next.form.depth] = row_bytes / size_;
        next.has_halo = halo;
        const auto arrange = [&](Factor& factor) {
          if (halo && IsOnRows(factor.read, next.form)) {
            return has_taps && ArrangePatch(factor, next);
          }
          return factor.has_prologue() ? !has_taps && ArrangePatch(factor, next)
                                       : ArrangeBox(factor, next);
        };
        if (!arrange(next.factors[0]) || !arrange(next.factors[1])) continue;
        SizeRing(next);
        const double cycles =
            ExpectedCycles(demands, [&](const Demand& demand) {
              return LaunchCycles(machine_, Cycles(next, demand.extents),
                                  demand.bytes);
            });
        if (next.depth >= 2 && cycles < best.first) best = {cycles, next};
      }
    }
    return best;
  }

  struct Counts {
    int64_t tiles = 1;
    int64_t turns = 1;  // of each
  };
  Counts CountsOf(const Tiling& tiling, const Lengths& extents) const {
    Counts counts;
    for (int var = 0; var < stage_.size(); ++var) {
      (var < stage_.axes ? counts.tiles : counts.turns) *=
          CeilDiv(extents[var], tiling.tile[var]);
    }
    return counts;
  }

  // Gives the pipeline all the room that there is.
  void SizeRing(Tiling& tiling) const {
    const auto [tiles, turns] = CountsOf(tiling, stage_.extents);
    const int64_t each = CeilDiv(tiles, machine_.processors);
    const auto slots = [&](int64_t blocks) {
      return (RingRoom(machine_, blocks, tiling.warps) -
              kPatchDepth * tiling.HaloBytes()) /
             tiling.SlotBytes();
    };
    tiling.blocks =
        each > 1 && tiling.warps == kWarpgroupWarps && slots(2) >= 3 ? 2 : 1;
    tiling.depth = std::min({slots(tiling.blocks), kDeepestRing,
                             std::max<int64_t>(each * turns, 2)});
  }

  // Of the grid, where the stage has these extents.
  double Cycles(const Tiling& tiling, const Lengths& extents) const {
    const auto [tiles, turns] = CountsOf(tiling, extents);
    const MatrixForm& form = tiling.form;
    const int64_t each = CeilDiv(tiles, machine_.processors);
    const int64_t blocks = tiling.blocks;
    const auto rows = static_cast<double>(
        RoundUp(VolumeOf(form.rows, tiling.tile), kWarpRows));
    const auto columns = static_cast<double>(Width(tiling));
    const auto deep = static_cast<double>(RoundUp(
        std::min(tiling.tile[form.depth], stage_.extents[form.depth]) * size_,
        32));
    const double cache = std::min(
        kIdleCacheBytes,
        kBusyCacheBytes * machine_.processors /
            static_cast<double>(std::min<int64_t>(tiles, machine_.processors)));
    double products = rows * columns * deep / 2 / kHalfFmas;
    if (const Factor* patch = tiling.Patch()) {
      // Another warpgroup can multiply while one fills its registers.
      const double groups =
          static_cast<double>(blocks * tiling.warps) / kWarpgroupWarps;
      const double prologue = rows * deep / static_cast<double>(size_) *
                              OperationCount({patch->value}) * 2 /
                              machine_.f32_fmas;
      products =
          std::max(products, (products + prologue) / groups + kReloadCycles);
    }
    const int64_t turn_bytes =
        tiling.SlotBytes() +
        tiling.HaloBytes() / VolumeOf(form.taps, stage_.extents);
    const std::array limits = {
        products, rows / 64 * (64 + columns) * deep / kSharedBytes,
        static_cast<double>(turn_bytes) / cache,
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

  const LaunchRequest& request_;
  const Plan& plan_;
  const Structure& stage_;
  const Machine& machine_;
  const Expr product_;
  const int64_t size_;  // of an operand's element
};

}  // namespace

std::vector<LaunchOption> WarpgroupLaunches(const LaunchRequest& request) {
  const Structure& stage = request.stage();
  std::optional<MatrixForm> form = MatrixForm::Of(stage);
  const Stage& product = request.plan.Producer(stage.name)->stage;
  if (request.machine.capability != kWarpgroupCapability || !form ||
      request.graph.keeps_its_loops[request.sink] ||
      !IsMatrixProduct(product)) {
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
  const Tiler tiler(request);
  tiler.Propose(*form, /*prologue=*/false, options);
  tiler.Propose(*form, /*prologue=*/true, options);
  // An instruction has 64 rows, but as few as 8 columns.
  if (VolumeOf(form->rows, stage.extents) < 64) {
    std::swap(form->rows, form->columns);
    tiler.Propose(*form, /*prologue=*/false, options);
    tiler.Propose(*form, /*prologue=*/true, options);
  }
  return options;
}

}  // namespace kiln::cuda
