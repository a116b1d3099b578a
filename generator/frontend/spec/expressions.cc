// Names, literals, operators and calls.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/gradient/gradient.h"
#include "generator/ops/registry.h"
#include "generator/ops/shapes.h"
#include "ir/visit.h"

namespace kiln::spec {
namespace {

using enum Syntax::Kind;
using Values = std::vector<Value>;

// A few lines of defs can ask for any amount of work, or for an expression too
// deep to walk.
constexpr int kMaxDepth = 1024;
constexpr int kMaxSteps = 1'000'000;
constexpr int kMaxScalarSteps = 10'000;
constexpr size_t kMaxNodes = 50'000;
constexpr size_t kMaxListLeaves = 1'000'000;

std::optional<Value> Builtin(const std::string& name) {
  if (const std::optional<DType> type = ParseDType(name)) return *type;
  if (name == "true" || name == "false") return Bool(name == "true");
  if (name == "none") return Value();
  if (name == "inf") return RealValue(std::numeric_limits<double>::infinity());
  if (name == "nan") return RealValue(std::numeric_limits<double>::quiet_NaN());
  if (name == "pi") return RealValue(std::numbers::pi);
  return std::nullopt;
}

// The expression in a scalar or a real; otherwise empty.
Expr ScalarIn(const Value& value) {
  if (const auto* real = value.As<Real>()) return real->value;
  return value.As<Expr>() == nullptr ? Expr() : *value.As<Expr>();
}

// Whether `value` is a scalar that only a running kernel can know.
bool IsComputed(const Value& value) {
  const Expr e = ScalarIn(value);
  return e && kiln::IsComputed(e);
}

bool IsUntyped(const Value& value) {
  const Expr* scalar = value.As<Expr>();
  return scalar == nullptr ? value.As<Real>() != nullptr
                           : scalar->type() == DType::kIndex;
}

// Appends all that is not a list.
void AppendLeaves(Value& value, std::vector<Value*>& leaves) {
  auto* list = std::get_if<Values>(&value);
  if (list == nullptr) return leaves.push_back(&value);
  for (Value& element : *list) AppendLeaves(element, leaves);
}

// Counts lists too, and a leaf as often as it is deep.
size_t Weigh(const Value& value, size_t depth = 1) {
  size_t weight = depth;
  if (const auto* list = value.As<Values>()) {
    for (const Value& element : *list) weight += Weigh(element, depth + 1);
  }
  return weight;
}

}  // namespace

const Elaborator::Variable* Elaborator::FindVariable(
    const std::string& name) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
    const auto it = scope->variables.find(name);
    if (it != scope->variables.end()) return &it->second;
  }
  return nullptr;
}

const Declaration* Elaborator::FindDeclaration(const Syntax& name) {
  const auto& visible = name.location.module->visible;
  const auto it = visible.find(name.text);
  return it == visible.end() ? nullptr : it->second;
}

Elaborator::Result Elaborator::Evaluate(const Syntax& syntax) {
  const absl::Cleanup leave = [this] { --depth_; };
  if (++depth_ > kMaxDepth) {
    return Error(syntax, "this is nested more than ", kMaxDepth,
                 " deep, counting the defs that it is in");
  }
  if (++steps_ > kMaxSteps || builder_.nodes().size() > kMaxNodes) {
    return Error(syntax, "`", root_.name.text, "` expands to more than ",
                 kMaxNodes, " tensors or ", kMaxSteps, " terms");
  }
  return Dispatch(syntax);
}

