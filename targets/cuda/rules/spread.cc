#include "targets/cuda/rules/spread.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "targets/common/rules/footprint.h"
#include "targets/cuda/rules/matrix_form.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kMostUnrolled = 16;
constexpr int64_t kMostUnrolledReads = 48;
// Loads that a thread has under way at once, in a long loop.
constexpr int64_t kInFlight = 4;
constexpr int64_t kMostSharers = 8;
constexpr double kTurnSlots = 4;
constexpr double kShuffleSlots = 30;

// Some variables, fused and then dealt to vectors, lanes and warps.
struct Deal {
  std::vector<int> vars = {};
  int64_t count = 1;
  int64_t vector = 1;
  int64_t lanes = 1;
  int64_t warps = 1;

  int64_t turns() const { return CeilDiv(count, vector * lanes * warps); }
};

struct DealtLoops {
  std::string turn;
  std::string warp;
  std::string lane;
  std::string vector;
};

DealtLoops Divide(ScheduleWriter& writer, const Loops& loops,
                  const Deal& deal) {
  DealtLoops parts;
  parts.turn = writer.Fuse(LoopsAt(deal.vars, loops));
  int64_t count = deal.count;
  for (const auto& [part, factor] : {std::pair(&parts.vector, deal.vector),
                                     std::pair(&parts.lane, deal.lanes),
                                     std::pair(&parts.warp, deal.warps)}) {
    if (factor == 1 || parts.turn.empty()) continue;
    auto [outer, inner] = writer.Split(parts.turn, count, factor);
    parts.turn = std::move(outer);
    *part = std::move(inner);
    count = CeilDiv(count, factor);
  }
  return parts;
}

void BindThreads(ScheduleWriter& writer, const DealtLoops& loops, bool quads) {
  ScheduleWriter::Parts lane = {"", loops.lane};
  if (quads && !loops.lane.empty())
    lane = writer.Split(loops.lane, kWarpSize, 4);
  writer.Add("bind", {loops.warp, quads ? "thread.z" : "thread.y"});
  writer.Add("bind", {lane.outer, "thread.y"});
  writer.Add("bind", {lane.inner, "thread.x"});
  writer.Add("vectorize", {loops.vector});
}

// How a tile's points go to threads. `rows` and `columns` divide the results.
struct Layout {
  Deal rows;
  Deal columns;
  Deal fold;
  std::vector<int> serial = {};  // variables whose turns are ordered
  // Axes whose results one thread computes together, from one load.
  std::vector<int> sharers = {};
  bool unrolls = true;
  bool quads = false;
};

void WriteLayout(ScheduleWriter& writer, const Loops& loops,
                 const Layout& layout, bool turns_are_blocks) {
  const Loops serial = LoopsAt(layout.serial, loops);
  const Loops sharers = LoopsAt(layout.sharers, loops);
  writer.Reorder(Join({LoopsAt(layout.rows.vars, loops),
                       LoopsAt(layout.columns.vars, loops),
                       LoopsAt(layout.fold.vars, loops), serial, sharers}));
  const DealtLoops rows = Divide(writer, loops, layout.rows);
  const DealtLoops columns = Divide(writer, loops, layout.columns);
  const DealtLoops fold = Divide(writer, loops, layout.fold);
  const int64_t folds = layout.fold.turns();
  const ScheduleWriter::Parts steps =
      writer.Split(fold.turn, folds, folds > kMostUnrolled ? kInFlight : folds);

  const Loops outer = {turns_are_blocks ? columns.turn : "",
                       rows.warp,
                       columns.warp,
                       columns.lane,
                       rows.turn,
                       turns_are_blocks ? "" : columns.turn,
                       fold.warp,
                       fold.lane,
                       steps.outer,
                       steps.inner};
  writer.Reorder(Join({outer, serial, sharers, {fold.vector, columns.vector}}));
  for (const DealtLoops& dealt : {rows, columns, fold}) {
    BindThreads(writer, dealt, layout.quads);
  }
  writer.Add("unroll", {steps.inner});
  writer.Unroll(sharers);
  if (turns_are_blocks) {
    writer.Add("bind", {columns.turn, "block.x"});
  } else if (layout.unrolls) {
    writer.Unroll({rows.turn, columns.turn});
  }
}

// The largest tensor that a reduction folds; null for another stage.
const Stream* MainOperand(const Structure& stage) {
  const Stream* main = nullptr;
  for (const Stream& read : stage.reads) {
    if (read.in_fold &&
        (main == nullptr || read.tensor.MaxBytes() > main->tensor.MaxBytes())) {
      main = &read;
    }
  }
  return main;
}

