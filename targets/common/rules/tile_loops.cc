#include "targets/common/rules/tile_loops.h"

#include <utility>

namespace kiln {

Loops SplitIntoTiles(ScheduleWriter& writer, const Structure& stage,
                     std::span<const Reach> tile, size_t sources,
                     Loops& loops) {
  Loops outer(sources);
  for (int axis = 0; axis < stage.axes; ++axis) {
    if (tile[axis].source < 0) continue;
    auto [tiles, within] =
        writer.Split(loops[axis], stage.extents[axis], tile[axis].step);
    outer[tile[axis].source] = std::move(tiles);
    loops[axis] = std::move(within);
  }
  return outer;
}

}  // namespace kiln
