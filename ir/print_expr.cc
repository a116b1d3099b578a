// The text form of expressions.

#include <array>
#include <cstddef>
#include <cstdlib>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/expr.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Task keys hash these names, so they never change.
constexpr auto kOpNames = std::to_array<std::string_view>({
    "constant", "var",       "size",    "local", "sum",   "checked",  "read",
    "add",      "sub",       "mul",     "div",   "rem",   "floordiv", "mod",
    "min",      "max",       "neg",     "abs",   "fma",   "eq",       "lt",
    "le",       "and",       "or",      "xor",   "not",   "shl",      "shr",
    "select",   "cast",      "bitcast", "sqrt",  "floor", "ceil",     "round",
    "trunc",    "exp",       "expm1",   "log",   "log1p", "pow",      "sin",
    "cos",      "tan",       "asin",    "acos",  "atan",  "sinh",     "cosh",
    "tanh",     "asinh",     "acosh",   "atanh", "erf",   "sigmoid",  "load",
    "ramp",     "broadcast", "shuffle", "dot",   "call",
});
static_assert(kOpNames.size() == static_cast<size_t>(Op::kCall) + 1);

enum Precedence : uint8_t { kLogic, kComparison, kSum, kProduct, kTight };

struct Infix {
  std::string_view symbol;
  Precedence precedence = kTight;
};

Infix InfixOf(Op op) {
  switch (op) {
    case Op::kAnd:
      return {" & ", kLogic};
    case Op::kOr:
      return {" | ", kLogic};
    case Op::kEq:
      return {" == ", kComparison};
    case Op::kLt:
      return {" < ", kComparison};
    case Op::kLe:
      return {" <= ", kComparison};
    case Op::kSum:
    case Op::kAdd:
      return {" + ", kSum};
    case Op::kSub:
      return {" - ", kSum};
    case Op::kMul:
      return {" * ", kProduct};
    case Op::kDiv:
      return {" / ", kProduct};
    case Op::kFloorDiv:
      return {" // ", kProduct};
    case Op::kMod:
      return {" % ", kProduct};
    default:
      return {};
  }
}

std::string ConstantText(Expr e) {
  switch (e.type()) {
    case DType::kIndex:
      return absl::StrCat(e.integer());
    case DType::kBool:
      return e.integer() != 0 ? "true" : "false";
    case DType::kU64:
      return absl::StrCat(static_cast<uint64_t>(e.integer()), "u64");
    case DType::kF64:
      return std::format("{}f64", e.real());
    default:
      return IsFloat(e.type())
                 ? std::format("{}{}", static_cast<float>(e.real()),
                               Name(e.type()))
                 : absl::StrCat(e.integer(), Name(e.type()));
  }
}

class Printer {
 public:
  std::string Print(Expr root) {
    Visit(root, [&](Expr e) {
      for (const Expr arg : e.args()) ++uses_[arg];
    });
    Visit(root, [&](Expr e) { Render(e); });
    std::string text = texts_[root].text;
    if (definitions_.empty()) return text;
    return absl::StrCat(text, " where ", absl::StrJoin(definitions_, ", "));
  }

 private:
  struct Text {
    std::string text;
    Precedence precedence = kTight;
  };

  // The choice goes by size in nodes, so that it does not depend on names.
  void Render(Expr e) {
    constexpr int kMostRepeatedNodes = 12;
    Text text = {Body(e), InfixOf(e.op()).precedence};
    int nodes = 1;
    if (!e.Is(Op::kVar)) {
      for (const Expr arg : e.args()) nodes += nodes_[arg];
    }
    if (uses_[e] > 1 && nodes > kMostRepeatedNodes) {
      std::string name = absl::StrCat("$", definitions_.size());
      definitions_.push_back(absl::StrCat(name, " = ", text.text));
      text = {std::move(name), kTight};
      nodes = 1;
    }
    nodes_[e] = nodes;
    texts_[e] = std::move(text);
  }

