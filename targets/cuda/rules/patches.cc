#include "targets/cuda/rules/patches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kMostTaps = 49;
constexpr int64_t kMostResults = 64;
// Unrolled statements of one thread.
constexpr int64_t kMostPoints = 1024;
// Loads beyond these can wait until others have been used.
constexpr int64_t kMostLoaded = 48;
constexpr double kPatchSlots = 20;
constexpr int kLaunchWarps = 4;
constexpr int64_t kThreads = int64_t{kWarpSize} * kLaunchWarps;

bool IsSmall(const Structure& stage) {
  const int64_t taps = Volume(std::span(stage.extents).subspan(stage.axes));
  return (stage.kind == StageKind::kMap || stage.kind == StageKind::kReduce) &&
         !stage.is_contraction && Volume(stage.extents) > 0 &&
         taps <= kMostTaps &&
         std::ranges::none_of(stage.reads, &Stream::IsGather);
}

bool ReadsWindows(const Structure& stage, const Stream& read) {
  const auto mixes = [&](Expr index) {
    const auto used = [&](Expr var) { return Uses(index, var); };
    const std::span vars(stage.vars);
    return std::ranges::any_of(vars.first(stage.axes), used) &&
           std::ranges::any_of(vars.subspan(stage.axes), used);
  };
  return std::ranges::any_of(read.indices, mixes) ||
         std::ranges::any_of(stage.reads, [&](const Stream& other) {
           return &other != &read && other.tensor.name == read.tensor.name;
         });
}

// The axis along which `read` is contiguous, if that is not the last; or -1.
int AxisAcross(const Structure& stage, const Stream& read) {
  const int last = stage.axes - 1;
  for (int axis = 0; axis < last && read.strides[last] > 1; ++axis) {
    if (read.strides[axis] == 1 && stage.extents[axis] > 1) return axis;
  }
  return -1;
}

Footprint Moving(const Structure& stage, const Lengths& patch) {
  Footprint tile = WholeFootprint(stage);
  for (int axis = 0; axis < stage.axes; ++axis) {
    tile[axis] = {axis, patch[axis], 0, patch[axis] - 1};
  }
  return tile;
}

// What a warp spends on `footprint` of a tensor in each of its threads, which
// are neighbours along the tiles' axis `lane`.
double AccessSlotsOf(const Tensor& tensor, const Footprint& footprint,
                     int lane) {
  if (footprint.empty()) return kPassSlots;
  const int bytes = ByteSize(tensor.type);
  // Trailing dimensions that are taken whole make one run with the next.
  size_t first = footprint.size() - 1;
  int64_t inner = 1;
  while (first > 0 &&
         footprint[first] == Reach::Whole(Bound(tensor.shape[first]))) {
    inner *= footprint[first--].length();
  }
  const Reach& part = footprint[first];
  const Reach run = {part.source, part.step * inner, part.first * inner,
                     (part.last + 1) * inner - 1};
  int64_t vector = kVectorBytes / bytes;
  while (vector > 1 && (!run.AlignedTo(vector) || vector > run.length() ||
                        Mod(tensor.shape[first] * inner, vector) != Index(0))) {
    vector /= 2;
  }
  // The bytes from one thread's access to the next one's.
  int64_t apart = 0;
  int64_t stride = bytes;
  for (size_t i = footprint.size(); i-- > 0; stride *= Bound(tensor.shape[i])) {
    if (footprint[i].source == lane) apart = stride * footprint[i].step;
    if (footprint[i].source == Reach::kWanders) apart = std::max(apart, stride);
  }
  const double passes = std::clamp(static_cast<double>(apart) / 4, 1.0, 32.0);
  const double accesses = Elements(footprint) /
                          static_cast<double>(run.length()) *
                          static_cast<double>(CeilDiv(run.length(), vector));
  return accesses * passes * kPassSlots;
}

// For `tile`, with each operand converted once, however often it is used.
double ArithmeticOf(const Structure& stage, const Footprint& tile) {
  const auto conversions = static_cast<double>(
      std::ranges::count_if(stage.reads, [](const Stream& read) {
        return read.in_fold && IsHalf(read.tensor.type);
      }));
  return ResultsIn(stage, tile) * stage.result_ops +
         Elements(tile) * std::max(std::min(stage.fold_ops, 1.0),
                                   stage.fold_ops - conversions);
}

