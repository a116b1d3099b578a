#include "generator/schedules/schedule_file.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "generator/frontend/lexer.h"
#include "generator/schedules/parse_step.h"
#include "ir/step.h"
#include "re2/re2.h"

namespace kiln {
namespace {

using Kind = Token::Kind;

bool AtAny(const Lexer& lexer, std::initializer_list<std::string_view> texts) {
  return std::ranges::any_of(
      texts, [&](std::string_view text) { return lexer.At(text); });
}

absl::StatusOr<Pattern> ParsePattern(Lexer& lexer, std::string_view what) {
  ABSL_ASSIGN_OR_RETURN(const Token token, lexer.Expect(Kind::kString, what));
  absl::StatusOr<Pattern> pattern = Pattern::Create(token.text);
  if (pattern.ok()) return pattern;
  return lexer.Error(token.location, pattern.status().message());
}

absl::StatusOr<Comparison::Product> ParseProduct(Lexer& lexer) {
  Comparison::Product product;
  for (std::string symbol = "*";; symbol = lexer.Next().text) {
    ABSL_ASSIGN_OR_RETURN(Operand operand, ParseOperand(lexer));
    product.emplace_back(symbol, std::move(operand));
    if (!AtAny(lexer, {"*", "//", "%"})) return product;
  }
}

absl::Status ParseCondition(Lexer& lexer, ScheduleEntry& entry) {
  do {
    std::vector<Comparison>& all = entry.when.emplace_back();
    do {
      Comparison& comparison = all.emplace_back();
      ABSL_ASSIGN_OR_RETURN(comparison.left, ParseProduct(lexer));
      if (!AtAny(lexer, {"==", "!=", "<", "<=", ">", ">="})) {
        return lexer.Unexpected("a comparison such as `>=`");
      }
      comparison.relation = lexer.Next().text;
      ABSL_ASSIGN_OR_RETURN(comparison.right, ParseProduct(lexer));
    } while (lexer.Accept("and") || lexer.Accept("&&"));
  } while (lexer.Accept("or") || lexer.Accept("||"));
  return absl::OkStatus();
}

absl::StatusOr<ScheduleEntry> ParseEntry(Lexer& lexer) {
  ScheduleEntry entry;
  const Location start = lexer.Peek().location;
  entry.where = lexer.Where(start);
  // `pin` may stand before or after any part of the heading.
  const auto accept_pin = [&] { entry.pin |= lexer.Accept("pin"); };

  accept_pin();
  entry.is_rule = lexer.Accept("rule");
  if (!entry.is_rule && !lexer.Accept("schedule")) {
    return lexer.Unexpected("`schedule` or `rule`");
  }
  accept_pin();
  entry.name = lexer.Peek().text;
  if (entry.is_rule) {
    ABSL_RETURN_IF_ERROR(
        lexer.Expect(Kind::kString, "the rule's name, in quotes").status());
  } else {
    ABSL_ASSIGN_OR_RETURN(entry.task,
                          ParsePattern(lexer, "a task's name, in quotes"));
  }
  accept_pin();
  if (lexer.Accept("on")) {
    ABSL_ASSIGN_OR_RETURN(entry.target,
                          ParsePattern(lexer, "a target's name, in quotes"));
  }
  accept_pin();
  if (lexer.Accept("when")) ABSL_RETURN_IF_ERROR(ParseCondition(lexer, entry));
  accept_pin();
  if (entry.is_rule && entry.pin) {
    return lexer.Error(start, "only a `schedule` can be pinned");
  }

  lexer.Accept(Kind::kNewline);
  ABSL_RETURN_IF_ERROR(lexer.Expect("{"));
  ABSL_ASSIGN_OR_RETURN(
      entry.steps, ParseSteps(lexer, entry.is_rule ? &entry.knobs : nullptr));
  ABSL_RETURN_IF_ERROR(lexer.Expect("}"));
  return entry;
}

// A string token whose pattern matches only `name`. RE2::QuoteMeta would escape
// every `/` and `-` too.
std::string QuotePattern(std::string_view name) {
  std::string quoted = "\"";
  for (const char c : name) {
    if (absl::StrContains(".+*?()|{}$", c)) {
      absl::StrAppendFormat(&quoted, "[%c]", c);
    } else if (absl::StrContains("[]^\\\"", c) || absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&quoted, R"(\\x%02x)", c);
    } else {
      quoted += c;
    }
  }
  return quoted + "\"";
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Create(const std::string& text) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<RE2>(text, RE2::Quiet);
  if (pattern.regex_->ok()) return pattern;
  return absl::InvalidArgumentError(
      absl::StrCat("this is not an RE2 pattern: ", pattern.regex_->error()));
}

bool Pattern::Matches(std::string_view name) const {
  return regex_ == nullptr || name == regex_->pattern() ||
         RE2::FullMatch(name, *regex_);
}

absl::StatusOr<std::vector<ScheduleEntry>> ParseScheduleFile(
    std::string_view path, std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(Lexer lexer,
                        Lexer::Create(path, text, Lexer::Names::kDotted));
  std::vector<ScheduleEntry> entries;
  while (!lexer.At(Kind::kEnd)) {
    ABSL_ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry(lexer));
    lexer.Accept(Kind::kNewline);
  }
  return entries;
}

std::string PrintSchedule(std::string_view task, std::string_view target,
                          const Schedule& steps) {
  std::string text = absl::StrCat("schedule ", QuotePattern(task), " on ",
                                  QuotePattern(target), " {\n");
  for (const Step& step : steps) {
    absl::StrAppend(&text, "  ", ToString(step), "\n");
  }
  return text + "}\n";
}

}  // namespace kiln
