#ifndef KILN_GENERATOR_COMPILE_TESTING_RANDOM_SCHEDULE_H_
#define KILN_GENERATOR_COMPILE_TESTING_RANDOM_SCHEDULE_H_

#include "absl/status/statusor.h"
#include "generator/compile/target.h"
#include "generator/compile/testing/dice.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// Draws many steps, legal or not, and keeps those with which the schedule is
// still accepted. Fails if one is refused other than as bad input.
absl::StatusOr<Schedule> RandomSchedule(const Task& task, const Target& target,
                                        Dice& dice);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_TESTING_RANDOM_SCHEDULE_H_
