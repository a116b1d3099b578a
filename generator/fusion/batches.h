#ifndef KILN_GENERATOR_FUSION_BATCHES_H_
#define KILN_GENERATOR_FUSION_BATCHES_H_

#include <vector>

#include "ir/graph.h"

namespace kiln {

// Finds chains of stages that work on each of a batch of small matrices alone.
// Such a chain is best run whole for a few matrices at a time, however many
// contractions it has. Gives each of `nodes` the number of its chain, or -1.
std::vector<int> FindBatchedChains(const std::vector<Node>& nodes);

// Whether `reader`, of a chain, needs only its own matrix of `producer`.
bool FollowsBatch(const Stage& reader, const Stage& producer);

}  // namespace kiln

#endif  // KILN_GENERATOR_FUSION_BATCHES_H_
