#ifndef KILN_IR_SCHEDULE_STEPS_H_
#define KILN_IR_SCHEDULE_STEPS_H_

// The steps, and what they share. docs/schedules.md says what each one means.

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "ir/schedule/plan.h"
#include "ir/step.h"

namespace kiln {

struct LoopHandle {
  PlannedStage* stage = nullptr;
  int position = 0;  // in stage->order

  int id() const { return stage->order[position]; }
  PlannedLoop& loop() const { return stage->loops[id()]; }
};

// A step whose operands are of the kinds that it wants, and exist.
struct StepCall {
  Plan& plan;
  const Step& step;

  int64_t Number(size_t i) const { return std::get<int64_t>(step.operands[i]); }
  const std::string& Word(size_t i) const {
    return std::get<std::string>(step.operands[i]);
  }
  // These three count the stage as scheduled.
  PlannedStage& Claim(const std::string& stage) const;
  PlannedStage& StageAt(size_t i) const;
  LoopHandle LoopAt(size_t i) const;

  template <typename... Parts>
  absl::Status Refuse(const Parts&... reason) const {
    return plan.Refuse(step, absl::StrCat(reason...));
  }
  // Refuses if another step depends on `loop` staying as it is.
  absl::Status RequireFree(const LoopHandle& loop) const;
  // Refuses if a step has changed or used the loops of `stage`.
  absl::Status RequirePlainLoops(const PlannedStage& stage) const;
  // Puts `stage` just before `reader`. References to stages go stale.
  void Insert(Stage stage, const PlannedStage& reader) const;
};

// Rewrites.
absl::Status InlineStep(const StepCall& call);
absl::Status CacheStep(const StepCall& call);
absl::Status RelayStep(const StepCall& call);
absl::Status WidenStep(const StepCall& call);
absl::Status MergeStep(const StepCall& call);
absl::Status FactorsStep(const StepCall& call);
absl::Status RfactorStep(const StepCall& call);
absl::Status WinogradStep(const StepCall& call);
absl::Status OnlineStep(const StepCall& call);
absl::Status StackStep(const StepCall& call);
// Has the reduction `stage`, whose loops are plain, combine the results of a
// new stage `name`, which folds chunks of one axis of its domain.
void Chunk(const StepCall& call, const std::string& stage, size_t axis,
           int64_t length, const std::string& name);
// Inlines the maps that no step names, where that repeats no work.
void InlineUnscheduled(Plan& plan);

// Loops.
absl::Status Mark(const StepCall& call, const LoopHandle& handle, LoopKind kind,
                  const std::string& intrinsic = "");
absl::Status SplitStep(const StepCall& call);
absl::Status FuseStep(const StepCall& call);
absl::Status ReorderStep(const StepCall& call);
absl::Status UnrollStep(const StepCall& call);
absl::Status VectorizeStep(const StepCall& call);
absl::Status ParallelStep(const StepCall& call);
absl::Status BindStep(const StepCall& call);
absl::Status TensorizeStep(const StepCall& call);
absl::Status MatrixStep(const StepCall& call);
absl::Status BoxStep(const StepCall& call);
absl::Status PipelineStep(const StepCall& call);
// Moves each vectorized axis inside the reduction loops that follow it.
void SinkVectorizedAxes(Plan& plan);
// Checks where the marked loops of `stage` ended up.
absl::Status CheckLoopOrder(const Plan& plan, const PlannedStage& stage);

// Places and storage.
absl::Status RootStep(const StepCall& call);
absl::Status ComputeAtStep(const StepCall& call);
absl::Status StoreAtStep(const StepCall& call);
absl::Status ComputeWithStep(const StepCall& call);
absl::Status LayoutStep(const StepCall& call);
absl::Status StoreInStep(const StepCall& call);
absl::Status PrefetchStep(const StepCall& call);
// Gives a reduction that is computed at a small vectorized tile of its reader,
// and whose own loops no step has changed, that tile for its accumulators.
void InheritTile(const Plan& plan, PlannedStage& stage);

}  // namespace kiln

#endif  // KILN_IR_SCHEDULE_STEPS_H_