Elaborator::Result Elaborator::Dispatch(const Syntax& syntax) {
  switch (syntax.kind) {
    case kAbsent:
      return Value();
    case kInteger: {
      int64_t integer = 0;
      CHECK(absl::SimpleAtoi(syntax.text, &integer));
      return IntegerValue(integer);
    }
    case kReal: {
      double real = 0;
      CHECK(absl::SimpleAtod(syntax.text, &real));
      if (std::isinf(real))
        return Error(syntax, "this number does not fit in f64");
      return RealValue(real);
    }
    case kString:
      return syntax.text;
    case kName:
      return Lookup(syntax);
    case kList: {
      ABSL_ASSIGN_OR_RETURN(Value list, EvaluateAll(syntax.parts));
      if (Weigh(list) <= kMaxListLeaves) return list;
      return Error(syntax, "this list is too large; use a file of weights");
    }
    case kOperator: {
      ABSL_ASSIGN_OR_RETURN(List operands, EvaluateAll(syntax.parts));
      return Apply(syntax, syntax.text, {std::move(operands)});
    }
    case kComparison:
      return Compare(syntax);
    case kCall:
      return Call(syntax);
    case kSubscript:
      return Subscript(syntax);
    case kReduction:
      return Reduce(syntax);
    case kBinder:
      return Error(syntax,
                   "an index gets its bound where it is introduced: on "
                   "the left of `=`, or in a reduction");
    default:
      return Error(syntax, "expected a value");
  }
}

absl::StatusOr<Elaborator::List> Elaborator::EvaluateAll(
    const std::vector<Syntax>& parts) {
  List values;
  for (const Syntax& part : parts) {
    ABSL_ASSIGN_OR_RETURN(values.emplace_back(), Evaluate(part));
  }
  return values;
}

Elaborator::Result Elaborator::Lookup(const Syntax& name) {
  if (const Variable* variable = FindVariable(name.text))
    return variable->value;
  if (const Declaration* declaration = FindDeclaration(name)) {
    return Global(*declaration, name);
  }
  if (std::optional<Value> builtin = Builtin(name.text)) return *builtin;
  const bool is_python =
      name.text == "True" || name.text == "False" || name.text == "None";
  return Error(name, "`", name.text, "` is not defined",
               is_python ? "; write it in lower case" : "");
}

Elaborator::Result Elaborator::Compare(const Syntax& comparison) {
  const std::vector<Syntax>& parts = comparison.parts;
  ABSL_ASSIGN_OR_RETURN(Value left, Evaluate(parts[0]));
  Value all;
  for (size_t i = 1; i < parts.size(); i += 2) {
    ABSL_ASSIGN_OR_RETURN(const Value right, Evaluate(parts[i + 1]));
    ABSL_ASSIGN_OR_RETURN(const Value holds,
                          Apply(parts[i], parts[i].text, {{left, right}}));
    ABSL_ASSIGN_OR_RETURN(
        all, i == 1 ? holds : Apply(parts[i], "logical_and", {{all, holds}}));
    left = right;
  }
  return all;
}

Elaborator::Result Elaborator::Call(const Syntax& call) {
  OpArguments arguments;
  for (const Syntax& part : call.parts) {
    if (part.kind == kKeyword) {
      ABSL_ASSIGN_OR_RETURN(Value value, Evaluate(part.parts[0]));
      arguments.keywords.emplace_back(part.text, std::move(value));
    } else if (arguments.keywords.empty()) {
      ABSL_ASSIGN_OR_RETURN(arguments.positional.emplace_back(),
                            Evaluate(part));
    } else {
      return Error(part,
                   "an argument without a name cannot follow one with a name");
    }
  }
  // A func is often named after the op that it wraps, so the op comes first.
  const Declaration* callee = FindDeclaration(call);
  const bool is_op = FindOp(call.text) != nullptr || call.text == "grad";
  const bool yields_to_op =
      is_op && callee != nullptr &&
      (callee == scope_->owner || callee->kind == Declaration::Kind::kFunc ||
       callee->kind == Declaration::Kind::kParam ||
       callee->kind == Declaration::Kind::kConst);
  if (callee != nullptr && !yields_to_op) {
    return Invoke(*callee, call, std::move(arguments));
  }
  if (call.text == "grad") return Grad(call, arguments);
  // With one operand these are NumPy's, which reduce.
  if ((call.text == "max" || call.text == "min") &&
      arguments.positional.size() == 1 &&
      std::ranges::count(arguments.keywords | std::views::keys, "y") == 0) {
    return Apply(call, "reduce_" + call.text, std::move(arguments));
  }
  if (is_op) return Apply(call, call.text, std::move(arguments));
  if (const std::optional<DType> type = ParseDType(call.text)) {
    arguments.keywords.emplace_back("dtype", *type);
    return Apply(call, "cast", std::move(arguments));
  }
  return Error(call, "there is no op or def called `", call.text, "`",
               FindOp("reduce_" + call.text) == nullptr
                   ? ""
                   : "; `reduce_" + call.text + "` reduces a whole tensor");
}

