#include "generator/tune/mutations.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/schedule/apply.h"
#include "ir/schedule/plan.h"
#include "ir/stage.h"
#include "ir/step.h"
#include "ir/task.h"
#include "targets/common/rules/structure.h"
#include "targets/cpu/machine.h"

namespace kiln {
namespace {

// The share of the time that a change may save in a task of one stage.
constexpr double kPromise = 0.04;
constexpr int64_t kMostUnrolled = 16;
constexpr double kAnyGrowth = 1e9;
// Smaller tensors stay in the first cache.
constexpr int64_t kFewestPrefetchedBytes = 32 << 10;

// Multiples of `unit` near `value`, which tend to divide what it divides.
std::vector<int64_t> Near(int64_t value, int64_t unit) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  std::vector<int64_t> near;
  if (value > kLargest) return near;
  const auto add = [&](int64_t times, int64_t over) {
    const int64_t other = times / over;
    if (times % over == 0 && other > 0 && other % unit == 0 &&
        std::ranges::count(near, other) == 0) {
      near.push_back(other);
    }
  };
  add(value, 2);
  add(2 * value, 1);
  if (value < 16 * unit) {
    add(value + unit, 1);
    add(value - unit, 1);
  }
  for (const auto [times, over] : {std::pair(3, 2), {2, 3}, {4, 3}, {3, 4}}) {
    add(value * times, over);
  }
  return near;
}

// The most turns of each loop that the stage has had.
std::vector<int64_t> TurnsOf(const PlannedStage& stage) {
  std::vector<int64_t> turns;
  for (const Expr var : stage.stage.vars()) turns.push_back(Bound(var.arg(0)));
  turns.resize(stage.loops.size());
  for (const auto [whole, outer, inner, factor] : stage.relations) {
    if (factor == 0) {
      turns[whole] = turns[outer] * turns[inner];
    } else {
      turns[outer] = CeilDiv(turns[whole], factor);
      turns[inner] = std::min(turns[whole], factor);
    }
  }
  return turns;
}

// Roughly the instructions that a stage takes.
double WorkOf(const Stage& stage, const Structure& s) {
  if (s.stores[0].constant) return 0;
  return Points(stage) * s.fold_ops +
         Points(Stage{.axes = stage.axes}) * (s.result_ops + 2);
}

class Mutator {
 public:
  Mutator(const Plan& plan, const Schedule& steps, const Hardware& hardware)
      : plan_(plan), steps_(steps), hardware_(hardware) {}

  std::vector<Mutation> All() && {
    std::vector<Structure> structures;
    double total = 1;
    for (const PlannedStage& stage : plan_.stages) {
      structures.push_back(Structure::Of(plan_, stage));
      total += WorkOf(stage.stage, structures.back());
    }
    for (size_t i = 0; i < plan_.stages.size(); ++i) {
      stage_ = &plan_.stages[i];
      const double work = WorkOf(stage_->stage, structures[i]);
      if (work == 0 || stage_->stage.rule == "none") continue;
      // Counting instructions understates the stages that wait for memory, and
      // the rules' own decisions already cover most of a contraction's loops.
      promise_ = kPromise * std::sqrt(work / total) /
                 (structures[i].is_contraction ? 2 : 1);
      counts_.clear();
      turns_ = TurnsOf(*stage_);
      nest_ = stage_->order;
      std::erase_if(nest_, [&](int loop) { return turns_[loop] <= 1; });
      CountRegisters(structures[i]);
      ChangeSteps();
      SwapLoops();
      Unroll();
      if (hardware_.target.gpu()) continue;
      Prefetch(structures[i]);
      if (hardware_.threads > 1 && !stage_->compute_at && !nest_.empty()) {
        Append("threads", "parallel", {{{}, "parallel", {Name(nest_[0])}}});
      }
    }
    return std::move(mutations_);
  }

