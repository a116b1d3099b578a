#ifndef KILN_GENERATOR_GRADIENT_STAGE_RULES_H_
#define KILN_GENERATOR_GRADIENT_STAGE_RULES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "generator/gradient/derivative.h"
#include "generator/ops/builder.h"
#include "ir/stage.h"

namespace kiln::gradient {

// The contributions that `stage` makes to the tensors in `varying`, given the
// gradients of those of its results that have one.
absl::StatusOr<std::vector<Contribution>> Differentiate(
    Builder& builder, const Stage& stage,
    const std::vector<std::optional<Tensor>>& gradients,
    const absl::flat_hash_set<std::string>& varying);

}  // namespace kiln::gradient

#endif  // KILN_GENERATOR_GRADIENT_STAGE_RULES_H_
