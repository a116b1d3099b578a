#include <map>
#include <ostream>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/cli/commands.h"
#include "generator/compile/compile.h"
#include "generator/compile/job.h"
#include "generator/compile/library.h"
#include "generator/compile/scheduler.h"
#include "generator/compile/target.h"
#include "generator/compile/task_graph.h"
#include "generator/emit/library.h"
#include "generator/passes/optimize.h"
#include "generator/schedules/schedule_file.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/loops.h"
#include "ir/program.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/llvm/module.h"
#include "targets/cpu/codegen.h"
#include "targets/cuda/ptx.h"
#include "targets/cuda/variant.h"

namespace kiln {
namespace {

// A target of each kind, since graphs and tasks depend on nothing more.
std::vector<Target> Kinds(const Job& job) {
  std::vector<Target> kinds;
  std::set<bool> seen;
  for (const Target& target : job.targets) {
    if (seen.insert(target.gpu()).second) kinds.push_back(target);
  }
  return kinds;
}

absl::Status ShowGraph(const Invocation& invocation, Job& job) {
  for (const Target& target : Kinds(job)) {
    invocation.out << (target.gpu() ? "# CUDA\n" : "# CPU\n");
    for (const Function& function : job.functions) {
      ABSL_ASSIGN_OR_RETURN(const Function optimized,
                            Optimize(function, {.gpu = target.gpu()}));
      invocation.out << ToString(optimized) << "\n";
    }
  }
  return absl::OkStatus();
}

absl::Status ShowTasks(const Invocation& invocation, Job& job) {
  for (const Target& target : Kinds(job)) {
    invocation.out << (target.gpu() ? "# CUDA\n" : "# CPU\n");
    for (const Function& function : job.functions) {
      const TaskGraph& graph = job.graph(function, target);
      invocation.out << ToString(graph.function) << "\n";
      for (const auto& [result, body] : graph.extern_bodies) {
        invocation.out << "# the body of the extern that gives " << result
                       << "\n"
                       << ToString(body) << "\n";
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ShowSchedule(const Invocation& invocation, Job& job) {
  ABSL_RETURN_IF_ERROR(invocation.Review(job));
  for (const Target& target : job.targets) {
    for (const Function& function : job.functions) {
      const TaskGraph& graph = job.graph(function, target);
      // A schedule for the body of an extern that is called would replace it.
      std::set<std::string> compiled;
      for (const TaskInfo& info : DescribeTasks(graph, target, job.scheduler)) {
        if (info.source != "extern") compiled.insert(info.name);
      }
      for (const Task* task : graph.tasks()) {
        if (!compiled.contains(task->name)) continue;
        const Choice choice = job.scheduler.Choose(*task, target);
        invocation.out << "# " << Name(choice.source) << ", key " << choice.key
                       << "\n"
                       << PrintSchedule(task->name, target.name(),
                                        WithAliases(*task, choice.steps))
                       << "\n";
      }
    }
  }
  return absl::OkStatus();
}

std::string Describe(const Address& address) {
  std::string text =
      address.space == Address::Space::kWorkspace
          ? "workspace"
          : absl::StrCat(address.space == Address::Space::kArgument
                             ? "buffer"
                             : "constant",
                         address.index);
  if (address.offset.AsInt() == 0) return text;
  return absl::StrCat(text, " + ", ToString(address.offset));
}

std::string Describe(const std::vector<Address>& addresses) {
  return absl::StrJoin(addresses, ", ", [](std::string* out, const Address& a) {
    *out += Describe(a);
  });
}

// Also notes the first task that calls each kernel.
void PrintActions(const std::vector<Action>& actions, const std::string& indent,
                  std::map<int, std::string>& callers, std::ostream& out) {
  for (const Action& action : actions) {
    out << indent;
    std::visit(
        absl::Overload{
            [&](const KernelCall& call) {
              callers.emplace(call.kernel, call.task);
              out << "kernel" << call.kernel << "(" << Describe(call.arguments)
                  << ")  # " << call.task << "\n";
            },
            [&](const ExternCall& call) {
              out << call.symbol << "(" << Describe(call.arguments) << ")\n";
            },
            [&](const Copy& copy) {
              out << "copy " << ToString(copy.bytes) << " bytes from "
                  << Describe(copy.from) << " to " << Describe(copy.to) << "\n";
            },
            [&](const Repeat& repeat) {
              out << "for " << repeat.var.name() << " < "
                  << ToString(repeat.var.arg(0)) << "\n";
              PrintActions(repeat.body, indent + "  ", callers, out);
            }},
        action.op);
  }
}

absl::Status ShowLoops(const Invocation& invocation, Job& job) {
  ABSL_RETURN_IF_ERROR(invocation.Review(job));
  std::ostream& out = invocation.out;
  for (const Target& target : job.targets) {
    std::map<std::string, const Task*> tasks;
    for (const Task* task : job.tasks(target)) tasks[task->name] = task;
    for (const Function& function : job.functions) {
      ABSL_ASSIGN_OR_RETURN(const Program program,
                            job.Compile(function, target));
      out << "# " << function.name << " on " << target.name()
          << ": a workspace of " << program.shared_bytes << " + "
          << program.slots << " * " << program.slot_bytes << " bytes\n";
      std::map<int, std::string> callers;
      PrintActions(program.actions, "", callers, out);
      for (const auto& [kernel, task] : callers) {
        out << "\n# kernel" << kernel << ", as " << task << " calls it\n"
            << WithAliases(*tasks.at(task), ToString(program.kernels[kernel]));
      }
      out << "\n";
    }
  }
  return absl::OkStatus();
}

template <CodeFormat kFormat>
absl::Status ShowCode(const Invocation& invocation, Job& job) {
  ABSL_RETURN_IF_ERROR(invocation.Review(job));
  CompileOptions options = invocation.flags.library;
  if (options.names.name.empty()) options.names.name = "kernels";
  ABSL_ASSIGN_OR_RETURN(const CompiledLibrary library,
                        LowerLibrary(job, options));
  if (!library.code.functions.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string text,
                          cpu::GenerateCode(library.code, kFormat));
    invocation.out << text;
  }
  for (const cuda::Variant& variant : library.device.variants) {
    // A variant that is only there for later cards was not asked for.
    if (std::ranges::count(job.targets, variant.machine.name, &Target::name) ==
        0) {
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::string text,
                          cuda::GeneratePtx(variant, kFormat));
    invocation.out << text;
  }
  return absl::OkStatus();
}

constexpr std::pair<std::string_view, absl::Status (*)(const Invocation&, Job&)>
    kStages[] = {
        {"graph", ShowGraph},
        {"tasks", ShowTasks},
        {"schedule", ShowSchedule},
        {"loops", ShowLoops},
        {"llvm", ShowCode<CodeFormat::kLlvmIr>},
        {"asm", ShowCode<CodeFormat::kAssembly>},
};

}  // namespace

absl::Status ShowCommand(const Invocation& invocation) {
  std::vector<std::string_view> names;
  for (const auto& [name, show] : kStages) {
    names.push_back(name);
    if (name != invocation.flags.stage) continue;
    ABSL_ASSIGN_OR_RETURN(Job job, Job::Open(invocation.job_options()));
    return show(invocation, job);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "`kiln show` needs --stage to be one of ", absl::StrJoin(names, ", ")));
}

}  // namespace kiln
