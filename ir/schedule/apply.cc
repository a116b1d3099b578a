#include "ir/schedule/apply.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/schedule/steps.h"

namespace kiln {
namespace {

struct Action {
  std::string_view name;
  size_t results;
  // A letter for each operand: l is a loop, s a stage, t a tensor, n a positive
  // number and w a word. A final * repeats the letter before it.
  std::string_view operands;
  absl::Status (*apply)(const StepCall&);
  std::string_view usage;
};

constexpr Action kActions[] = {
    {"inline", 0, "s", InlineStep, "inline(stage)"},
    {"cache", 1, "st", CacheStep, "copy = cache(stage, tensor)"},
    {"relay", 1, "t", RelayStep, "own = relay(tensor)"},
    {"widen", 1, "st", WidenStep, "copy = widen(stage, tensor)"},
    {"merge", 0, "tn", MergeStep, "merge(tensor, axis)"},
    {"factors", 2, "s", FactorsStep, "left, right = factors(stage)"},
    {"rfactor", 1, "ln", RfactorStep, "partial = rfactor(loop, chunk)"},
    {"winograd", 5, "sn", WinogradStep,
     "padded, tiles, filters, products, squares = winograd(stage, size)"},
    {"winograd", 4, "sn", WinogradStep,
     "padded, tiles, filters, products = winograd(stage, size)"},
    {"online", 1, "sn", OnlineStep, "peaks = online(stage, chunk)"},
    {"online", 2, "sn", OnlineStep, "peaks, scales = online(stage, chunk)"},
    {"stack", 1, "ln", StackStep, "blocks = stack(loop, length)"},
    {"split", 2, "ln", SplitStep, "outer, inner = split(loop, factor)"},
    {"fuse", 1, "ll", FuseStep, "both = fuse(outer, inner)"},
    {"reorder", 0, "l*", ReorderStep, "reorder(loop, ...)"},
    {"unroll", 0, "l", UnrollStep, "unroll(loop)"},
    {"vectorize", 0, "l", VectorizeStep, "vectorize(loop)"},
    {"parallel", 0, "l", ParallelStep, "parallel(loop)"},
    {"bind", 0, "lw", BindStep, "bind(loop, thread.x)"},
    {"tensorize", 0, "lw", TensorizeStep, "tensorize(loop, dot)"},
    {"pipeline", 0, "ln", PipelineStep, "pipeline(loop, depth)"},
    {"root", 0, "s", RootStep, "root(stage)"},
    {"compute_at", 0, "sl", ComputeAtStep, "compute_at(stage, loop)"},
    {"store_at", 0, "sl", StoreAtStep, "store_at(stage, loop)"},
    {"compute_with", 0, "ll", ComputeWithStep, "compute_with(loop, other)"},
    {"layout", 0, "sl*", LayoutStep, "layout(stage, loop, ...)"},
    {"store_in", 0, "sw", StoreInStep, "store_in(stage, shared)"},
    {"prefetch", 0, "ltn", PrefetchStep, "prefetch(loop, tensor, turns)"},
};

// No extent is longer, and products of a few such factors stay exact.
constexpr int64_t kLargestNumber = int64_t{1} << 40;

// The loops of the stage that `name` seems to mean, or else of every stage.
std::string ExistingLoops(const Plan& plan, const std::string& name) {
  const PlannedStage* meant = plan.Producer(name.substr(0, name.find('.')));
  std::vector<std::string> names;
  for (const PlannedStage& stage : plan.stages) {
    if (meant != nullptr && meant != &stage) continue;
    for (const int loop : stage.order) names.push_back(stage.loops[loop].name);
  }
  return names.empty() ? "none" : absl::StrJoin(names, ", ");
}

std::string ExistingStages(const Plan& plan) {
  return absl::StrJoin(plan.stages, ", ",
                       [](std::string* out, const PlannedStage& stage) {
                         *out += stage.name();
                       });
}

absl::Status CheckOperand(const StepCall& call, const Action& action, char kind,
                          size_t i) {
  if (std::holds_alternative<int64_t>(call.step.operands[i]) != (kind == 'n')) {
    return call.Refuse("expected `", action.usage, "`");
  }
  if (kind == 'n') {
    if (call.Number(i) >= 1 && call.Number(i) <= kLargestNumber) {
      return absl::OkStatus();
    }
    return call.Refuse(call.Number(i), " is not between 1 and ",
                       kLargestNumber);
  }
  const std::string& name = call.Word(i);
  if (kind == 'l' && call.plan.Owner(name) == nullptr) {
    return call.Refuse("there is no loop `", name, "`; the loops are ",
                       ExistingLoops(call.plan, name));
  }
  if (kind == 's' && call.plan.Producer(name) == nullptr) {
    return call.Refuse("there is no stage `", name, "`; the stages are ",
                       ExistingStages(call.plan));
  }
  if (kind == 't' && !call.plan.FindTensor(name)) {
    return call.Refuse("there is no tensor `", name, "`");
  }
  return absl::OkStatus();
}

bool IsTaken(const Plan& plan, const std::string& name) {
  return plan.FindTensor(name) ||
         std::ranges::count(plan.task->sizes, name, &Expr::name) > 0 ||
         std::ranges::any_of(plan.stages, [&](const PlannedStage& stage) {
           return std::ranges::count(stage.loops, name, &PlannedLoop::name) > 0;
         });
}

absl::Status CheckForm(const StepCall& call, const Action& action) {
  const Step& step = call.step;
  std::string_view kinds = action.operands;
  const bool repeats = kinds.ends_with('*');
  if (repeats) kinds.remove_suffix(1);
  if (step.results.size() != action.results ||
      step.operands.size() < kinds.size() ||
      (step.operands.size() > kinds.size() && !repeats)) {
    return call.Refuse("expected `", action.usage, "`");
  }
  for (size_t i = 0; i < step.operands.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        CheckOperand(call, action, kinds[std::min(i, kinds.size() - 1)], i));
  }
  for (const std::string& name : step.results) {
    if (name.find_first_of("%.") != std::string::npos) {
      return call.Refuse("a new name cannot contain `%` or `.`");
    }
    if (IsTaken(call.plan, name) ||
        std::ranges::count(step.results, name) > 1) {
      return call.Refuse("the name `", name, "` is already in use");
    }
  }
  return absl::OkStatus();
}

}  // namespace

