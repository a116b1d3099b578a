#include "targets/cuda/rules/cluster_launch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/schedule/apply.h"
#include "targets/common/rules/tile_loops.h"
#include "targets/cuda/rules/contraction.h"
#include "targets/cuda/rules/matrix_form.h"
#include "targets/cuda/rules/patches.h"
#include "targets/cuda/rules/spread.h"

namespace kiln::cuda {
namespace {

using Role = Member::Role;

// What one processor's blocks can read again from its L1 cache, and from that
// and its share of the L2 cache.
constexpr double kNearBytes = 128 * 1024;
constexpr double kFarBytes = 256 * 1024;
// A block with this many results or terms may have 16 or 32 warps.
constexpr double kLargeTile = 8192;

struct MappedMember {
  Member member;
  // Maps that it computes, slice by slice, as its operands.
  std::vector<const Structure*> staged = {};
  Mapping mapping = {};
};

// Cuts a stage that is stored whole into its tiles. Returns the loop over them,
// and leaves in `loops` those within one.
std::string CutIntoTiles(ScheduleWriter& writer, const Structure& stage,
                         const Footprint& tile, size_t sources, Loops& loops) {
  Loops outer = SplitIntoTiles(writer, stage, tile, sources, loops);
  if (stage.axes > 0 &&
      std::ranges::none_of(std::span(tile).first(stage.axes),
                           [](const Reach& r) { return r.source >= 0; })) {
    // The other stages still need a loop to stand in.
    const int axis = stage.ordered == 0 ? stage.axes - 1 : 0;
    const auto [once, whole] = writer.Cut(loops[axis], Extents(stage)[axis]);
    outer = {once};
    if (!whole.empty()) loops[axis] = whole;
  }
  writer.Reorder(Join({outer, loops}));
  return writer.Fuse(outer);
}

void WriteCluster(ScheduleWriter& writer, const StageGraph& graph,
                  const std::vector<MappedMember>& members) {
  const size_t sources = graph.stages[members[0].member.stage].axes;
  std::string blocks;
  for (const auto& [member, staged, mapping] : members) {
    const Structure& stage = graph.stages[member.stage];
    Loops loops = writer.LoopsOf(stage.name);
    const std::string own =
        member.role == Role::kJoined
            ? CutIntoTiles(writer, stage, member.tile, sources, loops)
            : "";
    mapping.write(writer, loops);
    if (&member == &members[0].member) {
      blocks = own;
      writer.Add("bind", {blocks, "block.x"});
    } else if (member.role == Role::kJoined) {
      writer.Add("compute_with", {own, blocks});
    } else {
      writer.Add("compute_at", {stage.name, blocks});
    }
  }
}

Lengths LengthsOf(const Member& member) {
  Lengths lengths;
  for (const Reach& reach : member.tile) {
    lengths.push_back(std::max<int64_t>(reach.length(), 1));
  }
  return lengths;
}

class Proposer {
 public:
  Proposer(const LaunchRequest& request, const Cluster& cluster)
      : request_(request),
        graph_(request.graph),
        machine_(request.machine),
        cluster_(cluster),
        has_product_(std::ranges::any_of(cluster.members, [&](const Member& m) {
          return MatrixForm::Of(graph_.stages[m.stage]).has_value();
        })) {
    std::vector<Stream> streams;
    for (const Member& member : cluster.members) {
      if (member.role == Role::kChunked) break;
      // It is an earlier member's operand.
      if (std::ranges::count(stages_, member.stage) > 0) continue;
      Add(member);
      const std::vector<Stream>& reads = graph_.stages[member.stage].reads;
      streams.insert(streams.end(), reads.begin(), reads.end());
    }
    std::ranges::sort(stages_);
    vector_ = VectorFor(streams);
  }

  bool has_product() const { return has_product_; }

  // nullopt if it does not fit the machine.
  std::optional<LaunchOption> OptionFor(int warps) const {
    if (held_bytes_ > machine_.block_shared_bytes) return std::nullopt;
    const auto cycles = [&](const Work& work) {
      return GridCycles(machine_, WithHeld(work, warps), warps,
                        cluster_.tiles());
    };
    Work total;
    std::vector<MappedMember> members = members_;
    for (auto& [member, staged, mapping] : members) {
      const std::vector<Mapping> mappings =
          MappingsOf({machine_, graph_.stages[member.stage], LengthsOf(member),
                      warps, vector_, on_chip_, staged});
      if (mappings.empty()) return std::nullopt;
      mapping = *std::ranges::min_element(
          mappings, {}, [&](const Mapping& m) { return cycles(m.work); });
      total.Then(mapping.work);
    }
    if (cycles(total) == kImpossible) return std::nullopt;
    const Lengths tile = LengthsOf(cluster_.members[0]);
    const double expected = ExpectedCycles(
        request_.forecast.DemandsOf(stages_), [&](const Demand& demand) {
          return Cycles(WithHeld(total, warps).Times(demand.depth), warps,
                        demand.Tiles(tile), demand.bytes);
        });
    return LaunchOption{stages_, expected,
                        [&graph = graph_, members](ScheduleWriter& writer) {
                          WriteCluster(writer, graph, members);
                        }};
  }

