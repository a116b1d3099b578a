#include "ir/step.h"

#include <cstddef>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln {
namespace {

using Dictionary = std::map<std::string, std::string>;

// Translates "y.i" whole if possible, and otherwise just its "y".
std::string Translate(const Dictionary& names, const std::string& name) {
  if (const auto it = names.find(name); it != names.end()) return it->second;
  const size_t dot = name.find('.');
  if (dot == std::string::npos) return name;
  const auto it = names.find(name.substr(0, dot));
  return it == names.end() ? name : it->second + name.substr(dot);
}

// Whether operand `i` of `step` is a word of the step's own, not a name.
bool IsKeyword(const Step& step, size_t i) {
  return i > 0 && (step.action == "bind" || step.action == "store_in" ||
                   step.action == "tensorize");
}

Schedule Translate(Dictionary names, const Dictionary& taken,
                   Schedule schedule) {
  for (Step& step : schedule) {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      auto* name = std::get_if<std::string>(&step.operands[i]);
      if (name != nullptr && !IsKeyword(step, i)) {
        *name = Translate(names, *name);
      }
    }
    for (std::string& result : step.results) {
      std::string fresh = result;
      while (taken.contains(fresh)) fresh += "_";
      std::erase_if(names, [&](const auto& entry) {
        return entry.first.starts_with(result + ".");
      });
      names[result] = fresh;
      result = fresh;
    }
  }
  return schedule;
}

Dictionary Inverse(const Dictionary& names) {
  Dictionary inverse;
  for (const auto& [from, to] : names) inverse[to] = from;
  return inverse;
}

}  // namespace

std::string ToString(const Step& step) {
  const std::string operands = absl::StrJoin(
      step.operands, ", ", [](std::string* out, const Operand& operand) {
        std::visit([&](const auto& x) { absl::StrAppend(out, x); }, operand);
      });
  return absl::StrCat(absl::StrJoin(step.results, ", "),
                      step.results.empty() ? "" : " = ", step.action, "(",
                      operands, ")");
}

std::string ToString(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule)
    absl::StrAppend(&text, ToString(step), "\n");
  return text;
}

Schedule WithPositionalNames(const Task& task, Schedule schedule) {
  return Translate(Inverse(task.aliases), {}, std::move(schedule));
}

Schedule WithAliases(const Task& task, Schedule schedule) {
  return Translate(task.aliases, Inverse(task.aliases), std::move(schedule));
}

}  // namespace kiln
