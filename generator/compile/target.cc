#include "generator/compile/target.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/rules/rules.h"
#include "targets/cuda/lower.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/rules/rules.h"

namespace kiln {

absl::StatusOr<Target> Target::Parse(std::string_view name) {
  if (name == "host") return Host();
  std::vector<std::string_view> names;
  for (const Target& target : All()) {
    if (target.name() == name) return target;
    names.push_back(target.name());
  }
  return absl::InvalidArgumentError(absl::StrCat("there is no target `", name,
                                                 "`; the targets are host, ",
                                                 absl::StrJoin(names, ", ")));
}

absl::StatusOr<std::vector<Target>> Target::ParseAll(
    const std::vector<std::string>& names) {
  std::vector<Target> targets;
  for (const std::string& name : names) {
    ABSL_ASSIGN_OR_RETURN(const Target target, Parse(name));
    if (std::ranges::count(targets, target.name(), &Target::name) == 0) {
      targets.push_back(target);
    }
  }
  if (targets.empty()) targets.push_back(Host());
  return targets;
}

std::vector<Target> Target::All() {
  std::vector<Target> targets;
  for (const auto& machine : cpu::Machines()) targets.emplace_back(machine);
  for (const auto& machine : cuda::Machines()) targets.emplace_back(machine);
  return targets;
}

std::vector<std::string_view> Target::lineage() const {
  if (gpu() || cpu_->base.empty()) return {name()};
  return {name(), cpu_->base};
}

std::vector<Candidate> Target::Candidates(const Task& task, int count) const {
  return gpu() ? cuda::Candidates(task, cuda_, count)
               : cpu::Candidates(task, *cpu_, count);
}

DecisionSpace Target::Space(const Task& task) const {
  if (!gpu()) return cpu::Space(task, *cpu_);
  constexpr int kMostCandidates = 48;
  return {{}, [all = Candidates(task, kMostCandidates)](Decisions& decisions) {
            // Equal costs keep the model's order, and rule out none of them.
            return all[decisions.Pick("launches",
                                      std::vector(all.size(), all[0].cost))];
          }};
}

bool Target::HasRule(std::string_view name) const {
  return name == "none" || name == "inline" || name == "root" ||
         name == "direct" || (name == "winograd" && !gpu());
}

absl::StatusOr<Kernel> Target::Lower(const Task& task, const Schedule& schedule,
                                     const LowerOptions& options) const {
  return gpu() ? cuda::LowerToLaunches(task, schedule, cuda_, options)
               : kiln::Lower(task, schedule, options);
}

}  // namespace kiln
