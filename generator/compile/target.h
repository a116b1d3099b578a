#ifndef KILN_GENERATOR_COMPILE_TARGET_H_
#define KILN_GENERATOR_COMPILE_TARGET_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/decisions.h"
#include "targets/cpu/machine.h"
#include "targets/cuda/machine.h"

namespace kiln {

// What `--target` names: a kind of CPU or a GPU architecture.
class Target {
 public:
  explicit Target(const cpu::Machine& machine) : cpu_(&machine) {}
  explicit Target(const cuda::Machine& machine) : cuda_(machine) {}
  // The error lists the targets that exist.
  static absl::StatusOr<Target> Parse(std::string_view name);
  // No two alike; the host if there are no names.
  static absl::StatusOr<std::vector<Target>> ParseAll(
      const std::vector<std::string>& names);
  static Target Host() { return Target(cpu::HostMachine()); }
  static std::vector<Target> All();

  std::string_view name() const { return gpu() ? cuda_.name : cpu_->name; }
  // The targets whose records and schedules serve it: itself, then its base.
  std::vector<std::string_view> lineage() const;

  bool gpu() const { return cpu_ == nullptr; }
  const cpu::Machine& cpu() const { return *cpu_; }
  const cuda::Machine& cuda() const { return cuda_; }

  // The rules' schedules, cheapest first: at least one and at most `count`.
  std::vector<Candidate> Candidates(const Task& task, int count) const;
  // All that the rules can write. `task` must outlive it.
  DecisionSpace Space(const Task& task) const;
  // Whether `@schedule_rule(name)` names a built-in rule.
  bool HasRule(std::string_view name) const;
  absl::StatusOr<Kernel> Lower(const Task& task, const Schedule& schedule,
                               const LowerOptions& options = {}) const;

 private:
  const cpu::Machine* cpu_ = nullptr;
  cuda::Machine cuda_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_TARGET_H_
