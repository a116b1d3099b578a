#include "targets/cuda/rules/rules.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "ir/schedule/carry.h"
#include "targets/common/rules/cluster.h"
#include "targets/common/rules/inlining.h"
#include "targets/common/rules/merge_rows.h"
#include "targets/common/rules/structure.h"
#include "targets/common/rules/writer.h"
#include "targets/cuda/lower.h"
#include "targets/cuda/rules/chain_launch.h"
#include "targets/cuda/rules/chunks.h"
#include "targets/cuda/rules/cost.h"
#include "targets/cuda/rules/forecast.h"
#include "targets/cuda/rules/launches.h"
#include "targets/cuda/rules/operands.h"
#include "targets/cuda/rules/warpgroups.h"

namespace kiln::cuda {
namespace {

// How many ways of grouping stages with one sink are followed up.
constexpr size_t kMostGroupings = 4;
// Past this many sets of stages left to do, only the largest launch is.
constexpr size_t kMostStates = 96;
// Schedules held in reserve for those that lowering refuses.
constexpr int kSpares = 3;

// Finds the cheapest sequences of launches for the stages of one plan.
class Search {
 public:
  Search(ScheduleWriter start, const Machine& machine,
         const std::vector<Scenario>& scenarios, size_t count)
      : start_(std::move(start)),
        graph_(StageGraph::Of(start_.plan())),
        forecast_(graph_, scenarios),
        machine_(machine),
        count_(count) {}

  std::vector<Candidate> Best() {
    std::vector<Candidate> candidates;
    for (const Sequence& sequence : Finish(std::vector(graph_.size(), true))) {
      candidates.push_back(Write(sequence));
    }
    return candidates;
  }

  Candidate Unfused() const {
    const std::vector<bool> open(graph_.size(), true);
    Sequence sequence;
    for (int i = graph_.size(); i-- > 0;) {
      sequence.launches.push_back(PlainLaunch(RequestFor(open, i)));
      sequence.cycles += sequence.launches.back().cycles;
    }
    return Write(sequence);
  }

 private:
  struct Sequence {
    std::vector<LaunchOption> launches;  // the last to run comes first
    double cycles = 0;
  };

  LaunchRequest RequestFor(const std::vector<bool>& open, int sink) const {
    return {start_.plan(), graph_, machine_, forecast_, open, sink};
  }

  Candidate Write(const Sequence& sequence) const {
    ScheduleWriter writer = start_;
    for (const LaunchOption& launch : sequence.launches) launch.write(writer);
    return {writer.schedule(), sequence.cycles};
  }

  // The cheapest few options of each of the largest few groupings, and of the
  // sink alone.
  std::vector<LaunchOption> Shortlist(std::vector<LaunchOption> options) const {
    std::map<std::vector<int>, std::vector<LaunchOption>> by_stages;
    for (LaunchOption& option : options) {
      std::vector<LaunchOption>& alike = by_stages[option.stages];
      if (alike.size() < count_) alike.push_back(std::move(option));
    }
    std::vector<std::vector<LaunchOption>> groupings;
    for (auto& [stages, alike] : by_stages)
      groupings.push_back(std::move(alike));
    std::ranges::stable_sort(
        groupings, std::greater<>(),
        [](const auto& alike) { return alike[0].stages.size(); });
    const bool hurried = done_.size() > kMostStates;
    std::vector<LaunchOption> kept;
    for (size_t i = 0; i < groupings.size(); ++i) {
      if (i + 1 == groupings.size() || i + 1 < (hurried ? 2 : kMostGroupings)) {
        std::ranges::move(groupings[i], std::back_inserter(kept));
      }
    }
    return kept;
  }

  // Cheapest first. There may be none, if only a chain can compute `sink`.
  std::vector<LaunchOption> OptionsFor(const std::vector<bool>& open,
                                       int sink) const {
    const Plan& plan = start_.plan();
    const auto takes_turns = [&](int i) {
      const PlannedStage& stage = *plan.Producer(graph_.stages[i].name);
      return KeepsLastTerm(stage.stage) || CarriedBy(stage);
    };
    const LaunchRequest request = RequestFor(open, sink);
    std::vector<LaunchOption> options = LaunchOptions(request);
    std::ranges::move(WarpgroupLaunches(request), std::back_inserter(options));
    std::erase_if(options, [&](const LaunchOption& option) {
      return std::ranges::any_of(option.stages, takes_turns);
    });
    for (const Chain& chain : FindChains(plan, graph_, open, sink)) {
      std::ranges::move(ChainLaunches(request, chain),
                        std::back_inserter(options));
    }
    std::ranges::stable_sort(options, {}, &LaunchOption::cycles);
    return options;
  }