 private:
  const std::string& Name(int loop) const { return stage_->loops[loop].name; }
  bool IsPlain(int loop) const { return !stage_->loops[loop].IsMarked(); }

  void CountRegisters(const Structure& structure) {
    lanes_ = 1;
    room_ = kAnyGrowth;
    if (hardware_.target.gpu()) return;
    const cpu::Machine& machine = hardware_.target.cpu();
    lanes_ = machine.vector_bytes / structure.widest_bytes;
    if (structure.kind != StageKind::kReduce) return;
    int64_t sums = structure.totals;
    for (const int loop : nest_) {
      const PlannedLoop& planned = stage_->loops[loop];
      if (planned.kind == LoopKind::kVectorized) {
        sums *= CeilDiv(turns_[loop], lanes_);
      } else if (planned.kind == LoopKind::kUnrolled && !planned.domain) {
        sums *= turns_[loop];
      }
    }
    // One register at least holds an operand.
    room_ = (machine.vector_registers - 1) / static_cast<double>(sums);
  }

  // Whether the register tile would spill if it grew by that ratio.
  bool Spills(int64_t times, int64_t over = 1) const {
    return times > over &&
           static_cast<double>(times) > room_ * static_cast<double>(over);
  }

  // Later changes of one `kind` yield to the first of the others.
  void Add(const std::string& kind, std::string_view what,
           std::function<void(Schedule&)> apply) {
    mutations_.push_back({absl::StrCat(stage_->name(), ": ", what),
                          promise_ / ++counts_[kind], std::move(apply)});
  }

  void Append(const std::string& kind, std::string_view what, Schedule more) {
    Add(kind, what, [more = std::move(more)](Schedule& steps) {
      steps.insert(steps.end(), more.begin(), more.end());
    });
  }

  // The stage that is, or has had a loop, called `operand`; else null.
  const PlannedStage* StageOf(const Operand& operand) const {
    const auto* name = std::get_if<std::string>(&operand);
    if (name == nullptr) return nullptr;
    for (const PlannedStage& stage : plan_.stages) {
      if (std::ranges::count(stage.loops, *name, &PlannedLoop::name) > 0) {
        return &stage;
      }
    }
    return plan_.Producer(*name);
  }

  // The stage whose loops `stage` shares, or for which it is a copy.
  const PlannedStage* LeaderOf(const PlannedStage* stage) const {
    if (stage == nullptr) return nullptr;
    for (const Step& step : steps_) {
      if (step.action == "cache" && step.results[0] == stage->name()) {
        return StageOf(step.operands[0]);
      }
    }
    return stage->compute_with ? StageOf(stage->compute_with.loop) : stage;
  }

  void ChangeSteps() {
    std::map<std::string, int> seen;
    for (size_t at = 0; at < steps_.size(); ++at) {
      const Step& step = steps_[at];
      if (step.operands.empty() || StageOf(step.operands[0]) != stage_) {
        continue;
      }
      const std::string what =
          absl::StrCat(step.action, " #", ++seen[step.action]);
      if (std::holds_alternative<int64_t>(step.operands.back()) &&
          step.action != "winograd") {
        Resize(at, what);
      }
      if (step.action == "compute_at") Move(at);
      if (IsOptional(step)) {
        Add("drop", "no " + what, [at](Schedule& steps) {
          steps.erase(steps.begin() + static_cast<ptrdiff_t>(at));
        });
      }
    }
  }

  bool IsOptional(const Step& step) const {
    if (step.action == "unroll") {
      // One over an axis holds the register tile together.
      const int position =
          stage_->PositionOf(std::get<std::string>(step.operands[0]));
      return position >= 0 && stage_->loops[stage_->order[position]].domain;
    }
    // What one thread saves by dropping `parallel` costs dearly on several.
    return step.action == "prefetch" || step.action == "compute_with" ||
           step.action == "store_at" || step.action == "pipeline" ||
           (step.action == "parallel" && hardware_.threads > 1);
  }

