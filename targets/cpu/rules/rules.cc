#include "targets/cpu/rules/rules.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "ir/index.h"
#include "ir/lower/lower.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/decisions.h"
#include "targets/common/rules/inlining.h"
#include "targets/common/rules/merge_rows.h"
#include "targets/common/rules/writer.h"
#include "targets/cpu/rules/batch_rule.h"
#include "targets/cpu/rules/chunk_rule.h"
#include "targets/cpu/rules/tiling.h"
#include "targets/cpu/rules/write_tiling.h"

namespace kiln::cpu {
namespace {

// Names of decisions.
constexpr char kFormula[] = "formula";
constexpr char kFusion[] = "fusion";

// Gives threads something to divide in a long reduction with few results.
void ChunkLongReductions(ScheduleWriter& writer) {
  constexpr double kLong = 1 << 16;
  constexpr double kFewResults = 32;
  constexpr int64_t kChunks = 16;
  const Plan& plan = writer.plan();
  for (size_t i = plan.stages.size(); i-- > 0;) {
    const Structure s = Structure::Of(plan, plan.stages[i]);
    const Stage& stage = plan.stages[i].stage;
    const double results = Points(Stage{.axes = stage.axes});
    if (s.kind != StageKind::kReduce || stage.rule == "none" ||
        s.stores[0].constant || results > kFewResults ||
        Points(stage) < kLong * results) {
      continue;
    }
    const std::vector<int> order = FoldOrder(s);
    const auto cut = std::ranges::find_if(
        order, [&](int var) { return s.extents[var] >= kChunks; });
    if (cut == order.end()) continue;
    // Chunks of bounded length also bound the rounding error of a huge sum.
    const auto chunks = std::max(
        kChunks, static_cast<int64_t>(Points(stage) / results / kLong));
    writer.Add("rfactor",
               {writer.LoopsOf(s.name)[*cut],
                RoundUp(CeilDiv(s.extents[*cut], chunks),
                        *cut == order.back() ? kLongestRun : 1)},
               {writer.Fresh("partial")});
  }
}

// Converts the half operands of a contraction once, where its inner loop would
// do so many times. Weights stay narrow, since they come from farther away.
void WidenReusedHalves(ScheduleWriter& writer) {
  constexpr double kFewestUses = 16;
  const Plan& plan = writer.plan();
  for (const Structure& s : StageGraph::Of(plan).stages) {
    for (const Stream& read : s.reads) {
      const Stage& stage = plan.Producer(s.name)->stage;
      if (s.is_contraction && stage.rule != "none" && read.in_fold &&
          !read.constant && IsHalf(read.tensor.type) &&
          Points(stage) >=
              kFewestUses * static_cast<double>(read.tensor.MaxElements())) {
        writer.Add("widen", {s.name, read.tensor.name}, {writer.Fresh("wide")});
      }
    }
  }
}

// The open stage with the most results, of those that no open stage reads.
int NextSink(const StageGraph& graph, const std::vector<bool>& open) {
  int sink = -1;
  int64_t most = -1;
  for (int i = 0; i < graph.size(); ++i) {
    const int64_t results = graph.stages[i].stores[0].tensor.MaxElements();
    if (open[i] && results >= most &&
        std::ranges::none_of(graph.readers[i],
                             [&](int r) { return open[r]; })) {
      sink = i;
      most = results;
    }
  }
  return sink;
}

// One way to rewrite a task's stages, and the schedules that follow from it.
class Composer {
 public:
  Composer(const Plan& rewritten, const Machine& machine)
      : machine_(machine),
        graph_(StageGraph::Of(rewritten)),
        tiler_(graph_, machine) {}

  // Goes on from the steps that rewrote the stages. Those named in `done`
  // already have their loops.
  Candidate Compose(ScheduleWriter writer, const std::set<std::string>& done) {
    std::vector<bool> open = graph_.keeps_its_loops;
    for (int i = 0; i < graph_.size(); ++i) {
      if (open[i]) writer.Add("root", {graph_.stages[i].name});
      if (done.contains(graph_.stages[i].name)) open[i] = true;
    }
    open.flip();
    const bool fuses = graph_.size() == 1 || writer.Decide(kFusion, true);
    double cycles = 0;
    for (int sink; (sink = NextSink(graph_, open)) >= 0;) {
      std::vector<bool> offered = open;
      if (!fuses) offered.assign(open.size(), false);
      std::vector<Tiling>& tilings = searches_[{offered, sink}];
      if (tilings.empty()) tilings = tiler_.Search(offered, sink);
      const Tiling& tiling = Choose(tilings, graph_.stages[sink].name, writer);
      WriteTiling(graph_, machine_, tiling, writer);
      for (const Member& member : tiling.cluster.members)
        open[member.stage] = false;
      cycles += tiling.cycles;
    }
    return {writer.schedule(), cycles};
  }