Elaborator::Result Elaborator::Grad(const Syntax& call,
                                    const OpArguments& arguments) {
  const auto& [positional, keywords] = arguments;
  if (positional.size() < 2 || keywords.size() > 1 ||
      (keywords.size() == 1 && keywords[0].first != "head")) {
    return Error(call, "`grad` takes (y, x, ..., head = none)");
  }
  const auto listed = [](const Value& value) {
    return value.As<List>() == nullptr ? List{value} : *value.As<List>();
  };
  const List outputs = listed(positional[0]);
  const List heads =
      keywords.empty() ? List(outputs.size()) : listed(keywords[0].second);
  if (heads.size() != outputs.size()) {
    return Error(call, "`grad` has ", outputs.size(), " outputs but ",
                 heads.size(), " heads");
  }
  std::vector<Seed> seeds(outputs.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(seeds[i].output, AsTensor(call, outputs[i]));
    if (heads[i].IsNone()) continue;
    ABSL_ASSIGN_OR_RETURN(seeds[i].head,
                          AsTensor(call, heads[i], seeds[i].output.type));
  }
  std::vector<Tensor> inputs;
  for (size_t i = 1; i < positional.size(); ++i) {
    const Syntax& at = call.parts[i];
    const Tensor* input = positional[i].As<Tensor>();
    if (input == nullptr) {
      return Error(at, "`grad` needs a tensor, but ",
                   Describe(builder_, positional[i]));
    }
    inputs.push_back(*input);
  }
  const auto gradients = Gradients(builder_, seeds, inputs);
  if (!gradients.ok())
    return Error(call, "`grad` ", gradients.status().message());
  List results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Syntax& at = call.parts[i + 1];
    const Variable* variable =
        at.kind == kName ? FindVariable(at.text) : nullptr;
    const std::optional<Tensor>& gradient = (*gradients)[i];
    if (!gradient &&
        (at.kind != kName || (variable != nullptr && variable->is_updated))) {
      return Error(
          at,
          "the output does not depend on this value, which is new here; "
          "take the gradient of a name, before that is updated");
    }
    results.emplace_back(
        gradient
            ? *gradient
            : builder_.Literal(Constant(inputs[i].type, 0), inputs[i].shape));
  }
  return results.size() == 1 ? results[0] : Value(std::move(results));
}

// An op takes either tensors and plain numbers, or just scalars.
absl::Status Elaborator::Harmonize(const Syntax& at, const OpDef& op,
                                   OpArguments& arguments) {
  std::vector<Value*> leaves;
  bool whole = !op.elementwise;
  const auto add = [&](Value& value) {
    whole |= value.As<List>() != nullptr;
    AppendLeaves(value, leaves);
  };
  for (Value& value : arguments.positional) add(value);
  for (auto& [keyword, value] : arguments.keywords) add(value);
  if (std::ranges::none_of(leaves, [](Value* v) { return IsComputed(*v); })) {
    return absl::OkStatus();
  }
  std::optional<DType> type;
  for (const Value* leaf : leaves) {
    const Tensor* tensor = leaf->As<Tensor>();
    if (tensor == nullptr) continue;
    whole |= tensor->rank() > 0;
    if (tensor->type != DType::kBool) type = tensor->type;
  }
  for (Value* leaf : leaves) {
    if (!whole && leaf->As<Tensor>() != nullptr) {
      ABSL_ASSIGN_OR_RETURN(*leaf, AsScalar(at, *leaf));
    } else if (whole && Varies(*leaf)) {
      return Error(at, "`", op.name,
                   op.elementwise
                       ? "` mixes a whole tensor with a value that has indices"
                       : "` takes whole tensors, not a value that has indices");
    } else if (whole && IsComputed(*leaf) &&
               (op.elementwise || !IsUntyped(*leaf))) {
      ABSL_ASSIGN_OR_RETURN(*leaf, AsTensor(at, *leaf, type));
    }
  }
  return absl::OkStatus();
}

