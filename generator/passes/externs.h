#ifndef KILN_GENERATOR_PASSES_EXTERNS_H_
#define KILN_GENERATOR_PASSES_EXTERNS_H_

#include "absl/status/statusor.h"
#include "ir/graph.h"

namespace kiln {

// Replaces calls by their bodies: all that have one with `always`, and for a
// `gpu` those that have no CUDA symbol. It is an error if one has neither.
absl::StatusOr<Function> InlineExterns(Function function, bool gpu,
                                       bool always);

}  // namespace kiln

#endif  // KILN_GENERATOR_PASSES_EXTERNS_H_
