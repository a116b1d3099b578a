#include "targets/cpu/rules/tiling.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "ir/index.h"
#include "targets/common/rules/scenario.h"

namespace kiln::cpu {
namespace {

using Role = Member::Role;

// Below this, waking other threads costs more than they save.
constexpr double kParallelCycles = 16000;
constexpr double kStageCycles = 10;
constexpr double kCyclesPerL2Byte = 1.0 / 96;
constexpr double kCyclesPerExposedL2Byte = 1.0 / 32;
constexpr double kCyclesPerL3Byte = 1.0 / 40;
constexpr double kCyclesPerMemoryByte = 1.0 / 7;
// A task cannot count on more of the last cache, which a model's others share.
constexpr int64_t kL3Bytes = 12 << 20;
constexpr int64_t kL3BytesPerCore = 2 << 20;

double Real(int64_t n) { return static_cast<double>(n); }

// The thread count is unknown, so idle threads are charged for several counts,
// the smaller ones most.
double Imbalance(int64_t units, double ragged) {
  constexpr std::pair<int, double> kWeights[] = {
      {2, 0.5}, {4, 0.03}, {8, 0.008}, {16, 0.003}};
  double factor = 1;
  for (const auto& [threads, weight] : kWeights) {
    const double longest = Real(CeilDiv(units, threads)) * threads;
    factor += weight * (longest / (Real(units) * ragged) - 1);
  }
  return factor;
}

// The charge sets in gradually, so that no tiling gains by being slower.
Pass OnThreads(double cycles, int64_t units, double ragged) {
  const double stake = std::clamp(cycles / kParallelCycles - 0.5, 0.0, 1.0);
  return {cycles * (1 + stake * (Imbalance(units, ragged) - 1)),
          units > 1 && cycles > kParallelCycles};
}

// What a byte costs beyond the second cache, in a task that touches `bytes`.
double FarCycles(double bytes, const Machine& machine) {
  return kCyclesPerL3Byte * MissRate(bytes, machine.l2_bytes) +
         kCyclesPerMemoryByte * MissRate(bytes, kL3Bytes);
}

std::vector<int64_t> SizesToTry(int64_t extent) {
  std::set<int64_t> sizes = {std::max<int64_t>(extent, 1)};
  for (int64_t size = 1; size < extent; size *= 2) {
    sizes.insert(size);
    if (3 * size < extent) sizes.insert(3 * size);
  }
  for (int64_t parts = 2; parts <= 32 && parts <= extent; parts *= 2) {
    for (const int64_t multiple : {1, 6, 16}) {
      sizes.insert(std::min(RoundUp(CeilDiv(extent, parts), multiple), extent));
    }
  }
  return {sizes.begin(), sizes.end()};
}

bool HasHalo(const Reach& reach) {
  return reach.source >= 0 && reach.length() > reach.step;
}

// An axis of the tiled stage along which one tile leaves something for the
// next: partial sums, or rows of a buffer that they share.
int SlidingAxis(const StageGraph& graph, const Cluster& cluster) {
  int axis = -1;
  for (const Member& member : cluster.members) {
    const Structure& stage = graph.stages[member.stage];
    if (stage.ordered >= 0) return -1;
    for (int i = stage.axes; i < stage.size() && member.role == Role::kChunked;
         ++i) {
      if (member.tile[i].source >= 0) return member.tile[i].source;
    }
    for (int i = 0; i + 1 < stage.axes; ++i) {
      const Reach& reach = member.tile[i];
      if (HasHalo(reach) && (axis < 0 || reach.source < axis))
        axis = reach.source;
    }
  }
  return axis;
}

// What a register tile of the same form as `like` costs among `choices`, which
// are sorted and leave out the forms that suit their sizes worst.
double CyclesLike(const std::vector<LoopChoice>& choices,
                  const LoopChoice& like) {
  const auto form = [](const LoopChoice& c) {
    return std::tie(c.vector, c.lanes, c.vectors, c.rows, c.panels_outside);
  };
  const auto found = std::ranges::find(choices, form(like), form);
  return found != choices.end() ? found->cycles : 1.5 * choices.front().cycles;
}

// SortedChoices, for a scenario. It may have so few rows that fetching the
// weights is much of the work, and only a loop over panels can prefetch those
// that its tile needs next.
std::vector<LoopChoice> ScenarioChoices(const LoopRequest& request) {
  constexpr double kCyclesPerAwaitedByte = 1.0 / 20;
  const Structure& stage = request.stage;
  std::vector<LoopChoice> choices = SortedChoices(request);
  for (LoopChoice& choice : choices) {
    // An edge that is known only at run time is transposed lane by lane.
    if (stage.kind == StageKind::kMap && !choice.rows.empty() &&
        !stage.vars[choice.vector].arg(0).AsInt()) {
      choice.cycles *= 1.25;
    }
    for (const int i : choice.packed) {
      const Stream& read = stage.reads[i];
      if (!read.constant || choice.panels_outside) continue;
      choice.cycles += kCyclesPerAwaitedByte * read.bytes() *
                       Elements(FootprintOf(stage, read, request.tile));
    }
  }
  std::ranges::stable_sort(choices, {}, &LoopChoice::cycles);
  return choices;
}

// A stage's sorted choices in one scenario.
struct Outlook {
  double share = 1;
  std::vector<LoopChoice> choices;
};

// The choices of the first outlook, by how far they fall short in all.
std::vector<LoopChoice> Compromises(const std::vector<Outlook>& outlooks) {
  std::vector<LoopChoice> choices = outlooks.front().choices;
  const double least = choices.front().cycles;
  for (LoopChoice& choice : choices) {
    choice.cycles *= outlooks.front().share;
    for (const auto& [share, there] : outlooks | std::views::drop(1)) {
      choice.cycles +=
          share * least * CyclesLike(there, choice) / there.front().cycles;
    }
  }
  std::ranges::stable_sort(choices, {}, &LoopChoice::cycles);
  return choices;
}

}  // namespace

std::vector<LoopChoice> SortedChoices(const LoopRequest& request) {
  const Structure& stage = request.stage;
  std::vector<LoopChoice> choices =
      stage.kind == StageKind::kReduce && stage.size() > stage.axes
          ? FoldChoices(request)
          : MapChoices(request);
  std::ranges::stable_sort(choices, {}, &LoopChoice::cycles);
  return choices;
}

std::vector<LoopChoice> TypicalChoices(const LoopRequest& request,
                                       const StageGraph& graph) {
  std::vector<Outlook> outlooks;
  for (const Scenario& scenario : ScenariosOf(graph)) {
    const Structure stage = AtSizes(request.stage, scenario.sizes);
    outlooks.push_back(
        {scenario.share, ScenarioChoices({stage, Within(request.tile, stage),
                                          request.machine, request.sliding})});
  }
  return outlooks.empty() ? SortedChoices(request) : Compromises(outlooks);
}

Pass EstimatePass(const Task& task, const Machine& machine, double cycles,
                  int64_t turns) {
  double read = 0;
  double written = 0;
  for (const TaskInput& input : task.inputs)
    read += Real(input.tensor.MaxBytes());
  for (const Tensor& output : task.outputs) written += Real(output.MaxBytes());
  return OnThreads(
      cycles + (read + 2 * written) *
                   (kCyclesPerL2Byte + FarCycles(read + written, machine)),
      turns, 1);
}

bool Tiling::Slides(const Member& member) const {
  return sliding >= 0 && std::ranges::any_of(member.tile, [&](const Reach& r) {
           return r.source == sliding && HasHalo(r);
         });
}

Footprint Tiling::SteadyTile(const Member& member) const {
  Footprint tile = member.tile;
  for (Reach& reach : tile) {
    if (sliding >= 0 && reach.source == sliding && HasHalo(reach)) {
      reach.first = reach.last - reach.step + 1;
    }
  }
  return tile;
}

struct Tiler::Sized {
  Sized(const Tiler& outer, const Scenario& at)
      : scenario(at),
        graph(AtSizes(outer.graph_, at.sizes)),
        tiler(graph, outer.machine_, {}) {
    tiler.is_scenario_ = true;
  }

