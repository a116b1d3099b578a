#include "generator/passes/fold_constants.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/index.h"
#include "ir/reference/evaluate.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// How many elements a result may have beyond kGrowth times its operands'. One
// that is slow to compute, such as a table of sines, earns more.
constexpr int64_t kGrowth = 4;
constexpr int64_t kSpareElements = 1 << 16;
constexpr int64_t kSpareElementsIfSlow = 1 << 24;
// Some seconds' worth of evaluation.
constexpr double kMaxPoints = 0x1p33;
constexpr int kMaxFormulaNodes = 64;

bool IsSlow(const Stage& stage) {
  bool slow = stage.kind != StageKind::kMap;
  for (Expr value : stage.values) {
    Visit(value,
          [&](Expr e) { slow |= e.op() >= Op::kExp || e.Is(Op::kSqrt); });
  }
  return slow;
}

// Whether `stage` is a short, cheap function of its indices alone.
bool IsFormula(const Stage& stage) {
  if (IsSlow(stage) || stage.values.size() != 1) return false;
  int nodes = 0;
  Visit(stage.values[0], [&](Expr) { ++nodes; });
  return !stage.values[0].node().reads_memory && nodes <= kMaxFormulaNodes;
}

// The value that every element has, if it should become a number; else empty.
Expr NumberIn(const Array& array) {
  if (array.replaceable()) return {};
  const auto bytes = array.bytes();
  const bool is_uniform_mask =
      array.type() == DType::kBool && array.size() > 0 &&
      std::ranges::count(bytes, bytes[0]) == array.size();
  if (array.size() != 1 && !is_uniform_mask) return {};
  return IsFloat(array.type()) ? Constant(array.type(), array.Real(0))
                               : IntConstant(array.type(), array.Integer(0));
}

class Folder {
 public:
  explicit Folder(Function& function) {
    for (const Node* node : AllNodes(function.nodes)) {
      const auto* stage = std::get_if<Stage>(&node->op);
      if (stage == nullptr) continue;
      for (Expr read : stage->reads()) {
        if (IsGather(read)) gathered_.insert(read.name());
      }
    }
  }

  absl::Status Fold(std::vector<Node>& nodes) {
    std::vector<Node> folded;
    for (Node& node : nodes) {
      if (auto* loop = std::get_if<LoopNode>(&node.op)) {
        ABSL_RETURN_IF_ERROR(Fold(loop->body));
      } else if (const auto* constant = std::get_if<ConstantNode>(&node.op)) {
        Remember(*constant);
      } else if (auto* stage = std::get_if<Stage>(&node.op)) {
        *stage = WithFormulas(*stage);
        if (ShouldEvaluate(*stage)) {
          ABSL_RETURN_IF_ERROR(Evaluate(*stage, node.where, folded))
                  .SetPrepend()
              << node.where << ": error: ";
          continue;
        }
        if (IsFormula(*stage)) formulas_[stage->name()] = *stage;
      }
      folded.push_back(std::move(node));
    }
    nodes = std::move(folded);
    return absl::OkStatus();
  }

 private:
  void Remember(const ConstantNode& constant) {
    constants_[constant.result] = constant.values;
    if (const Expr number = NumberIn(constant.values)) {
      formulas_[constant.result] = {.values = {number}};
    }
  }

  // An index from data must still be checked, and an operand of a contraction
  // must stay a tensor.
  Stage WithFormulas(const Stage& stage) const {
    const bool is_contraction = IsSumOfProducts(stage);
    return ChangeReads(stage, [&](Expr read) {
      const auto it = formulas_.find(read.name());
      if (it == formulas_.end() || IsGather(read)) return read;
      const Stage& formula = it->second;
      if (formula.values[0].Is(Op::kConstant)) return formula.values[0];
      return is_contraction ? read : ValuesAt(formula, read.args())[0];
    });
  }

  bool ShouldEvaluate(const Stage& stage) const {
    if (stage.kind == StageKind::kMap && stage.values.size() == 1 &&
        stage.values[0].Is(Op::kConstant) &&
        !gathered_.contains(stage.name())) {
      return false;
    }
    const std::vector<Expr> vars = stage.vars();
    double points = 1;
    for (Expr var : vars) {
      if (!var.arg(0).AsInt()) return false;
      points *= static_cast<double>(Bound(var.arg(0)));
    }
    bool is_closed = true;
    int64_t operands = 0;
    for (Expr root : stage.expressions()) {
      Visit(root, [&](Expr e) {
        if (e.Is(Op::kRead)) {
          const auto it = constants_.find(e.name());
          is_closed &= it != constants_.end();
          if (is_closed) operands += it->second.size();
        } else if (e.Is(Op::kVar) || e.Is(Op::kSize)) {
          is_closed &= std::ranges::count(vars, e) > 0;
        }
      });
    }
    return is_closed && points <= kMaxPoints &&
           stage.result().MaxElements() <=
               kGrowth * operands +
                   (IsSlow(stage) ? kSpareElementsIfSlow : kSpareElements);
  }

  absl::Status Evaluate(const Stage& stage, const std::string& where,
                        std::vector<Node>& nodes) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Array> values,
                          EvaluateStage(stage, constants_));
    for (size_t i = 0; i < values.size(); ++i) {
      const ConstantNode constant = {stage.results[i], values[i]};
      Remember(constant);
      nodes.push_back({constant, where});
    }
    return absl::OkStatus();
  }

  // Even a table of equal numbers is written out, or else inlining it would
  // lose the check of its index.
  absl::flat_hash_set<std::string> gathered_;
  std::map<std::string, Array> constants_;
  absl::flat_hash_map<std::string, Stage> formulas_;
};

}  // namespace

absl::StatusOr<Function> FoldConstants(Function function) {
  ABSL_RETURN_IF_ERROR(Folder(function).Fold(function.nodes));
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