PlannedStage& StepCall::Claim(const std::string& stage) const {
  PlannedStage& claimed =
      plan.stages[plan.Producer(stage) - plan.stages.data()];
  claimed.scheduled = true;
  return claimed;
}

PlannedStage& StepCall::StageAt(size_t i) const { return Claim(Word(i)); }

LoopHandle StepCall::LoopAt(size_t i) const {
  PlannedStage& stage = Claim(plan.Owner(Word(i))->name());
  return {&stage, stage.PositionOf(Word(i))};
}

absl::Status StepCall::RequireFree(const LoopHandle& handle) const {
  const PlannedLoop& loop = handle.loop();
  const auto used_by = [&](const Step& other) {
    return Refuse("`", loop.name, "` is used by `", ToString(other),
                  "`, which must come after this step");
  };
  if (loop.IsMarked()) return used_by(loop.marked_by);
  if (handle.position < handle.stage->shared_loops) {
    return used_by(handle.stage->compute_with.step);
  }
  for (const PlannedStage& stage : plan.stages) {
    for (const LoopReference* use : {&stage.compute_at, &stage.store_at}) {
      if (use->loop == loop.name) return used_by(use->step);
    }
    if (handle.stage->PositionOf(stage.compute_with.loop) >= handle.position) {
      return used_by(stage.compute_with.step);
    }
  }
  if (std::ranges::count(handle.stage->prefetches, loop.name,
                         &PlannedPrefetch::loop) > 0) {
    return Refuse("`", loop.name, "` has a prefetch, which must come later");
  }
  return absl::OkStatus();
}

absl::Status StepCall::RequirePlainLoops(const PlannedStage& stage) const {
  if (!stage.relations.empty() || !std::ranges::is_sorted(stage.order) ||
      !stage.layout.empty()) {
    return Refuse("this step must come before those on the loops of `",
                  stage.name(), "`");
  }
  for (int i = 0; i < std::ssize(stage.order); ++i) {
    ABSL_RETURN_IF_ERROR(RequireFree({&Claim(stage.name()), i}));
  }
  return absl::OkStatus();
}

void StepCall::Insert(Stage stage, const PlannedStage& reader) const {
  plan.stages
      .insert(plan.stages.begin() + (&reader - plan.stages.data()),
              PlannedStage::Of(std::move(stage)))
      ->scheduled = true;
}

Plan StartPlan(const Task& task, bool gpu) {
  Plan plan = {.task = &task, .gpu = gpu};
  for (const Stage& stage : task.stages) {
    plan.stages.push_back(PlannedStage::Of(stage));
  }
  return plan;
}

absl::Status ApplyStep(Plan& plan, const Step& step) {
  const StepCall call = {plan, step};
  const Action* action =
      std::ranges::find(kActions, step.action, &Action::name);
  if (action == std::ranges::end(kActions)) {
    std::vector<std::string_view> names;
    for (const Action& known : kActions) names.push_back(known.name);
    names.erase(std::ranges::unique(names).begin(), names.end());
    return call.Refuse("there is no such step; the steps are ",
                       absl::StrJoin(names, ", "));
  }
  // The forms of one step differ in how many names they give.
  for (const Action& form : kActions) {
    if (form.name == step.action && form.results == step.results.size()) {
      action = &form;
    }
  }
  ABSL_RETURN_IF_ERROR(CheckForm(call, *action));
  return action->apply(call);
}

absl::StatusOr<Plan> MakePlan(const Task& task, const Schedule& schedule,
                              bool gpu) {
  Plan plan = StartPlan(task, gpu);
  for (const Step& step : schedule) ABSL_RETURN_IF_ERROR(ApplyStep(plan, step));
  InlineUnscheduled(plan);
  SinkVectorizedAxes(plan);
  for (PlannedStage& stage : plan.stages) {
    InheritTile(plan, stage);
    ABSL_RETURN_IF_ERROR(CheckLoopOrder(plan, stage));
  }
  return plan;
}

}  // namespace kiln
