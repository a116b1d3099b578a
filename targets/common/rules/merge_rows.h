#ifndef KILN_TARGETS_COMMON_RULES_MERGE_ROWS_H_
#define KILN_TARGETS_COMMON_RULES_MERGE_ROWS_H_

#include "targets/common/rules/writer.h"

namespace kiln {

// Where a contraction runs over two axes as if they were one, and the inner has
// a run-time size, merges them: there, and in every stage and input that can
// follow. A product over [batch, length] then has batch x length dense rows,
// which fill its tiles however short the sequences are.
void MergeRows(ScheduleWriter& writer);

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_MERGE_ROWS_H_
