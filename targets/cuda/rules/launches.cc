#include "targets/cuda/rules/launches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "ir/evaluator/instruction.h"
#include "targets/cuda/rules/chunks.h"
#include "targets/cuda/rules/cluster_launch.h"
#include "targets/cuda/rules/matrix_form.h"
#include "targets/cuda/rules/patches.h"
#include "targets/cuda/rules/spread.h"

namespace kiln::cuda {
namespace {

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

std::set<Lengths> ProductTiles(const Structure& stage,
                               const MatrixForm& product) {
  // Within one image, a producer's halo is smallest.
  Lengths image = stage.extents;
  for (size_t i = 0; i + 2 < product.rows.size(); ++i)
    image[product.rows[i]] = 1;
  std::set<Lengths> tiles;
  for (const Lengths& lengths : {stage.extents, image}) {
    for (Lengths& tile : product.Tiles(lengths)) tiles.insert(std::move(tile));
  }
  return tiles;
}

LaunchOption GridLaunch(const LaunchRequest& request, int64_t vector) {
  const Structure& stage = request.stage();

  if (request.graph.keeps_its_loops[request.sink]) {
    return {{request.sink}, 0, [&stage](ScheduleWriter& writer) {
              writer.Add("root", {stage.name});
            }};
  }
  const Site site{request.machine, stage,  Extents(stage),
                  /*warps=*/4,     vector, {}};
  const Mapping mapping = GridMapping(site);
  return {{request.sink},
          request.Cycles({request.sink}, mapping.work, site.warps,
                         GridBlocks(site)),
          [&stage, mapping](ScheduleWriter& writer) {
            mapping.write(writer, writer.LoopsOf(stage.name));
          }};
}

}  // namespace

LaunchOption PlainLaunch(const LaunchRequest& request) {
  return GridLaunch(request, 1);
}

std::vector<LaunchOption> LaunchOptions(const LaunchRequest& request) {
  const StageGraph& graph = request.graph;
  const Structure& stage = request.stage();
  const int sink = request.sink;
  std::vector<LaunchOption> options = {
      GridLaunch(request, VectorFor(stage.reads)), PlainLaunch(request)};
  if (stage.kind == StageKind::kScatter || stage.kind == StageKind::kSort ||
      graph.keeps_its_loops[sink]) {
    return options;
  }
  const std::vector<bool> joinable = WithoutChunks(graph, request.open, sink);
  for (const Lengths& patch : Patches(stage, Extents(stage))) {
    if (std::optional<LaunchOption> option =
            PatchLaunch(request, FormCluster(graph, joinable, sink, patch,
                                             Appetite::kNoContractions))) {
      options.push_back(*std::move(option));
    }
  }
  const std::optional<MatrixForm> product = MatrixForm::Of(stage);
  for (const Lengths& tile :
       product ? ProductTiles(stage, *product)
               : SpreadTiles(stage, FollowsAContraction(graph, sink))) {
    size_t members = 0;
    for (const Appetite appetite : {Appetite::kNone, Appetite::kNoContractions,
                                    Appetite::kAll, Appetite::kGreedy}) {
      const Cluster cluster =
          FormCluster(graph, joinable, sink, tile, appetite);
      if (cluster.members.size() == members) continue;
      members = cluster.members.size();
      std::ranges::move(ClusterLaunches(request, cluster),
                        std::back_inserter(options));
    }
  }
  return options;
}

}  // namespace kiln::cuda
