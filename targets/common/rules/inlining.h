#ifndef KILN_TARGETS_COMMON_RULES_INLINING_H_
#define KILN_TARGETS_COMMON_RULES_INLINING_H_

#include <set>
#include <string>

#include "targets/common/rules/writer.h"

namespace kiln {

// Inlines each map that is cheaper to recompute than to store. The operands of
// contractions stay, since their inner loops have no room for other work.
void InlineCheapMaps(ScheduleWriter& writer);

// Inlines each reduction into the map that finishes its results one by one, so
// that an epilogue runs on the accumulators. Leaves out those with more than
// `longest` points in their domain, whose sums may need to pass through memory,
// and those in `kept`.
void InlineIntoEpilogues(ScheduleWriter& writer, double longest,
                         const std::set<std::string>& kept = {});

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_INLINING_H_
