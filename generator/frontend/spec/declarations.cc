// Params, consts, types, and the func that is being built.

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"
#include "ir/sizes.h"
#include "ir/verify.h"

namespace kiln::spec {
namespace {

using enum Declaration::Kind;

constexpr int kMaxNotes = 4;

// -1 if it is none.
int64_t FixedInteger(const Value& value) {
  const Expr* e = value.As<Expr>();
  return e != nullptr && e->type() == DType::kIndex ? e->AsInt().value_or(-1)
                                                    : -1;
}

}  // namespace

std::string Where(const Syntax& syntax) {
  return syntax.location.module->lexer.Where(syntax.location);
}

Elaborator::Elaborator(Bindings& bindings, const Declaration& root)
    : bindings_(bindings),
      root_(root),
      builder_(root.name.text, Where(root.name)) {}

Elaborator::Enter::Enter(Elaborator& elaborator, Scope scope)
    : elaborator_(elaborator),
      scope_(std::move(scope)),
      previous_(std::exchange(elaborator.scope_, &scope_)),
      indices_(elaborator.indices_.size()) {}

Elaborator::Enter::~Enter() {
  elaborator_.scope_ = previous_;
  elaborator_.indices_.resize(indices_);
}

absl::Status Elaborator::ErrorAt(Place place,
                                 const std::string& message) const {
  std::string text(place.module->lexer.Error(place, message).message());
  for (const auto& [callee, call] :
       callers_ | std::views::reverse | std::views::take(kMaxNotes)) {
    if (call->kind != Syntax::Kind::kCall) continue;
    absl::StrAppend(&text, "\n", Where(*call), ": note: in this call of `",
                    callee->name.text, "`");
  }
  return absl::InvalidArgumentError(text);
}

Elaborator::Result Elaborator::RootValue() { return Global(root_, root_.name); }

absl::StatusOr<Function> Elaborator::Build() {
  const Enter enter(*this, {.owner = &root_, .names_tensors = true});
  callers_.emplace_back(&root_, &root_.name);
  std::vector<std::pair<std::string, Tensor>> inouts;
  for (const Formal& argument : root_.arguments) {
    ABSL_ASSIGN_OR_RETURN(Tensor tensor,
                          Typed(argument.name, argument.type.value()));
    tensor = builder_.AddInput(tensor.name, tensor.type, tensor.shape);
    ABSL_RETURN_IF_ERROR(Define(
        argument.name, {.value = tensor, .is_state = argument.is_inout}));
    if (argument.is_inout) inouts.emplace_back(argument.name.text, tensor);
  }
  if (root_.results.empty() && inouts.empty()) {
    return Error(root_.name, "`", root_.name.text,
                 "` needs a result or an `inout` argument");
  }
  ABSL_ASSIGN_OR_RETURN(const List results, RunBody(root_));
  for (size_t i = 0; i < results.size(); ++i) {
    builder_.AddOutput(root_.results[i].name.text,
                       std::get<Tensor>(results[i]));
  }
  for (const auto& [name, input] : inouts) {
    const Tensor& last = std::get<Tensor>(FindVariable(name)->value);
    // Every inout is an update, since that is what makes it writable.
    builder_.AddUpdate(input, last);
  }
  Function function = std::move(builder_).Finish();
  ABSL_RETURN_IF_ERROR(Verify(function)).SetPrepend()
      << function.where << ": internal error: ";
  return function;
}

Elaborator::Result Elaborator::Global(const Declaration& declaration,
                                      const Syntax& use) {
  const std::string& name = declaration.name.text;
  if (auto it = globals_.find(&declaration); it != globals_.end())
    return it->second;
  if (declaration.kind != kParam && declaration.kind != kConst) {
    return Error(use, "`", name, "` must be called, as in `", name, "(x)`");
  }
  if (std::ranges::count(callers_ | std::views::keys, &declaration) > 0) {
    return Error(use, "`", name, "` is defined in terms of itself");
  }
  callers_.emplace_back(&declaration, &use);
  const absl::Cleanup leave = [this, outer = std::exchange(indices_, {})] {
    callers_.pop_back();
    indices_ = outer;
  };
  const Enter enter(*this, {.owner = &declaration});
  ABSL_ASSIGN_OR_RETURN(const Value value, declaration.kind == kParam
                                               ? Param(declaration)
                                               : Const(declaration));
  if (const auto* tensor = value.As<Tensor>()) builder_.SetName(*tensor, name);
  return globals_[&declaration] = value;
}

Elaborator::Result Elaborator::Param(const Declaration& param) {
  const std::string& name = param.name.text;
  std::optional<Bindings::Param> given = bindings_.FindParam(name);
  if (!given && !param.value) {
    return Error(param.name, "`", name, "` has no value; give it one here or ",
                 "in `params` (--param=", name, "=...)");
  }
  if (given && !given->range) return IntegerValue(given->value);
  SizeRange range = given ? *given->range : SizeRange();
  if (!given) {
    ABSL_ASSIGN_OR_RETURN(Value value, Evaluate(param.value));
    const Expr* integer = value.As<Expr>();
    if (integer == nullptr || integer->type() != DType::kIndex) {
      return Error(param.value, "a param is an integer, but ",
                   Describe(builder_, value), "; a `const` may be anything");
    }
    if (!param.is_bound) return value;
    range.bound = FixedInteger(value);
  }
  // What `params` leaves out is as the spec has it.
  if (param.least && range.least == 0) {
    ABSL_ASSIGN_OR_RETURN(const Value least, Evaluate(param.least));
    range.least = FixedInteger(least);
  }
  if (param.typical && range.typical.empty()) {
    ABSL_ASSIGN_OR_RETURN(const Value typical, Evaluate(param.typical));
    const List* list = typical.As<List>();
    for (const Value& value : list != nullptr ? *list : List{typical}) {
      const int64_t size = FixedInteger(value);
      range.typical.push_back(
          given ? std::min(std::max(size, range.least), range.bound) : size);
    }
  }
  const absl::StatusOr<SizeRange> checked = CheckedRange(name, range);
  if (!checked.ok()) return Error(param.name, checked.status().message());
  return builder_.AddSize(name, *checked);
}

Elaborator::Result Elaborator::Const(const Declaration& constant) {
  Value value;
  if (!constant.value || constant.value.kind == Syntax::Kind::kString) {
    ABSL_ASSIGN_OR_RETURN(value, Weight(constant));
    return value;
  }
  ABSL_ASSIGN_OR_RETURN(value, Evaluate(constant.value));
  if (!constant.type) return value;
  return Conform(constant.name, constant.name.text, value, constant.type);
}

absl::StatusOr<Tensor> Elaborator::Weight(const Declaration& constant) {
  const Syntax& name = constant.value ? constant.value : constant.name;
  const std::optional<Bindings::Weight> weight =
      bindings_.FindWeight(name.text);
  if (!weight) {
    return Error(name, "no file in `weights` (--weights) has a tensor called `",
                 name.text, "`");
  }
  const Array& values = weight->values;
  if (constant.type) {
    ABSL_ASSIGN_OR_RETURN(const Tensor wanted,
                          Typed(constant.name, *constant.type));
    const Tensor found = {wanted.name, values.type(), ToShape(values.shape())};
    if (found != wanted) {
      return Error(name, "`", wanted.name, "` is declared as ",
                   TypeString(wanted), ", but in ", weight->path, " `",
                   name.text, "` is ", TypeString(found));
    }
  }
  return builder_.Constant(values);
}

absl::StatusOr<Tensor> Elaborator::Typed(const Syntax& name,
                                         const TypeSyntax& type) {
  Tensor tensor = {name.text, type.element, {}};
  for (const Syntax& extent : type.shape) {
    ABSL_ASSIGN_OR_RETURN(tensor.shape.emplace_back(), Extent(extent));
  }
  const absl::Status status = CheckShape(tensor.shape);
  if (!status.ok()) return Error(name, "`", name.text, "` ", status.message());
  return tensor;
}

absl::StatusOr<Tensor> Elaborator::Conform(
    const Syntax& at, const std::string& name, const Value& value,
    const std::optional<TypeSyntax>& type) {
  if (!type) return AsTensor(at, value);
  ABSL_ASSIGN_OR_RETURN(const Tensor wanted, Typed(at, *type));
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, AsTensor(at, value, wanted.type));
  const std::optional<Expr> number =
      value.As<Tensor>() == nullptr && value.As<List>() == nullptr
          ? builder_.LiteralOf(tensor)
          : std::nullopt;
  if (number) tensor = builder_.Literal(*number, wanted.shape);
  if (tensor.type == wanted.type && tensor.shape == wanted.shape) return tensor;
  return Error(at, "`", name, "` is declared as ", TypeString(wanted),
               ", but its value is ", TypeString(tensor));
}

}  // namespace kiln::spec
