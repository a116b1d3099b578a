#ifndef KILN_GENERATOR_SCHEDULES_MATCH_H_
#define KILN_GENERATOR_SCHEDULES_MATCH_H_

// What the entries of schedule files mean for one task.

#include <vector>

#include "generator/schedules/parse_step.h"
#include "generator/schedules/schedule_file.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"

namespace kiln {

// Whether the entry's `when` holds, with run-time sizes at their bounds. A
// comparison that names a loop the task lacks is false. `self` is the stage
// that a rule is tried on.
bool ConditionHolds(const ScheduleEntry& entry, const Task& task,
                    const Stage* self = nullptr);

// Whether `steps` has those of `rule` in a row, with numbers that its knobs
// allow. Names are not compared.
bool Follows(const Schedule& steps, const ScheduleEntry& rule);

// Steps with positional names, and the ways in which a tuner may vary them.
struct ScheduleSpace {
  Schedule steps;  // with every knob at its first choice
  std::vector<Knob> knobs;

  // Appends the steps of `rule` for the stage `self`. The names that they make
  // are kept apart from those of earlier rules.
  void AddRule(const ScheduleEntry& rule, const Task& task, const Stage& self);

  // `steps`, with each knob as `decisions` has it.
  Schedule Write(Decisions& decisions) const;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_SCHEDULES_MATCH_H_
