#ifndef KILN_GENERATOR_OPS_INDEXING_H_
#define KILN_GENERATOR_OPS_INDEXING_H_

#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "generator/ops/builder.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// `base`, with each updates[k] combined into it at position(k). With no
// `combine`, an update replaces what is there.
Tensor Scatter(Builder& b, std::string_view op, const Tensor& base,
               const Tensor& updates, std::optional<Op> combine,
               absl::FunctionRef<Indices(const Indices& k)> position);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_INDEXING_H_
