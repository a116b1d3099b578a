#include "generator/tune/spot_check.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "generator/run/work.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/stage.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// About a tenth of a second of the reference's time.
constexpr double kMostPoints = 1e7;

// `task` with no more of each stage than its outputs need when they are cut to
// `most` elements along every axis.
Task Corner(Task task, int64_t most) {
  // By tensor and axis: how many elements are wanted.
  std::map<std::string, std::map<size_t, int64_t>> wanted;
  for (const Tensor& output : task.outputs) {
    for (int i = 0; i < output.rank(); ++i) wanted[output.name][i] = most;
  }
  for (Stage& stage : std::views::reverse(task.stages)) {
    // Any element of these may depend on a later one.
    if (stage.kind != StageKind::kSort && stage.kind != StageKind::kScatter) {
      const std::vector<Expr> axes = stage.axes;
      for (size_t i = 0; i < axes.size(); ++i) {
        int64_t extent = 1;
        for (const std::string& result : stage.results) {
          extent = std::max(extent, wanted[result][i]);
        }
        stage.axes[i] = Var(axes[i].name(), Min(axes[i].arg(0), extent));
      }
      stage = stage.Map(
          [&](Expr e) { return Substitute(e, Zip(axes, stage.axes)); });
    }
    for (const Expr read : stage.reads()) {
      for (size_t i = 0; i < read.args().size(); ++i) {
        int64_t& extent = wanted[read.name()][i];
        extent = std::max(extent, Bound(read.arg(i)) + 1);
      }
    }
    for (Tensor& output : task.outputs) {
      if (std::ranges::count(stage.results, output.name) > 0) {
        output.shape = stage.shape();
      }
    }
  }
  return task;
}

}  // namespace

absl::Status SpotCheck(const Task& task, const std::vector<Array>& inputs,
                       const std::vector<Array>& actual,
                       const Substitution& sizes) {
  Task corner = task;
  for (int64_t most = 64; most > 0 && CountPoints(corner) > kMostPoints;
       most /= 2) {
    corner = Corner(task, most);
  }
  std::vector<Array> parts;
  for (size_t i = 0; i < actual.size(); ++i) {
    const Tensor& output = corner.outputs[i];
    Stage crop{.results = {"part"}};
    for (const Expr extent : output.shape) {
      crop.axes.push_back(Var("i" + std::to_string(crop.axes.size()), extent));
    }
    crop.values = {output.At(crop.axes)};
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<Array> part,
        EvaluateStage(crop, {{output.name, actual[i]}}, sizes));
    parts.push_back(part.front());
  }
  return CheckTask(corner, inputs, parts, sizes);
}

}  // namespace kiln
