#include "generator/frontend/lexer.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "re2/re2.h"

namespace kiln {
namespace {

using Kind = Token::Kind;

constexpr size_t kMaxBytes = 16 << 20;
// A longer line is left out of a diagnostic.
constexpr size_t kLongestQuotedLine = 400;

int CountCharacters(std::string_view utf8) {
  return static_cast<int>(
      std::ranges::count_if(utf8, [](char c) { return (c & 0xc0) != 0x80; }));
}

// Removes the token at the front of `rest`, or nothing if there is none.
Token TakeToken(std::string_view& rest, Lexer::Names names) {
  static const LazyRE2 kPlainName = {R"(([A-Za-z_]\w*))"};
  static const LazyRE2 kDottedName = {R"(((?:[A-Za-z_]|%\w)\w*(?:\.\w+)*))"};
  static const LazyRE2 kReal = {
      R"(((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+))"};
  static const LazyRE2 kInteger = {R"((\d+))"};
  static const LazyRE2 kString = {R"re("((?:[^"\\]|\\.)*)")re"};
  static const LazyRE2 kSymbol = {
      R"((->|[<>=!]=|//|\*\*|<<|>>|&&|\|\||\.\.\.|[-+*/%<>=!&|^~@.,:;()\[\]{}]))"};
  const std::pair<Kind, const RE2*> patterns[] = {
      {Kind::kName,
       names == Lexer::Names::kDotted ? kDottedName.get() : kPlainName.get()},
      {Kind::kReal, kReal.get()},
      {Kind::kInteger, kInteger.get()},
      {Kind::kString, kString.get()},
      {Kind::kSymbol, kSymbol.get()}};
  Token token;
  for (const auto& [kind, pattern] : patterns) {
    if (!RE2::Consume(&rest, *pattern, &token.text)) continue;
    token.kind = kind;
    break;
  }
  if (token.kind == Kind::kString) {
    absl::StrReplaceAll({{R"(\")", "\""}, {R"(\\)", "\\"}}, &token.text);
  }
  return token;
}

std::string Describe(const Token& token) {
  if (token.kind == Kind::kNewline) return "the end of the line";
  if (token.kind == Kind::kEnd) return "the end of the file";
  if (token.kind == Kind::kString) return "a string";
  return absl::StrCat("`", token.text, "`");
}

}  // namespace

absl::StatusOr<Lexer> Lexer::Create(std::string_view path,
                                    std::string_view text, Names names) {
  if (text.size() > kMaxBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": error: the file is larger than 16 MiB"));
  }
  Lexer lexer;
  lexer.path_ = path;
  lexer.lines_ = absl::StrSplit(
      absl::StrReplaceAll(absl::StripPrefix(text, "\xef\xbb\xbf"),
                          {{"\r\n", "\n"}}),
      absl::ByAnyChar("\r\n"));
  ABSL_RETURN_IF_ERROR(lexer.Scan(names));
  return lexer;
}

absl::Status Lexer::Scan(Names names) {
  int brackets = 0;
  Location at = {.line = 0};
  for (std::string_view rest : lines_) {
    at = {at.line + 1, 1};
    while (!rest.empty() && rest.front() != '#') {
      const std::string_view before = rest;
      if (!absl::ConsumePrefix(&rest, " ") &&
          !absl::ConsumePrefix(&rest, "\t")) {
        Token& token = tokens_.emplace_back(TakeToken(rest, names));
        token.location = at;
        if (token.kind == Kind::kEnd) {
          return Error(
              at, rest.front() == '"'
                      ? "this string does not end on its line"
                      : absl::StrCat("unexpected character `",
                                     absl::CHexEscape(rest.substr(0, 1)), "`"));
        }
        if (token.kind == Kind::kSymbol) {
          if (token.text == "(" || token.text == "[") ++brackets;
          if (token.text == ")" || token.text == "]") --brackets;
        }
      }
      at.column +=
          CountCharacters(before.substr(0, before.size() - rest.size()));
    }
    if (brackets <= 0 && !tokens_.empty() &&
        tokens_.back().kind != Kind::kNewline) {
      tokens_.push_back({Kind::kNewline, "", at});
    }
  }
  tokens_.push_back(
      {Kind::kEnd, "", tokens_.empty() ? at : tokens_.back().location});
  return absl::OkStatus();
}

const Token& Lexer::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& Lexer::Next() {
  const Token& token = Peek();
  ++next_;
  return token;
}

bool Lexer::At(std::string_view text, size_t ahead) const {
  return Peek(ahead).text == text &&
         (At(Kind::kName, ahead) || At(Kind::kSymbol, ahead));
}

bool Lexer::At(Kind kind, size_t ahead) const {
  return Peek(ahead).kind == kind;
}

bool Lexer::Accept(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

bool Lexer::Accept(Kind kind) {
  if (!At(kind)) return false;
  Next();
  return true;
}

absl::Status Lexer::Expect(std::string_view text) {
  return Accept(text) ? absl::OkStatus()
                      : Unexpected(absl::StrCat("`", text, "`"));
}

absl::StatusOr<Token> Lexer::Expect(Kind kind, std::string_view what) {
  if (!At(kind)) return Unexpected(what);
  return Next();
}

absl::StatusOr<int64_t> Lexer::ExpectInteger() {
  ABSL_ASSIGN_OR_RETURN(const Token token,
                        Expect(Kind::kInteger, "an integer"));
  int64_t value = 0;
  if (absl::SimpleAtoi(token.text, &value)) return value;
  return Error(token.location, "this integer does not fit in 64 bits");
}

absl::Status Lexer::Unexpected(std::string_view what) const {
  return Error(Peek().location,
               absl::StrCat("expected ", what, ", found ", Describe(Peek())));
}

std::string Lexer::Where(Location location) const {
  return absl::StrCat(path_, ":", location.line, ":", location.column);
}

absl::Status Lexer::Error(Location location, std::string_view message) const {
  std::string text = absl::StrCat(Where(location), ": error: ", message);
  std::string line = lines_[location.line - 1];
  if (line.size() <= kLongestQuotedLine) {
    // A tab is one column, and other control characters must not be echoed.
    std::ranges::replace_if(
        line, [](char c) { return absl::ascii_iscntrl(c); }, ' ');
    absl::StrAppend(&text, "\n    ", line, "\n    ",
                    std::string(location.column - 1, ' '), "^");
  }
  return absl::InvalidArgumentError(text);
}

}  // namespace kiln
