#ifndef KILN_GENERATOR_GRADIENT_GRADIENT_H_
#define KILN_GENERATOR_GRADIENT_GRADIENT_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "ir/stage.h"

namespace kiln {

struct Seed {
  Tensor output;
  // Broadcasts to the output. A single element needs none, and gets 1.
  std::optional<Tensor> head;
};

// Adds ordinary nodes that compute, for each of `inputs`, the gradient of the
// sum of every output times its head; nullopt where that is zero throughout.
// An error's message continues a sentence that begins with "`grad`".
//
// Steps, such as `floor` or a comparison, have a derivative of zero. Where an
// extreme is reached several times, one of them gets all of the gradient.
absl::StatusOr<std::vector<std::optional<Tensor>>> Gradients(
    Builder& builder, const std::vector<Seed>& seeds,
    const std::vector<Tensor>& inputs);

}  // namespace kiln

#endif  // KILN_GENERATOR_GRADIENT_GRADIENT_H_
