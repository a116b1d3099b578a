#ifndef KILN_GENERATOR_SCHEDULES_SCHEDULE_FILE_H_
#define KILN_GENERATOR_SCHEDULES_SCHEDULE_FILE_H_

// The text of .schedule files, which docs/schedules.md describes.

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/schedules/parse_step.h"
#include "ir/step.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace kiln {

// Matches a name that is its text, or that its text matches whole as RE2.
class Pattern {
 public:
  // Matches every name.
  Pattern() = default;
  // Fails with RE2's reason.
  static absl::StatusOr<Pattern> Create(const std::string& text);

  bool Matches(std::string_view name) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
};

// `y.i * y.j % 8 == 0`.
struct Comparison {
  // Each operand with the `*`, `//` or `%` before it; `*` for the first.
  using Product = std::vector<std::pair<std::string, Operand>>;

  Product left;
  std::string relation;
  Product right;
};

// A `schedule` or a `rule`.
struct ScheduleEntry {
  bool is_rule = false;
  std::string name;  // of a rule, or the text of a schedule's pattern
  Pattern task;
  Pattern target;
  bool pin = false;
  // Holds if it is empty, or if every comparison in one of its lists does.
  std::vector<std::vector<Comparison>> when;
  Schedule steps;  // with names as they were written
  std::vector<Knob> knobs;
  std::string where;
};

// The entries in `text`, the contents of the file at `path`, in order.
absl::StatusOr<std::vector<ScheduleEntry>> ParseScheduleFile(
    std::string_view path, std::string_view text);

// A `schedule` entry that gives `steps` to just this task and target.
std::string PrintSchedule(std::string_view task, std::string_view target,
                          const Schedule& steps);

}  // namespace kiln

#endif  // KILN_GENERATOR_SCHEDULES_SCHEDULE_FILE_H_
