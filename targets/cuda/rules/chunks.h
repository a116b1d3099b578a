#ifndef KILN_TARGETS_CUDA_RULES_CHUNKS_H_
#define KILN_TARGETS_CUDA_RULES_CHUNKS_H_

// Rewrites that cut rows or columns into chunks, so that more stages can share
// a launch, or more blocks a reduction.

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "targets/common/rules/cluster.h"
#include "targets/common/rules/writer.h"
#include "targets/cuda/machine.h"

namespace kiln::cuda {

// Whether a contraction feeds `stage`, directly or not.
bool FollowsAContraction(const StageGraph& graph, int stage);

// The position in the whole domain, if `stage` folds one chunk of it.
Expr PositionInRow(const Structure& stage);

// Whether `stage` folds one chunk, which its first axis counts, of a longer
// domain; and whether it gathers the results of such a stage.
bool FoldsAChunk(const Structure& stage);
bool GathersChunks(const StageGraph& graph, const Structure& stage);

// `open`, but if `sink` needs chunks gathered, without those that fold chunks:
// they are there to be computed in a launch of their own.
std::vector<bool> WithoutChunks(const StageGraph& graph, std::vector<bool> open,
                                int sink);

// Applies `online` to each map that takes it and that a contraction feeds.
// With `in_order`, chunks go on from each other; without, only where rows are
// few, so that blocks can share a row.
void ChunkExponentials(ScheduleWriter& writer, int64_t length, bool in_order);

// Applies `rfactor` to each reduction that reads a product's rows directly.
void ChunkRowReductions(ScheduleWriter& writer, int64_t length);

// Applies `rfactor` to each reduction down the columns of a matrix whose rows
// another stage works on, so that a tile of rows can serve both.
void ChunkColumnReductions(ScheduleWriter& writer, int64_t rows);

// Divides each long reduction with too few results to fill the machine into
// `parts`, whose sums a second stage adds in a fixed order.
void DivideReductions(ScheduleWriter& writer, const Machine& machine,
                      int64_t parts);

// Applies `stack` to each contraction whose columns are read block by block, as
// gates are, so that a tile can have some of every block.
void StackBlocks(ScheduleWriter& writer);

// The stages that add up chunks' results, which must stay as they are.
std::set<std::string> TotalsOfChunks(const Plan& plan);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_RULES_CHUNKS_H_
