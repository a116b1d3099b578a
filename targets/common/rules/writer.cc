#include "targets/common/rules/writer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/schedule/apply.h"

namespace kiln {

Loops Join(const std::vector<Loops>& groups) {
  Loops all;
  for (const Loops& group : groups) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

ScheduleWriter::ScheduleWriter(const Task& task, bool gpu, Decisions* decisions)
    : plan_(StartPlan(task, gpu)), decisions_(decisions) {}

size_t ScheduleWriter::Pick(const std::string& name, size_t options) const {
  return decisions_ ? decisions_->Pick(name, options) : 0;
}

size_t ScheduleWriter::Pick(const std::string& name,
                            std::vector<double> costs) const {
  return decisions_ ? decisions_->Pick(name, std::move(costs)) : 0;
}

Loops ScheduleWriter::LoopsOf(const std::string& name) const {
  const PlannedStage& stage = *plan_.Producer(name);
  Loops loops;
  loops.reserve(stage.order.size());
  for (const int loop : stage.order) loops.push_back(stage.loops[loop].name);
  return loops;
}

bool ScheduleWriter::Add(const std::string& action,
                         std::vector<Operand> operands,
                         std::vector<std::string> results) {
  if (std::ranges::count(operands, Operand("")) > 0) return false;
  Step step = {std::move(results), action, std::move(operands)};
  if (!ApplyStep(plan_, step).ok()) return false;
  schedule_.push_back(std::move(step));
  return true;
}

std::string ScheduleWriter::Fresh(const std::string& stem) {
  return absl::StrCat(stem, ++names_);
}

ScheduleWriter::Parts ScheduleWriter::Split(const std::string& loop,
                                            int64_t extent, int64_t factor) {
  if (factor >= extent) return {"", loop};
  if (factor == 1) return {loop, ""};
  const Parts parts = Cut(loop, factor);
  return parts.outer.empty() ? Parts{loop, ""} : parts;
}

ScheduleWriter::Parts ScheduleWriter::Cut(const std::string& loop,
                                          int64_t factor) {
  const std::string stem = Fresh("l");
  const Parts parts = {stem + "o", stem + "i"};
  return Add("split", {loop, factor}, {parts.outer, parts.inner}) ? parts
                                                                  : Parts();
}

std::string ScheduleWriter::Fuse(const Loops& loops) {
  std::string all;
  for (const std::string& loop : loops) {
    if (loop.empty()) continue;
    if (all.empty()) {
      all = loop;
    } else if (std::string both = Fresh("l");
               Add("fuse", {all, loop}, {both})) {
      all = std::move(both);
    }
  }
  return all;
}

void ScheduleWriter::Reorder(Loops loops) {
  std::erase(loops, "");
  if (loops.empty()) return;
  const PlannedStage& stage = *plan_.Owner(loops.front());
  if (!std::ranges::is_sorted(loops, {}, [&](const std::string& loop) {
        return stage.PositionOf(loop);
      })) {
    Add("reorder", {loops.begin(), loops.end()});
  }
}

void ScheduleWriter::Unroll(const Loops& loops) {
  for (const std::string& loop : loops) Add("unroll", {loop});
}

void ScheduleWriter::LayOut(const std::string& stage, Loops loops) {
  std::erase(loops, "");
  loops.insert(loops.begin(), stage);
  Add("layout", {loops.begin(), loops.end()});
}

std::string ScheduleWriter::Cache(const std::string& reader,
                                  const std::string& tensor,
                                  const std::string& stem) {
  const std::string copy = Fresh(stem);
  return Add("cache", {reader, tensor}, {copy}) ? copy : "";
}

}  // namespace kiln
