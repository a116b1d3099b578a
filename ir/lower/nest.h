#ifndef KILN_IR_LOWER_NEST_H_
#define KILN_IR_LOWER_NEST_H_

// The loops of one stage, given the region of it that they must compute.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/schedule/plan.h"
#include "ir/visit.h"

namespace kiln {

struct Level {
  Expr var;  // named after the loop; its limit is a constant
  Expr extent;
  LoopKind kind = LoopKind::kSerial;
  bool domain = false;
  std::string intrinsic = {};
  Expr mark = {};
  Substitution lets = {};  // the parts of a fused loop

  // Whether its turns are side by side in registers, not one after another.
  bool IsTile() const {
    return kind == LoopKind::kUnrolled || kind == LoopKind::kVectorized;
  }
  int64_t limit() const { return var.arg(0).integer(); }
  // Adds the whole range of each variable that it binds.
  void AppendRanges(std::vector<VarSpan>& spans) const;
  // The loop around `body`. One of a single turn is left out.
  Stmt Around(Stmt body) const;
};

// A box of positions: for each axis, the first and how many.
struct Region {
  std::vector<Expr> first;
  std::vector<Expr> extent;
};

struct Nest {
  const PlannedStage* planned = nullptr;
  Region region;
  // Every loop around its innermost statement. Its own start at `own`.
  std::vector<Level> path;
  size_t own = 0;
  // For each of planned->loops: its value, and its extent with edges ignored.
  std::vector<Expr> loop_values;
  std::vector<Expr> loop_extents;
  // Each of the stage's variables, in terms of those of `path`.
  Substitution values;
  // The edges that no loop's extent could take care of.
  Expr axes_guard;
  Expr domain_guard;
  std::vector<DomainAxis> live;

  std::vector<Expr> AxisValues() const;
  // The span of each of the stage's variables while the levels that `moves`
  // accepts run and the others stand still.
  std::vector<VarSpan> Spans(absl::FunctionRef<bool(size_t level)> moves) const;
};

// The extent of each loop of `stage`, given those of its variables.
std::vector<Expr> LoopExtents(const PlannedStage& stage,
                              std::vector<Expr> extents, int64_t multiple = 1);

// In a layout, a part that is shorter than its split's factor is still rounded
// up to this, so that it can be read in whole vectors.
constexpr int64_t kLayoutMultiple = 16;

// The value of each loop of `stage` at one position of its axes.
std::vector<Expr> LoopValuesAt(const PlannedStage& stage,
                               const std::vector<Expr>& loop_extents,
                               std::vector<Expr> position);

// The loop of `stage` at `position`, or the one that `compute_with` makes it.
const PlannedLoop& SharedLoop(const Plan& plan, const PlannedStage& stage,
                              int position);

// The ends from data of some axes of a stage, as FindLiveParts gives them.
struct LiveEnds {
  std::vector<DomainAxis> axes = {};
  // Whether they may cut loops short, rather than only guard statements.
  bool shorten = true;
};

Nest BuildNest(const Plan& plan, const PlannedStage& stage,
               std::vector<Level> outer, Region region, LiveEnds live = {});

}  // namespace kiln

#endif  // KILN_IR_LOWER_NEST_H_
