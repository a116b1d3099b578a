#include "generator/report/describe.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "generator/database/record.h"
#include "generator/report/memory_trace.h"
#include "generator/run/timing.h"
#include "generator/run/work.h"
#include "generator/schedules/schedule_file.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/schedule/apply.h"
#include "ir/schedule/plan.h"
#include "ir/task.h"
#include "targets/common/rules/structure.h"

namespace kiln {
namespace {

using Role = KernelArgument::Role;

// Code in an exporter's long names cannot be read, so it keeps positional ones.
// `Code` is text or steps.
template <typename Code>
Code Readable(const Task& task, const Code& code) {
  constexpr size_t kLongestName = 32;
  const bool brief = std::ranges::all_of(task.aliases, [](const auto& alias) {
    return alias.second.size() <= kLongestName;
  });
  return brief ? WithAliases(task, code) : code;
}

std::string KindOf(const Stage& stage) {
  if (IsContraction(stage)) return "product";
  if (stage.kind == StageKind::kReduce) return "reduction";
  return stage.kind == StageKind::kMap ? "map" : "other";
}

std::string PlaceOf(const Plan& plan, const Stage& stage) {
  const PlannedStage* planned = plan.Producer(stage.name());
  if (planned == nullptr) return "inlined";
  if (planned->compute_at) return "inside " + planned->compute_at.loop;
  if (planned->compute_with) return "with " + planned->compute_with.loop;
  return "own loops";
}

// Each input comes just before its first reader, which keeps edges short.
std::vector<TensorReport> TensorsOf(const Task& task, const Plan& plan) {
  std::vector<TensorReport> tensors;
  std::map<std::string, size_t> rows;
  const auto add = [&](Tensor tensor, std::string kind) -> TensorReport& {
    tensor.shape = Substitute(tensor.shape, Zip(task.sizes, task.outer_sizes));
    rows[tensor.name] = tensors.size();
    return tensors.emplace_back(WithAliases(task, tensor.name), tensor.name,
                                TypeString(tensor), std::move(kind));
  };
  for (const Stage& stage : task.stages) {
    std::vector<size_t> producers;
    for (const Expr read : stage.reads()) {
      for (const auto& [input, constant] : task.inputs) {
        if (input.name == read.name() && !rows.contains(input.name)) {
          add(input, constant ? "weights" : "input");
        }
      }
      producers.push_back(rows.at(read.name()));
    }
    for (const std::string& name : stage.results) rows[name] = tensors.size();
    TensorReport& row = add(stage.result(), KindOf(stage));
    row.producers = std::move(producers);
    row.place = Readable(task, PlaceOf(plan, stage));
    const auto leaves = [&](const std::string& name) {
      return plan.IsOutput(name);
    };
    if (std::ranges::any_of(stage.results, leaves)) row.place += "; a result";
  }
  return tensors;
}

std::string ReasonFor(const Record& record, const Target& target) {
  std::string reason =
      absl::StrCat("The record at ", record.where, " has its key");
  if (record.target != target.name()) {
    absl::StrAppend(&reason, ", for the base target ", record.target);
  }
  const auto& time = record.measurement;
  if (!time) return reason + ". It was stored without being measured.";
  return absl::StrCat(reason, ". The tuner measured ",
                      FormatSeconds(time->seconds), " with ", time->threads,
                      time->threads == 1 ? " thread" : " threads", " on ",
                      time->machine, ".");
}

std::string ReasonFor(const Choice& choice, const Target& target) {
  if (choice.record != nullptr) return ReasonFor(*choice.record, target);
  if (choice.pinned) {
    return absl::StrCat("The schedule at ", choice.where,
                        " is pinned to it, which beats any record.");
  }
  if (choice.source == Choice::Source::kFixed) {
    return absl::StrCat("No record has its key, and ", choice.where,
                        " matches it.");
  }
  return "No record has its key, and no fixed schedule matches it. This is the "
         "candidate that the built-in rules expect to be fastest.";
}

class Describer {
 public:
  Describer(const TaskGraph& graph, const Program& program,
            const Target& target, Scheduler& scheduler,
            const Substitution& sizes)
      : program_(program),
        target_(target),
        scheduler_(scheduler),
        sizes_(sizes) {
    for (const Task* task : graph.tasks()) tasks_[task->name] = task;
    const auto note_extern = [&](const Node& node) {
      if (const auto* call = std::get_if<ExternNode>(&node.op)) {
        externs_[{target.gpu() ? call->cuda_symbol : call->symbol,
                  call->inputs.size() + call->results.size()}] = call;
      }
    };
    VisitNodes(graph.function.nodes, note_extern);
    for (const auto& [name, body] : graph.extern_bodies) {
      VisitNodes(body.nodes, note_extern);
    }
  }

  void Fill(FunctionReport& report) && {
    Add(program_.actions);
    report.tasks = std::move(rows_);
    report.workspace = trace_.workspace();
  }

 private:
  void Add(const std::vector<Action>& actions) {
    for (const Action& action : actions) {
      std::visit([&](const auto& op) { Add(op); }, action.op);
    }
  }

