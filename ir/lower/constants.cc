#include "ir/lower/constants.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/index.h"
#include "ir/lower/nest.h"
#include "ir/reference/evaluate.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// A map whose axes are the dimensions of the layout of `planned`.
Stage Packing(const PlannedStage& planned) {
  const Stage& stage = planned.stage;
  const std::vector<Expr> extents =
      LoopExtents(planned, stage.shape(), kLayoutMultiple);
  std::vector<Expr> values(planned.loops.size());
  Stage packing = {.results = stage.results};
  for (const int loop : planned.layout) {
    values[loop] = Var(planned.loops[loop].name, extents[loop]);
    packing.axes.push_back(values[loop]);
  }
  Expr inside = Bool(true);
  for (const LoopRelation& r : std::views::reverse(planned.relations)) {
    if (r.factor > 0 && values[r.outer]) {
      values[r.whole] = values[r.outer] * r.factor + values[r.inner];
      inside = And(inside, Lt(values[r.whole], extents[r.whole]));
    } else if (r.factor == 0 && values[r.whole]) {
      values[r.outer] = FloorDiv(values[r.whole], extents[r.inner]);
      values[r.inner] = Mod(values[r.whole], extents[r.inner]);
    }
  }
  values.resize(stage.axes.size());
  for (int i = 0; i < std::ssize(stage.results); ++i) {
    const Expr value = stage.kind == StageKind::kMap
                           ? ValuesAt(stage, values)[i]
                           : stage.result(i).At(values);
    packing.values.push_back(Select(inside, value, Like(value, 0)));
  }
  return packing;
}

absl::Status EvaluateInto(const Stage& stage,
                          const std::map<std::string, Array>& tensors,
                          std::map<std::string, Array>& results) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Array> arrays,
                        EvaluateStage(stage, tensors));
  for (size_t i = 0; i < arrays.size(); ++i) {
    results[stage.results[i]] = std::move(arrays[i]);
  }
  return absl::OkStatus();
}

bool IsFixed(const Stage& stage) {
  std::vector<Expr> all = stage.expressions();
  for (const Expr var : stage.vars()) all.push_back(var);
  return std::ranges::all_of(all, [](Expr e) {
    return Collect(e, Op::kSize).empty() &&
           Collect(e, Op::kCheckedIndex).empty();
  });
}

}  // namespace

std::set<std::string> ConstantStages(const Plan& plan) {
  std::set<std::string> known;
  for (const TaskInput& input : plan.task->inputs) {
    if (input.constant) known.insert(input.tensor.name);
  }
  std::set<std::string> stages;
  for (const PlannedStage& stage : plan.stages) {
    const std::vector<Expr> reads = stage.reads();
    const bool hosts = std::ranges::any_of(plan.stages, [&](const auto& other) {
      return stage.PositionOf(other.compute_at.loop) >= 0 ||
             stage.PositionOf(other.compute_with.loop) >= 0;
    });
    if (reads.empty() || hosts || stage.compute_at || stage.compute_with ||
        !stage.finish.empty() || plan.HasOutput(stage) ||
        !IsFixed(stage.stage) || !std::ranges::all_of(reads, [&](Expr r) {
          return known.contains(r.name());
        })) {
      continue;
    }
    stages.insert(stage.name());
    known.insert(stage.stage.results.begin(), stage.stage.results.end());
  }
  return stages;
}

absl::StatusOr<std::map<std::string, Array>> EvaluateConstants(
    const Plan& plan, const std::set<std::string>& stages) {
  std::map<std::string, Array> row_major;
  for (const TaskInput& input : plan.task->inputs) {
    if (input.constant) row_major[input.tensor.name] = input.constant;
  }
  std::map<std::string, Array> packed;
  for (const PlannedStage& stage : plan.stages) {
    if (!stages.contains(stage.name())) continue;
    const bool feeds_constant = std::ranges::any_of(
        plan.Readers(stage), [&](const PlannedStage* reader) {
          return stages.contains(reader->name());
        });
    if (stage.layout.empty() || feeds_constant ||
        stage.stage.kind != StageKind::kMap) {
      ABSL_RETURN_IF_ERROR(EvaluateInto(stage.stage, row_major, row_major));
    }
    if (!stage.layout.empty()) {
      ABSL_RETURN_IF_ERROR(EvaluateInto(Packing(stage), row_major, packed));
    }
  }
  packed.merge(row_major);
  return packed;
}

bool HasSafePairs(const Array& weights) {
  if (weights.type() != DType::kI8 || weights.replaceable()) return false;
  constexpr int kMostWeight = std::numeric_limits<int16_t>::max() / 255;
  const int8_t* w = weights.data<int8_t>();
  for (int64_t i = 0; i + 1 < weights.size(); i += 2) {
    // Weights of opposite signs cannot do worse than the larger one alone.
    if (std::abs(w[i] + w[i + 1]) > kMostWeight) return false;
  }
  return true;
}

}  // namespace kiln
