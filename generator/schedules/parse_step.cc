#include "generator/schedules/parse_step.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/frontend/lexer.h"
#include "ir/step.h"

namespace kiln {
namespace {

using Kind = Token::Kind;

absl::StatusOr<std::vector<Operand>> ParseChoices(Lexer& lexer) {
  std::vector<Operand> choices;
  ABSL_RETURN_IF_ERROR(lexer.Expect("("));
  do {
    ABSL_ASSIGN_OR_RETURN(choices.emplace_back(), ParseOperand(lexer));
  } while (lexer.Accept(","));
  ABSL_RETURN_IF_ERROR(lexer.Expect(")"));
  return choices;
}

absl::StatusOr<Step> ParseStep(Lexer& lexer, size_t position,
                               std::vector<Knob>* knobs) {
  Step step;
  step.where = lexer.Where(lexer.Peek().location);
  if (lexer.At(",", 1) || lexer.At("=", 1)) {
    do {
      ABSL_ASSIGN_OR_RETURN(const Token result,
                            lexer.Expect(Kind::kName, "a name for a result"));
      step.results.push_back(result.text);
    } while (lexer.Accept(","));
    ABSL_RETURN_IF_ERROR(lexer.Expect("="));
  }
  ABSL_ASSIGN_OR_RETURN(const Token action,
                        lexer.Expect(Kind::kName, "a step such as `split`"));
  step.action = action.text;
  ABSL_RETURN_IF_ERROR(lexer.Expect("("));
  while (!lexer.At(")")) {
    if (lexer.At("choose") && lexer.At("(", 1)) {
      const Location location = lexer.Next().location;
      if (knobs == nullptr) {
        return lexer.Error(location, "only a `rule` may `choose`");
      }
      ABSL_ASSIGN_OR_RETURN(std::vector<Operand> choices, ParseChoices(lexer));
      knobs->push_back({position, step.operands.size(), choices});
      step.operands.push_back(choices.front());
    } else {
      ABSL_ASSIGN_OR_RETURN(step.operands.emplace_back(), ParseOperand(lexer));
    }
    if (!lexer.Accept(",")) break;
  }
  ABSL_RETURN_IF_ERROR(lexer.Expect(")"));
  return step;
}

}  // namespace

absl::StatusOr<Operand> ParseOperand(Lexer& lexer) {
  if (lexer.At(Kind::kName)) return Operand(lexer.Next().text);
  const bool negative = lexer.Accept("-");
  if (!lexer.At(Kind::kInteger)) {
    return lexer.Unexpected("a name or an integer");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t value, lexer.ExpectInteger());
  return Operand(negative ? -value : value);
}

absl::StatusOr<Schedule> ParseSteps(Lexer& lexer, std::vector<Knob>* knobs) {
  Schedule steps;
  const auto done = [&] { return lexer.At("}") || lexer.At(Kind::kEnd); };
  lexer.Accept(Kind::kNewline);
  while (!done()) {
    ABSL_ASSIGN_OR_RETURN(Step step, ParseStep(lexer, steps.size(), knobs));
    steps.push_back(std::move(step));
    if (!lexer.Accept(Kind::kNewline) && !done()) {
      return lexer.Unexpected("the end of the line");
    }
  }
  return steps;
}

}  // namespace kiln
