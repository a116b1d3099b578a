#ifndef KILN_TARGETS_COMMON_RULES_WRITER_H_
#define KILN_TARGETS_COMMON_RULES_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/schedule/plan.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"

namespace kiln {

// Names of loops. An empty one stands for a loop that does not exist.
using Loops = std::vector<std::string>;

// The loops of each of `groups` in turn.
Loops Join(const std::vector<Loops>& groups);

// Writes a schedule step by step, and keeps the plan that it means so far. A
// step that is refused is left out, as is one on a loop that does not exist.
class ScheduleWriter {
 public:
  struct Parts {
    std::string outer;
    std::string inner;
  };

  // `decisions`, if any, must outlive the writer and its copies.
  ScheduleWriter(const Task& task, bool gpu, Decisions* decisions = nullptr);

  const Plan& plan() const { return plan_; }
  const Schedule& schedule() const { return schedule_; }
  // The loops that `stage` has now, outermost first.
  Loops LoopsOf(const std::string& stage) const;

  // Decisions::Pick: 0, unless a tuner says otherwise.
  size_t Pick(const std::string& name, size_t options) const;
  size_t Pick(const std::string& name, std::vector<double> costs) const;
  // `usual`, unless a tuner says otherwise.
  bool Decide(const std::string& name, bool usual) const {
    return usual == (Pick(name, 2) == 0);
  }

  // Returns whether the step was accepted.
  bool Add(const std::string& action, std::vector<Operand> operands,
           std::vector<std::string> results = {});
  // A name that starts with `stem` and is not yet in use.
  std::string Fresh(const std::string& stem);

  // Divides a loop of `extent` turns. No step is needed, and one part is
  // absent, if `factor` is 1 or covers it.
  Parts Split(const std::string& loop, int64_t extent, int64_t factor);
  // Likewise, but always makes both parts; or neither, if it is refused.
  Parts Cut(const std::string& loop, int64_t factor);
  // One loop for those of `loops` that exist, which must be nested directly.
  std::string Fuse(const Loops& loops);
  void Reorder(Loops loops);
  void Unroll(const Loops& loops);
  // Stores `stage` in the order of those of `loops` that exist.
  void LayOut(const std::string& stage, Loops loops);
  // Has `reader` read a copy of `tensor`. Returns the copy's name, which starts
  // with `stem`, or is empty if that is refused.
  std::string Cache(const std::string& reader, const std::string& tensor,
                    const std::string& stem);

 private:
  Plan plan_;
  Schedule schedule_;
  Decisions* decisions_;
  int names_ = 0;
};

}  // namespace kiln

#endif  // KILN_TARGETS_COMMON_RULES_WRITER_H_
