// Assignments and scans.

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "generator/frontend/spec/elaborator.h"

namespace kiln::spec {

absl::Status Elaborator::Define(const Syntax& name, Variable variable) {
  const Declaration* global = FindDeclaration(name);
  if (global != nullptr && global->kind == Declaration::Kind::kParam &&
      scope_->names_tensors) {
    return Error(name, "`", name.text, "` is already a param");
  }
  if (scope_->variables.emplace(name.text, std::move(variable)).second) {
    return absl::OkStatus();
  }
  return Error(name, "`", name.text, "` is already defined");
}

absl::Status Elaborator::Assign(const Syntax& name, Value value) {
  const Variable* old = FindVariable(name.text);
  const std::vector<Formal>& results = scope_->owner->results;
  const auto result = std::ranges::find(
      results, name.text, [](const Formal& f) { return f.name.text; });
  if (old != nullptr) {
    if (!old->is_state || old->is_updated ||
        !scope_->variables.contains(name.text)) {
      return Error(name, "`", name.text,
                   "` already has a value; a name is assigned once, and an "
                   "`inout` or a carry once more in its own body");
    }
    const Tensor& before = std::get<Tensor>(old->value);
    ABSL_ASSIGN_OR_RETURN(const Tensor after,
                          AsTensor(name, value, before.type));
    if (after.type != before.type || after.shape != before.shape) {
      return Error(name, "`", name.text, "` is ", TypeString(before),
                   ", but its new value is ", TypeString(after));
    }
    value = after;
  } else if (result != results.end() && scope_->yields == nullptr &&
             (result->type || scope_->owner->kind != Declaration::Kind::kDef)) {
    ABSL_ASSIGN_OR_RETURN(value, Conform(name, name.text, value, result->type));
  } else if (const Expr* scalar = value.As<Expr>();
             scalar != nullptr && scalar->node().reads_memory &&
             !Varies(value)) {
    ABSL_ASSIGN_OR_RETURN(value, AsTensor(name, value));
  }
  const auto* tensor = value.As<Tensor>();
  if (tensor != nullptr && scope_->names_tensors) {
    builder_.SetName(*tensor, name.text);
  }
  if (old == nullptr) return Define(name, {std::move(value)});
  Variable& state = scope_->variables.at(name.text);
  state.value = std::move(value);
  state.is_updated = true;
  return absl::OkStatus();
}

absl::Status Elaborator::Unpack(const Statement& statement,
                                const Value& value) {
  const std::vector<Syntax>& targets = statement.targets;
  const List* list = value.As<List>();
  const List values =
      list != nullptr && targets.size() != 1 ? *list : List{value};
  if (targets.empty()) {
    if (scope_->yields == nullptr) {
      return Error(statement.value, "only the body of a scan can `yield`");
    }
    for (const Value& element : values) {
      ABSL_ASSIGN_OR_RETURN(scope_->yields->emplace_back(),
                            AsTensor(statement.value, element));
    }
    return absl::OkStatus();
  }
  if (values.size() != targets.size()) {
    return Error(targets[0], targets.size(), " names are given ", values.size(),
                 values.size() == 1 ? " value" : " values");
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (targets[i].text == "_") continue;
    ABSL_RETURN_IF_ERROR(Assign(targets[i], values[i]));
  }
  return absl::OkStatus();
}

void Elaborator::BeginAssignment(const Statement& statement) {
  if (!scope_->names_tensors) return;
  scalar_steps_ = 0;
  const Syntax& first =
      statement.targets.empty() ? statement.value : statement.targets[0];
  const Syntax& name =
      first.kind == Syntax::Kind::kSubscript ? first.parts[0] : first;
  builder_.BeginAssignment(statement.targets.empty() ? "yield" : name.text,
                           Where(first));
}

absl::Status Elaborator::Run(const Statement& statement) {
  BeginAssignment(statement);
  const size_t first_node = builder_.nodes().size();
  if (statement.targets.empty() ||
      statement.targets[0].kind == Syntax::Kind::kName) {
    ABSL_ASSIGN_OR_RETURN(const Value value, statement.is_scan
                                                 ? Scan(statement)
                                                 : Evaluate(statement.value));
    ABSL_RETURN_IF_ERROR(Unpack(statement, value));
  } else {
    const Syntax& name = statement.targets[0].parts[0];
    if (!indices_.empty()) {
      return Error(name, "a def that is given indices cannot define a tensor");
    }
    const Variable* old = FindVariable(name.text);
    ABSL_ASSIGN_OR_RETURN(
        const Tensor tensor,
        old != nullptr && old->is_state
            ? UpdatePart(statement, std::get<Tensor>(old->value))
            : DefineByIndices(statement));
    ABSL_RETURN_IF_ERROR(Assign(name, tensor));
  }
  return statement.rule ? ApplyRule(statement, first_node) : absl::OkStatus();
}

absl::Status Elaborator::ApplyRule(const Statement& statement,
                                   size_t first_node) {
  const std::string& rule = statement.rule.text;
  bool applies = false;
  for (const Syntax& target : statement.targets) {
    const Variable* variable =
        FindVariable(target.kind == Syntax::Kind::kName ? target.text
                                                        : target.parts[0].text);
    const Tensor* tensor =
        variable == nullptr ? nullptr : variable->value.As<Tensor>();
    if (tensor != nullptr) applies |= builder_.SetRule(*tensor, rule);
  }
  for (size_t i = first_node; rule == "none" && i < builder_.nodes().size();
       ++i) {
    applies |= builder_.SetRule(builder_.nodes()[i].results()[0], rule);
  }
  if (applies && !rule.empty()) return absl::OkStatus();
  return Error(statement.rule,
               rule.empty()
                   ? "a rule needs a name"
                   : "this statement computes nothing for a rule to schedule");
}

Elaborator::Result Elaborator::Scan(const Statement& statement) {
  const Syntax& binder = statement.value;
  if (!indices_.empty()) {
    return Error(binder, "a def that is given indices cannot have a scan");
  }
  if (!binder.parts[0] || binder.parts[1]) {
    return Error(binder, "a scan needs its number of turns, as in `",
                 binder.text, " < 16`");
  }
  ABSL_ASSIGN_OR_RETURN(const Expr turns, Extent(binder.parts[0]));
  std::vector<Tensor> carries;
  for (const Formal& carry : statement.carries) {
    ABSL_ASSIGN_OR_RETURN(const Value first,
                          Evaluate(carry.value ? carry.value : carry.name));
    ABSL_ASSIGN_OR_RETURN(
        carries.emplace_back(),
        Conform(carry.name, carry.name.text, first, carry.type));
  }
  List yields;
  {
    const Enter enter(*this, {.parent = scope_,
                              .owner = scope_->owner,
                              .names_tensors = scope_->names_tensors,
                              .yields = &yields});
    ABSL_RETURN_IF_ERROR(Define(binder, {builder_.BeginLoop(turns)}));
    for (size_t i = 0; i < carries.size(); ++i) {
      ABSL_RETURN_IF_ERROR(
          Define(statement.carries[i].name,
                 {.value = builder_.Carry(carries[i]), .is_state = true}));
    }
    for (const Statement& inner : statement.body) {
      ABSL_RETURN_IF_ERROR(Run(inner));
    }
    for (size_t i = 0; i < carries.size(); ++i) {
      carries[i] =
          std::get<Tensor>(FindVariable(statement.carries[i].name.text)->value);
    }
  }
  if (carries.empty() && yields.empty()) {
    return Error(binder, "a scan needs a carry or a `yield`");
  }
  std::vector<Tensor> stacked;
  for (const Value& value : yields) stacked.push_back(std::get<Tensor>(value));
  BeginAssignment(statement);
  const std::vector<Tensor> results = builder_.EndLoop(carries, stacked);
  if (results.size() == 1) return results[0];
  return List(results.begin(), results.end());
}

}  // namespace kiln::spec
