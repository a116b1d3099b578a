#ifndef KILN_IR_SCHEDULE_PLAN_H_
#define KILN_IR_SCHEDULE_PLAN_H_

// What a schedule says, once its steps are applied: the rewritten stages, and
// for each its loops, its place and its storage. No bounds are known yet.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ir/expr.h"
#include "ir/loops.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"

namespace kiln {

// In a buffer of the task's own, rows of more bytes than this may be padded.
constexpr int64_t kLongestDenseRow = 96;

struct PlannedLoop {
  std::string name;     // unique in the task
  bool domain = false;  // it runs over the stage's domain, not its axes
  LoopKind kind = LoopKind::kSerial;
  std::string intrinsic = {};  // from `tensorize`
  Expr mark = {};              // for a GPU target; see marks.h
  Step marked_by = {};         // the step that set one of those three

  bool IsMarked() const {
    return kind != LoopKind::kSerial || !intrinsic.empty() || mark;
  }
};

// whole == outer * (inner's extent) + inner. A split makes the parts from the
// whole, and a fusion the whole from the parts.
struct LoopRelation {
  int whole = 0;
  int outer = 0;
  int inner = 0;
  int64_t factor = 0;  // 0 for a fusion
};

// A loop of some stage that a step refers to. The name is empty if none does.
struct LoopReference {
  std::string loop = {};
  Step step = {};

  explicit operator bool() const { return !loop.empty(); }
};

struct PlannedPrefetch {
  std::string loop;
  std::string tensor;
  int64_t distance = 0;
};

struct PlannedStage {
  // With one loop for each of the stage's variables, in their order.
  static PlannedStage Of(Stage stage);

  Stage stage;
  // For a reduction that was inlined into a map: the map's values, one for each
  // of stage.results, in which Left(i) is the fold of stage.values[i].
  std::vector<Expr> finish = {};
  Step inlined_by = {};

  // Every loop that it has had. The first ones are stage.vars().
  std::vector<PlannedLoop> loops = {};
  std::vector<LoopRelation> relations = {};
  std::vector<int> order = {};  // the loops that exist, outermost first

  LoopReference compute_at = {};
  LoopReference store_at = {};
  // It shares its first `shared_loops` loops with the stage that has this one.
  LoopReference compute_with = {};
  int shared_loops = 0;
  std::vector<int> layout = {};  // loops, outermost first; empty for row-major
  std::optional<Memory> memory = {};
  std::vector<PlannedPrefetch> prefetches = {};
  // Whether any step has named it or its loops.
  bool scheduled = false;

  const std::string& name() const { return stage.name(); }
  DType type(int result) const;
  std::vector<Expr> reads() const;
  bool Reads(const PlannedStage& producer) const;
  // Applies `change` to each expression that may read a tensor.
  void Map(absl::FunctionRef<Expr(Expr)> change);
  // Where the loop called `name` stands in `order`, or -1.
  int PositionOf(std::string_view name) const;
};

struct Plan {
  const Task* task = nullptr;
  bool gpu = false;
  std::vector<PlannedStage> stages = {};  // producers first
  // A rewrite may use a formula that spreads a NaN or an infinity further than
  // the task's own would. Unless these tensors are finite, the task runs again.
  std::vector<std::string> must_be_finite = {};
  // The inputs that a rewrite views in another shape.
  std::map<std::string, std::vector<Expr>> input_shapes = {};

  bool IsOutput(std::string_view tensor) const;
  bool HasOutput(const PlannedStage& stage) const;
  // The stage that computes `tensor`, or that has the loop; null if none.
  const PlannedStage* Producer(std::string_view tensor) const;
  const PlannedStage* Owner(std::string_view loop) const;
  // An input or a stage's result.
  std::optional<Tensor> FindTensor(std::string_view name) const;
  std::vector<const PlannedStage*> Readers(const PlannedStage& stage) const;

  // The error for `step`, which cannot be carried out because of `reason`.
  absl::Status Refuse(const Step& step, const std::string& reason) const;
};

// Whether `stage` is an i32 sum of products of two u8, i8 or i16 values.
bool IsDotProduct(const Stage& stage);

// Whether `stage` is a running sum, product, minimum or maximum, whose terms
// may be grouped in any way.
bool IsAssociativeScan(const Stage& stage);

// Whether every index of `read` provably lies inside `shape`.
bool IsInRange(Expr read, const std::vector<Expr>& shape);

}  // namespace kiln

#endif  // KILN_IR_SCHEDULE_PLAN_H_
