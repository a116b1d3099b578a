#include "generator/frontend/spec/parser.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln::spec {
namespace {

using enum Syntax::Kind;
using TokenKind = Token::Kind;
using Parsed = absl::StatusOr<Syntax>;

constexpr int kMaxDepth = 256;
constexpr size_t kMaxStatements = 100'000;

// As in Python, from the loosest.
enum Precedence : uint8_t {
  kOr,
  kAnd,
  kNot,
  kCompare,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kAdditive,
  kMultiplicative,
  kUnary,
  kPower,
};

struct Operator {
  std::string_view symbol;
  std::string_view op;
  Precedence precedence;
};

constexpr Operator kPrefixes[] = {{"not", "logical_not", kNot},
                                  {"!", "logical_not", kUnary},
                                  {"-", "negative", kUnary},
                                  {"~", "invert", kUnary}};

constexpr Operator kInfixes[] = {
    {"or", "logical_or", kOr},        {"||", "logical_or", kOr},
    {"and", "logical_and", kAnd},     {"&&", "logical_and", kAnd},
    {"==", "equal", kCompare},        {"!=", "not_equal", kCompare},
    {"<", "less", kCompare},          {"<=", "less_equal", kCompare},
    {">", "greater", kCompare},       {">=", "greater_equal", kCompare},
    {"|", "bitwise_or", kBitOr},      {"^", "bitwise_xor", kBitXor},
    {"&", "bitwise_and", kBitAnd},    {"<<", "left_shift", kShift},
    {">>", "right_shift", kShift},    {"+", "add", kAdditive},
    {"-", "subtract", kAdditive},     {"*", "multiply", kMultiplicative},
    {"/", "divide", kMultiplicative}, {"//", "floor_divide", kMultiplicative},
    {"%", "mod", kMultiplicative},    {"@", "matmul", kMultiplicative},
    {"**", "power", kPower},
};

void Append(Syntax& whole, Syntax part) {
  whole.height = std::max(whole.height, part.height + 1);
  whole.parts.push_back(std::move(part));
}

// `operand`, as the first part of a new node.
Syntax Wrap(Syntax::Kind kind, Place location, std::string_view text,
            Syntax operand) {
  Syntax whole = {kind, location, std::string(text)};
  Append(whole, std::move(operand));
  return whole;
}

class Parser {
 public:
  explicit Parser(Module& module) : module_(module), lexer_(module.lexer) {}

  absl::Status File() {
    while (!lexer_.At(TokenKind::kEnd)) {
      ABSL_RETURN_IF_ERROR(
          ParseDeclaration(module_.declarations.emplace_back()));
      ABSL_RETURN_IF_ERROR(EndOfLine());
    }
    return absl::OkStatus();
  }

 private:
  // Tokens and lists.

  Place PlaceOf(const Token& token) const { return {token.location, &module_}; }

  Syntax Leaf(Syntax::Kind kind, const Token& token) const {
    return {kind, PlaceOf(token), token.text};
  }

  absl::Status EndOfLine() {
    const bool separated = lexer_.Accept(";");
    return lexer_.Accept(TokenKind::kNewline) || separated ||
                   lexer_.At(TokenKind::kEnd) || lexer_.At("}")
               ? absl::OkStatus()
               : lexer_.Unexpected("the end of the line");
  }

  // Accepts `text` here or at the start of the next line.
  bool AcceptOnEitherLine(std::string_view text) {
    if (lexer_.At(TokenKind::kNewline) && lexer_.At(text, 1)) lexer_.Next();
    return lexer_.Accept(text);
  }

  Parsed Name(std::string_view what) {
    ABSL_ASSIGN_OR_RETURN(const Token token,
                          lexer_.Expect(TokenKind::kName, what));
    return Leaf(kName, token);
  }

  Parsed String(std::string_view what) {
    ABSL_ASSIGN_OR_RETURN(const Token token,
                          lexer_.Expect(TokenKind::kString, what));
    return Leaf(kString, token);
  }

