#ifndef KILN_GENERATOR_FUSION_GROUPS_H_
#define KILN_GENERATOR_FUSION_GROUPS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/graph.h"
#include "ir/task.h"

namespace kiln {

// Every tensor in scope, by name, with the values of those that are constant.
using TensorTable = absl::flat_hash_map<std::string, TaskInput>;

// Divides `nodes` into groups that can run one after another, as positions in
// `nodes`, ascending. A group is some stages, or one node of another kind.
// `kept` names the tensors that something after the nodes needs.
std::vector<std::vector<size_t>> GroupNodes(
    const std::vector<Node>& nodes, const TensorTable& tensors,
    const absl::flat_hash_set<std::string>& kept, bool gpu);

}  // namespace kiln

#endif  // KILN_GENERATOR_FUSION_GROUPS_H_
