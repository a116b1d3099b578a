#ifndef KILN_GENERATOR_FRONTEND_SPEC_PARSER_H_
#define KILN_GENERATOR_FRONTEND_SPEC_PARSER_H_

#include "absl/status/status.h"
#include "generator/frontend/spec/syntax.h"

namespace kiln::spec {

// Fills in the module's declarations. It refuses trees deep enough to endanger
// the stack.
absl::Status Parse(Module& module);

}  // namespace kiln::spec

#endif  // KILN_GENERATOR_FRONTEND_SPEC_PARSER_H_
