#include "ir/lower/box_code.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string_view>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/lower/tensor_box.h"
#include "ir/schedule/marks.h"
#include "ir/visit.h"

namespace kiln {
namespace {

const PlannedLoop* LoopWith(const PlannedStage& stage, std::string_view mark) {
  const auto found = std::ranges::find_if(stage.loops, [&](const auto& loop) {
    return loop.mark && loop.mark.name() == mark;
  });
  return found == stage.loops.end() ? nullptr : &*found;
}

// The stage's axes, as its buffer orders them.
std::vector<int> StoredOrder(const PlannedStage& stage) {
  if (stage.relations.empty() && !stage.layout.empty()) return stage.layout;
  std::vector<int> order(stage.stage.axes.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int64_t> Padded(const PlannedStage& stage,
                            std::vector<int64_t> lengths) {
  const std::vector<int> order = StoredOrder(stage);
  std::vector<int64_t> ordered;
  ordered.reserve(order.size());
  for (const int axis : order) ordered.push_back(lengths[axis]);
  ordered = PaddedLengths(ordered, stage.type(0));
  for (size_t i = 0; i < order.size(); ++i) lengths[order[i]] = ordered[i];
  return lengths;
}

// A split with a remainder overruns its loop. That leaves the tensor only if no
// other loop is more significant in the same axis.
bool OverrunsOnlyTheTensor(const Nest& nest) {
  const PlannedStage& stage = *nest.planned;
  std::vector<bool> leads(stage.loops.size());
  std::fill_n(leads.begin(), stage.stage.axes.size(), true);
  for (const LoopRelation& r : stage.relations) {
    if (stage.loops[r.whole].domain) continue;
    if (r.factor == 0) {
      leads[r.whole] = leads[r.outer];
      continue;
    }
    leads[r.outer] = leads[r.whole];
    leads[r.inner] = leads[r.whole] && Bound(nest.loop_extents[r.outer]) == 1;
    const Expr covered =
        nest.loop_extents[r.outer] * nest.loop_extents[r.inner];
    if (!leads[r.whole] && covered != nest.loop_extents[r.whole]) return false;
  }
  return true;
}

// The stage's variables at the nearest position inside its result.
Substitution NearestPosition(const Nest& nest) {
  Substitution values = nest.values;
  for (size_t i = 0; i < nest.planned->stage.axes.size(); ++i) {
    const Expr extent = values[i].first.arg(0);
    Expr& position = values[i].second;
    // Pairs stay together, so that one load can serve both.
    const bool paired = Mod(extent, 2) == Index(0) && Mod(position, 2).AsInt();
    position = paired
                   ? 2 * Min(FloorDiv(position, 2), FloorDiv(extent, 2) - 1) +
                         Mod(position, 2)
                   : Min(position, extent - 1);
  }
  return values;
}

}  // namespace

const PlannedLoop* BoxLoop(const PlannedStage& stage) {
  return LoopWith(stage, kBoxMark);
}

void PadWindow(const PlannedStage& stage, Window& window) {
  if (BoxLoop(stage) != nullptr) window.extent = Padded(stage, window.extent);
}

absl::StatusOr<Stmt> BoxCopy(const Nest& nest, const StorageMap& storage) {
  const PlannedStage& planned = *nest.planned;
  const Stage& stage = planned.stage;
  const Storage& own = storage.at(stage.name());
  const Expr read = CopiedRead(stage.values[0]);
  if (!read || stage.values.size() != 1 ||
      storage.at(read.name()).buffer().memory != Memory::kGlobal) {
    return absl::InvalidArgumentError(
        "it is not a copy of a global tensor, padded with zeros if at all");
  }
  if (own.buffer().memory != Memory::kShared || planned.store_at ||
      planned.compute_with || !planned.relations.empty()) {
    return absl::InvalidArgumentError(
        "it must be in shared memory where it is computed, with no loop split "
        "or fused");
  }
  const Window& window = own.window();
  std::vector<TileAxis> tile;
  for (const int i : StoredOrder(planned)) {
    tile.push_back({stage.axes[i], window.first[i], window.extent[i]});
  }
  const Storage& source = storage.at(read.name());
  ABSL_ASSIGN_OR_RETURN(const TensorBox box,
                        FindBox(stage.values[0], tile, source.tensor(),
                                [&](const std::vector<Expr>& indices) {
                                  return source.At(indices).index;
                                }));
  const Expr mark = nest.path[nest.own - 1].mark;
  const bool pipelined = mark && mark.name() == kPipelineMark;
  return Evaluate(box.ToCall(kBoxMark, DType::kBool,
                             {Load(own.At(window.first))},
                             {pipelined ? mark.integers()[0] : 1}));
}

bool StoresWholeTiles(const Nest& nest, const StorageMap& storage) {
  const PlannedStage& stage = *nest.planned;
  if (stage.stage.results.size() != 1 || stage.compute_at ||
      !stage.layout.empty() || !OverrunsOnlyTheTensor(nest)) {
    return false;
  }
  const bool is_map = stage.stage.kind == StageKind::kMap;
  bool on_chip = false;
  for (const Expr read :
       Stage{.values = is_map ? stage.stage.values : stage.finish}.reads()) {
    const Buffer& buffer = storage.at(read.name()).buffer();
    if (buffer.memory == Memory::kGlobal) continue;
    // These are read even past the edge.
    const Interval range = storage.at(read.name())
                               .At(Substitute(read.args(), nest.values))
                               .index.bounds();
    if (range.min < 0 || range.max >= buffer.elements ||
        !IsInRange(read, storage.at(read.name()).tensor().shape) ||
        !Collect(read, Op::kCheckedIndex).empty()) {
      return false;
    }
    on_chip = true;
  }
  if (!is_map) return LoopWith(stage, kWarpgroupMark) != nullptr;
  return on_chip && nest.path.back().kind == LoopKind::kUnrolled &&
         std::ranges::none_of(nest.path, [](const Level& level) {
           return level.kind == LoopKind::kVectorized;
         });
}

Stmt ResultStore(const Nest& nest, const StorageMap& storage, Expr value,
                 const Substitution& totals) {
  const Stage& stage = nest.planned->stage;
  const std::vector<Expr> position = nest.AxisValues();
  Expr inside = Bool(true);
  for (size_t i = 0; i < position.size(); ++i) {
    inside = And(inside, Lt(position[i], stage.axes[i].arg(0)));
  }
  // Reads are at the nearest position, but each thread keeps to its own
  // elements on the chip, and in a tensor that it may be writing over.
  value = Rewrite(value, [&](Expr e) {
    if (!e.Is(Op::kRead)) return e;
    const Storage& source = storage.at(e.name());
    Access access = source.At(Substitute(e.args(), nest.values));
    if (source.buffer().memory != Memory::kGlobal) return Load(access);
    access.mask = inside;
    return source.tensor().shape == stage.shape() &&
                   e == source.tensor().At(stage.axes)
               ? Load(access)
               : e;
  });
  value = Substitute(LowerValue(value, NearestPosition(nest), storage), totals);
  const Storage& result = storage.at(stage.name());
  Access access = result.At(position);
  access.mask = inside;
  const Expr offset = result.At(stage.axes).index;
  TensorBox box{Load(result.At(std::vector(position.size(), Index(0)))), {}};
  for (size_t i = position.size(); i-- > 0;) {
    const Expr extent = stage.axes[i].arg(0);
    if (extent == Index(1) && position[i] == Index(0)) continue;
    box.axes.push_back({extent, *StrideOf(offset, stage.axes[i]), position[i]});
  }
  // With no elements, no position is near.
  return If(Lt(0, Product(stage.shape())),
            Store(access, box.ToCall(kResultMark, value.type(), {value}, {})));
}

}  // namespace kiln
