#include "ir/schedule/carry.h"

#include <string>
#include <string_view>

#include "ir/visit.h"

namespace kiln {
namespace {

constexpr std::string_view kPrefix = "carried.";

}  // namespace

Expr Carried(const std::string& total, DType type) {
  return Local(std::string(kPrefix) + total, type);
}

Expr CarriedBy(const PlannedStage& stage) {
  for (const Expr value : stage.finish) {
    for (const Expr local : Collect(value, Op::kLocal)) {
      if (local.name().starts_with(kPrefix)) return local;
    }
  }
  return {};
}

std::string TotalOf(Expr carried) {
  return carried.name().substr(kPrefix.size());
}

bool KeepsLastTerm(const Stage& stage) {
  return stage.kind == StageKind::kReduce &&
         stage.combiner.combine[0] == Right(0, stage.values[0].type());
}

}  // namespace kiln
