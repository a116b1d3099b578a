#ifndef KILN_IR_LOWER_BOUNDS_H_
#define KILN_IR_LOWER_BOUNDS_H_

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/lower/nest.h"
#include "ir/lower/storage.h"
#include "ir/schedule/plan.h"

namespace kiln {

struct BoundStage {
  Nest nest;
  // How many levels of nest.path are outside its buffers.
  size_t stored_inside = 0;
};

struct Bounds {
  std::vector<BoundStage> stages;  // those that run, producers first
  StorageMap storage;              // for every tensor
};

// Works out, from consumers to producers, the region that each stage computes
// where it stands, its loops and its storage. The stages named in `constants`
// get storage alone. Refuses a place from which some reader would not find what
// it needs.
absl::StatusOr<Bounds> InferBounds(const Plan& plan,
                                   const std::set<std::string>& constants);

// Whether, in each turn of the loops that the two have in common, `reader`
// reads `tensors` only at positions that `writer` finishes in that turn.
bool ReadsWithinTurn(const Nest& reader,
                     const std::vector<std::string>& tensors,
                     const Nest& writer);

// How many outer loops two nests have in common.
size_t CommonLevels(const Nest& a, const Nest& b);

}  // namespace kiln

#endif  // KILN_IR_LOWER_BOUNDS_H_