 private:
  void Add(const Member& member) {
    const Structure& stage = graph_.stages[member.stage];
    stages_.push_back(member.stage);
    members_.push_back({member});
    for (int map = 0; map < member.stage; ++map) {
      if (!IsStaged(map, member.stage)) continue;
      stages_.push_back(map);
      members_.back().staged.push_back(&graph_.stages[map]);
    }
    if (member.role != Role::kAttached) return;
    for (const Stream& store : stage.stores) {
      on_chip_.insert(store.tensor.name);
      held_bytes_ += Volume(std::span(LengthsOf(member).data(), stage.axes)) *
                     store.bytes() * 9 / 8;
    }
  }

  // Whether only the inner loop of the product `reader` reads `map`, and may as
  // well compute it slice by slice.
  bool IsStaged(int map, int reader) const {
    const Structure& operand = graph_.stages[map];
    const auto in_epilogue = [&](const Stream& read) {
      return !read.in_fold && read.tensor.name == operand.name;
    };
    const std::span members(
        cluster_.members.begin(),
        std::ranges::find(cluster_.members, Role::kChunked, &Member::role));
    return request_.IsOwnOperand(map, reader) &&
           MatrixForm::Of(graph_.stages[reader]) &&
           std::ranges::none_of(graph_.stages[reader].reads, in_epilogue) &&
           (operand.result_ops <= kMostOperandOps ||
            std::ranges::count(members, map, &Member::stage) > 0);
  }

  std::vector<Mapping> MappingsOf(const Site& site) const {
    const std::optional<MatrixForm> product = MatrixForm::Of(site.stage);
    std::vector<Mapping> mappings;
    if (product) {
      mappings = ContractionMappings(
          site, *product,
          IsMatrixProduct(request_.plan.Producer(site.stage.name)->stage));
    }
    if (mappings.empty() && site.staged.empty()) {
      mappings = SpreadMappings(site);
      std::ranges::move(PatchMappings(site), std::back_inserter(mappings));
    }
    return mappings;
  }

  // `work`, with room for what the members hand to each other.
  Work WithHeld(Work work, int warps) const {
    work.shared_bytes += held_bytes_;
    // Without a product, what is held is mostly dealt out into registers.
    if (!has_product_) work.registers += held_bytes_ / 4 / kWarpSize / warps;
    return work;
  }

  double TileBytes() const {
    double bytes = 0;
    for (const auto& [name, shared] : cluster_.shared) {
      bytes += Elements(shared.footprint) * ByteSize(shared.tensor.type);
    }
    return bytes;
  }

  // Of a whole launch, which needs `bytes` of device memory.
  double Cycles(Work work, int warps, int64_t blocks, double bytes) const {
    if (has_product_) {
      return LaunchCycles(machine_, GridCycles(machine_, work, warps, blocks),
                          bytes);
    }
    // Stages that read the same tile find it in a cache, if it is still there.
    const int64_t resident = ResidentBlocks(machine_, work, warps);
    const double once =
        std::clamp(TileBytes(), 1.0, std::max(work.traffic, 1.0));
    const double live =
        once * static_cast<double>(
                   std::min(resident, CeilDiv(blocks, machine_.processors)));
    if (live > kFarBytes) {
      bytes *= 1 + (work.traffic / once - 1) * (1 - kFarBytes / live);
    }
    work.traffic =
        once + (work.traffic - once) * std::max(0.0, 1 - kNearBytes / live);
    const double grid = GridCycles(machine_, work, warps, blocks);
    // With no other block to fill the gaps, loading and computing alternate.
    return resident == 1 ? LaunchCycles(machine_, 0, bytes) + grid
                         : LaunchCycles(machine_, grid, bytes);
  }

  const LaunchRequest& request_;
  const StageGraph& graph_;
  const Machine& machine_;
  const Cluster& cluster_;
  const bool has_product_;
  std::vector<MappedMember> members_;  // without their mappings
  std::vector<int> stages_;            // those, and the maps that they stage
  std::set<std::string> on_chip_;
  int64_t held_bytes_ = 0;
  int64_t vector_ = 1;
};

}  // namespace

std::vector<LaunchOption> ClusterLaunches(const LaunchRequest& request,
                                          const Cluster& cluster) {
  const Proposer proposer(request, cluster);
  const bool is_large = !proposer.has_product() &&
                        Elements(cluster.members[0].tile) >= kLargeTile;
  std::vector<LaunchOption> options;
  for (const int warps : {4, 8, 16, 32}) {
    if (warps > 8 && !is_large) break;
    if (std::optional<LaunchOption> option = proposer.OptionFor(warps)) {
      options.push_back(*std::move(option));
    }
  }
  return options;
}

}  // namespace kiln::cuda
