// Calls of defs, funcs, externs and models.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <ranges>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/frontend/spec/elaborator.h"
#include "generator/gradient/replay.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"
#include "ir/sizes.h"
#include "ir/visit.h"
#include "re2/re2.h"

namespace kiln::spec {
namespace {

using enum Declaration::Kind;

// "; `T` is <= 8 min 1", for each run-time size of `tensor`.
std::string RangesOf(const Tensor& tensor) {
  std::string text;
  for (const Expr size : Collect(Product(tensor.shape), Op::kSize)) {
    absl::StrAppend(&text, "; `", size.name(), "` is ",
                    ToString(RangeOf(size)));
  }
  return text;
}

Value OneOrList(std::vector<Value> values) {
  return values.size() == 1 ? values[0] : Value(std::move(values));
}

}  // namespace

// A value for each of the callee's arguments; none for a default.
absl::StatusOr<Elaborator::List> Elaborator::Match(const Declaration& callee,
                                                   const Syntax& call,
                                                   OpArguments arguments) {
  const std::vector<Formal>& formals = callee.arguments;
  const auto misuse = [&](const auto&... parts) {
    return Error(call, "`", call.text, "` ", parts..., "; it takes (",
                 absl::StrJoin(formals, ", ",
                               [](std::string* out, const Formal& formal) {
                                 *out += formal.name.text;
                               }),
                 ")");
  };
  List values = std::move(arguments.positional);
  if (values.size() > formals.size()) {
    return misuse("is given ", values.size(), " arguments");
  }
  std::vector<bool> given(values.size(), true);
  given.resize(formals.size());
  values.resize(formals.size());
  for (auto& [keyword, value] : arguments.keywords) {
    const size_t i =
        std::ranges::find(formals, keyword,
                          [](const Formal& f) { return f.name.text; }) -
        formals.begin();
    if (i == formals.size()) return misuse("has no parameter `", keyword, "`");
    if (given[i]) return misuse("is given `", keyword, "` twice");
    given[i] = true;
    values[i] = std::move(value);
  }
  for (size_t i = 0; i < formals.size(); ++i) {
    if (given[i] || formals[i].value) continue;
    return misuse("is not given `", formals[i].name.text, "`");
  }
  return values;
}

Elaborator::Result Elaborator::Invoke(const Declaration& callee,
                                      const Syntax& call,
                                      OpArguments arguments) {
  if (callee.kind == kParam || callee.kind == kConst) {
    return Error(call, "`", call.text, "` is not a function");
  }
  if (std::ranges::count(callers_ | std::views::keys, &callee) > 0) {
    return Error(call, "`", call.text, "` calls itself");
  }
  if (std::ranges::any_of(callee.arguments, &Formal::is_inout)) {
    return Error(call, "`", call.text,
                 "` has an `inout` argument, so a spec cannot call it");
  }
  ABSL_ASSIGN_OR_RETURN(List values, Match(callee, call, std::move(arguments)));
  if (callee.kind == kFunc) {
    // Its run-time sizes must not become those of the function being built.
    Elaborator alone(bindings_, callee);
    alone.callers_ = callers_;
    alone.callers_.emplace_back(&callee, &call);
    alone.depth_ = depth_;
    alone.steps_ = steps_;
    ABSL_ASSIGN_OR_RETURN(const bool resizes, alone.IsGivenOtherSizes(values));
    steps_ = alone.steps_;
    if (resizes) {
      ABSL_ASSIGN_OR_RETURN(const Function function, alone.Build());
      steps_ = alone.steps_;
      ABSL_ASSIGN_OR_RETURN(List results, CallModel(function, call, values));
      return OneOrList(std::move(results));
    }
  }
  return Inline(callee, call, std::move(values));
}

absl::StatusOr<bool> Elaborator::IsGivenOtherSizes(const List& values) {
  const Enter enter(*this, {.owner = &root_});
  for (size_t i = 0; i < values.size(); ++i) {
    const Formal& formal = root_.arguments[i];
    ABSL_ASSIGN_OR_RETURN(const Tensor wanted,
                          Typed(formal.name, formal.type.value()));
    const auto* given = values[i].As<Tensor>();
    if (given != nullptr && given->shape != wanted.shape &&
        !Product(wanted.shape).AsInt()) {
      return true;
    }
  }
  return false;
}

Elaborator::Result Elaborator::Inline(const Declaration& callee,
                                      const Syntax& call, List values) {
  // A call that sees no index is a whole-tensor computation wherever it is.
  const absl::Cleanup leave = [this, indices = indices_,
                               subscripted =
                                   std::exchange(subscripted_, {})]() mutable {
    callers_.pop_back();
    indices_ = std::move(indices);
    subscripted_ = std::move(subscripted);
  };
  if (!Varies(values)) indices_.clear();
  callers_.emplace_back(&callee, &call);
  const Enter enter(*this, {.owner = &callee});
  for (size_t i = 0; i < values.size(); ++i) {
    const Formal& formal = callee.arguments[i];
    if (values[i].IsNone() && formal.value) {
      ABSL_ASSIGN_OR_RETURN(values[i], Evaluate(formal.value));
    }
    if (formal.type) {
      ABSL_ASSIGN_OR_RETURN(values[i], Conform(formal.name, formal.name.text,
                                               values[i], formal.type));
    }
    ABSL_RETURN_IF_ERROR(Define(formal.name, {values[i]}));
  }
  if (callee.kind == kDef && !callee.body) return Evaluate(callee.value);
  const auto run = [&] {
    if (callee.model) return CallModel(*callee.model, call, values);
    return callee.kind == kExtern ? CallExtern(callee, values)
                                  : RunBody(callee);
  };
  ABSL_ASSIGN_OR_RETURN(List results, run());
  return OneOrList(std::move(results));
}

// The values of the results, which are tensors unless they are a def's.
absl::StatusOr<Elaborator::List> Elaborator::RunBody(
    const Declaration& declaration) {
  std::map<std::string, int> declared;
  for (const auto* formals : {&declaration.arguments, &declaration.results}) {
    for (const Formal& formal : *formals) {
      if (++declared[formal.name.text] == 1) continue;
      return Error(formal.name, "`", formal.name.text,
                   "` is already an argument or a result of `",
                   declaration.name.text, "`");
    }
  }
  for (const Statement& statement : declaration.body.value()) {
    ABSL_RETURN_IF_ERROR(Run(statement));
  }
  List results;
  for (const Formal& result : declaration.results) {
    const Variable* variable = FindVariable(result.name.text);
    if (variable == nullptr) {
      return Error(result.name, "the result `", result.name.text,
                   "` is never assigned");
    }
    results.push_back(variable->value);
  }
  return results;
}

absl::StatusOr<Elaborator::List> Elaborator::CallExtern(
    const Declaration& callee, const List& inputs) {
  for (const Syntax* symbol : {&callee.value, &callee.cuda_symbol}) {
    if (!*symbol || RE2::FullMatch(symbol->text, R"([A-Za-z_]\w*)")) continue;
    return Error(*symbol, "an extern's symbol must be a C identifier");
  }
  ExternNode node = {callee.value.text, callee.cuda_symbol.text, {}, {}, {}};
  for (const Value& input : inputs) {
    node.inputs.push_back(std::get<Tensor>(input));
  }
  if (!callee.body) {
    for (const Formal& result : callee.results) {
      ABSL_ASSIGN_OR_RETURN(Tensor tensor,
                            Typed(result.name, result.type.value()));
      tensor.name = builder_.NewName(callee.name.text);
      node.results.push_back(tensor);
    }
    const Tensors results = builder_.AddNode({std::move(node)});
    return List(results.begin(), results.end());
  }
  // The body has its own copies of the constants that it uses.
  const auto outer = globals_;
  const auto is_size = [](const auto& entry) {
    const Expr* scalar = entry.second.template As<Expr>();
    return scalar != nullptr && scalar->type() == DType::kIndex;
  };
  absl::erase_if(globals_, std::not_fn(is_size));
  builder_.BeginExtern();
  ABSL_ASSIGN_OR_RETURN(const List values, RunBody(callee));
  for (const Value& value : values) {
    node.results.push_back(std::get<Tensor>(value));
  }
  const Tensors results = builder_.EndExtern(std::move(node));
  absl::erase_if(globals_, std::not_fn(is_size));
  globals_.insert(outer.begin(), outer.end());
  return List(results.begin(), results.end());
}

// Copies `model`, an imported one or a func. Each of its run-time sizes takes
// any extent within its range.
absl::StatusOr<Elaborator::List> Elaborator::CallModel(const Function& model,
                                                       const Syntax& call,
                                                       const List& inputs) {
  Tensors given;
  Substitution sizes;
  for (const auto& [name, wanted] : model.inputs) {
    ABSL_ASSIGN_OR_RETURN(const Tensor tensor,
                          AsTensor(call, inputs[given.size()], wanted.type));
    given.push_back(tensor);
    for (int axis = 0; axis < std::min(tensor.rank(), wanted.rank()); ++axis) {
      const Expr size = wanted.shape[axis];
      const Interval extent = tensor.shape[axis].bounds();
      if (size.Is(Op::kSize) && RangeOf(size).Holds(extent.min) &&
          RangeOf(size).Holds(extent.max) &&
          std::ranges::count(sizes | std::views::keys, size) == 0) {
        sizes.emplace_back(size, tensor.shape[axis]);
      }
    }
    if (tensor.type != wanted.type ||
        tensor.shape != Substitute(wanted.shape, sizes)) {
      return Error(call, "`", call.text, "` takes `", name, "` as ",
                   TypeString(wanted), ", but ", builder_.Describe(tensor),
                   RangesOf(wanted));
    }
  }
  if (sizes.size() != model.sizes.size()) {
    return Error(call, "the arguments of `", call.text,
                 "` do not give each of its run-time sizes within its bound");
  }
  Replay replay(builder_, sizes);
  for (size_t i = 0; i < given.size(); ++i)
    replay.Bind(model.inputs[i].tensor.name, given[i]);
  replay.Add(model.nodes);
  List results;
  for (const Argument& output : model.outputs)
    results.emplace_back(replay(output.tensor));
  return results;
}

}  // namespace kiln::spec
