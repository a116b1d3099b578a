#include "targets/cuda/rules/rules.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "ir/schedule/apply.h"

namespace kiln::cuda {
namespace {

// Gives each point of `loops` a thread.
void Spread(const std::vector<std::string>& loops, Schedule& steps) {
  if (loops.empty()) return;
  const auto fresh = [&](const char* role) {
    return absl::StrCat(role, steps.size());
  };
  std::string all = loops[0];
  for (size_t i = 1; i < loops.size(); ++i) {
    steps.push_back({{fresh("all")}, "fuse", {all, loops[i]}});
    all = steps.back().results[0];
  }
  const std::string block = fresh("block");
  const std::string thread = fresh("thread");
  steps.push_back({{block, thread}, "split", {all, 256}});
  steps.push_back({{}, "bind", {block, "block.x"}});
  steps.push_back({{}, "bind", {thread, "thread.x"}});
}

}  // namespace

std::vector<Candidate> Candidates(const Task& task, const Machine& /*machine*/,
                                  int /*count*/) {
  Schedule steps;
  const Plan plan = MakePlan(task, {}, /*gpu=*/true).value();
  for (const PlannedStage& planned : plan.stages) {
    const Stage& stage = planned.stage;
    const bool has_line =
        stage.kind == StageKind::kScan || stage.kind == StageKind::kSort;
    std::vector<std::string> loops;
    for (int i = 0; i < std::ssize(stage.axes); ++i) {
      if (!has_line || i != stage.along) loops.push_back(planned.loops[i].name);
    }
    if (has_line) {
      steps.push_back({{}, "reorder", {loops.begin(), loops.end()}});
      steps.back().operands.emplace_back(planned.loops[stage.along].name);
    }
    Spread(loops, steps);
  }
  return {{steps}};
}

}  // namespace kiln::cuda
