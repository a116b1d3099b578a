#include "ir/lower/lower.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/lower/bounds.h"
#include "ir/lower/build_loops.h"
#include "ir/lower/constants.h"
#include "ir/lower/edges.h"
#include "ir/lower/gpu_edges.h"
#include "ir/lower/in_place.h"
#include "ir/lower/live.h"
#include "ir/lower/retry.h"
#include "ir/lower/stage_code.h"
#include "ir/lower/transpose.h"
#include "ir/lower/vectorize.h"
#include "ir/schedule/apply.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Role = KernelArgument::Role;

std::set<std::string> BuffersUsedBy(const Stmt& body) {
  std::set<std::string> names;
  Visit(body, [&](const StmtNode& s) {
    names.insert(s.access.buffer);
    for (const Expr e : ExprsOf(s)) {
      for (const Expr load : Collect(e, Op::kLoad)) names.insert(load.name());
    }
  });
  return names;
}

bool HasDataBound(const Task& task) {
  return std::ranges::any_of(task.stages, [](const Stage& stage) {
    return std::ranges::any_of(stage.domain, [](const DomainAxis& axis) {
      return axis.extent.node().reads_memory;
    });
  });
}

// An input that the code has stopped reading still stays an argument, unless it
// is written over: that is how the caller tells.
std::vector<KernelArgument> Arguments(
    const Plan& plan, const Bounds& bounds, const CodeNotes& notes,
    const std::map<std::string, Array>& constants,
    const std::set<std::string>& overwritten, const Stmt& body) {
  std::set<std::string> used = BuffersUsedBy(body);
  used.insert(plan.must_be_finite.begin(), plan.must_be_finite.end());
  std::vector<KernelArgument> arguments;
  const auto add = [&](const std::string& name, Role role) {
    const Buffer& buffer = bounds.storage.at(name).buffer();
    if (const auto it = constants.find(name); it != constants.end()) {
      if (used.contains(name)) {
        arguments.push_back({buffer, Role::kConstant, it->second});
      }
    } else if (buffer.memory == Memory::kGlobal &&
               !overwritten.contains(name)) {
      arguments.push_back({buffer, role});
    }
  };
  for (const TaskInput& input : plan.task->inputs) {
    add(input.tensor.name, Role::kInput);
  }
  for (const PlannedStage& stage : plan.stages) {
    for (const std::string& name : stage.stage.results) {
      add(name, plan.IsOutput(name) ? Role::kOutput : Role::kTemporary);
    }
  }
  for (const Buffer& buffer : notes.temporaries) {
    arguments.push_back({buffer, Role::kTemporary});
  }
  return arguments;
}

}  // namespace

absl::Status CheckSchedule(const Task& task, const Schedule& schedule,
                           bool gpu) {
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(task, schedule, gpu));
  ABSL_ASSIGN_OR_RETURN(const Bounds bounds,
                        InferBounds(plan, ConstantStages(plan)));
  CodeNotes notes;
  return BuildLoops(plan, bounds, notes).status();
}

absl::StatusOr<Kernel> Lower(const Task& task, const Schedule& schedule,
                             const LowerOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(task, schedule, options.gpu));
  const std::set<std::string> fixed = ConstantStages(plan);
  ABSL_ASSIGN_OR_RETURN(const Bounds bounds, InferBounds(plan, fixed));
  CodeNotes notes;
  ABSL_ASSIGN_OR_RETURN(Stmt body, BuildLoops(plan, bounds, notes));
  ABSL_ASSIGN_OR_RETURN(const auto constants, EvaluateConstants(plan, fixed));

  std::set<std::string> overwritten;
  for (const auto& [output, input] : options.in_place) {
    if (overwritten.contains(input) || !plan.must_be_finite.empty()) continue;
    const Stmt before =
        std::exchange(body, WriteInPlace(plan, bounds, body, output, input));
    if (body != before) overwritten.insert(input);
  }

  VectorFacts facts = {notes.accumulators, {}};
  for (const auto& [name, values] : constants) {
    if (HasSafePairs(values)) facts.safe_pairs.insert(name);
  }
  facts.reads_between_lanes = !options.gpu;
  // What lies past a bound from data is never read.
  const bool whole_inputs = !options.gpu && !HasDataBound(task);
  for (const TaskInput& input : task.inputs) {
    const Tensor& tensor = input.tensor;
    if (whole_inputs && !overwritten.contains(tensor.name)) {
      facts.own_lengths[tensor.name] = Product(tensor.shape).bounds().min;
    }
  }
  for (const auto& [name, storage] : bounds.storage) {
    const Buffer& buffer = storage.buffer();
    if (buffer.memory == Memory::kScratch || constants.contains(name)) {
      facts.own_lengths[name] = buffer.elements;
    }
  }
  body = NameDataBounds(body);
  body = options.gpu ? KeepVectorsWhole(body) : SeparateEdges(body);
  // Before vectorizing, since a constant turn can make an address affine.
  body = Unroll(body);
  body = Vectorize(body, facts);
  if (!options.gpu) body = TransposeInRegisters(body);

  std::vector<KernelArgument> arguments =
      Arguments(plan, bounds, notes, constants, overwritten, body);
  if (!plan.must_be_finite.empty()) {
    ABSL_ASSIGN_OR_RETURN(const Kernel plain, Lower(task, {}));
    body = Block({body, RetryUnlessFinite(plan.must_be_finite, bounds.storage,
                                          plain, arguments)});
  }
  if (body->kind != StmtKind::kBlock) {
    body = std::make_shared<StmtNode>(StmtNode{.body = {body}});
  }
  return Kernel{std::move(arguments), task.sizes, body};
}

}  // namespace kiln
