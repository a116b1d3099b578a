// Cuts a reduction into chunks, and a second reduction that combines them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "ir/schedule/steps.h"
#include "ir/visit.h"

namespace kiln {

void Chunk(const StepCall& call, const std::string& stage, size_t axis,
           int64_t length, const std::string& name) {
  PlannedStage& planned = call.Claim(stage);
  Stage& total = planned.stage;
  const size_t rank = total.axes.size();
  const DomainAxis divided = total.domain[axis];
  const Expr chunks = CeilDiv(divided.var.arg(0), length);
  const Expr chunk = Var("i0", chunks);
  const Expr within = Var(divided.var.name(), Min(divided.var.arg(0), length));
  Stage partial = total;
  partial.axes = {chunk};
  Substitution renamed = {{divided.var, chunk * length + within}};
  for (size_t i = 0; i < rank; ++i) {
    partial.axes.push_back(Var(absl::StrCat("i", i + 1), total.axes[i].arg(0)));
    renamed.emplace_back(total.axes[i], partial.axes.back());
  }
  partial = partial.Map([&](Expr e) { return Substitute(e, renamed); });
  DomainAxis& part = partial.domain[axis];
  part = {within, Min(part.extent - chunk * length, within.arg(0))};

  const Expr across = Var(divided.var.name(), chunks);
  std::vector<Expr> place = total.axes;
  place.insert(place.begin(), across);
  partial.results.clear();
  for (size_t i = 0; i < total.values.size(); ++i) {
    partial.results.push_back(i == 0 ? name : absl::StrCat(name, ".", i));
    total.values[i] = Read(partial.results[i], total.values[i].type(), place);
  }
  // Chunks past a bound from data are neither computed nor combined.
  total.domain = {{across, divided.extent.node().reads_memory
                               ? CeilDiv(divided.extent, length)
                               : chunks}};
  planned.loops[rank] = planned.loops[rank + axis];
  planned.loops.erase(planned.loops.begin() + static_cast<int>(rank) + 1,
                      planned.loops.end());
  planned.order.resize(rank + 1);
  call.Insert(std::move(partial), planned);
}

absl::Status RfactorStep(const StepCall& call) {
  const LoopHandle handle = call.LoopAt(0);
  const Stage& stage = handle.stage->stage;
  if (stage.kind != StageKind::kReduce || !handle.loop().domain) {
    return call.Refuse("`", call.Word(0), "` is not a reduction loop");
  }
  ABSL_RETURN_IF_ERROR(call.RequirePlainLoops(*handle.stage));
  Chunk(call, stage.name(), handle.id() - stage.axes.size(), call.Number(1),
        call.step.results[0]);
  return absl::OkStatus();
}

}  // namespace kiln
