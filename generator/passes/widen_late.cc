#include "generator/passes/widen_late.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "generator/passes/dead_code.h"
#include "generator/passes/walk.h"
#include "ir/keep_checks.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// The read that `stage` widens in a few cheap operations; else empty.
Expr NarrowSource(const Stage& stage) {
  constexpr int kMostOperations = 4;
  const std::vector<Expr> reads = stage.reads();
  if (stage.kind != StageKind::kMap || stage.values.size() != 1 ||
      !stage.rule.empty() || reads.size() != 1 ||
      ByteSize(reads[0].type()) >= ByteSize(stage.values[0].type())) {
    return {};
  }
  int operations = 0;
  Visit(stage.values[0], [&](Expr e) {
    if (e.type() == DType::kIndex || e.args().empty() || e == reads[0]) return;
    const bool cheap =
        e.Is(Op::kCast) || (e.op() >= Op::kAdd && e.op() <= Op::kMul);
    operations += cheap ? 1 : kMostOperations;
  });
  return operations <= kMostOperations ? reads[0] : Expr();
}

}  // namespace

Function WidenLate(Function function) {
  absl::flat_hash_map<std::string, int> readers = CountReaders(function);
  absl::flat_hash_map<std::string, const Stage*> widenings;
  for (Node* node : AllNodes(function.nodes)) {
    auto* stage = std::get_if<Stage>(&node->op);
    if (stage == nullptr || stage->kind != StageKind::kMap) continue;
    *stage = ChangeReads(*stage, [&](Expr read) {
      const auto it = widenings.find(read.name());
      return it == widenings.end()
                 ? read
                 : KeepChecks(read, ValuesAt(*it->second, read.args())[0]);
    });
    if (const Expr source = NarrowSource(*stage);
        source && readers[source.name()] > 1) {
      widenings[stage->name()] = stage;
    }
  }
  return EliminateDeadCode(std::move(function));
}

}  // namespace kiln
