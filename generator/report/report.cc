#include "generator/report/report.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "generator/run/timing.h"
#include "generator/schedules/schedule_file.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/task.h"
#include "targets/common/rules/structure.h"

namespace kiln {
namespace {

std::string KindOf(const Stage& stage) {
  if (IsContraction(stage)) return "product";
  if (stage.kind == StageKind::kReduce) return "reduction";
  return stage.kind == StageKind::kMap ? "map" : "other";
}

std::string ReasonFor(const Choice& choice) {
  std::string reason;
  if (choice.record != nullptr) {
    reason = absl::StrCat("The record at ", choice.where, " has its key.");
  } else if (choice.source == Choice::Source::kFixed) {
    reason = absl::StrCat(choice.where,
                          choice.pinned ? " is pinned to it."
                                        : " matches it, and no record does.");
  } else {
    reason = "No record has its key, and no fixed schedule matches it.";
  }
  return choice.note.empty() ? reason : absl::StrCat(reason, " ", choice.note);
}

double BytesOf(const Task& task, const Substitution& sizes) {
  const Substitution own = Zip(task.sizes, Substitute(task.outer_sizes, sizes));
  std::vector<Tensor> tensors = task.outputs;
  for (const TaskInput& input : task.inputs) tensors.push_back(input.tensor);
  double bytes = 0;
  for (const Tensor& tensor : tensors) {
    bytes +=
        static_cast<double>(Bound(Substitute(Product(tensor.shape), own))) *
        ByteSize(tensor.type);
  }
  return bytes;
}

TaskReport Describe(const Task& task, const Target& target,
                    const Choice& choice, const Substitution& sizes) {
  TaskReport report = {.name = task.name,
                       .key = choice.key,
                       .source = std::string(Name(choice.source)),
                       .reason = ReasonFor(choice)};
  for (const Stage& stage : task.stages) {
    report.stages.push_back({WithAliases(task, stage.name()), KindOf(stage)});
  }
  report.definition = WithAliases(task, CanonicalText(task));
  report.schedule =
      PrintSchedule(task.name, target.name(), WithAliases(task, choice.steps));
  report.flops = CountFlops(task, sizes);
  report.bytes = BytesOf(task, sizes);
  return report;
}

void AppendCalls(const std::vector<Action>& actions,
                 std::vector<const KernelCall*>& calls) {
  for (const Action& action : actions) {
    if (const auto* call = std::get_if<KernelCall>(&action.op)) {
      calls.push_back(call);
    } else if (const auto* repeat = std::get_if<Repeat>(&action.op)) {
      AppendCalls(repeat->body, calls);
    }
  }
}

// A write starts a new use of its place, and a read prolongs the latest.
void NoteUses(const Task& task, size_t position, const Kernel& kernel,
              const KernelCall& call, std::vector<Occupancy>& uses) {
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (call.arguments[i].space != Address::Space::kWorkspace) continue;
    const KernelArgument& argument = kernel.arguments[i];
    const int64_t offset = call.arguments[i].offset.bounds().min;
    const auto latest = std::ranges::find(uses.rbegin(), uses.rend(), offset,
                                          &Occupancy::offset);
    if (argument.role == KernelArgument::Role::kInput &&
        latest != uses.rend()) {
      latest->last = std::max(latest->last, position);
    } else {
      uses.push_back({WithAliases(task, argument.buffer.name), offset,
                      argument.buffer.bytes(), position, position});
    }
  }
}

}  // namespace

FunctionReport Describe(const TaskGraph& graph, const Program& program,
                        const Target& target, Scheduler& scheduler,
                        const Substitution& sizes) {
  FunctionReport report = {.name = graph.function.name,
                           .target = std::string(target.name()),
                           .shared_bytes = program.shared_bytes,
                           .slot_bytes = program.slot_bytes,
                           .slots = program.slots,
                           .conditions = {}};
  const std::vector<const Task*> tasks = graph.tasks();
  std::vector<const KernelCall*> calls;
  AppendCalls(program.actions, calls);
  std::map<std::string, size_t> writers;
  std::map<int, size_t> first_callers;
  for (const KernelCall* call : calls) {
    const Task& task = **std::ranges::find(tasks, call->task, &Task::name);
    const size_t position = report.tasks.size();
    TaskReport& row = report.tasks.emplace_back(
        Describe(task, target, scheduler.Choose(task, target), sizes));
    for (const TaskInput& input : task.inputs) {
      const auto it = writers.find(task.outer_tensors.at(input.tensor.name));
      if (it != writers.end()) row.producers.push_back(it->second);
    }
    for (const Tensor& output : task.outputs) {
      writers[task.outer_tensors.at(output.name)] = position;
    }
    const Kernel& kernel = program.kernels[call->kernel];
    row.code_of =
        first_callers.try_emplace(call->kernel, position).first->second;
    if (row.code_of == position)
      row.loops = WithAliases(task, ToString(kernel));
    NoteUses(task, position, kernel, *call, report.workspace);
  }
  return report;
}

}  // namespace kiln