  std::string Operand(Expr e, int least) {
    const Text& text = texts_[e];
    return text.precedence >= least ? text.text
                                    : absl::StrCat("(", text.text, ")");
  }

  std::string List(const std::vector<Expr>& exprs) {
    return absl::StrJoin(exprs, ", ", [&](std::string* out, Expr e) {
      out->append(texts_[e].text);
    });
  }

  std::string SumText(Expr e) {
    std::string text;
    const auto sign = [&](int64_t value) {
      if (!text.empty()) {
        text += value < 0 ? " - " : " + ";
      } else if (value < 0) {
        text += "-";
      }
    };
    for (size_t i = 0; i < e.args().size(); ++i) {
      const int64_t factor = e.integers()[i];
      sign(factor);
      if (std::abs(factor) != 1) {
        absl::StrAppend(&text, std::abs(factor), " * ");
      }
      text += Operand(e.arg(i), factor == 1 ? kProduct : kTight);
    }
    if (e.integer() != 0) {
      sign(e.integer());
      absl::StrAppend(&text, std::abs(e.integer()));
    }
    return text;
  }

  // name[index], or name[index : lanes * stride], then any mask.
  std::string LoadText(Expr e) {
    std::string text = absl::StrCat(e.name(), "[", texts_[e.arg(0)].text);
    if (e.lanes() > 1) {
      text += " : ";
      if (e.integer() < e.lanes()) absl::StrAppend(&text, e.integer(), " of ");
      absl::StrAppend(&text, e.lanes());
      if (e.arg(1) != Index(1)) {
        absl::StrAppend(&text, " by ", texts_[e.arg(1)].text);
      }
    }
    if (e.arg(2) != Bool(true)) {
      absl::StrAppend(&text, " if ", texts_[e.arg(2)].text);
    }
    return text + "]";
  }

  std::string Body(Expr e) {
    switch (e.op()) {
      case Op::kConstant:
        return ConstantText(e);
      case Op::kVar:
      case Op::kSize:
      case Op::kLocal:
        return e.name();
      case Op::kSum:
        return SumText(e);
      case Op::kRead:
        return absl::StrCat(e.name(), "[", List(e.args()), "]");
      case Op::kLoad:
        return LoadText(e);
      case Op::kCast:
        return absl::StrCat(Name(e.type()), "(", List(e.args()), ")");
      case Op::kBitcast:
        return absl::StrCat("bitcast<", Name(e.type()), ">(", List(e.args()),
                            ")");
      case Op::kBroadcast:
        return absl::StrCat("x", e.lanes(), "(", List(e.args()), ")");
      case Op::kRamp:
        return absl::StrCat("ramp(", List(e.args()), ", ", e.lanes(), ")");
      case Op::kDot:
        return absl::StrCat(e.integer() != 0 ? "dot16(" : "dot(",
                            List(e.args()), ")");
      case Op::kShuffle:
      case Op::kCall:
        return absl::StrCat(e.Is(Op::kCall) ? e.name() : "shuffle", "<",
                            absl::StrJoin(e.integers(), " "), ">(",
                            List(e.args()), ")");
      default:
        break;
    }
    const auto [symbol, precedence] = InfixOf(e.op());
    if (symbol.empty()) {
      return absl::StrCat(Name(e.op()), "(", List(e.args()), ")");
    }
    const int left = precedence <= kComparison ? precedence + 1 : precedence;
    return absl::StrCat(Operand(e.arg(0), left), symbol,
                        Operand(e.arg(1), precedence + 1));
  }

  absl::flat_hash_map<Expr, int> uses_;
  absl::flat_hash_map<Expr, int> nodes_;
  absl::flat_hash_map<Expr, Text> texts_;
  std::vector<std::string> definitions_;
};

}  // namespace

std::string_view Name(Op op) { return kOpNames[static_cast<size_t>(op)]; }

std::string ToString(Expr e) { return e ? Printer().Print(e) : "<none>"; }

}  // namespace kiln