  const std::vector<Sequence>& Finish(const std::vector<bool>& open) {
    if (const auto it = done_.find(open); it != done_.end()) return it->second;
    int sink = graph_.size() - 1;
    while (sink >= 0 && !open[sink]) --sink;
    if (sink < 0) return done_[open] = {Sequence()};
    std::vector<Sequence> sequences;
    for (const LaunchOption& option : Shortlist(OptionsFor(open, sink))) {
      std::vector<bool> rest = open;
      for (const int stage : option.stages) rest[stage] = false;
      for (Sequence sequence : Finish(rest)) {
        sequence.launches.insert(sequence.launches.begin(), option);
        sequence.cycles += option.cycles;
        sequences.push_back(std::move(sequence));
      }
    }
    std::ranges::stable_sort(sequences, {}, &Sequence::cycles);
    if (sequences.size() > count_) sequences.resize(count_);
    return done_[open] = std::move(sequences);
  }

  const ScheduleWriter start_;
  const StageGraph graph_;
  const Forecast forecast_;
  const Machine& machine_;
  const size_t count_;
  std::map<std::vector<bool>, std::vector<Sequence>> done_;
};

// The distinct ways to rewrite the stages of `task`, the plainest first.
std::vector<ScheduleWriter> Rewrites(const Task& task, const Machine& machine) {
  std::vector<ScheduleWriter> rewrites;
  std::set<std::string> seen;
  const auto add = [&](ScheduleWriter writer, auto rewrite) {
    rewrite(writer);
    InlineIntoEpilogues(writer, kImpossible, TotalsOfChunks(writer.plan()));
    MergeRows(writer);
    if (seen.insert(ToString(writer.schedule())).second) {
      rewrites.push_back(std::move(writer));
    }
  };
  const ScheduleWriter start(task, /*gpu=*/true);
  ScheduleWriter inlined = start;
  InlineCheapMaps(inlined);
  add(inlined, [](ScheduleWriter&) {});
  add(inlined, SeparateFactors);
  for (const int64_t parts : {4, 16, 128, 512}) {
    add(inlined,
        [&](ScheduleWriter& w) { DivideReductions(w, machine, parts); });
  }
  for (const int64_t rows : {8, 16, 32, 64}) {
    add(inlined, [&](ScheduleWriter& w) { ChunkColumnReductions(w, rows); });
  }
  add(inlined, StackBlocks);
  // `online` must see the maps that inlining would take away.
  for (const int64_t length : {32, 64, 128}) {
    add(start, [&](ScheduleWriter& w) {
      ChunkExponentials(w, length, /*in_order=*/true);
      InlineCheapMaps(w);
      ChunkRowReductions(w, length);
    });
  }
  for (const int64_t length : {128, 512}) {
    add(start, [&](ScheduleWriter& w) {
      ChunkExponentials(w, length, /*in_order=*/false);
      InlineCheapMaps(w);
    });
  }
  return rewrites;
}

}  // namespace

std::vector<Candidate> Candidates(const Task& task, const Machine& machine,
                                  int count) {
  const std::vector<ScheduleWriter> rewrites = Rewrites(task, machine);
  const std::vector<Scenario> scenarios =
      TimedScenarios(rewrites[0].plan(), machine);
  std::vector<Candidate> proposed;
  Candidate unfused;
  for (const ScheduleWriter& rewrite : rewrites) {
    Search search(rewrite, machine, scenarios, count + kSpares);
    std::ranges::move(search.Best(), std::back_inserter(proposed));
    if (&rewrite == rewrites.data()) unfused = search.Unfused();
  }
  std::ranges::stable_sort(proposed, {}, &Candidate::cost);

  // Footprints are estimates, so only lowering knows whether a block fits.
  std::vector<Candidate> candidates;
  std::set<std::string> seen = {ToString(unfused.schedule)};
  for (Candidate& candidate : proposed) {
    if (std::ssize(candidates) == count || candidate.cost >= unfused.cost)
      break;
    if (seen.insert(ToString(candidate.schedule)).second &&
        LowerToLaunches(task, candidate.schedule, machine).ok()) {
      candidates.push_back(std::move(candidate));
    }
  }
  if (count > 1 && std::ssize(candidates) == count) candidates.pop_back();
  if (std::ssize(candidates) < count) candidates.push_back(std::move(unfused));
  return candidates;
}

}  // namespace kiln::cuda
