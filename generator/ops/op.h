#ifndef KILN_GENERATOR_OPS_OP_H_
#define KILN_GENERATOR_OPS_OP_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/value.h"

namespace kiln {

struct Parameter {
  std::string name;
  std::vector<std::string> aliases;
  std::optional<Value> default_value;  // nullopt if it must be given
};

// An op as a front end calls it. generator/ops/define.h makes these.
struct OpDef {
  std::string_view name;
  std::vector<std::string_view> aliases;
  std::string_view signature;  // "x, axis = -1"
  std::string_view doc;        // one line of Markdown
  std::vector<Parameter> parameters;
  // Takes an argument for each parameter. An error's message continues a
  // sentence that begins with the op's name: "needs a float, but ...".
  std::function<absl::StatusOr<Value>(Builder&, const std::vector<Parameter>&,
                                      const std::vector<Value>&)>
      build;
  // With no tensor among its arguments, an elementwise op adds no node and
  // gives a scalar, untyped if they all are. Index notation and arithmetic on
  // sizes use that.
  bool elementwise = false;
  // Several arguments in the last place make a list.
  bool variadic = false;
};

struct OpArguments {
  std::vector<Value> positional = {};
  std::vector<std::pair<std::string, Value>> keywords = {};
};

// CallOp, but an error's message lacks the op's name, as `build`'s does.
absl::StatusOr<Value> BuildOp(Builder& builder, const OpDef& op,
                              OpArguments arguments);

// Matches `arguments` to the parameters and builds the op. `none` stands for a
// default. Several results come as a list. An error's message names the op but
// no place.
absl::StatusOr<Value> CallOp(Builder& builder, const OpDef& op,
                             OpArguments arguments);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_OP_H_