// Of one patch in each thread of a warp.
Work WorkOf(const Structure& stage, const Footprint& tile,
            const std::map<std::string, Cluster::Shared>& touched) {
  Work work;
  double passes = 0;
  double elements = 0;
  for (const auto& [name, shared] : touched) {
    passes += AccessSlotsOf(shared.tensor, shared.footprint, stage.axes - 1);
    elements += Elements(shared.footprint);
  }
  work.slots = kPatchSlots + ArithmeticOf(stage, tile) + elements + passes / 2;
  work.registers = static_cast<int64_t>(ResultsIn(stage, tile)) *
                       std::max(stage.totals, 1) *
                       std::max(stage.widest_bytes / 4, 1) +
                   std::min(static_cast<int64_t>(elements), kMostLoaded);
  return work;
}

// Of a block whose threads take tiles of `cluster` side by side along the axis
// `lane`. Only they share their halos.
double BlockTraffic(const Cluster& cluster, int lane) {
  double traffic = 0;
  for (const auto& [name, shared] : cluster.shared) {
    double bytes = ByteSize(shared.tensor.type);
    bool moves = false;
    for (const Reach& reach : shared.footprint) {
      bytes *= static_cast<double>(reach.source == lane ? reach.step
                                                        : reach.length());
      moves |= reach.source != Reach::kStill;
    }
    traffic += bytes * (moves ? kThreads : 1);
  }
  return traffic;
}

struct DealtPatches {
  std::string turn;
  std::string warp;
  std::string lane;
};

// Gives each patch within `lengths` to a thread, in turns.
DealtPatches WritePatches(ScheduleWriter& writer, const Loops& loops, int axes,
                          const Lengths& lengths, const Lengths& patch,
                          int warps) {
  Loops outer;
  Loops inner(loops.begin() + axes, loops.end());
  int64_t count = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const ScheduleWriter::Parts parts =
        loops[axis].empty()
            ? ScheduleWriter::Parts()
            : writer.Split(loops[axis], lengths[axis], patch[axis]);
    outer.push_back(parts.outer);
    inner.push_back(parts.inner);
    count *= CeilDiv(lengths[axis], patch[axis]);
  }
  writer.Reorder(Join({outer, inner}));
  const auto [lanes, lane] = writer.Split(writer.Fuse(outer), count, kWarpSize);
  const auto [turn, warp] =
      writer.Split(lanes, CeilDiv(count, kWarpSize), warps);
  writer.Add("bind", {warp, "thread.y"});
  writer.Add("bind", {lane, "thread.x"});
  for (const std::string& loop : inner) {
    writer.Add(&loop == &inner.back() ? "vectorize" : "unroll", {loop});
  }
  return {turn, warp, lane};
}

}  // namespace

std::vector<Lengths> Patches(const Structure& stage, const Lengths& lengths) {
  if (stage.axes == 0 || !IsSmall(stage)) return {};
  const int last = stage.axes - 1;
  std::vector<Lengths> patches;
  const auto add = [&](std::initializer_list<std::pair<int, int64_t>> sides) {
    Lengths patch = lengths;
    std::fill_n(patch.begin(), stage.axes, 1);
    for (const auto& [axis, side] : sides) {
      if (axis >= 0) patch[axis] = std::min(side, lengths[axis]);
    }
    const int64_t results = Volume(std::span(patch).first(stage.axes));
    if (results > 1 && results <= kMostResults &&
        Volume(patch) <= kMostPoints / 2 &&
        std::ranges::count(patches, patch) == 0) {
      patches.push_back(std::move(patch));
    }
  };
  for (const Stream& read : stage.reads) {
    const int across = AxisAcross(stage, read);
    for (const int64_t width : {2, 4, 8}) {
      if (across >= 0)
        add({{across, kVectorBytes / read.bytes()}, {last, width}});
      if (!ReadsWindows(stage, read)) continue;
      for (const auto& [far, near] :
           {std::pair<int64_t, int64_t>(1, 2), {1, 4}, {2, 4}, {4, 4}}) {
        add({{last - 2, far}, {last - 1, near}, {last, width}});
      }
    }
  }
  return patches;
}

