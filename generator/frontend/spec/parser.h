#ifndef KILN_GENERATOR_FRONTEND_SPEC_PARSER_H_
#define KILN_GENERATOR_FRONTEND_SPEC_PARSER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/lexer.h"
#include "generator/frontend/spec/syntax.h"

namespace kiln::spec {

// Parses all of a file. It refuses trees deep enough to endanger the stack.
absl::StatusOr<std::vector<Declaration>> Parse(Lexer& lexer);

}  // namespace kiln::spec

#endif  // KILN_GENERATOR_FRONTEND_SPEC_PARSER_H_
