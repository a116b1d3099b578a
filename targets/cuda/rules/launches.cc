#include "targets/cuda/rules/launches.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/schedule/apply.h"
#include "targets/cuda/rules/chunks.h"
#include "targets/cuda/rules/contraction.h"
#include "targets/cuda/rules/matrix_form.h"
#include "targets/cuda/rules/patches.h"
#include "targets/cuda/rules/spread.h"

namespace kiln::cuda {
namespace {

using Role = Member::Role;

// An operand that takes more is stored, not computed again for each tile.
constexpr double kMostStagedOps = 8;
// What one processor's blocks can read again from its L1 cache, and from that
// and its share of the L2 cache.
constexpr double kNearBytes = 128 * 1024;
constexpr double kFarBytes = 256 * 1024;
// The bytes of a larger temporary count several times over, since the caller
// may have no room for it: scores that grow with the square of a length are
// such.
constexpr double kLargeTemporary = 1 << 28;
// A block with this many results or terms may have 16 or 32 warps.
constexpr double kLargeTile = 8192;

Lengths Extents(const Structure& stage) {
  Lengths lengths = stage.extents;
  for (int64_t& length : lengths) length = std::max<int64_t>(length, 1);
  return lengths;
}

// Elements in 16 bytes of the narrowest of `streams`, but at most 8.
int64_t VectorFor(const std::vector<Stream>& streams) {
  int bytes = 8;
  for (const Stream& stream : streams) bytes = std::min(bytes, stream.bytes());
  return std::min(kVectorBytes / bytes, 8);
}

// Tiles of a stage's axes for a block. The first kinds are runs of results; the
// rest are whole along the axes that a producer may reduce, or compact, for one
// that reads a window.
std::set<Lengths> SpreadTiles(const Structure& stage, bool after_product) {
  const Lengths extents = Extents(stage);
  std::set<Lengths> tiles;
  const auto add_run = [&](int64_t room, int whole_from, int whole_to) {
    Lengths tile = extents;
    for (int axis = stage.axes; axis-- > 0;) {
      if ((axis >= whole_from && axis < whole_to) || axis == stage.ordered) {
        continue;
      }
      tile[axis] = std::min(extents[axis], room);
      room = std::max<int64_t>(room / extents[axis], 1);
    }
    tiles.insert(std::move(tile));
  };
  for (const int64_t room : {1, 4, 8, 32, 128, 256, 1024, 2048}) {
    add_run(room, 0, 0);
  }
  for (int axis = 0; axis + 1 < stage.axes && stage.is_contraction; ++axis) {
    // All the rows of a thin product, which can share their loads.
    for (const int64_t room : {4, 8, 32, 256}) {
      if (extents[axis] > 1 && extents[axis] < 8) add_run(room, axis, axis + 1);
    }
  }
  for (int axis = 1; axis < stage.axes; ++axis) {
    for (const int64_t rows : {1, 4, 8, 16, 32, 64}) {
      add_run(rows, axis, stage.axes);
    }
    add_run(kWarpSize, axis - 1, axis);
  }
  std::vector<std::pair<int64_t, int64_t>> boxes = {
      {4, 8}, {8, 8}, {16, 32}, {32, 64}};
  if (after_product) {
    boxes.insert(boxes.end(), {{32, 8}, {64, 8}, {16, 16}, {64, 32}});
  }
  for (int axis = 1; axis < stage.axes && stage.ordered < 0; ++axis) {
    for (const auto& [height, width] : boxes) {
      Lengths tile = extents;
      std::fill_n(tile.begin(), axis - 1, 1);
      tile[axis - 1] = std::min(height, extents[axis - 1]);
      tile[axis] = std::min(width, extents[axis]);
      tiles.insert(std::move(tile));
    }
  }
  return tiles;
}

// Cuts a stage that is stored whole into its tiles. Returns the loop over them,
// and leaves in `loops` those within one.
std::string CutIntoTiles(ScheduleWriter& writer, const Structure& stage,
                         const Footprint& tile, Loops& loops) {
  std::map<int, std::string> by_source;
  for (int axis = 0; axis < stage.axes; ++axis) {
    if (tile[axis].source < 0) continue;
    auto [outer, inner] =
        writer.Split(loops[axis], stage.extents[axis], tile[axis].step);
    by_source[tile[axis].source] = std::move(outer);
    loops[axis] = std::move(inner);
  }
  if (by_source.empty() && stage.axes > 0) {
    // The other stages still need a loop to stand in.
    const int axis = stage.ordered == 0 ? stage.axes - 1 : 0;
    const std::string stem = writer.Fresh("l");
    if (writer.Add("split", {loops[axis], Extents(stage)[axis]},
                   {stem + "o", stem + "i"})) {
      by_source[0] = stem + "o";
      loops[axis] = stem + "i";
    }
  }
  Loops outer;
  for (const auto& [source, loop] : by_source) outer.push_back(loop);
  Loops all = outer;
  all.insert(all.end(), loops.begin(), loops.end());
  writer.Reorder(std::move(all));
  return writer.Fuse(outer);
}

struct MappedMember {
  Member member;
  Mapping mapping;
};

void WriteCluster(ScheduleWriter& writer, const StageGraph& graph,
                  const std::vector<MappedMember>& members) {
  std::string blocks;
  for (const auto& [member, mapping] : members) {
    const Structure& stage = graph.stages[member.stage];
    Loops loops = writer.LoopsOf(stage.name);
    const std::string own =
        member.role == Role::kJoined
            ? CutIntoTiles(writer, stage, member.tile, loops)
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

class Proposer {
 public:
  Proposer(const Plan& plan, const StageGraph& graph,
           const std::vector<bool>& open, const Machine& machine)
      : plan_(plan), graph_(graph), open_(open), machine_(machine) {}

  // nullopt if it does not fit the machine.
  std::optional<LaunchOption> OptionFor(const Cluster& cluster,
                                        int warps) const {
    std::vector<Member> members(
        cluster.members.begin(),
        std::ranges::find(cluster.members, Role::kChunked, &Member::role));
    LaunchOption option;
    std::set<std::string> on_chip;
    std::vector<Stream> streams;
    int64_t held_bytes = 0;
    std::vector<std::vector<const Structure*>> staged;
    for (size_t i = 0; i < members.size(); ++i) {
      const Structure& stage = graph_.stages[members[i].stage];
      option.stages.push_back(members[i].stage);
      staged.push_back(TakeOperands(members[i], members, option.stages));
      streams.insert(streams.end(), stage.reads.begin(), stage.reads.end());
      if (members[i].role != Role::kAttached) continue;
      for (const Stream& store : stage.stores) {
        on_chip.insert(store.tensor.name);
        held_bytes +=
            Volume(std::span(LengthsOf(members[i]).data(), stage.axes)) *
            store.bytes() * 9 / 8;
      }
    }
    if (held_bytes > machine_.block_shared_bytes) return std::nullopt;

    const bool has_product = HasProduct(cluster);
    const auto with_held = [&](Work work) {
      work.shared_bytes += held_bytes;
      // Without a product, what is held is mostly dealt out into registers.
      if (!has_product) work.registers += held_bytes / 4 / kWarpSize / warps;
      return work;
    };
    const auto cycles = [&](const Work& work) {
      return GridCycles(machine_, with_held(work), warps, cluster.tiles());
    };
    Work total;
    std::vector<MappedMember> mapped;
    for (size_t i = 0; i < members.size(); ++i) {
      const std::vector<Mapping> mappings = MappingsOf(
          {machine_, graph_.stages[members[i].stage], LengthsOf(members[i]),
           warps, VectorFor(streams), on_chip, staged[i]});
      if (mappings.empty()) return std::nullopt;
      mapped.push_back({members[i], *std::ranges::min_element(
                                        mappings, {}, [&](const Mapping& m) {
                                          return cycles(m.work);
                                        })});
      total.Then(mapped.back().mapping.work);
    }
    if (cycles(total) == kImpossible) return std::nullopt;
    std::ranges::sort(option.stages);
    double bytes = DeviceBytes(graph_, option.stages);
    if (!has_product) {
      // Stages that read the same tile find it in a cache, if it is still
      // there.
      const double once =
          std::clamp(TileBytes(cluster), 1.0, std::max(total.traffic, 1.0));
      const double live =
          once * static_cast<double>(
                     std::min(ResidentBlocks(machine_, with_held(total), warps),
                              CeilDiv(cluster.tiles(), machine_.processors)));
      if (live > kFarBytes)
        bytes *= 1 + (total.traffic / once - 1) * (1 - kFarBytes / live);
      total.traffic =
          once + (total.traffic - once) * std::max(0.0, 1 - kNearBytes / live);
    }
    option.cycles = LaunchCycles(machine_, cycles(total), bytes);
    if (!has_product &&
        ResidentBlocks(machine_, with_held(total), warps) == 1) {
      // With no other block to fill the gaps, loading and computing alternate.
      option.cycles = LaunchCycles(machine_, 0, bytes) + cycles(total);
    }
    option.write = [&graph = graph_, mapped](ScheduleWriter& writer) {
      WriteCluster(writer, graph, mapped);
    };
    return option;
  }

  bool HasProduct(const Cluster& cluster) const {
    return std::ranges::any_of(cluster.members, [&](const Member& member) {
      return MatrixForm::Of(graph_.stages[member.stage]).has_value();
    });
  }

 private:
  static double TileBytes(const Cluster& cluster) {
    double bytes = 0;
    for (const auto& [name, shared] : cluster.shared) {
      bytes += Elements(shared.footprint) * ByteSize(shared.tensor.type);
    }
    return bytes;
  }

  static Lengths LengthsOf(const Member& member) {
    Lengths lengths;
    for (const Reach& reach : member.tile) {
      lengths.push_back(std::max<int64_t>(reach.length(), 1));
    }
    return lengths;
  }

  // The maps that only a product's inner loop reads, and that it may as well
  // compute slice by slice. They leave `members` and join `stages`.
  // `reader` is a copy, since it is one of `members`.
  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  std::vector<const Structure*> TakeOperands(Member reader,
                                             std::vector<Member>& members,
                                             std::vector<int>& stages) const {
    const Structure& stage = graph_.stages[reader.stage];
    std::vector<const Structure*> staged;
    if (!MatrixForm::Of(stage)) return staged;
    for (int i = 0; i < reader.stage; ++i) {
      const Structure& map = graph_.stages[i];
      const auto member = std::ranges::find(members, i, &Member::stage);
      const auto in_epilogue = [&](const Stream& read) {
        return !read.in_fold && read.tensor.name == map.name;
      };
      if (!open_[i] || map.kind != StageKind::kMap || map.stores.size() != 1 ||
          graph_.is_output[i] || graph_.stays_whole[i] ||
          graph_.readers[i] != std::vector{reader.stage} ||
          std::ranges::any_of(stage.reads, in_epilogue) ||
          (member == members.end() && map.result_ops > kMostStagedOps)) {
        continue;
      }
      if (member != members.end()) members.erase(member);
      stages.push_back(i);
      staged.push_back(&map);
    }
    return staged;
  }

  std::vector<Mapping> MappingsOf(const Site& site) const {
    const std::optional<MatrixForm> product = MatrixForm::Of(site.stage);
    std::vector<Mapping> mappings;
    if (product) {
      mappings = ContractionMappings(
          site, *product,
          IsMatrixProduct(plan_.Producer(site.stage.name)->stage));
    }
    if (mappings.empty() && site.staged.empty()) {
      mappings = SpreadMappings(site);
      std::ranges::move(PatchMappings(site), std::back_inserter(mappings));
    }
    return mappings;
  }

  const Plan& plan_;
  const StageGraph& graph_;
  const std::vector<bool>& open_;
  const Machine& machine_;
};

LaunchOption GridLaunch(const StageGraph& graph, int sink,
                        const Machine& machine, int64_t vector) {
  const Structure& stage = graph.stages[sink];
  if (graph.keeps_its_loops[sink]) {
    return {{sink}, 0, [&stage](ScheduleWriter& writer) {
              writer.Add("root", {stage.name});
            }};
  }
  const Site site{machine, stage, Extents(stage), /*warps=*/4, vector, {}};
  const Mapping mapping = GridMapping(site);
  return {{sink},
          LaunchCycles(
              machine,
              GridCycles(machine, mapping.work, site.warps, GridBlocks(site)),
              DeviceBytes(graph, {sink})),
          [&stage, mapping](ScheduleWriter& writer) {
            mapping.write(writer, writer.LoopsOf(stage.name));
          }};
}

}  // namespace

double DeviceBytes(const StageGraph& graph, const std::vector<int>& stages) {
  std::map<std::string, double> bytes;
  const auto add = [&](const Structure& stage, const Stream& stream) {
    double& most = bytes[stream.tensor.name];
    const double count = BytesTouched(stage, stream, Extents(stage));
    most = std::max(
        most, stream.local && count > kLargeTemporary ? 4 * count : count);
  };
  for (const int i : stages) {
    for (const Stream& read : graph.stages[i].reads) add(graph.stages[i], read);
  }
  for (const int i : stages) {
    const bool escapes =
        graph.is_output[i] || !std::ranges::includes(stages, graph.readers[i]);
    for (const Stream& store : graph.stages[i].stores) {
      bytes.erase(store.tensor.name);
      if (escapes) add(graph.stages[i], store);
    }
  }
  double total = 0;
  for (const auto& [name, count] : bytes) total += count;
  return total;
}

LaunchOption PlainLaunch(const StageGraph& graph, int sink,
                         const Machine& machine) {
  return GridLaunch(graph, sink, machine, 1);
}

std::vector<LaunchOption> LaunchOptions(const Plan& plan,
                                        const StageGraph& graph,
                                        const std::vector<bool>& open, int sink,
                                        const Machine& machine) {
  const Structure& stage = graph.stages[sink];
  std::vector<LaunchOption> options = {
      GridLaunch(graph, sink, machine, VectorFor(stage.reads)),
      PlainLaunch(graph, sink, machine)};
  if (stage.kind != StageKind::kScatter && stage.kind != StageKind::kSort &&
      !graph.keeps_its_loops[sink]) {
    const std::vector<bool> joinable = WithoutChunks(graph, open, sink);
    std::set<Lengths> tiles;
    if (const std::optional<MatrixForm> product = MatrixForm::Of(stage)) {
      for (Lengths& tile : product->Tiles(stage.extents)) {
        tiles.insert(std::move(tile));
      }
      // Within one image, a producer's halo is smallest.
      Lengths image = stage.extents;
      for (size_t i = 0; i + 2 < product->rows.size(); ++i) {
        image[product->rows[i]] = 1;
      }
      for (Lengths& tile : product->Tiles(image)) tiles.insert(std::move(tile));
    } else {
      tiles = SpreadTiles(stage, FollowsAContraction(graph, sink));
      for (const Lengths& patch : Patches(stage, Extents(stage))) {
        const Cluster cluster = FormCluster(graph, joinable, sink, patch,
                                            Appetite::kNoContractions);
        if (std::optional<PatchLaunch> launch =
                PatchLaunchOf(graph, cluster, machine)) {
          options.push_back({launch->stages,
                             LaunchCycles(machine, launch->cycles,
                                          DeviceBytes(graph, launch->stages)),
                             std::move(launch->write)});
        }
      }
    }
    const Proposer proposer(plan, graph, joinable, machine);
    for (const Lengths& tile : tiles) {
      size_t members = 0;
      for (const Appetite appetite :
           {Appetite::kNone, Appetite::kNoContractions, Appetite::kAll,
            Appetite::kGreedy}) {
        const Cluster cluster =
            FormCluster(graph, joinable, sink, tile, appetite);
        if (std::exchange(members, cluster.members.size()) ==
            cluster.members.size()) {
          continue;
        }
        for (const int warps : {4, 8, 16, 32}) {
          if (warps > 8 && (proposer.HasProduct(cluster) ||
                            Elements(cluster.members[0].tile) < kLargeTile)) {
            break;
          }
          if (std::optional<LaunchOption> option =
                  proposer.OptionFor(cluster, warps)) {
            options.push_back(*std::move(option));
          }
        }
      }
    }
  }
  std::ranges::stable_sort(options, {}, &LaunchOption::cycles);
  return options;
}

}  // namespace kiln::cuda
