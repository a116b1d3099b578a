#ifndef KILN_GENERATOR_TUNE_SEARCH_H_
#define KILN_GENERATOR_TUNE_SEARCH_H_

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "generator/database/record.h"
#include "generator/schedules/parse_step.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// Equal for schedules with the same steps.
std::string TextOf(const Schedule& schedule);

// The steps of at most `count` records whose tasks differ from `task` only in
// their numbers, nearest first.
std::vector<Schedule> NearestRecords(const Task& task,
                                     const std::vector<const Record*>& records,
                                     size_t count);

// Decides which of one task's schedules to measure next. It goes through the
// seeds in order. After the first few it also descends from the fastest
// schedules, one operand at a time, and when that is stuck it mutates several.
class Search {
 public:
  // With `knobs`, only those operands change, and only to their choices.
  // Without, any number may.
  Search(std::vector<Schedule> seeds, std::optional<std::vector<Knob>> knobs,
         unsigned random_seed);

  // Never the same twice; nullopt when it finds nothing new.
  std::optional<Schedule> Next();
  // `cost` is any measure of time that is alike for all reports.
  void Report(const Schedule& schedule, double cost);

 private:
  std::vector<Schedule> Neighbours(const Schedule& schedule) const;
  std::optional<Schedule> NextSeed();
  std::optional<Schedule> Descend();
  std::optional<Schedule> Mutate();
  bool IsNew(const Schedule& schedule);

  std::deque<Schedule> seeds_;
  std::optional<std::vector<Knob>> knobs_;
  std::mt19937 random_;
  int turn_ = 0;
  std::set<std::string> tried_;
  std::multimap<double, Schedule> fastest_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_SEARCH_H_