  // No schedule of these stages is cheaper than their multiply-adds.
  double LeastCycles() const {
    double cycles = 0;
    for (const Structure& s : graph_.stages) {
      if (!s.is_contraction) continue;
      const double ops = s.is_dot ? DotOps(s, machine_) / DotWidth(s) : 1;
      cycles += Elements(WholeFootprint(s)) * ops * s.widest_bytes /
                machine_.vector_bytes / machine_.fma_per_cycle;
    }
    return cycles;
  }

 private:
  // Picks which stages share the tiles of `sink`, and then their sizes.
  static const Tiling& Choose(const std::vector<Tiling>& tilings,
                              const std::string& sink,
                              const ScheduleWriter& writer) {
    constexpr size_t kMostSizes = 24;
    const auto cost = [&](const Tiling& tiling) {
      return tilings[0].cycles + tiling.net_cycles - tilings[0].net_cycles;
    };
    std::map<std::set<int>, size_t> positions;
    std::vector<std::vector<const Tiling*>> groups;
    std::vector<double> costs;
    for (const Tiling& tiling : tilings) {
      std::set<int> stages;
      for (const Member& m : tiling.cluster.members) stages.insert(m.stage);
      const auto [it, fresh] = positions.try_emplace(stages, groups.size());
      if (fresh) {
        groups.emplace_back();
        costs.push_back(cost(tiling));
      }
      auto& group = groups[it->second];
      if (group.size() < kMostSizes) group.push_back(&tiling);
    }
    const auto& group = groups[writer.Pick("stages with " + sink, costs)];
    costs.clear();
    for (const Tiling* tiling : group) costs.push_back(cost(*tiling));
    return *group[writer.Pick("tiles of " + sink, costs)];
  }

  const Machine& machine_;
  StageGraph graph_;
  Tiler tiler_;
  std::map<std::pair<std::vector<bool>, int>, std::vector<Tiling>> searches_;
};

// A convolution's rule is written on its result, which may be a later stage.
bool AsksFor(const Task& task, std::string_view rule) {
  return std::ranges::count(task.stages, rule, &Stage::rule) > 0;
}

// Tries `winograd` on each convolution whose filter is transformed at build
// time and that has channels enough to pay for the transforms of its image.
bool UseWinograd(int size, ScheduleWriter& writer) {
  constexpr double kFewestTerms = 9 * 8;
  bool used = false;
  for (const Stage& stage : writer.plan().task->stages) {
    if (!IsContraction(stage) || stage.rule == "none") continue;
    const bool pays =
        Points(stage) >= kFewestTerms * Points(Stage{.axes = stage.axes}) &&
        std::ranges::any_of(
            Structure::Of(writer.plan(), *writer.plan().Producer(stage.name()))
                .reads,
            &Stream::constant);
    if (!pays && !AsksFor(*writer.plan().task, "winograd")) continue;
    const std::string n = writer.Fresh("");
    std::vector<std::string> names = {"padded" + n, "tiles" + n, "filters" + n,
                                      "products" + n};
    if (!IsDotProduct(stage)) names.push_back("squares" + n);
    used |= writer.Add("winograd", {stage.name(), size}, std::move(names));
  }
  return used;
}

// A way to go about a whole task.
struct Formula {
  int winograd = 0;    // the size of its tiles, if it is used
  int batch_rank = 0;  // if not 0, the task runs across that many axes
  bool in_chunks = false;
};

// Writes a task's schedule for any setting, and keeps its searches for tiles.
class Rules {
 public:
  Rules(const Task& task, const Machine& machine)
      : task_(task), machine_(machine) {
    ScheduleWriter trial(task, /*gpu=*/false);
    if (CutIntoChunks(trial)) formulas_.push_back({.in_chunks = true});
    for (const int rank : BatchRanks(task)) {
      formulas_.push_back({.batch_rank = rank});
    }
    if (!AsksFor(task, "direct") && UseWinograd(2, trial)) {
      formulas_.insert(formulas_.end(), {{.winograd = 4}, {.winograd = 2}});
      if (AsksFor(task, "winograd")) return;
    }
    formulas_.emplace_back();
  }

