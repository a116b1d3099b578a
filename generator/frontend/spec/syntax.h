#ifndef KILN_GENERATOR_FRONTEND_SPEC_SYNTAX_H_
#define KILN_GENERATOR_FRONTEND_SPEC_SYNTAX_H_

// A spec as it was written.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "generator/frontend/lexer.h"
#include "ir/dtype.h"
#include "ir/graph.h"

namespace kiln::spec {

struct Module;

struct Place : Location {
  const Module* module = nullptr;
};

// An expression, or a part of one.
struct Syntax {
  enum class Kind : uint8_t {
    kAbsent,  // something optional that was left out
    kInteger,
    kReal,
    kString,
    kName,
    kList,        // [parts] or (parts)
    kOperator,    // the op called `text`, of the parts
    kComparison,  // operands, with the kName of an op between each two
    kCall,        // text(parts)
    kKeyword,     // text = parts[0], in a call
    kSubscript,   // parts[0][the other parts]
    kSlice,       // parts[0] : parts[1] : parts[2], in a subscript
    kEllipsis,    // in a subscript
    kBinder,      // text < parts[0] <= parts[1], in a subscript
    kReduction,   // text[a kBinder for each index](the last part)
  } kind = Kind::kAbsent;
  Place location = {};
  std::string text = {};
  std::vector<Syntax> parts = {};
  int height = 1;  // of this tree

  explicit operator bool() const { return kind != Kind::kAbsent; }
};

struct TypeSyntax {
  DType element = DType::kF32;
  std::vector<Syntax> shape;
};

// An argument, a result, or a carry of a scan.
struct Formal {
  Syntax name;
  bool is_inout = false;
  std::optional<TypeSyntax> type = {};
  Syntax value = {};  // a default, or a carry's first value
};

struct Statement {
  // Names, or one subscript of a name. A `yield` has none.
  std::vector<Syntax> targets;
  // For a scan, the kBinder of its turns.
  Syntax value;
  Syntax rule;  // from @schedule_rule
  bool is_scan = false;
  std::vector<Formal> carries;
  std::vector<Statement> body;
};

struct Declaration {
  enum class Kind : uint8_t { kParam, kConst, kDef, kFunc, kExtern, kImport };
  Kind kind = Kind::kParam;
  Syntax name;                     // absent for the import of a spec
  std::optional<TypeSyntax> type;  // of a const
  bool is_bound = false;           // of a param: `<=`
  Syntax least;                    // of such a param: after `min`
  Syntax typical;                  // likewise, a number or a list
  // Of the import of a model: the tensors after `from` and after `to`.
  std::vector<std::string> cut_inputs;
  std::vector<std::string> cut_outputs;
  // What follows `=`: a param's or a const's value, a weight's name, a def's
  // expression, an extern's symbol, or the path of an import.
  Syntax value;
  Syntax cuda_symbol;
  std::vector<Formal> arguments;
  std::vector<Formal> results;
  std::optional<std::vector<Statement>> body;
  std::optional<Function> model;  // of an import, once it has been read
};

// A file.
struct Module {
  Lexer lexer;
  std::vector<Declaration> declarations = {};
  // Those and the ones that it imports, by name.
  std::map<std::string, const Declaration*> visible = {};
};

}  // namespace kiln::spec

#endif  // KILN_GENERATOR_FRONTEND_SPEC_SYNTAX_H_
