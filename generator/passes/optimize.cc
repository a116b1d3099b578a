#include "generator/passes/optimize.h"

#include <functional>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "generator/passes/common_subexpressions.h"
#include "generator/passes/externs.h"
#include "generator/passes/fold_constants.h"
#include "generator/passes/fold_scales.h"
#include "generator/passes/fold_views.h"
#include "generator/passes/guard_masked.h"
#include "generator/passes/hoist_factors.h"
#include "generator/passes/layout.h"
#include "generator/passes/masks.h"
#include "generator/passes/reuse_exponentials.h"
#include "generator/passes/skip_masked.h"
#include "generator/passes/widen_late.h"
#include "generator/quantize/quantize.h"
#include "ir/verify.h"

namespace kiln {
namespace {

struct Pass {
  std::string_view name;
  std::function<absl::StatusOr<Function>(Function)> run;
};

absl::Status VerifyAfter(std::string_view phase, const Function& function) {
  ABSL_RETURN_IF_ERROR(Verify(function)).SetPrepend()
      << function.where << ": internal error: the graph is broken after "
      << phase << ": ";
  return absl::OkStatus();
}

}  // namespace

Function ApplyMasks(Function function, bool gpu) {
  function = MasksToPredicates(std::move(function));
  // A GPU's rules want whole tiles.
  if (!gpu) function = SkipMaskedTerms(std::move(function));
  // After skipping, which leaves less to guard.
  return GuardMaskedValues(std::move(function), gpu);
}

absl::StatusOr<Function> Optimize(Function function,
                                  const OptimizeOptions& options) {
  // Each pass removes the nodes that it leaves unused.
  const Pass passes[] = {
      {"inline-externs",
       [&](Function f) {
         return InlineExterns(std::move(f), options.gpu, options.allow_extern);
       }},
      // Before constants, which would turn quantized weights into floats.
      {"match-qdq",
       [&](const Function& f) { return MatchQdq(f, options.gpu); }},
      // Before layouts, which follow from how stages read their operands.
      {"legalize", [&](const Function& f) { return Legalize(f, options.gpu); }},
      // Before constants, so that a broadcast of one is never written out.
      {"fold-views", FoldViews},
      {"fold-constants", FoldConstants},
      // Before scales, which needs to know that a tensor has one reader.
      {"common-subexpressions", EliminateCommonSubexpressions},
      {"reuse-exponentials", ReuseExponentials},
      {"apply-masks",
       [&](Function f) { return ApplyMasks(std::move(f), options.gpu); }},
      // A GPU's rules want one operand for each factor.
      {"hoist-factors",
       [&](Function f) {
         return options.gpu ? f : HoistFactors(std::move(f));
       }},
      {"fold-scales", FoldScales},
      {"fold-scaled-constants", FoldConstants},
      {"widen-late", WidenLate},
      // Last, since the others recognise a tensor read at its own position.
      {"choose-layouts", ChooseLayouts},
  };
  ABSL_RETURN_IF_ERROR(VerifyAfter("the front end", function));
  for (const auto& [name, run] : passes) {
    ABSL_ASSIGN_OR_RETURN(function, run(std::move(function)));
    ABSL_RETURN_IF_ERROR(VerifyAfter(name, function));
  }
  return function;
}

}  // namespace kiln