  // Items with commas between, and perhaps after, and then `close`.
  absl::Status Items(std::string_view close,
                     absl::FunctionRef<absl::Status()> item) {
    while (!lexer_.Accept(close)) {
      ABSL_RETURN_IF_ERROR(item());
      if (!lexer_.Accept(",") && !lexer_.At(close)) {
        return lexer_.Unexpected(absl::StrCat("`,` or `", close, "`"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Parts(Syntax& whole, std::string_view close,
                     Parsed (Parser::*parse)()) {
    return Items(close, [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(Syntax part, (this->*parse)());
      Append(whole, std::move(part));
      return absl::OkStatus();
    });
  }

  absl::Status CheckDepth(int depth) const {
    if (depth <= kMaxDepth) return absl::OkStatus();
    return lexer_.Error(lexer_.Peek().location,
                        absl::StrCat("this is nested more than ", kMaxDepth,
                                     " deep; give some of its parts names"));
  }

  // Expressions.

  template <size_t N>
  const Operator* Find(const Operator (&table)[N]) const {
    const Operator* found = std::ranges::find_if(
        table, [&](const Operator& op) { return lexer_.At(op.symbol); });
    return found == std::end(table) ? nullptr : found;
  }

  Parsed Expression() { return Operation(kOr); }

  // An expression whose operators bind at least as tightly as `loosest`.
  Parsed Operation(int loosest) {
    const absl::Cleanup leave = [this] { --depth_; };
    ABSL_RETURN_IF_ERROR(CheckDepth(++depth_));
    ABSL_ASSIGN_OR_RETURN(Syntax left, Operand());
    bool is_chain = false;
    for (const Operator* op = Find(kInfixes);
         op != nullptr && op->precedence >= loosest; op = Find(kInfixes)) {
      const Place location = PlaceOf(lexer_.Next());
      lexer_.Accept(TokenKind::kNewline);
      const bool compares = op->precedence == kCompare;
      if (!compares || !is_chain) {
        left = Wrap(compares ? kComparison : kOperator, location, op->op,
                    std::move(left));
      }
      is_chain = compares;
      if (compares) Append(left, {kName, location, std::string(op->op)});
      ABSL_ASSIGN_OR_RETURN(
          Syntax right,
          Operation(op->precedence == kPower ? kUnary : op->precedence + 1));
      Append(left, std::move(right));
      ABSL_RETURN_IF_ERROR(CheckDepth(left.height));
    }
    return left;
  }

  Parsed Operand() {
    if (const Operator* op = Find(kPrefixes)) {
      const Place location = PlaceOf(lexer_.Next());
      ABSL_ASSIGN_OR_RETURN(Syntax operand, Operation(op->precedence));
      return Wrap(kOperator, location, op->op, std::move(operand));
    }
    ABSL_ASSIGN_OR_RETURN(Syntax operand, Primary());
    while (lexer_.Accept("[")) {
      const Place location = operand.location;
      operand = Wrap(kSubscript, location, "", std::move(operand));
      ABSL_RETURN_IF_ERROR(Parts(operand, "]", &Parser::SubscriptItem));
      if (operand.parts[0].kind == kName && lexer_.Accept("(")) {
        ABSL_ASSIGN_OR_RETURN(operand, Reduction(std::move(operand)));
      }
      ABSL_RETURN_IF_ERROR(CheckDepth(operand.height));
    }
    return operand;
  }

  Parsed Primary() {
    const Token& token = lexer_.Peek();
    if (lexer_.At(TokenKind::kInteger)) {
      ABSL_RETURN_IF_ERROR(lexer_.ExpectInteger().status());
      return Leaf(kInteger, token);
    }
    if (lexer_.Accept(TokenKind::kReal)) return Leaf(kReal, token);
    if (lexer_.Accept(TokenKind::kString)) return Leaf(kString, token);
    if (lexer_.Accept(TokenKind::kName)) {
      if (!lexer_.Accept("(")) return Leaf(kName, token);
      Syntax call = Leaf(kCall, token);
      ABSL_RETURN_IF_ERROR(Parts(call, ")", &Parser::Argument));
      return call;
    }
    Syntax list = Leaf(kList, token);
    if (lexer_.Accept("[")) {
      ABSL_RETURN_IF_ERROR(Parts(list, "]", &Parser::Expression));
      return list;
    }
    if (!lexer_.Accept("(")) return lexer_.Unexpected("an expression");
    if (lexer_.Accept(")")) return list;
    ABSL_ASSIGN_OR_RETURN(Syntax first, Expression());
    if (!lexer_.Accept(",")) {
      ABSL_RETURN_IF_ERROR(lexer_.Expect(")"));
      return first;
    }
    Append(list, std::move(first));
    ABSL_RETURN_IF_ERROR(Parts(list, ")", &Parser::Expression));
    return list;
  }

  Parsed Argument() {
    if (!lexer_.At(TokenKind::kName) || !lexer_.At("=", 1)) return Expression();
    const Token& keyword = lexer_.Next();
    lexer_.Next();
    ABSL_ASSIGN_OR_RETURN(Syntax value, Expression());
    return Wrap(kKeyword, PlaceOf(keyword), keyword.text, std::move(value));
  }

  // `i`, `i < bound` or `i <= last`, the last two perhaps with `<= limit`.
  Parsed Binder() {
    ABSL_ASSIGN_OR_RETURN(Syntax binder, Name("an index's name"));
    binder.kind = kBinder;
    Syntax bound;
    Syntax limit;
    const bool inclusive = lexer_.Accept("<=");
    if (inclusive || lexer_.Accept("<")) {
      ABSL_ASSIGN_OR_RETURN(bound, Operation(kBitOr));
      if (inclusive) {
        const Place location = bound.location;
        bound = Wrap(kOperator, location, "add", std::move(bound));
        Append(bound, {kInteger, location, "1"});
      }
      if (lexer_.Accept("<=")) {
        ABSL_ASSIGN_OR_RETURN(limit, Operation(kBitOr));
      }
    }
    Append(binder, std::move(bound));
    Append(binder, std::move(limit));
    return binder;
  }

  Parsed SubscriptItem() {
    if (lexer_.At("...")) return Leaf(kEllipsis, lexer_.Next());
    if (lexer_.At(TokenKind::kName) &&
        (lexer_.At("<", 1) || lexer_.At("<=", 1))) {
      return Binder();
    }
    Syntax slice = Leaf(kSlice, lexer_.Peek());
    do {
      Syntax part;
      const bool ends = lexer_.At(",") || lexer_.At("]");
      if (!lexer_.At(":") && (!ends || slice.parts.empty())) {
        ABSL_ASSIGN_OR_RETURN(part, Expression());
      }
      if (slice.parts.empty() && !lexer_.At(":")) return part;
      Append(slice, std::move(part));
    } while (slice.parts.size() < 3 && lexer_.Accept(":"));
    slice.parts.resize(3);
    return slice;
  }

  // What follows `name[indices](`.
  Parsed Reduction(Syntax head) {
    Syntax reduction = {kReduction, head.location, head.parts[0].text};
    for (size_t i = 1; i < head.parts.size(); ++i) {
      Syntax& index = head.parts[i];
      if (index.kind != kName && index.kind != kBinder) {
        return lexer_.Error(index.location,
                            "expected a new index, such as `k` or `k < 8`");
      }
      index.kind = kBinder;
      index.parts.resize(2);
      Append(reduction, std::move(index));
    }
    ABSL_ASSIGN_OR_RETURN(Syntax value, Expression());
    Append(reduction, std::move(value));
    ABSL_RETURN_IF_ERROR(lexer_.Expect(")"));
    return reduction;
  }

  // What follows `=`: one expression, or several as a list.
  Parsed Values() {
    lexer_.Accept(TokenKind::kNewline);
    ABSL_ASSIGN_OR_RETURN(Syntax first, Expression());
    if (!lexer_.At(",")) return first;
    const Place location = first.location;
    Syntax list = Wrap(kList, location, "", std::move(first));
    while (lexer_.Accept(",")) {
      ABSL_ASSIGN_OR_RETURN(Syntax next, Expression());
      Append(list, std::move(next));
    }
    return list;
  }

  // Signatures.

  absl::StatusOr<TypeSyntax> Type() {
    const std::optional<DType> element = ParseDType(lexer_.Peek().text);
    if (!element) return lexer_.Unexpected("a type such as `f32[4, 8]`");
    lexer_.Next();
    if (!lexer_.Accept("[")) {
      return lexer_.Unexpected(
          "a shape in brackets, which is `[]` for a scalar");
    }
    Syntax shape;
    ABSL_RETURN_IF_ERROR(Parts(shape, "]", &Parser::Expression));
    return TypeSyntax{*element, std::move(shape.parts)};
  }

  // What a list of formals must or may have, beyond names and types.
  struct FormalRules {
    bool needs_type = false;
    bool may_be_inout = false;
    bool may_have_value = false;
  };

  absl::Status Formals(FormalRules rules, std::vector<Formal>& formals) {
    ABSL_RETURN_IF_ERROR(lexer_.Expect("("));
    return Items(")", [&]() -> absl::Status {
      Formal& formal = formals.emplace_back();
      formal.is_inout = lexer_.At(TokenKind::kName, 1) && lexer_.At("inout");
      if (formal.is_inout && !rules.may_be_inout) {
        return lexer_.Error(lexer_.Peek().location,
                            "only an argument of a func can be `inout`");
      }
      if (formal.is_inout) lexer_.Next();
      ABSL_ASSIGN_OR_RETURN(formal.name, Name("a name"));
      if (lexer_.Accept(":")) {
        ABSL_ASSIGN_OR_RETURN(formal.type, Type());
      } else if (rules.needs_type) {
        return lexer_.Unexpected("`:` and a type");
      }
      if (rules.may_have_value && lexer_.Accept("=")) {
        ABSL_ASSIGN_OR_RETURN(formal.value, Expression());
      }
      return absl::OkStatus();
    });
  }

  // Statements.

  // What follows `{`.
  absl::Status Block(std::vector<Statement>& statements) {
    const absl::Cleanup leave = [this] { --depth_; };
    ABSL_RETURN_IF_ERROR(CheckDepth(++depth_));
    lexer_.Accept(TokenKind::kNewline);
    while (!lexer_.Accept("}")) {
      if (statements.size() == kMaxStatements) {
        return lexer_.Error(lexer_.Peek().location,
                            "a body may have at most 100000 statements");
      }
      ABSL_RETURN_IF_ERROR(ParseStatement(statements.emplace_back()));
      ABSL_RETURN_IF_ERROR(EndOfLine());
    }
    return absl::OkStatus();
  }

  absl::Status Rule(Statement& statement) {
    ABSL_RETURN_IF_ERROR(lexer_.Expect("schedule_rule"));
    ABSL_RETURN_IF_ERROR(lexer_.Expect("("));
    ABSL_ASSIGN_OR_RETURN(statement.rule,
                          lexer_.At("none")
                              ? Name("")
                              : String("a rule's name in quotes, or `none`"));
    ABSL_RETURN_IF_ERROR(lexer_.Expect(")"));
    lexer_.Accept(TokenKind::kNewline);
    return absl::OkStatus();
  }

  // What follows `scan[`.
  absl::Status Scan(Statement& statement) {
    statement.is_scan = true;
    ABSL_ASSIGN_OR_RETURN(statement.value, Binder());
    ABSL_RETURN_IF_ERROR(lexer_.Expect("]"));
    ABSL_RETURN_IF_ERROR(Formals({.may_have_value = true}, statement.carries));
    if (!AcceptOnEitherLine("{")) return lexer_.Unexpected("`{`");
    return Block(statement.body);
  }

  absl::Status ParseStatement(Statement& statement) {
    if (lexer_.Accept("@")) ABSL_RETURN_IF_ERROR(Rule(statement));
    if (!lexer_.Accept("yield")) {
      do {
        if (!lexer_.At(TokenKind::kName)) {
          return lexer_.Unexpected("a name to assign to, or `}`");
        }
        ABSL_ASSIGN_OR_RETURN(statement.targets.emplace_back(), Operand());
      } while (lexer_.Accept(","));
      ABSL_RETURN_IF_ERROR(lexer_.Expect("="));
    }
    const bool scans = lexer_.At("scan") && lexer_.At("[", 1);
    for (const Syntax& target : statement.targets) {
      const bool is_indexed = target.kind == kSubscript &&
                              target.parts[0].kind == kName &&
                              statement.targets.size() == 1 && !scans;
      if (target.kind == kName || is_indexed) continue;
      return lexer_.Error(
          target.location,
          "expected names to assign to, or one name with indices");
    }
    if (scans && !statement.targets.empty()) {
      lexer_.Next();
      lexer_.Next();
      return Scan(statement);
    }
    ABSL_ASSIGN_OR_RETURN(statement.value, Values());
    return absl::OkStatus();
  }

  // Declarations.

  absl::Status ParamOrConst(Declaration& declaration) {
    if (declaration.kind == Declaration::Kind::kParam) {
      declaration.is_bound = lexer_.Accept("<=");
    } else if (lexer_.Accept(":")) {
      ABSL_ASSIGN_OR_RETURN(declaration.type, Type());
    }
    if (declaration.is_bound || lexer_.Accept("=")) {
      ABSL_ASSIGN_OR_RETURN(declaration.value, Values());
    }
    if (declaration.is_bound && lexer_.Accept("min")) {
      ABSL_ASSIGN_OR_RETURN(declaration.least, Expression());
    }
    if (declaration.is_bound && lexer_.Accept("typical")) {
      ABSL_ASSIGN_OR_RETURN(declaration.typical, Values());
    }
    return absl::OkStatus();
  }

  absl::Status Symbols(Declaration& declaration) {
    if (!AcceptOnEitherLine("="))
      return lexer_.Unexpected("`=` and a C symbol");
    ABSL_ASSIGN_OR_RETURN(declaration.value, String("a C symbol in quotes"));
    lexer_.Accept(",");
    if (!AcceptOnEitherLine("cuda")) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(lexer_.Expect("="));
    ABSL_ASSIGN_OR_RETURN(declaration.cuda_symbol,
                          String("a C symbol in quotes"));
    return absl::OkStatus();
  }

  absl::Status Callable(Declaration& declaration) {
    const bool is_def = declaration.kind == Declaration::Kind::kDef;
    const bool is_extern = declaration.kind == Declaration::Kind::kExtern;
    ABSL_RETURN_IF_ERROR(Formals({.needs_type = !is_def,
                                  .may_be_inout = !is_def && !is_extern,
                                  .may_have_value = is_def},
                                 declaration.arguments));
    if (is_def && lexer_.Accept("=")) {
      ABSL_ASSIGN_OR_RETURN(declaration.value, Values());
      return absl::OkStatus();
    }
    if (AcceptOnEitherLine("->")) {
      ABSL_RETURN_IF_ERROR(
          Formals({.needs_type = is_extern}, declaration.results));
    } else if (is_def || is_extern) {
      return lexer_.Unexpected(is_def ? "`=` or `->`" : "`->`");
    }
    if (is_extern) ABSL_RETURN_IF_ERROR(Symbols(declaration));
    if (AcceptOnEitherLine("{")) return Block(declaration.body.emplace());
    return is_extern ? absl::OkStatus() : lexer_.Unexpected("`{`");
  }

  absl::Status Import(Declaration& declaration) {
    declaration.kind = Declaration::Kind::kImport;
    ABSL_ASSIGN_OR_RETURN(declaration.value, String("a path in quotes"));
    if (declaration.value.text.ends_with(".kiln")) return absl::OkStatus();
    if (!declaration.value.text.ends_with(".onnx")) {
      return lexer_.Error(
          declaration.value.location,
          "only a .kiln spec or an .onnx model can be imported");
    }
    ABSL_RETURN_IF_ERROR(lexer_.Expect("as"));
    ABSL_ASSIGN_OR_RETURN(declaration.name, Name("a name for the model"));
    ABSL_RETURN_IF_ERROR(TensorNames("from", declaration.cut_inputs));
    return TensorNames("to", declaration.cut_outputs);
  }

  absl::Status TensorNames(std::string_view keyword,
                           std::vector<std::string>& names) {
    for (bool more = AcceptOnEitherLine(keyword); more;
         more = lexer_.Accept(",")) {
      lexer_.Accept(TokenKind::kNewline);
      ABSL_ASSIGN_OR_RETURN(const Syntax name,
                            String("the name of a tensor in quotes"));
      names.push_back(name.text);
    }
    return absl::OkStatus();
  }

  absl::Status ParseDeclaration(Declaration& declaration) {
    using enum Declaration::Kind;
    if (lexer_.Accept("import")) return Import(declaration);
    constexpr std::pair<std::string_view, Declaration::Kind> kKeywords[] = {
        {"param", kParam},
        {"const", kConst},
        {"def", kDef},
        {"func", kFunc},
        {"extern", kExtern}};
    for (const auto& [keyword, kind] : kKeywords) {
      if (!lexer_.Accept(keyword)) continue;
      declaration.kind = kind;
      ABSL_ASSIGN_OR_RETURN(declaration.name, Name("a name"));
      return kind == kParam || kind == kConst ? ParamOrConst(declaration)
                                              : Callable(declaration);
    }
    return lexer_.Unexpected(
        "`func`, `def`, `param`, `const`, `extern` or `import`");
  }

  Module& module_;
  Lexer& lexer_;
  int depth_ = 0;
};

}  // namespace

absl::Status Parse(Module& module) { return Parser(module).File(); }

}  // namespace kiln::spec
