#include "ir/lower/build_loops.h"

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/lower/box_code.h"
#include "ir/lower/carry.h"
#include "ir/lower/gpu_code.h"

namespace kiln {
namespace {

// Positions in Bounds::stages, ascending.
using Members = std::vector<size_t>;

class Builder {
 public:
  Builder(const Plan& plan, const Bounds& bounds, CodeNotes& notes)
      : plan_(plan), bounds_(bounds), notes_(notes) {
    for (const BoundStage& stage : bounds.stages) {
      code_.emplace_back(plan, stage.nest, bounds.storage, notes);
    }
  }

  // The statements inside the first `level` loops, which all `members` share.
  absl::StatusOr<Stmt> Body(const Members& members, size_t level) const {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Members> groups,
                          ProducersFirst(ByLoop(members, level)));
    std::vector<Stmt> body;
    for (const size_t member : members) {
      if (level > NestOf(member).own) {
        body.push_back(code_[member].Prefetches(level - 1));
      }
    }
    for (const Members& group : groups) {
      ABSL_ASSIGN_OR_RETURN(body.emplace_back(), Statement(group, level));
    }
    Stmt result = Block(std::move(body));
    for (const size_t member : std::views::reverse(members)) {
      if (level == 0 || bounds_.stages[member].stored_inside != level) continue;
      for (const std::string& name : NestOf(member).planned->stage.results) {
        Buffer buffer = bounds_.storage.at(name).buffer();
        buffer.elements = std::max(buffer.elements, notes_.lengths[name]);
        result = Allocate(std::move(buffer), std::move(result));
      }
    }
    return result;
  }

 private:
  const Nest& NestOf(size_t member) const {
    return bounds_.stages[member].nest;
  }

  bool HasLoopAt(size_t member, size_t level) const {
    return !code_[member].IsWhole() && level < code_[member].levels();
  }

  std::vector<Members> ByLoop(const Members& members, size_t level) const {
    std::vector<Members> groups;
    for (const size_t member : members) {
      const auto it = std::ranges::find_if(groups, [&](const Members& group) {
        return CommonLevels(NestOf(group.front()), NestOf(member)) > level;
      });
      (it == groups.end() ? groups.emplace_back() : *it).push_back(member);
    }
    // A group's place is that of its last stage, for which the others work.
    std::ranges::sort(groups, {}, [](const Members& g) { return g.back(); });
    return groups;
  }

  bool Needs(const Members& readers, const Members& producers) const {
    return std::ranges::any_of(readers, [&](size_t reader) {
      return std::ranges::any_of(producers, [&](size_t producer) {
        return producer < reader &&
               NestOf(reader).planned->Reads(*NestOf(producer).planned);
      });
    });
  }

  absl::StatusOr<std::vector<Members>> ProducersFirst(
      std::vector<Members> waiting) const {
    std::vector<Members> sorted;
    while (!waiting.empty()) {
      const auto ready = std::ranges::find_if(waiting, [&](const Members& a) {
        return std::ranges::none_of(
            waiting, [&](const Members& b) { return &a != &b && Needs(a, b); });
      });
      if (ready == waiting.end()) return RefuseCycle(waiting);
      sorted.push_back(std::move(*ready));
      waiting.erase(ready);
    }
    return sorted;
  }

  // Only `compute_with` can put a producer after its reader.
  absl::Status RefuseCycle(const std::vector<Members>& groups) const {
    Step step;
    for (const size_t member : std::views::join(groups)) {
      const LoopReference& with = NestOf(member).planned->compute_with;
      if (with) step = with.step;
    }
    return plan_.Refuse(step,
                        "a stage outside the shared loop must run between two "
                        "that are inside it");
  }

  absl::StatusOr<Stmt> Statement(const Members& group, size_t level) const {
    const StageCode& first = code_[group.front()];
    if (first.IsWhole()) return first.Whole();
    if (!HasLoopAt(group.front(), level)) {
      return first.Surround(level, first.Innermost());
    }
    ABSL_ASSIGN_OR_RETURN(Stmt code, Body(group, level + 1));
    code = first.Loop(level, std::move(code));
    for (const size_t member : group) {
      if (level >= NestOf(member).own) {
        code = code_[member].Surround(level, std::move(code));
      }
    }
    return code;
  }

  const Plan& plan_;
  const Bounds& bounds_;
  CodeNotes& notes_;
  std::vector<StageCode> code_;
};

}  // namespace

absl::StatusOr<Stmt> BuildLoops(const Plan& plan, const Bounds& bounds,
                                CodeNotes& notes) {
  Members all;
  for (const BoundStage& stage : bounds.stages) {
    const PlannedStage& planned = *stage.nest.planned;
    if (!planned.finish.empty() && !FinishesInRegisters(stage.nest)) {
      return plan.Refuse(
          planned.inlined_by,
          absl::StrCat(
              "every loop of `", planned.name(),
              "` inside a reduction loop must then be unrolled or "
              "vectorized, since partial sums have nowhere else to go"));
    }
    if (FoldsAcrossThreads(stage.nest) && !FinishesInRegisters(stage.nest)) {
      const auto bound =
          std::ranges::find_if(planned.loops, [](const PlannedLoop& loop) {
            return loop.domain && IsThread(loop.kind);
          });
      return plan.Refuse(
          bound->marked_by,
          "threads combine sums in registers, so every other "
          "loop inside a reduction loop must be unrolled or vectorized");
    }
    if (const PlannedLoop* loop = BoxLoop(planned)) {
      notes.has_boxes = true;
      const absl::Status copy = BoxCopy(stage.nest, bounds.storage).status();
      if (!copy.ok()) {
        return plan.Refuse(loop->marked_by,
                           absl::StrCat("TMA cannot fill `", planned.name(),
                                        "`: ", copy.message()));
      }
    }
    all.push_back(all.size());
  }
  ABSL_RETURN_IF_ERROR(CheckCarries(plan, bounds));
  if (!plan.gpu) return Builder(plan, bounds, notes).Body(all, 0);
  return Builder(plan, FillWholeTiles(bounds, notes.lengths), notes)
      .Body(all, 0);
}

}  // namespace kiln