  Candidate Write(Decisions& decisions) {
    ScheduleWriter writer(task_, /*gpu=*/false, &decisions);
    const Formula formula = formulas_[writer.Pick(kFormula, formulas_.size())];
    if (formula.batch_rank > 0) {
      return AcrossBatch(formula.batch_rank, machine_, std::move(writer));
    }
    const std::optional<Chunks> chunks = Rewrite(formula, writer);
    Composer& composer = ComposerFor(writer);
    std::set<std::string> done;
    if (chunks) done = WriteChunks(*chunks, machine_, writer);
    return composer.Compose(std::move(writer), done);
  }

  // The numeric footprints are a little bolder than lowering's proofs, so not
  // every proposal is accepted.
  bool Accepts(const Candidate& candidate) const {
    const absl::Status status = CheckSchedule(task_, candidate.schedule);
    if (!status.ok()) VLOG(1) << status.message();
    return status.ok();
  }

  // The cheapest formula's first schedule that lowering accepts.
  std::pair<Setting, Candidate> Default() {
    std::pair<Setting, Candidate> best = {{}, {{}, kNever}};
    for (size_t formula = 0; formula < formulas_.size(); ++formula) {
      const bool has_one = best.second.cost < kNever;
      // Only chains of small matrices are this long, and the search for their
      // tiles would be too.
      if (has_one && task_.stages.size() > kMostSearchedStages) break;
      if (has_one && best.second.cost < LeastCycles(formulas_[formula])) {
        continue;
      }
      for (Setting setting :
           {Setting{}, Setting{{kBundles, 1}}, Setting{{kFusion, 1}}}) {
        setting[kFormula] = formula;
        Decisions decisions(setting);
        Candidate candidate = Write(decisions);
        if (candidate.cost >= best.second.cost) break;
        if (!Accepts(candidate)) continue;
        best = {std::move(setting), std::move(candidate)};
        // Costs know only the capacity, and would not rank this fairly.
        if (formulas_[formula].in_chunks) return best;
        break;
      }
    }
    return best;
  }

 private:
  static constexpr double kNever = 1e300;
  static constexpr size_t kMostSearchedStages = 64;

  static std::optional<Chunks> Rewrite(const Formula& formula,
                                       ScheduleWriter& writer) {
    if (formula.winograd > 0) UseWinograd(formula.winograd, writer);
    std::optional<Chunks> chunks;
    if (formula.in_chunks) chunks = CutIntoChunks(writer);
    InlineCheapMaps(writer);
    // Each of the others would slow the reading of a chunk.
    if (chunks && !chunks->many_rows) return chunks;
    WidenReusedHalves(writer);
    if (chunks) {
      InlineIntoEpilogues(writer, kLongestFold, chunks->totals);
      return chunks;
    }
    ChunkLongReductions(writer);
    InlineIntoEpilogues(writer, kLongestFold);
    MergeRows(writer);
    return std::nullopt;
  }

  double LeastCycles(const Formula& formula) {
    if (formula.batch_rank > 0) return 0;
    ScheduleWriter writer(task_, /*gpu=*/false);
    Rewrite(formula, writer);
    return ComposerFor(writer).LeastCycles();
  }

  Composer& ComposerFor(const ScheduleWriter& rewritten) {
    return composers_
        .try_emplace(ToString(rewritten.schedule()), rewritten.plan(), machine_)
        .first->second;
  }

  const Task& task_;
  const Machine& machine_;
  std::vector<Formula> formulas_;
  std::map<std::string, Composer> composers_;
};

}  // namespace

std::vector<Candidate> Candidates(const Task& task, const Machine& machine,
                                  int count) {
  Rules rules(task, machine);
  const auto [start, first] = rules.Default();
  std::vector<Candidate> candidates = {first};
  if (count == 1) return candidates;

  Decisions made(start);
  std::set<std::string> seen = {ToString(first.schedule)};
  for (const Alternative& other : made.Alternatives(rules.Write(made).cost)) {
    Setting setting = start;
    setting[other.decision] = other.option;
    Decisions decisions(std::move(setting));
    Candidate candidate = rules.Write(decisions);
    if (seen.insert(ToString(candidate.schedule)).second &&
        rules.Accepts(candidate)) {
      candidates.push_back(std::move(candidate));
    }
    if (std::ssize(candidates) == count) break;
  }
  std::ranges::stable_sort(candidates.begin() + 1, candidates.end(), {},
                           &Candidate::cost);
  return candidates;
}

DecisionSpace Space(const Task& task, const Machine& machine) {
  const auto rules = std::make_shared<Rules>(task, machine);
  return {rules->Default().first,
          [rules](Decisions& decisions) { return rules->Write(decisions); }};
}

}  // namespace kiln::cpu