  Scenario scenario;
  StageGraph graph;
  Tiler tiler;
};

Tiler::Tiler(const StageGraph& graph, const Machine& machine)
    : Tiler(graph, machine, ScenariosOf(graph)) {}

Tiler::Tiler(const StageGraph& graph, const Machine& machine,
             const std::vector<Scenario>& scenarios)
    : graph_(graph), machine_(machine) {
  for (const Scenario& scenario : scenarios) {
    scenarios_.push_back(std::make_shared<Sized>(*this, scenario));
  }
  for (const Structure& stage : graph.stages) {
    for (const auto* streams : {&stage.reads, &stage.stores}) {
      for (const Stream& stream : *streams) {
        const bool fresh = streams_.emplace(stream.tensor.name, &stream).second;
        if (fresh && (stream.constant || !stream.local))
          outside_bytes_ += Real(stream.tensor.MaxBytes());
      }
    }
  }
}

const std::vector<LoopChoice>& Tiler::Choices(int stage, const Footprint& tile,
                                              int sliding) {
  std::vector<int64_t> key = {stage, sliding};
  for (const Reach& r : tile) {
    key.insert(key.end(), {r.source, r.step, r.first, r.last});
  }
  std::vector<LoopChoice>& choices = choices_[key];
  if (!choices.empty()) return choices;
  std::vector<Outlook> outlooks;
  for (const auto& sized : scenarios_) {
    outlooks.push_back(
        {sized->scenario.share,
         sized->tiler.Choices(stage, Within(tile, sized->graph.stages[stage]),
                              sliding)});
  }
  const LoopRequest request = {graph_.stages[stage], tile, machine_, sliding,
                               /*cheapest_only=*/!is_scenario_};
  choices = !outlooks.empty() ? Compromises(outlooks)
            : is_scenario_    ? ScenarioChoices(request)
                              : SortedChoices(request);
  return choices;
}

// Only a contraction has the arithmetic to hide most of a wait for memory.
bool Tiler::HidesWaits(const Cluster& cluster) const {
  return std::ranges::any_of(cluster.members, [&](const Member& m) {
    return graph_.stages[m.stage].is_contraction;
  });
}

// What it costs, for each byte, to bring part of a tensor into cache.
double Tiler::FetchCycles(const Cluster& cluster,
                          const Cluster::Shared& shared) const {
  const auto& [tensor, footprint] = shared;
  const Stream& stream = *streams_.at(tensor.name);
  // The task's own results were just made, though perhaps on another core.
  double cycles = kCyclesPerL2Byte;
  if (stream.local && !stream.constant) {
    cycles += kCyclesPerL3Byte *
              (1 + MissRate(Real(tensor.MaxBytes()), machine_.l2_bytes));
  } else {
    cycles += FarCycles(outside_bytes_, machine_);
  }
  // A line is fetched before it is written, and written back after.
  if (std::ranges::any_of(cluster.members, [&](const Member& m) {
        return graph_.stages[m.stage].name == tensor.name;
      })) {
    cycles *= 2;
  }
  // Several short runs waste parts of lines and give the prefetchers no time.
  double run = 1;
  for (size_t d = footprint.size(); d-- > 0;) {
    run *= Real(footprint[d].length());
    if (footprint[d].length() < Bound(tensor.shape[d])) break;
  }
  if (stream.constant || run >= Elements(footprint)) return cycles;
  return cycles * (1 + (HidesWaits(cluster) ? 192 : 2048) /
                           (run * ByteSize(tensor.type)));
}

// For one tile: fetching what outlives it, and passing its own buffers through
// whichever cache holds them.
double Tiler::MemoryCycles(const Tiling& tiling) const {
  const Cluster& cluster = tiling.cluster;
  double own = 0;
  double handed = 0;
  double touched = 0;
  for (const Member& member : cluster.members) {
    const Structure& stage = graph_.stages[member.stage];
    if (member.role == Role::kJoined) continue;
    const double elements = ResultsIn(stage, member.tile);
    for (const Stream& store : stage.stores) {
      (member.role == Role::kChunked ? touched : own) +=
          elements * store.bytes();
      // Each strip's partial results go out to memory, and are read back.
      if (member.role == Role::kChunked)
        handed += 3 * elements * store.bytes() / Real(tiling.strip);
    }
  }
  touched += own;
  for (const auto& [tensor, footprint] : std::views::values(cluster.shared)) {
    touched += Elements(footprint) * ByteSize(tensor.type);
  }
  int innermost = tiling.sliding;
  for (int a = 0; a < std::ssize(cluster.counts) && tiling.sliding < 0; ++a) {
    if (cluster.counts[a] > 1) innermost = a;
  }
  // Passes that follow each other closely find part of a tile in L1 even if all
  // of it does not fit.
  const double from_this_tile =
      (HidesWaits(cluster)
           ? kCyclesPerL2Byte * MissRate(touched, machine_.l1_bytes)
           : kCyclesPerExposedL2Byte *
                 std::max(1 - 0.75 * Real(machine_.l1_bytes) / touched, 0.0)) +
      kCyclesPerL3Byte * (MissRate(touched, machine_.l2_bytes) +
                          MissRate(touched, kL3BytesPerCore));

  double cycles = 2 * own * from_this_tile + handed * kCyclesPerL3Byte;
  for (const Cluster::Shared& shared : std::views::values(cluster.shared)) {
    const double bytes =
        Elements(shared.footprint) * ByteSize(shared.tensor.type);
    const double fetch = FetchCycles(cluster, shared);
    // Packed weights are prefetched, behind the arithmetic.
    const bool packed = streams_.at(shared.tensor.name)->constant;
    const double again = from_this_tile * (packed ? 0.3 : 1);

    const bool moves =
        innermost < 0 || std::ranges::any_of(
                             shared.footprint,
                             [&](const Reach& reach) {
                               return reach.source == innermost ||
                                      reach.source == Reach::kWanders;
                             });
    if (cluster.members.size() > 1 && moves && !packed) cycles += bytes * again;
    cycles += bytes *
              (moves ? fetch : again + fetch / Real(cluster.counts[innermost]));
  }
  return cycles;
}

void Tiler::EstimateScenarios(Tiling& tiling) {
  std::vector<LoopChoice> loops;
  double buffers = 0;
  for (const Member& member : tiling.cluster.members) {
    loops.push_back(
        Choices(member.stage, tiling.SteadyTile(member), tiling.sliding)[0]);
    if (member.role != Role::kAttached) continue;
    const Structure& stage = graph_.stages[member.stage];
    buffers += stage.stores[0].bytes() * ResultsIn(stage, member.tile);
  }
  tiling.cycles = 0;
  tiling.parallel = false;
  for (const auto& sized : scenarios_) {
    const auto& [sizes, share, scale] = sized->scenario;
    Tiling there = tiling;
    there.cluster = Within(std::move(there.cluster), sized->graph, sizes);
    sized->tiler.Estimate(there, loops);
    tiling.cycles += share * scale * there.cycles;
    tiling.parallel |= there.parallel;
  }
  // A tile's buffers are laid out for the bounds, in every thread's slot, so
  // even a small call is spread over all of their pages.
  tiling.cycles *=
      1 + 0.03 * std::log2(std::max(buffers / Real(machine_.l2_bytes), 1.0));
}

void Tiler::Estimate(Tiling& tiling, const std::vector<LoopChoice>& like) {
  if (!scenarios_.empty()) return EstimateScenarios(tiling);
  const Cluster& cluster = tiling.cluster;
  const Structure& sink = graph_.stages[cluster.members.front().stage];
  double ragged = 1;
  int64_t units = 1;
  for (int a = 0; a < sink.axes; ++a) {
    const int64_t strip = a == tiling.sliding ? tiling.strip : 1;
    const int64_t count = CeilDiv(cluster.counts[a], strip);
    units *= count;
    if (count > 1) {
      ragged *= Real(sink.extents[a]) / Real(count * strip * tiling.sizes[a]);
    }
  }
  double each = MemoryCycles(tiling) * ragged;
  for (const Member& member : cluster.members) {
    const Footprint steady = tiling.SteadyTile(member);
    const double warm_up =
        (Elements(member.tile) / Elements(steady) - 1) / Real(tiling.strip);
    const auto& choices = Choices(member.stage, steady, tiling.sliding);
    const double loops =
        like.empty()
            ? choices.front().cycles
            : CyclesLike(choices, like[&member - cluster.members.data()]);
    each += kStageCycles +
            loops * (tiling.Slides(member) ? 1 + warm_up : 1) * member.share;
  }
  tiling.cycles = each * Real(cluster.tiles());
  const Pass pass = OnThreads(tiling.cycles, units, ragged);
  tiling.parallel = pass.parallel;
  tiling.cycles = pass.cycles;
}

Tiling Tiler::Evaluate(const std::vector<bool>& open, int sink,
                       const std::vector<int64_t>& sizes, Appetite appetite) {
  Tiling best = {FormCluster(graph_, open, sink, sizes, appetite), sizes};
  Estimate(best);
  if (const int axis = SlidingAxis(graph_, best.cluster); axis >= 0) {
    Tiling sliding = best;
    sliding.sliding = axis;
    for (int64_t strips = 2; strips <= 32; strips *= 2) {
      sliding.strip = CeilDiv(best.cluster.counts[axis], strips);
      if (sliding.strip < 2) break;
      Estimate(sliding);
      if (sliding.cycles < best.cycles) best = sliding;
    }
  }
  best.net_cycles = best.cycles;
  for (const Member& member : best.cluster.members | std::views::drop(1)) {
    best.net_cycles -= Alone(member.stage);
  }
  return best;
}

// Coordinate descent over the tile's sizes, from large tiles and from small.
std::vector<Tiling> Tiler::Descend(const std::vector<bool>& open, int sink,
                                   Appetite appetite) {
  const Structure& stage = graph_.stages[sink];
  std::map<std::vector<int64_t>, Tiling> seen;
  const auto cost = [&](const std::vector<int64_t>& sizes) {
    auto it = seen.find(sizes);
    if (it == seen.end()) {
      it = seen.emplace(sizes, Evaluate(open, sink, sizes, appetite)).first;
    }
    return it->second.net_cycles;
  };
  std::vector<int64_t> whole(stage.extents.begin(),
                             stage.extents.begin() + stage.axes);
  for (int64_t& size : whole) size = std::max<int64_t>(size, 1);
  std::vector<std::pair<std::vector<int64_t>, bool>> starts = {{whole, true},
                                                               {whole, false}};
  // From above, a cost over several sizes stops at tiles too large to fuse.
  if (!scenarios_.empty() && stage.axes > 1 && stage.ordered < 0 &&
      stage.kind != StageKind::kScatter) {
    std::vector<int64_t> line(stage.axes, 1);
    line.back() = whole.back();
    starts.emplace_back(std::move(line), true);
  }
  for (auto& [best, forwards] : starts) {
    double least = cost(best);
    for (int round = 0; round < 3 && stage.kind != StageKind::kScatter;
         ++round) {
      const std::vector<int64_t> before = best;
      for (int i = 0; i < stage.axes; ++i) {
        const int axis = forwards ? i : stage.axes - 1 - i;
        if (axis == stage.ordered) continue;
        std::vector<int64_t> sizes = best;
        for (const int64_t size : SizesToTry(stage.extents[axis])) {
          sizes[axis] = size;
          if (const double cycles = cost(sizes); cycles < least) {
            least = cycles;
            best = sizes;
          }
        }
      }
      if (best == before) break;
    }
  }
  std::vector<Tiling> tilings;
  tilings.reserve(seen.size());
  for (Tiling& tiling : std::views::values(seen)) {
    tilings.push_back(std::move(tiling));
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::net_cycles);
  return tilings;
}

double Tiler::Alone(int stage) {
  std::vector<Tiling>& tilings = alone_[stage];
  if (tilings.empty()) tilings = Descend({}, stage, Appetite::kNone);
  return tilings.front().cycles;
}

std::vector<Tiling> Tiler::Search(const std::vector<bool>& open, int sink) {
  Alone(sink);
  std::vector<Tiling> tilings = alone_[sink];
  const StageKind kind = graph_.stages[sink].kind;
  if (kind == StageKind::kScatter || kind == StageKind::kSort) return tilings;
  std::set<Appetite> appetites;
  for (int i = 0; i < graph_.size(); ++i) {
    if (!open[i] || i == sink) continue;
    appetites.insert(graph_.stages[i].is_contraction
                         ? Appetite::kAll
                         : Appetite::kNoContractions);
  }
  for (const Appetite appetite : appetites) {
    for (Tiling& tiling : Descend(open, sink, appetite)) {
      if (tiling.cluster.members.size() > 1)
        tilings.push_back(std::move(tiling));
    }
  }
  std::ranges::stable_sort(tilings, {}, &Tiling::net_cycles);
  return tilings;
}

}  // namespace kiln::cpu