  // The factors that suit what became of a split's inner loop.
  std::vector<int64_t> FactorsFor(const Step& split, int64_t factor) const {
    const auto cut = std::ranges::find(
        stage_->relations, split.results[1],
        [&](const LoopRelation& relation) { return Name(relation.inner); });
    const PlannedLoop& inner = stage_->loops[cut->inner];
    const bool is_vector = inner.kind == LoopKind::kVectorized;
    // Other lanes would only cut the same register tile differently.
    if (!inner.intrinsic.empty() ||
        (is_vector && stage_->loops[cut->outer].kind == LoopKind::kUnrolled)) {
      return {};
    }
    int64_t unit = is_vector && factor > lanes_ ? lanes_ : 1;
    const PlannedLoop* outermost = &inner;
    const auto again =
        std::ranges::find(stage_->relations, cut->inner, &LoopRelation::whole);
    if (again != stage_->relations.end() && again->factor > 0) {
      unit = again->factor;
      outermost = &stage_->loops[again->outer];
    }
    const bool unrolled = outermost->kind == LoopKind::kUnrolled;
    const bool in_registers = is_vector || (unrolled && !outermost->domain);
    std::vector<int64_t> factors = Near(factor, unit);
    std::erase_if(factors, [&](int64_t other) {
      return std::min(other, factor) >= turns_[cut->whole] ||
             (unrolled && other > kMostUnrolled * unit) ||
             (in_registers && Spills(other, factor)) ||
             (is_vector && unit == 1 && other != 2 * factor &&
              2 * other != factor);
    });
    return factors;
  }

  void Resize(size_t at, const std::string& what) {
    const Step& step = steps_[at];
    const int64_t number = std::get<int64_t>(step.operands.back());
    // A tile's size is repeated in what is packed for it or shares its loops,
    // and on a GPU in every stage that a block's threads compute.
    std::vector<size_t> alike = {at};
    for (size_t other = 0; other < steps_.size(); ++other) {
      const Step& its = steps_[other];
      if (its.action != step.action || its.operands.back() != Operand(number)) {
        continue;
      }
      const PlannedStage* stage = StageOf(its.operands[0]);
      if (stage != stage_ &&
          (hardware_.target.gpu() || LeaderOf(stage) == LeaderOf(stage_))) {
        alike.push_back(other);
      }
    }
    const auto add = [&](const std::vector<size_t>& places, int64_t value) {
      Add(what,
          absl::StrCat(what, " from ", number, " to ", value,
                       places.size() > 1 ? " throughout" : ""),
          [places, value](Schedule& steps) {
            for (const size_t i : places) steps[i].operands.back() = value;
          });
    };
    for (const int64_t value :
         step.action == "split" ? FactorsFor(step, number) : Near(number, 1)) {
      add(alike, value);
      if (hardware_.target.gpu() && alike.size() > 1) add({at}, value);
    }
  }

  // To the next loop out, or in.
  void Move(size_t at) {
    const std::string& loop = std::get<std::string>(steps_[at].operands[1]);
    const PlannedStage& host = *StageOf(loop);
    const std::vector<int64_t> turns = TurnsOf(host);
    for (const int direction : {-1, 1}) {
      for (int to = host.PositionOf(loop) + direction;
           to >= 0 && to < std::ssize(host.order); to += direction) {
        if (turns[host.order[to]] <= 1) continue;
        Add("move", direction < 0 ? "further out" : "further in",
            [at, name = host.loops[host.order[to]].name](Schedule& steps) {
              steps[at].operands[1] = name;
            });
        break;
      }
    }
  }

