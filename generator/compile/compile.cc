#include "generator/compile/compile.h"

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/compile/build_program.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "generator/emit/library.h"
#include "ir/graph.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/program.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/cuda/machine.h"

namespace kiln {
namespace {

ProgramOptions OptionsFor(const Target& target, int max_threads) {
  return {.max_threads = max_threads,
          .alignment = target.gpu() ? cuda::kVectorBytes : 1,
          .gpu = target.gpu()};
}

std::map<std::string, const Function*> BodiesInUse(const TaskGraph& graph,
                                                   const Target& target,
                                                   Scheduler& scheduler) {
  std::map<std::string, const Function*> bodies;
  for (const auto& [name, body] : graph.extern_bodies) {
    VisitNodes(body.nodes, [&](const Node& node) {
      const auto* task = std::get_if<Task>(&node.op);
      if (task != nullptr &&
          scheduler.Choose(*task, target).source != Choice::Source::kDefault) {
        bodies[name] = &body;
      }
    });
  }
  return bodies;
}

}  // namespace

absl::StatusOr<Kernel> LowerChoice(const Task& task, const Choice& choice,
                                   const Target& target,
                                   const LowerOptions& options) {
  absl::StatusOr<Kernel> kernel = target.Lower(task, choice.steps, options);
  if (kernel.ok()) return kernel;
  const std::string subject = absl::StrCat(task.name, " on ", target.name());
  std::string note;
  switch (choice.source) {
    case Choice::Source::kRecord:
      note = absl::StrCat(choice.where, ": note: this record for ", subject,
                          " no longer applies; replace it with `kiln tune`, or "
                          "remove it with `kiln db prune`");
      break;
    case Choice::Source::kFixed:
      note =
          absl::StrCat(choice.where, ": note: in this schedule for ", subject);
      break;
    case Choice::Source::kDefault:
      note = absl::StrCat("kiln: note: in the default schedule for ", subject);
      break;
  }
  return absl::Status(kernel.status().code(),
                      absl::StrCat(kernel.status().message(), "\n", note));
}

absl::StatusOr<Program> Compile(const TaskGraph& graph, const Target& target,
                                Scheduler& scheduler, int max_threads) {
  ProgramOptions options = OptionsFor(target, max_threads);
  options.extern_bodies = BodiesInUse(graph, target, scheduler);
  const auto lower = [&](const Task& task, const LowerOptions& how) {
    return LowerChoice(task, scheduler.Choose(task, target), target, how);
  };
  return BuildProgram(graph.function, lower, options);
}

absl::StatusOr<Program> Compile(const Function& function,
                                const Target& target) {
  ABSL_ASSIGN_OR_RETURN(const TaskGraph graph,
                        FormTasks(function, {.gpu = target.gpu()}));
  Scheduler defaults;
  return Compile(graph, target, defaults);
}

absl::StatusOr<std::map<const Task*, LowerOptions>> LowerOptionsOf(
    const TaskGraph& graph, const Target& target) {
  std::map<const Task*, LowerOptions> asked;
  const auto note = [&](const Task& task, const LowerOptions& how) {
    asked[&task] = how;
    return Kernel{{}, task.sizes, Block({})};
  };
  ABSL_RETURN_IF_ERROR(
      BuildProgram(graph.function, note, OptionsFor(target, 1)).status());
  return asked;
}

absl::StatusOr<Program> CompileTask(const Task& task, const Schedule& steps,
                                    const Target& target, int max_threads,
                                    const LowerOptions& options) {
  const auto lower = [&](const Task& alone, const LowerOptions& how) {
    return target.Lower(alone, steps, how);
  };
  return BuildProgram(FunctionOfTask(task, options.in_place), lower,
                      OptionsFor(target, max_threads));
}

std::vector<TaskInfo> DescribeTasks(const TaskGraph& graph,
                                    const Target& target,
                                    Scheduler& scheduler) {
  std::vector<TaskInfo> tasks;
  const auto add_task = [&](const Node& node) {
    if (const auto* task = std::get_if<Task>(&node.op)) {
      const Choice choice = scheduler.Choose(*task, target);
      tasks.push_back({task->name, choice.key, std::string(target.name()),
                       std::string(Name(choice.source)), choice.note});
    }
  };
  const auto bodies = BodiesInUse(graph, target, scheduler);
  VisitNodes(graph.function.nodes, [&](const Node& node) {
    add_task(node);
    const auto* call = std::get_if<ExternNode>(&node.op);
    if (call == nullptr) return;
    const std::string& result = call->results.front().name;
    if (const auto body = bodies.find(result); body != bodies.end()) {
      VisitNodes(body->second->nodes, add_task);
    } else {
      tasks.push_back({absl::StrCat(graph.function.name, "/", result), "",
                       std::string(target.name()), "extern"});
    }
  });
  return tasks;
}

}  // namespace kiln