  void AddRow(TaskReport row, const std::vector<Touch>& touches) {
    row.producers = trace_.Add(touches);
    row.runs = runs_;
    row.flops *= static_cast<double>(runs_);
    row.bytes *= static_cast<double>(runs_);
    rows_.push_back(std::move(row));
  }

  void Add(const Repeat& repeat) {
    const size_t first = rows_.size();
    const int64_t outer = runs_;
    runs_ *= Bound(Substitute(repeat.var.arg(0), sizes_));
    Add(repeat.body);
    runs_ = outer;
    trace_.Repeat(first);
  }

  void Add(const Copy& copy) {
    const int64_t bytes = Bound(copy.bytes);
    AddRow(
        {.name = "copy",
         .source = "copy",
         .reason = "A result cannot be computed where it is wanted: it is an "
                   "input, a constant or another result, or the value that it "
                   "replaces is still needed.",
         .result = TypeString({"", DType::kU8, {copy.bytes}}),
         .bytes =
             2 * static_cast<double>(Bound(Substitute(copy.bytes, sizes_)))},
        {{Touch::kReads, copy.from, bytes},
         {Touch::kWrites, copy.to, bytes, "a copy"}});
  }

  void Add(const ExternCall& call) {
    const ExternNode& node = *externs_.at({call.symbol, call.arguments.size()});
    std::vector<Touch> touches;
    for (const std::vector<Tensor>* tensors : {&node.inputs, &node.results}) {
      for (const Tensor& tensor : *tensors) {
        touches.push_back(
            {tensors == &node.inputs ? Touch::kReads : Touch::kWrites,
             call.arguments[touches.size()], tensor.MaxBytes(),
             "a result of " + call.symbol});
      }
    }
    AddRow({.name = call.symbol,
            .source = "extern",
            .reason = "It calls your function, so it has no schedule.",
            .result = TypeString(node.results.back())},
           touches);
  }

  void Add(const KernelCall& call) {
    const Task& task = *tasks_.at(call.task);
    const Kernel& kernel = program_.kernels[call.kernel];
    const Choice choice = scheduler_.Choose(task, target_);
    TaskReport row = {
        .name = task.name.substr(task.name.rfind('/') + 1),
        .source = std::string(Name(choice.source)),
        .reason =
            absl::StrCat(ReasonFor(choice, target_),
                         choice.note.empty() ? "" : " Note: ", choice.note),
        .result = TypeString(Node{task}.results().back()),
        .key = choice.key,
        // The steps were lowered, so they apply.
        .tensors = TensorsOf(
            task, MakePlan(task, choice.steps, target_.gpu()).value()),
        .definition = Readable(task, CanonicalText(task)),
        .schedule = PrintSchedule(task.name, target_.name(),
                                  Readable(task, choice.steps)),
        .code_of =
            first_callers_.try_emplace(call.kernel, rows_.size()).first->second,
        .flops = CountFlops(task, sizes_),
        .bytes = CountBytes(task, sizes_)};
    if (row.code_of == rows_.size()) {
      row.loops = Readable(task, ToString(kernel));
    }
    AddRow(std::move(row), TouchesOf(task, kernel, call));
  }

  static std::vector<Touch> TouchesOf(const Task& task, const Kernel& kernel,
                                      const KernelCall& call) {
    // An input that is updated in place has no argument but the output's.
    const bool in_place =
        std::ranges::count(kernel.arguments, Role::kInput,
                           &KernelArgument::role) <
        std::ranges::count_if(
            task.inputs,
            [](const TaskInput& input) { return !input.constant; });
    std::vector<Touch> touches;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const auto& [buffer, role, values] = kernel.arguments[i];
      if (role == Role::kInput || (role == Role::kOutput && in_place)) {
        touches.push_back({Touch::kReads, call.arguments[i], buffer.bytes()});
      }
      if (role == Role::kOutput || role == Role::kTemporary) {
        touches.push_back(
            {role == Role::kOutput ? Touch::kWrites : Touch::kBorrows,
             call.arguments[i], buffer.bytes(),
             WithAliases(task, buffer.name)});
      }
    }
    return touches;
  }

  const Program& program_;
  const Target& target_;
  Scheduler& scheduler_;
  const Substitution& sizes_;
  std::map<std::string, const Task*> tasks_;
  // By symbol and number of arguments.
  std::map<std::pair<std::string, size_t>, const ExternNode*> externs_;

  std::vector<TaskReport> rows_;
  MemoryTrace trace_;
  std::map<int, size_t> first_callers_;  // by kernel
  int64_t runs_ = 1;                     // of the actions being added
};

}  // namespace

FunctionReport Describe(const TaskGraph& graph, const Program& program,
                        const Target& target, Scheduler& scheduler,
                        const Substitution& sizes) {
  FunctionReport report = {.name = graph.function.name,
                           .target = std::string(target.name()),
                           .shared_bytes = program.shared_bytes,
                           .slot_bytes = program.slot_bytes,
                           .slots = program.slots};
  for (const Array& constant : program.constants) {
    report.constant_bytes += std::ssize(constant.bytes());
  }
  Describer(graph, program, target, scheduler, sizes).Fill(report);
  return report;
}

}  // namespace kiln