std::vector<Mapping> PatchMappings(const Site& site) {
  const Structure& stage = site.stage;
  std::vector<Mapping> mappings;
  for (const Lengths& patch : Patches(stage, site.lengths)) {
    const Footprint tile = Moving(stage, patch);
    std::map<std::string, Cluster::Shared> touched;
    double traffic = 0;
    for (const auto* streams : {&stage.reads, &stage.stores}) {
      for (const Stream& stream : *streams) {
        const Footprint part = FootprintOf(stage, stream, tile);
        const auto [it, fresh] = touched.try_emplace(
            stream.tensor.name, Cluster::Shared{stream.tensor, part});
        it->second.footprint =
            Union(it->second.footprint, part, stream.tensor.shape);
        if (fresh && !site.on_chip.contains(stream.tensor.name)) {
          traffic += BytesTouched(stage, stream, site.lengths);
        }
      }
    }
    int64_t count = 1;
    for (int axis = 0; axis < stage.axes; ++axis) {
      count *= CeilDiv(site.lengths[axis], patch[axis]);
    }
    const auto turns =
        static_cast<double>(CeilDiv(count, int64_t{kWarpSize} * site.warps));
    Work work = WorkOf(stage, tile, touched);
    // Patches at an edge test each element that they load from afar.
    for (const Stream& read : stage.reads) {
      if (!read.guarded || site.on_chip.contains(read.tensor.name)) continue;
      work.slots += 2 * Elements(FootprintOf(stage, read, tile));
    }
    // Warps with no patch in the last turn issue nothing.
    work.slots *= static_cast<double>(CeilDiv(count, kWarpSize)) / site.warps;
    work.waits = turns * (traffic > 0 ? kGlobalLatency : kSharedLatency);
    work.traffic = traffic;
    mappings.push_back({work, [axes = stage.axes, lengths = site.lengths, patch,
                               warps = site.warps](ScheduleWriter& writer,
                                                   const Loops& loops) {
                          const auto [turn, warp, lane] = WritePatches(
                              writer, loops, axes, lengths, patch, warps);
                          // Turns outside the threads would be kept apart by
                          // barriers.
                          writer.Reorder({warp, lane, turn});
                        }});
  }
  return mappings;
}

std::optional<LaunchOption> PatchLaunch(const LaunchRequest& request,
                                        const Cluster& cluster) {
  const StageGraph& graph = request.graph;

  const Member& sink = cluster.members[0];
  const Structure& last = graph.stages[sink.stage];
  if (cluster.tiles() <= kThreads) return std::nullopt;
  LaunchOption launch;
  Work work = WorkOf(last, sink.tile, cluster.shared);
  double points = 0;
  for (const Member& member : cluster.members) {
    const Structure& stage = graph.stages[member.stage];
    launch.stages.push_back(member.stage);
    points += Elements(member.tile);
    if (&member == &sink) continue;
    if (member.role != Member::Role::kAttached || !IsSmall(stage)) {
      return std::nullopt;
    }
    work.slots += ArithmeticOf(stage, member.tile);
    // About half of them are live at once.
    work.registers += static_cast<int64_t>(
        ResultsIn(stage, member.tile) * std::max(stage.widest_bytes / 4, 1) *
        static_cast<double>(stage.stores.size()) / 2);
  }
  if (points > kMostPoints) return std::nullopt;
  work.traffic = BlockTraffic(cluster, last.axes - 1);
  work.waits = 2 * kGlobalLatency;
  std::ranges::sort(launch.stages);
  launch.cycles = request.Cycles(launch.stages, work, kLaunchWarps,
                                 CeilDiv(cluster.tiles(), kThreads));
  if (launch.cycles == kImpossible) return std::nullopt;

  Lengths patch;
  for (const Reach& reach : sink.tile) patch.push_back(reach.length());
  launch.write = [&graph, &last, patch,
                  stages = launch.stages](ScheduleWriter& writer) {
    const auto [turn, warp, lane] =
        WritePatches(writer, writer.LoopsOf(last.name), last.axes, last.extents,
                     patch, kLaunchWarps);
    writer.Add("bind", {turn, "block.x"});
    for (const int i : stages) {
      const std::string& name = graph.stages[i].name;
      if (name == last.name) continue;
      writer.Unroll(writer.LoopsOf(name));
      writer.Add("compute_at", {name, lane});
    }
  };
  return launch;
}

}  // namespace kiln::cuda