// A few results that all fold the same elements of that, as the rows of a thin
// product do.
std::vector<int> SharersOf(const Site& site) {
  const Stream* main = MainOperand(site.stage);
  std::vector<int> sharers;
  int64_t count = 1;
  for (int axis = 0; main != nullptr && axis < site.stage.axes; ++axis) {
    const int64_t length = site.lengths[axis];
    if (length == 1 || main->Uses(axis) || count * length > kMostSharers)
      continue;
    sharers.push_back(axis);
    count *= length;
  }
  return sharers;
}

class Spreader {
 public:
  explicit Spreader(const Site& site, std::vector<int> sharers = {})
      : site_(site), stage_(site.stage), sharers_(std::move(sharers)) {
    for (int var = 0; var < stage_.size(); ++var) {
      if (std::ranges::count(sharers_, var) > 0) continue;
      if (var == stage_.ordered) {
        serial_.push_back(var);
      } else if (var < stage_.axes) {
        axes_.push_back(var);
      } else if (stage_.kind == StageKind::kReduce) {
        domain_.push_back(var);
      }
    }
  }

  // The last of the deal's variables that moves, or -1.
  int Innermost(const Deal& deal) const {
    const auto moving =
        std::ranges::find_if(deal.vars.rbegin(), deal.vars.rend(),
                             [&](int var) { return site_.lengths[var] > 1; });
    return moving == deal.vars.rend() ? -1 : *moving;
  }

  Deal DealOf(std::vector<int> vars, int64_t lanes, int64_t warps,
              bool vectors) const {
    Deal deal{std::move(vars), 1, 1, lanes, warps};
    for (const int var : deal.vars) deal.count *= site_.lengths[var];
    if (!vectors || !serial_.empty()) return deal;
    deal.vector = site_.vector;
    // A vector that ran on into the next row would be gathered lane by lane.
    const int inner = Innermost(deal);
    const bool dense =
        std::ranges::all_of(stage_.reads, [&](const Stream& read) {
          return read.strides == stage_.stores[0].strides;
        });
    const int64_t row = dense || inner < 0 ? deal.count : site_.lengths[inner];
    while (deal.vector > 1 && (row % deal.vector != 0 ||
                               2 * deal.count <= deal.vector * lanes * warps)) {
      deal.vector /= 2;
    }
    return deal;
  }

  Layout ByResults() const {
    return {{},
            DealOf(axes_, kWarpSize, site_.warps, true),
            DealOf(domain_, 1, 1, false),
            serial_};
  }

  std::vector<Layout> Layouts() const {
    std::vector<Layout> layouts;
    const int warps = site_.warps;
    if (axes_.size() > 1 && site_.lengths[axes_.back()] >= kWarpSize) {
      layouts.push_back(
          {DealOf({axes_.begin(), axes_.end() - 1}, 1, warps, false),
           DealOf({axes_.back()}, kWarpSize, 1, true),
           DealOf(domain_, 1, 1, false), serial_});
      // With a row for each warp this is never worse, and is what a reduction
      // along the rows does.
      if (domain_.empty() && layouts[0].rows.count % warps == 0 &&
          layouts[0].rows.count <= 4 * warps) {
        return layouts;
      }
    }
    layouts.push_back(ByResults());
    if (domain_.empty()) return layouts;
    layouts.push_back({DealOf(axes_, 1, warps, false),
                       {},
                       DealOf(domain_, kWarpSize, 1, true)});
    layouts.push_back({DealOf(axes_, 1, 1, false),
                       {},
                       DealOf(domain_, kWarpSize, warps, true)});
    layouts.push_back({{},
                       DealOf(axes_, kWarpSize, 1, true),
                       DealOf(domain_, 1, warps, false)});
    // Short rows are quicker without shuffles, if each thread takes vectors.
    const Deal along = DealOf(domain_, 1, 1, true);
    const Stream* main = MainOperand(stage_);
    if (along.vector > 1 && main != nullptr &&
        main->strides[Innermost(along)] == 1) {
      layouts.push_back({{}, DealOf(axes_, kWarpSize, warps, false), along});
    }
    for (Layout& layout : layouts) layout.sharers = sharers_;
    return layouts;
  }

