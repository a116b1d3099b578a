#ifndef KILN_GENERATOR_FRONTEND_SPEC_SPEC_H_
#define KILN_GENERATOR_FRONTEND_SPEC_SPEC_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/bindings.h"
#include "ir/graph.h"

namespace kiln {

// The funcs in `text`, the contents of the .kiln file at `path`, in order and
// with their gradients expanded. It reads what the file imports. An error reads
// "<path>:<line>:<column>: error:
// ...", followed by the line of source.
absl::StatusOr<std::vector<Function>> ReadSpec(std::string_view path,
                                               std::string_view text,
                                               Bindings& bindings);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_SPEC_SPEC_H_
