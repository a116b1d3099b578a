#ifndef KILN_GENERATOR_OPS_KNOWN_H_
#define KILN_GENERATOR_OPS_KNOWN_H_

// Tensors whose values an op needs at build time, such as a shape.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// An element of `array` as a constant.
Expr ElementOf(const Array& array, int64_t offset);

// The elements of a small tensor in row-major order, following arithmetic on
// constants and on run-time sizes. Integers come as indices, and the rest as
// constants. It fails if an element depends on anything else.
absl::StatusOr<std::vector<Expr>> KnownElements(Builder& b, const Tensor& x);

// The name of the tensor that made KnownElements fail with `status`, if one
// did.
std::optional<std::string> UnknownTensor(const absl::Status& status);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_KNOWN_H_
