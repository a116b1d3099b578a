#ifndef KILN_GENERATOR_OPS_NORMALIZATION_H_
#define KILN_GENERATOR_OPS_NORMALIZATION_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/shapes.h"
#include "ir/stage.h"

namespace kiln {

// The normalized `x`, and then the mean and the reciprocal of the deviation of
// each row, which keep the rank of `x` and are f32 for a half type.
absl::StatusOr<Tensors> LayerNormalization(Builder& b, const Tensor& x,
                                           const std::optional<Tensor>& scale,
                                           const std::optional<Tensor>& bias,
                                           int64_t axis, double epsilon);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_NORMALIZATION_H_
