#include "targets/cpu/rules/rules.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "ir/index.h"
#include "ir/lower/lower.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/inlining.h"
#include "targets/common/rules/writer.h"
#include "targets/cpu/rules/tiling.h"
#include "targets/cpu/rules/write_tiling.h"

namespace kiln::cpu {
namespace {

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
  Composer(ScheduleWriter rewritten, const Machine& machine)
      : start_(std::move(rewritten)),
        machine_(machine),
        graph_(StageGraph::Of(start_.plan())),
        tiler_(graph_, machine) {}

  // Takes for each cluster its tiling of that `rank`, 0 being the cheapest, or
  // with no rank leaves every stage on its own.
  Candidate Compose(std::optional<size_t> rank, const TilingStyle& style) {
    ScheduleWriter writer = start_;
    std::vector<bool> open = graph_.keeps_its_loops;
    for (int i = 0; i < graph_.size(); ++i) {
      if (open[i]) writer.Add("root", {graph_.stages[i].name});
    }
    open.flip();
    double cycles = 0;
    for (int sink; (sink = NextSink(graph_, open)) >= 0;) {
      std::vector<bool> offered = open;
      if (!rank) offered.assign(open.size(), false);
      std::vector<Tiling>& tilings = searches_[{offered, sink}];
      if (tilings.empty()) tilings = tiler_.Search(offered, sink);
      const Tiling& tiling =
          tilings[std::min(rank.value_or(0), tilings.size() - 1)];
      WriteTiling(graph_, machine_, tiling, style, writer);
      for (const Member& member : tiling.cluster.members)
        open[member.stage] = false;
      cycles += tiling.cycles;
    }
    return {writer.schedule(), cycles * (1 + 0.01 * style.choice)};
  }

  // No schedule of these stages is cheaper than their multiply-adds.
  double LeastCycles() const {
    double cycles = 0;
    for (const Structure& s : graph_.stages) {
      if (!s.is_contraction || s.is_dot) continue;
      cycles += Elements(WholeFootprint(s)) * s.widest_bytes /
                machine_.vector_bytes / machine_.fma_per_cycle;
    }
    return cycles;
  }

 private:
  ScheduleWriter start_;
  const Machine& machine_;
  StageGraph graph_;
  Tiler tiler_;
  std::map<std::pair<std::vector<bool>, int>, std::vector<Tiling>> searches_;
};

// Tries `winograd` on each convolution whose filter is transformed at build
// time and that has channels enough to pay for the transforms of its image.
bool UseWinograd(int size, ScheduleWriter& writer) {
  constexpr double kFewestTerms = 9 * 8;
  bool used = false;
  for (const Stage& stage : writer.plan().task->stages) {
    if (!IsContraction(stage) || stage.rule == "none" ||
        Points(stage) < kFewestTerms * Points(Stage{.axes = stage.axes}) ||
        std::ranges::none_of(
            Structure::Of(writer.plan(), *writer.plan().Producer(stage.name()))
                .reads,
            &Stream::constant)) {
      continue;
    }
    const std::string n = writer.Fresh("");
    used |= writer.Add("winograd", {stage.name(), size},
                       {"padded" + n, "tiles" + n, "filters" + n,
                        "products" + n, "squares" + n});
  }
  return used;
}

// A composer for the task as it is, and one for each other formula that
// applies.
std::deque<Composer> Composers(const Task& task, const Machine& machine) {
  std::deque<Composer> composers;
  for (const int winograd : {0, 2, 4}) {
    ScheduleWriter writer(task, /*gpu=*/false);
    if (winograd > 0 && !UseWinograd(winograd, writer)) break;
    InlineCheapMaps(writer);
    WidenReusedHalves(writer);
    ChunkLongReductions(writer);
    InlineIntoEpilogues(writer, kLongestFold);
    composers.emplace_back(std::move(writer), machine);
  }
  return composers;
}

// The distinct schedules that lowering accepts. The numeric footprints are a
// little bolder than its proofs, so not every proposal is.
class Shortlist {
 public:
  explicit Shortlist(const Task& task) : task_(task) {}

  bool Offer(Candidate candidate) {
    std::string text;
    for (const Step& step : candidate.schedule) text += ToString(step);
    if (!seen_.insert(text).second) return false;
    if (const absl::Status status = CheckSchedule(task_, candidate.schedule);
        !status.ok()) {
      VLOG(1) << status.message();
      return false;
    }
    candidates_.push_back(std::move(candidate));
    return true;
  }

  std::vector<Candidate>& candidates() { return candidates_; }

 private:
  const Task& task_;
  std::set<std::string> seen_;
  std::vector<Candidate> candidates_;
};

}  // namespace

std::vector<Candidate> Candidates(const Task& task, const Machine& machine,
                                  int count) {
  std::deque<Composer> composers = Composers(task, machine);
  Shortlist list(task);
  std::vector<Candidate>& candidates = list.candidates();
  for (Composer& composer : std::views::reverse(composers)) {
    const double least = composer.LeastCycles();
    if (count == 1 && std::ranges::any_of(candidates, [&](const Candidate& c) {
          return c.cost < least;
        }))
      continue;
    list.Offer(composer.Compose(0, {})) ||
        list.Offer(composer.Compose(0, {.bundles = false})) ||
        list.Offer(composer.Compose(std::nullopt, {}));
  }
  if (candidates.empty()) list.Offer({});
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);

  for (int i = 0; i < 2 * count && std::ssize(candidates) < count; ++i) {
    for (Composer& composer : composers) {
      list.Offer(
          composer.Compose(i == 0 ? std::nullopt : std::optional(i), {}));
      list.Offer(composer.Compose(i / 8, {.choice = i % 8, .bundles = i > 0}));
    }
  }
  std::ranges::stable_sort(candidates.begin() + 1, candidates.end(), {},
                           &Candidate::cost);
  candidates.resize(std::min<size_t>(candidates.size(), count));
  return std::move(candidates);
}

}  // namespace kiln::cpu
