#ifndef KILN_GENERATOR_COMPILE_TESTING_FENCED_CALL_H_
#define KILN_GENERATOR_COMPILE_TESTING_FENCED_CALL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "generator/run/call.h"

namespace kiln {

// Calls CPU code with each buffer, and the workspace, against a page that
// cannot be touched: at its end if `at_end`, else at its start. A stray access
// kills the process.
absl::StatusOr<std::vector<Array>> CallFenced(const Harness::Code& code,
                                              Arguments arguments, bool at_end);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_TESTING_FENCED_CALL_H_
