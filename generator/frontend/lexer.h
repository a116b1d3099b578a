#ifndef KILN_GENERATOR_FRONTEND_LEXER_H_
#define KILN_GENERATOR_FRONTEND_LEXER_H_

// The tokens of specs and of schedule files.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace kiln {

// Both count from 1. A column is a character, whatever its width.
struct Location {
  int line = 1;
  int column = 1;
};

struct Token {
  enum class Kind : uint8_t {
    kName,
    kInteger,  // decimal digits
    kReal,     // has a point or an exponent
    kString,   // `text` lacks the quotes; \" and \\ are the only escapes
    kSymbol,   // one punctuation mark, or -> <= >= == != // ** << >> && || ...
    kNewline,  // never inside ( ) or [ ], first, or twice in a row
    kEnd,
  } kind = Kind::kEnd;
  std::string text;
  Location location;
};

// A file's tokens, with a cursor. `#` starts a comment; a byte order mark and
// carriage returns are ignored.
class Lexer {
 public:
  enum class Names : uint8_t {
    kPlain,   // [A-Za-z_][A-Za-z0-9_]*
    kDotted,  // may also start with % and hold dots: `%3.i0`, `thread.x`
  };

  // Fails on a stray character, an open string, or more than 16 MiB of text.
  static absl::StatusOr<Lexer> Create(std::string_view path,
                                      std::string_view text,
                                      Names names = Names::kPlain);

  // Past the end, these give the kEnd token.
  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();

  // Whether the token is the name or symbol `text`.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool At(Token::Kind kind, size_t ahead = 0) const;
  // Moves past the next token if it matches.
  bool Accept(std::string_view text);
  bool Accept(Token::Kind kind);
  // Likewise, or else an error such as "expected `)`, found `]`". `what` is a
  // phrase such as "a loop's name".
  absl::Status Expect(std::string_view text);
  absl::StatusOr<Token> Expect(Token::Kind kind, std::string_view what);
  absl::StatusOr<int64_t> ExpectInteger();
  absl::Status Unexpected(std::string_view what) const;

  // "<path>:<line>:<column>".
  std::string Where(Location location) const;
  // kInvalidArgument: "<where>: error: <message>", the line, and a caret.
  absl::Status Error(Location location, std::string_view message) const;

 private:
  Lexer() = default;
  absl::Status Scan(Names names);

  std::string path_;
  std::vector<std::string> lines_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_LEXER_H_
