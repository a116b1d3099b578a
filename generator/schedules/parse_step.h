#ifndef KILN_GENERATOR_SCHEDULES_PARSE_STEP_H_
#define KILN_GENERATOR_SCHEDULES_PARSE_STEP_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/frontend/lexer.h"
#include "ir/step.h"

namespace kiln {

// A `choose(...)`: the values that one operand of one step may take.
struct Knob {
  size_t step = 0;
  size_t operand = 0;
  std::vector<Operand> choices;
};

// Reads a number or a name. The lexer's names must be dotted.
absl::StatusOr<Operand> ParseOperand(Lexer& lexer);

// Reads steps, one a line, up to a `}` or the end. An operand may be a `choose`
// only if there are `knobs` to add it to; the step gets its first value.
absl::StatusOr<Schedule> ParseSteps(Lexer& lexer,
                                    std::vector<Knob>* knobs = nullptr);

}  // namespace kiln

#endif  // KILN_GENERATOR_SCHEDULES_PARSE_STEP_H_
