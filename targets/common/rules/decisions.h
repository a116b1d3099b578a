#ifndef KILN_TARGETS_COMMON_RULES_DECISIONS_H_
#define KILN_TARGETS_COMMON_RULES_DECISIONS_H_

// The choices that rules make as they write a schedule. A tuner overrules one,
// and the rules write the rest of the schedule to suit it.

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/step.h"

namespace kiln {

// The option to take at each decision, by name; 0 at any other.
using Setting = std::map<std::string, size_t>;

// Another option at one decision.
struct Alternative {
  std::string decision;
  size_t option = 0;
  // The share of the task's time that it may save, should the model be wrong.
  double promise = 0;
};

// Answers the rules from a setting, and remembers what they asked.
class Decisions {
 public:
  explicit Decisions(Setting setting = {});

  // One of `options`, which are equally likely to be good.
  size_t Pick(const std::string& name, size_t options);
  // One of several ways to do part of the work, which the model gives `costs`.
  size_t Pick(const std::string& name, std::vector<double> costs);

  // Most promising first, without those that are sure to be far slower.
  // `total_cost` is the model's for the whole schedule.
  std::vector<Alternative> Alternatives(double total_cost) const;

 private:
  struct Asked {
    size_t options = 0;
    size_t taken = 0;
    std::vector<double> costs = {};
  };

  Setting setting_;
  std::map<std::string, Asked> asked_;
};

// Every schedule that some rules can write for one task.
struct DecisionSpace {
  Setting start;  // of the default
  // Lowering may refuse what this gives.
  std::function<Candidate(Decisions&)> write;
};

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_DECISIONS_H_
