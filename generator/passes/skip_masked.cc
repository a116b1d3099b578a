#include "generator/passes/skip_masked.h"

#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "generator/passes/walk.h"
#include "ir/index.h"
#include "ir/masked_terms.h"
#include "ir/visit.h"

namespace kiln {

namespace {

// `position` < `length`, or <=, as a test of the index that `position`
// converts; else nothing. It keeps position 0, so that no line is left empty.
Expr UpToLength(Expr position, Expr length, bool strict) {
  if (!position.Is(Op::kCast) || !position.arg(0).Is(Op::kVar) ||
      (length.type() != DType::kI32 && length.type() != DType::kI64)) {
    return {};
  }
  const Expr var = position.arg(0);
  if (Uses(length, var) || Bound(var) < 1 ||
      Bound(var) >= Highest(length.type()).integer()) {
    return {};
  }
  const Expr last = strict ? Max(length, 1) - 1 : Max(length, 0);
  return Le(var, CheckedIndex(Min(last, Bound(var)), Index(Bound(var) + 1)));
}

}  // namespace

LengthMasks::LengthMasks(Function& function)
    : constants_(AllConstants(function)), maps_(function) {}

Expr LengthMasks::OnIndices(Expr condition, bool negated) const {
  if (!condition.node().reads_memory)
    return negated ? Not(condition) : condition;
  if (condition.Is(Op::kNot)) return OnIndices(condition.arg(0), !negated);
  if (condition.Is(Op::kRead)) {
    const Expr formula = IsGather(condition) ? Expr() : maps_.Behind(condition);
    return formula ? OnIndices(formula, negated) : Expr();
  }
  if (!condition.Is(Op::kLt) && !condition.Is(Op::kLe)) return {};
  return UpToLength(Position(condition.arg(negated ? 1 : 0)),
                    condition.arg(negated ? 0 : 1),
                    /*strict=*/condition.Is(Op::kLt) != negated);
}

Expr LengthMasks::Position(Expr e) const {
  const auto it = constants_.find(e.name());
  if (!e.Is(Op::kRead) || it == constants_.end() || e.args().size() != 1 ||
      !IsInteger(e.type()) || it->second.replaceable()) {
    return e;
  }
  for (int64_t i = 0; i < it->second.size(); ++i) {
    if (it->second.Real(i) != static_cast<double>(i)) return e;
  }
  return Cast(e.type(), e.arg(0));
}

Function SkipMaskedTerms(Function function) {
  std::vector<Stage*> stages;
  for (Node* node : AllNodes(function.nodes)) {
    if (auto* stage = std::get_if<Stage>(&node->op)) stages.push_back(stage);
  }
  const LengthMasks masks(function);
  EndBeforeMaskedTerms(stages,
                       [&](Expr kept) { return masks.OnIndices(kept); });
  return function;
}

}  // namespace kiln
