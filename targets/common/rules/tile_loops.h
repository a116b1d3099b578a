#ifndef KILN_TARGETS_COMMON_RULES_TILE_LOOPS_H_
#define KILN_TARGETS_COMMON_RULES_TILE_LOOPS_H_

#include <cstddef>
#include <span>

#include "targets/common/rules/footprint.h"
#include "targets/common/rules/structure.h"
#include "targets/common/rules/writer.h"

namespace kiln {

// Splits each axis of `stage` along which `tile` moves, and leaves in `loops`
// those within one tile. Returns the loop over the tiles along each of the
// `sources` axes of the tiled stage.
Loops SplitIntoTiles(ScheduleWriter& writer, const Structure& stage,
                     std::span<const Reach> tile, size_t sources, Loops& loops);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_TILE_LOOPS_H_
