#ifndef KILN_GENERATOR_TUNE_SEARCH_H_
#define KILN_GENERATOR_TUNE_SEARCH_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "generator/database/record.h"
#include "generator/tune/mutations.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"

namespace kiln {

// The steps of at most `count` records whose tasks differ from `task` only in
// their numbers, nearest first.
std::vector<Schedule> NearestRecords(const Task& task,
                                     const std::vector<const Record*>& records,
                                     size_t count);

// A schedule to measure, and how the search came by it.
struct Trial {
  Schedule steps;
  std::string change = {};
  double promise = 0;
  double parent_cost = 1;
  std::optional<Setting> setting = {};  // if the rules wrote it
};

// Decides which of one task's schedules to measure next. After the seeds, it
// changes one thing at a time in the fastest so far: a decision of the rules,
// or the steps themselves. It takes the change that promises most, by the model
// or, if it has tried that change elsewhere, by what came of it.
//
// Costs are times, as a share of that of the schedule in force.
class Search {
 public:
  struct Options {
    Schedule in_force;
    std::vector<Schedule> seeds = {};
    DecisionSpace space;
    // With none, the search keeps to `space`, and in the end tries all of it.
    std::optional<Hardware> mutate_for = {};
    // If not 0, it upsets the order of changes, for a second search.
    unsigned random_seed = 0;
  };

  Search(const Task& task, Options options);
  Search(const Search&) = delete;

  // Never the same twice; nullopt when it finds nothing new.
  std::optional<Trial> Next();
  // `is_best` says that it is now in force. No other ranks above that one.
  void Report(const Trial& trial, double cost, bool is_best = false);

 private:
  struct Move {
    std::string change;
    double promise = 0;
    std::function<std::optional<Trial>()> make;
  };
  // A schedule that was measured. Its moves are found when first wanted.
  struct Node {
    Trial trial;
    std::optional<std::vector<Move>> moves = {};
  };
  // Nodes with one kind of move, by cost. Each kind descends on its own, since
  // the rules cannot go on from steps that were changed.
  struct Frontier {
    std::vector<Move> (Search::*expand)(const Trial&);
    std::multimap<double, Node> nodes = {};
    double least = 1e300;
  };
  struct Pick {
    double score = -1e300;
    double cost = 0;
    std::vector<Move>* moves = nullptr;
    size_t index = 0;
  };

  Trial Write(Setting setting) const;
  std::vector<Move> Decide(const Trial& from);
  std::vector<Move> Mutate(const Trial& from);
  std::vector<Move> MovesOf(const Frontier& frontier, const Trial& from);
  void Survey(Frontier& frontier, Pick& best);
  bool IsNew(const Trial& trial);

  const Task& task_;
  Options options_;
  std::mt19937 random_;
  std::deque<Trial> seeds_;
  std::set<std::string> tried_;
  // By change: the cost after it as a share of that before, when last tried.
  std::map<std::string, double> outcomes_;
  double best_cost_ = 1;
  Frontier decided_ = {&Search::Decide};
  Frontier mutated_ = {&Search::Mutate};
};

}  // namespace kiln

#endif  // KILN_GENERATOR_TUNE_SEARCH_H_
