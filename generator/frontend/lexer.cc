#include "generator/frontend/lexer.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "generator/files/files.h"
#include "re2/re2.h"

namespace kiln {
namespace {

using Kind = Token::Kind;

constexpr int kMaxLines = 1'000'000;
constexpr size_t kMaxTokens = 3'000'000;
// A longer line is left out of a diagnostic.
constexpr size_t kLongestQuotedLine = 400;

absl::Status TooLarge(std::string_view path, std::string_view limit) {
  return absl::InvalidArgumentError(
      absl::StrCat(path, ": error: the file is larger than ", limit));
}

int CountCharacters(std::string_view utf8) {
  return static_cast<int>(
      std::ranges::count_if(utf8, [](char c) { return (c & 0xc0) != 0x80; }));
}

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Where the run of such characters that starts at `from` ends.
size_t EndOfRun(std::string_view text, size_t from, bool (*belongs)(char)) {
  while (from < text.size() && belongs(text[from])) ++from;
  return from;
}

// Each of these gives the length of such a token at the front of `text`, or 0.
size_t NameLength(std::string_view text, Lexer::Names names) {
  const bool dotted = names == Lexer::Names::kDotted;
  const auto joins = [&](size_t at, char mark) {
    return dotted && at + 1 < text.size() && text[at] == mark &&
           IsWordCharacter(text[at + 1]);
  };
  if (!absl::ascii_isalpha(text[0]) && text[0] != '_' && !joins(0, '%'))
    return 0;
  size_t length = 0;
  do {
    length = EndOfRun(text, length + 1, IsWordCharacter);
  } while (joins(length, '.'));
  return length;
}

size_t IntegerLength(std::string_view text) {
  return EndOfRun(text, 0, [](char c) { return absl::ascii_isdigit(c); });
}

size_t RealLength(std::string_view text) {
  const size_t whole = IntegerLength(text);
  size_t length = whole;
  if (text.substr(length).starts_with('.')) {
    length += 1 + IntegerLength(text.substr(length + 1));
  }
  if (whole == 0 && length <= 1) return 0;
  std::string_view rest = text.substr(length);
  if (absl::ConsumePrefix(&rest, "e") || absl::ConsumePrefix(&rest, "E")) {
    if (!absl::ConsumePrefix(&rest, "-")) absl::ConsumePrefix(&rest, "+");
    if (const size_t digits = IntegerLength(rest)) {
      length = text.size() - rest.size() + digits;
    }
  }
  return length > whole ? length : 0;
}

size_t StringLength(std::string_view text) {
  static const LazyRE2 kString = {R"re("(?:[^"\\]|\\.)*")re"};
  std::string_view rest = text;
  if (text[0] == '"') RE2::Consume(&rest, *kString);
  return text.size() - rest.size();
}

size_t SymbolLength(std::string_view text) {
  static constexpr std::string_view kLonger[] = {
      "->", "<=", ">=", "==", "!=", "//", "**", "<<", ">>", "&&", "||", "..."};
  for (const std::string_view symbol : kLonger) {
    if (text[0] == symbol[0] && text.starts_with(symbol)) return symbol.size();
  }
  return absl::StrContains("-+*/%<>=!&|^~@.,:;()[]{}", text[0]) ? 1 : 0;
}

// Removes the token at the front of `rest`, or nothing if there is none.
Token TakeToken(std::string_view& rest, Lexer::Names names) {
  const auto take = [&](Kind kind, size_t length) {
    Token token{kind, std::string(rest.substr(0, length)), {}};
    rest.remove_prefix(length);
    return token;
  };
  if (const size_t n = NameLength(rest, names)) return take(Kind::kName, n);
  if (const size_t n = RealLength(rest)) return take(Kind::kReal, n);
  if (const size_t n = IntegerLength(rest)) return take(Kind::kInteger, n);
  if (const size_t n = StringLength(rest)) {
    Token token = take(Kind::kString, n);
    token.text = absl::StrReplaceAll(token.text.substr(1, n - 2),
                                     {{R"(\")", "\""}, {R"(\\)", "\\"}});
    return token;
  }
  const size_t n = SymbolLength(rest);
  return take(n > 0 ? Kind::kSymbol : Kind::kEnd, n);
}

std::string WhyNoToken(char first) {
  if (first == '"') return "this string does not end on its line";
  if (first == '\'') return "a string needs double quotes";
  return absl::StrCat("unexpected character `", absl::CHexEscape({&first, 1}),
                      "`",
                      absl::ascii_isascii(first)
                          ? ""
                          : "; only comments and strings may go beyond ASCII");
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
  if (text.size() > kMaxSourceBytes) return TooLarge(path, "16 MiB");
  Lexer lexer;
  lexer.path_ = path;
  ABSL_RETURN_IF_ERROR(
      ForEachLine(text, [&](int number, std::string_view line) {
        lexer.lines_.emplace_back(line);
        return number > kMaxLines ? TooLarge(path, "1,000,000 lines")
                                  : absl::OkStatus();
      }));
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
        if (tokens_.size() >= kMaxTokens)
          return TooLarge(path_, "3,000,000 tokens");
        Token& token = tokens_.emplace_back(TakeToken(rest, names));
        token.location = at;
        if (token.kind == Kind::kEnd) {
          return Error(at, WhyNoToken(rest.front()));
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
