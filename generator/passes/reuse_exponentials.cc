#include "generator/passes/reuse_exponentials.h"

#include <string>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/visit.h"

namespace kiln {
namespace {

class Reuser {
 public:
  void Visit(Stage& stage) {
    stage = stage.Map([&](Expr root) {
      return Rewrite(root,
                     [&](Expr e) { return e.Is(Op::kExp) ? Reuse(e) : e; });
    });
    if (stage.values.size() == 1) stages_[stage.name()] = &stage;
  }

 private:
  const Stage* Producer(Expr e, StageKind kind) const {
    const auto it = e.Is(Op::kRead) ? stages_.find(e.name()) : stages_.end();
    return it != stages_.end() && it->second->kind == kind ? it->second
                                                           : nullptr;
  }

  // The formula behind `e` if it reads a map, else `e`.
  Expr Formula(Expr e) const {
    const Stage* map = Producer(e, StageKind::kMap);
    return map == nullptr ? e : ValuesAt(*map, e.args())[0];
  }

  Expr Reuse(Expr exponential) const {
    const Expr logged = exponential.arg(0);
    const Expr difference = Formula(logged);
    if (!logged.Is(Op::kRead) || !difference.Is(Op::kSub)) return exponential;
    const Expr log = Formula(difference.arg(1));
    const Stage* sum =
        log.Is(Op::kLog) ? Producer(log.arg(0), StageKind::kReduce) : nullptr;
    const Stage* terms =
        sum ? Producer(sum->values[0], StageKind::kMap) : nullptr;
    if (terms == nullptr || terms->axes.size() != logged.args().size() ||
        terms->shape() != stages_.at(logged.name())->shape()) {
      return exponential;
    }
    const Expr term = terms->result().At(logged.args());
    return Formula(term) == Apply(Op::kExp, {difference.arg(0)})
               ? term * (1 / log.arg(0))
               : exponential;
  }

  absl::flat_hash_map<std::string, const Stage*> stages_;
};

}  // namespace

Function ReuseExponentials(Function function) {
  Reuser reuser;
  for (Node* node : AllNodes(function.nodes)) {
    if (auto* stage = std::get_if<Stage>(&node->op)) reuser.Visit(*stage);
  }
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