Elaborator::Result Elaborator::Apply(const Syntax& at, std::string_view op,
                                     OpArguments arguments) {
  const OpDef* definition = FindOp(op);
  CHECK(definition != nullptr) << op;
  ABSL_RETURN_IF_ERROR(Harmonize(at, *definition, arguments));
  Result result = CallOp(builder_, *definition, std::move(arguments));
  if (!result.ok()) return Error(at, result.status().message());
  if (const Expr e = ScalarIn(*result);
      e && !e.Is(Op::kConstant) && ++scalar_steps_ > kMaxScalarSteps) {
    return Error(at, "this statement expands to more than ", kMaxScalarSteps,
                 " operations on scalars");
  }
  return result;
}

bool Elaborator::Varies(const Value& value) const {
  if (const auto* list = value.As<List>()) {
    return std::ranges::any_of(*list,
                               [&](const Value& v) { return Varies(v); });
  }
  const Expr e = ScalarIn(value);
  return e && std::ranges::any_of(indices_, [&](Expr i) { return Uses(e, i); });
}

absl::StatusOr<Tensor> Elaborator::AsTensor(const Syntax& at,
                                            const Value& value,
                                            std::optional<DType> type) {
  if (Varies(value)) {
    return Error(at, "expected a whole tensor, not a value that has indices");
  }
  if (!IsComputed(value)) {
    const absl::StatusOr<Tensor> tensor = ToTensor(builder_, value, type);
    return tensor.ok() ? tensor : Error(at, "this ", tensor.status().message());
  }
  ABSL_ASSIGN_OR_RETURN(const Expr scalar, AsScalar(at, value, type));
  if (scalar.Is(Op::kRead) && scalar.args().empty()) {
    return Tensor{scalar.name(), scalar.type(), {}};
  }
  const Stage stage = {.values = {scalar}};
  ABSL_RETURN_IF_ERROR(CheckReads(stage));
  return builder_.AddStage("scalar", stage)[0];
}

absl::StatusOr<Expr> Elaborator::AsScalar(const Syntax& at, const Value& value,
                                          std::optional<DType> type) {
  if (const auto* tensor = value.As<Tensor>()) {
    if (tensor->rank() == 0) return tensor->At({});
    return Error(at, "expected one element, but ", builder_.Describe(*tensor),
                 "; give it indices");
  }
  const absl::StatusOr<Expr> scalar = ToScalar(
      value,
      type.value_or(value.As<Real>() == nullptr ? DType::kI64 : DType::kF32));
  return scalar.ok() ? scalar : Error(at, "this ", scalar.status().message());
}

absl::StatusOr<Expr> Elaborator::Extent(const Syntax& syntax) {
  ABSL_ASSIGN_OR_RETURN(const Value value, Evaluate(syntax));
  const Expr* extent = value.As<Expr>();
  if (extent == nullptr || extent->type() != DType::kIndex ||
      IsComputed(value)) {
    return Error(syntax, "a size is an integer made of params, but ",
                 Describe(builder_, value),
                 value.As<Real>() == nullptr ? "" : "; `//` divides integers");
  }
  if (extent->bounds().max < 0 || extent->bounds().max > kMaxElements) {
    return Error(syntax, "a size must be from 0 to 2^40, but this is ",
                 ToString(*extent));
  }
  return Max(*extent, 0);
}

}  // namespace kiln::spec