  // For a block that covers `tile`, each thread computing `turns` vectors.
  Work WorkOf(const Layout& layout, int64_t turns, const Lengths& tile) const {
    const Deal& across = layout.fold.lanes > 1 ? layout.fold : layout.columns;
    const int lane = Innermost(across);
    const auto folds = static_cast<double>(layout.fold.turns());
    const auto copies = static_cast<double>(VolumeOf(sharers_, site_.lengths));
    const int64_t vector = layout.columns.vector * layout.fold.vector;
    double slots =
        copies * stage_.result_ops *
            static_cast<double>(layout.columns.vector) +
        folds * (copies * stage_.fold_ops * static_cast<double>(vector) + 1) +
        kTurnSlots;
    double latency = kSharedLatency;
    Work work;
    for (const auto* streams : {&stage_.reads, &stage_.stores}) {
      for (const Stream& stream : *streams) {
        const bool is_shared = std::ranges::none_of(
            sharers_, [&](int axis) { return stream.Uses(axis); });
        slots += (is_shared ? 1 : copies) * (stream.in_fold ? folds : 1) *
                 AccessSlots(stream, lane, across.vector);
        if (site_.on_chip.contains(stream.tensor.name)) continue;
        work.traffic += BytesTouched(stage_, stream, tile);
        if (streams == &stage_.reads) latency = kGlobalLatency;
      }
    }
    auto repeats = static_cast<double>(turns);
    for (const int var : layout.serial) {
      repeats *= static_cast<double>(site_.lengths[var]);
    }
    work.waits = latency * std::ceil(repeats * folds / kInFlight);
    for (const int64_t threads : {layout.fold.lanes, layout.fold.warps}) {
      if (threads == 1) continue;
      slots += copies * kShuffleSlots * stage_.totals *
               static_cast<double>(layout.columns.vector);
      work.waits += 5 * kSharedLatency * repeats;
    }
    work.slots = slots * repeats;
    work.registers = (1 + VolumeOf(sharers_, site_.lengths)) * vector *
                     std::max(stage_.totals, 1);
    return work;
  }

  Mapping MappingOf(Layout layout) const {
    const int64_t turns = layout.rows.turns() * layout.columns.turns();
    layout.unrolls = serial_.empty() && sharers_.empty() &&
                     turns * layout.fold.turns() <= kMostUnrolled &&
                     turns * layout.fold.turns() * std::ssize(stage_.reads) <=
                         kMostUnrolledReads;
    return {WorkOf(layout, turns, site_.lengths),
            [layout](ScheduleWriter& writer, const Loops& loops) {
              WriteLayout(writer, loops, layout, /*turns_are_blocks=*/false);
            }};
  }

 private:
  const Site& site_;
  const Structure& stage_;
  const std::vector<int> sharers_;
  std::vector<int> axes_;
  std::vector<int> domain_;
  std::vector<int> serial_;
};

// Updates that go to different slices get threads, and the rest keep their
// order.
Layout UpdateLayout(const Site& site, const Stage& scatter) {
  Layout layout;
  layout.columns = {{}, 1, 1, kWarpSize, site.warps};
  for (int var = site.stage.axes; var < site.stage.size(); ++var) {
    if (std::ranges::count(scatter.positions, site.stage.vars[var]) == 0) {
      layout.serial.push_back(var);
    } else {
      layout.columns.vars.push_back(var);
      layout.columns.count *= site.lengths[var];
    }
  }
  return layout;
}

}  // namespace

int64_t VectorFor(const std::vector<Stream>& streams) {
  int bytes = 8;
  for (const Stream& stream : streams) bytes = std::min(bytes, stream.bytes());
  return std::min(kVectorBytes / bytes, 8);
}

std::vector<Mapping> SpreadMappings(const Site& site) {
  std::vector<Mapping> mappings;
  for (const std::vector<int>& sharers :
       std::set{std::vector<int>(), SharersOf(site)}) {
    const Spreader spreader(site, sharers);
    for (Layout& layout : spreader.Layouts()) {
      mappings.push_back(spreader.MappingOf(std::move(layout)));
    }
  }
  return mappings;
}

int64_t GridBlocks(const Site& site) {
  return Spreader(site).ByResults().columns.turns();
}

Mapping GridMapping(const Site& site) {
  const Spreader spreader(site);
  const Layout layout = spreader.ByResults();
  Lengths tile = site.lengths;
  int64_t room = layout.columns.vector * kWarpSize * site.warps;
  for (int var = site.stage.axes; var-- > 0;) {
    if (var == site.stage.ordered) continue;
    tile[var] = std::min(tile[var], room);
    room = CeilDiv(room, tile[var]);
  }
  return {spreader.WorkOf(layout, 1, tile),
          [layout, site](ScheduleWriter& writer, const Loops& loops) {
            WriteLayout(writer, loops, layout, /*turns_are_blocks=*/true);
            if (site.stage.kind != StageKind::kScatter) return;
            const Stage& scatter =
                writer.plan().Producer(site.stage.name)->stage;
            WriteLayout(writer, loops, UpdateLayout(site, scatter),
                        /*turns_are_blocks=*/true);
          }};
}

void SpreadLoops(ScheduleWriter& writer, const Loops& loops, int64_t count,
                 int warps, int64_t vector, bool quads) {
  Layout layout;
  layout.quads = quads;
  layout.columns = {std::vector<int>(loops.size()), count, vector, kWarpSize,
                    warps};
  std::iota(layout.columns.vars.begin(), layout.columns.vars.end(), 0);
  layout.unrolls = layout.columns.turns() <= kMostUnrolled;
  WriteLayout(writer, loops, layout, /*turns_are_blocks=*/false);
}

}  // namespace kiln::cuda