  void SwapLoops() {
    for (size_t i = 1; i < nest_.size(); ++i) {
      const PlannedLoop& outer = stage_->loops[nest_[i - 1]];
      const PlannedLoop& inner = stage_->loops[nest_[i]];
      if (outer.kind != inner.kind || outer.domain != inner.domain ||
          outer.mark || inner.mark) {
        continue;
      }
      Append("swap", absl::StrCat("swap loop ", nest_.size() - i),
             {{{}, "reorder", {inner.name, outer.name}}});
    }
  }

  // A stem for two loops' names.
  std::string Fresh() const {
    for (size_t n = steps_.size();; ++n) {
      const std::string stem = absl::StrCat("u", n);
      if (!StageOf(stem + "o") && !StageOf(stem + "i")) return stem;
    }
  }

  // Unrolls the innermost plain loop. The innermost such loop over an axis may
  // also go inside the reduction, which makes the register tile larger.
  void Unroll() {
    const std::string stem = Fresh();
    std::vector<Operand> inside;
    for (size_t i = nest_.size(); i-- > 0;) {
      const int loop = nest_[i];
      if (!IsPlain(loop)) continue;
      const bool jams = !inside.empty();
      if (!jams || !stage_->loops[loop].domain) {
        for (const int64_t factor : {2, 4, 8}) {
          if (factor / 2 >= turns_[loop] ||
              (jams && (factor > 4 || Spills(factor))))
            break;
          Schedule more = {
              {{stem + "o", stem + "i"}, "split", {Name(loop), factor}}};
          if (jams) {
            more.push_back({{}, "reorder", inside});
            more.back().operands.emplace_back(stem + "i");
          }
          more.push_back({{}, "unroll", {stem + "i"}});
          const std::string kind = jams ? "unroll and jam" : "unroll";
          Append(kind, absl::StrCat(kind, " by ", factor), std::move(more));
        }
      }
      if (!stage_->loops[loop].domain) break;
      inside.emplace(inside.begin(), Name(loop));
    }
  }

  // For each large operand, from the innermost loops that are not unrolled.
  void Prefetch(const Structure& structure) {
    std::set<std::string> seen;
    for (const PlannedPrefetch& old : stage_->prefetches) {
      seen.insert(old.tensor);
    }
    int operand = 0;
    for (const Stream& read : structure.reads) {
      const std::string& tensor = read.tensor.name;
      const PlannedStage* producer = plan_.Producer(tensor);
      ++operand;
      if (read.tensor.MaxBytes() < kFewestPrefetchedBytes ||
          (producer != nullptr && producer->compute_at) ||
          !seen.insert(tensor).second) {
        continue;
      }
      int depth = 0;
      for (size_t i = nest_.size(); i-- > 0 && depth < 3;) {
        const LoopKind kind = stage_->loops[nest_[i]].kind;
        if (kind != LoopKind::kSerial && kind != LoopKind::kParallel) continue;
        const int64_t distance = ++depth == 1 ? 8 : 1;
        Append("prefetch",
               absl::StrCat("prefetch operand ", operand, " in loop ", depth),
               {{{}, "prefetch", {Name(nest_[i]), tensor, distance}}});
      }
    }
  }

  const Plan& plan_;
  const Schedule& steps_;
  const Hardware& hardware_;
  std::vector<Mutation> mutations_;

  // Of the stage in hand.
  const PlannedStage* stage_ = nullptr;
  double promise_ = 0;                 // of the first mutation of each kind
  std::map<std::string, int> counts_;  // of its mutations, by kind
  int64_t lanes_ = 1;                  // of a CPU's register
  double room_ = 0;  // how many times its register tile may grow
  std::vector<int64_t> turns_;
  std::vector<int> nest_;  // its loops that turn, outermost first
};

}  // namespace

std::vector<Mutation> Mutations(const Task& task, const Schedule& steps,
                                const Hardware& hardware) {
  const absl::StatusOr<Plan> plan =
      MakePlan(task, steps, hardware.target.gpu());
  if (!plan.ok()) return {};
  return Mutator(*plan, steps, hardware).All();
}

}  // namespace kiln
