#include "generator/schedules/match.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "generator/schedules/parse_step.h"
#include "generator/schedules/schedule_file.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"

namespace kiln {
namespace {

// "y.i" is "y" and ".i".
std::pair<std::string, std::string> SplitAtDot(const std::string& name) {
  const size_t dot = std::min(name.find('.'), name.size());
  return {name.substr(0, dot), name.substr(dot)};
}

// `name` as a positional name, if it is an alias or starts with `self`.
std::string Positional(const Task& task, const Stage* self, std::string name) {
  if (const auto [head, loop] = SplitAtDot(name);
      self != nullptr && head == "self") {
    name = WithAliases(task, self->name()) + loop;
  }
  const Schedule named =
      WithPositionalNames(task, {{.action = "", .operands = {name}}});
  return std::get<std::string>(named[0].operands[0]);
}

std::optional<int64_t> ValueOf(const Operand& operand, const Task& task,
                               const Stage* self) {
  if (const auto* number = std::get_if<int64_t>(&operand)) return *number;
  const auto [tensor, loop] =
      SplitAtDot(Positional(task, self, std::get<std::string>(operand)));
  for (const Stage& stage : task.stages) {
    if (stage.name() != tensor) continue;
    for (const Expr var : stage.vars()) {
      if ("." + var.name() == loop) return Bound(var.arg(0));
    }
  }
  return std::nullopt;
}

std::optional<int64_t> ValueOf(const Comparison::Product& product,
                               const Task& task, const Stage* self) {
  int64_t result = 1;
  for (const auto& [symbol, operand] : product) {
    const std::optional<int64_t> value = ValueOf(operand, task, self);
    if (!value) return std::nullopt;
    if (symbol == "*") {
      if (__builtin_mul_overflow(result, *value, &result)) return std::nullopt;
    } else {
      if (*value <= 0) return std::nullopt;
      const int64_t quotient = FloorDiv(result, *value);
      result = symbol == "//" ? quotient : result - quotient * *value;
    }
  }
  return result;
}

bool Holds(const Comparison& comparison, const Task& task, const Stage* self) {
  const std::optional<int64_t> left = ValueOf(comparison.left, task, self);
  const std::optional<int64_t> right = ValueOf(comparison.right, task, self);
  if (!left || !right) return false;
  const std::string& relation = comparison.relation;
  if (*left == *right) {
    return relation == "==" || relation == "<=" || relation == ">=";
  }
  return relation == "!=" || relation[0] == (*left < *right ? '<' : '>');
}

}  // namespace

bool ConditionHolds(const ScheduleEntry& entry, const Task& task,
                    const Stage* self) {
  return entry.when.empty() ||
         std::ranges::any_of(entry.when, [&](const auto& all) {
           return std::ranges::all_of(all, [&](const Comparison& comparison) {
             return Holds(comparison, task, self);
           });
         });
}

bool Follows(const Schedule& steps, const ScheduleEntry& rule) {
  const auto same = [&](const Step& step, const Step& wanted) {
    if (step.action != wanted.action ||
        step.operands.size() != wanted.operands.size()) {
      return false;
    }
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const Operand& operand = step.operands[i];
      const auto allows = [&](const Knob& knob) {
        return &rule.steps[knob.step] == &wanted && knob.operand == i &&
               std::ranges::count(knob.choices, operand) > 0;
      };
      if (std::holds_alternative<int64_t>(operand) &&
          operand != wanted.operands[i] &&
          std::ranges::none_of(rule.knobs, allows)) {
        return false;
      }
    }
    return true;
  };
  return std::ranges::search(steps, rule.steps, same).size() ==
         rule.steps.size();
}

void ScheduleSpace::AddRule(const ScheduleEntry& rule, const Task& task,
                            const Stage& self) {
  std::set<std::string> taken;
  for (const Step& step : steps) {
    taken.insert(step.results.begin(), step.results.end());
  }
  std::map<std::string, std::string> made;
  const auto translate = [&](Operand& operand) {
    auto* name = std::get_if<std::string>(&operand);
    if (name == nullptr) return;
    const auto [head, loop] = SplitAtDot(*name);
    *name = made.contains(head) ? made[head] + loop
                                : Positional(task, &self, *name);
  };
  for (size_t i = 0; i < rule.steps.size(); ++i) {
    Step step = rule.steps[i];
    std::ranges::for_each(step.operands, translate);
    for (Knob knob : rule.knobs) {
      if (knob.step != i) continue;
      knob.step = steps.size();
      std::ranges::for_each(knob.choices, translate);
      knobs.push_back(std::move(knob));
    }
    for (std::string& result : step.results) {
      std::string& name = made[result] = result;
      for (int n = 2; taken.contains(name); ++n) {
        name = absl::StrCat(result, "_", n);
      }
      result = name;
    }
    steps.push_back(std::move(step));
  }
}

Schedule ScheduleSpace::Write(Decisions& decisions) const {
  Schedule written = steps;
  for (size_t i = 0; i < knobs.size(); ++i) {
    const auto& [step, operand, choices] = knobs[i];
    written[step].operands[operand] =
        choices[decisions.Pick(absl::StrCat("knob ", i + 1), choices.size())];
  }
  return written;
}

}  // namespace kiln
