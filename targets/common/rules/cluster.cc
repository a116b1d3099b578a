#include "targets/common/rules/cluster.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "ir/index.h"

namespace kiln {
namespace {

using Role = Member::Role;

// How many times over tiles may compute a stage between them. The cost model
// then chooses among the tile sizes that pass.
constexpr double kMostRepeats = 3.5;

class Former {
 public:
  Former(const StageGraph& graph, const std::vector<bool>& open, int sink,
         const std::vector<int64_t>& sizes)
      : graph_(graph),
        open_(open),
        inside_(graph.size()),
        shares_(graph.size()) {
    const Structure& stage = graph.stages[sink];
    Footprint tile = WholeFootprint(stage);
    for (int axis = 0; axis < stage.axes; ++axis) {
      cluster_.counts.push_back(
          std::max<int64_t>(CeilDiv(stage.extents[axis], sizes[axis]), 1));
      if (cluster_.counts[axis] > 1) {
        tile[axis] = {axis, sizes[axis], 0, sizes[axis] - 1};
      }
    }
    Add({sink, Role::kJoined, std::move(tile)});
  }

  Cluster Grow(Appetite appetite) && {
    greedy_ = appetite == Appetite::kGreedy;
    if (appetite == Appetite::kNone ||
        (greedy_ ? cluster_.counts.empty() : cluster_.tiles() == 1)) {
      return std::move(cluster_);
    }
    // Stages that only share an input come after the producers that bring it
    // in, and then bring producers of their own.
    for (const bool siblings : {false, true}) {
      for (int i = graph_.size(); i-- > 0;) {
        const Structure& stage = graph_.stages[i];
        if (!open_[i] || inside_[i] || graph_.stays_whole[i] ||
            stage.kind == StageKind::kScatter ||
            stage.kind == StageKind::kSort ||
            (stage.is_contraction && appetite == Appetite::kNoContractions)) {
          continue;
        }
        const bool wanted = std::ranges::any_of(
            graph_.readers[i], [&](int reader) { return inside_[reader]; });
        if (wanted) {
          AddProducer(i);
        } else if ((siblings || greedy_) && !stage.is_contraction) {
          AddSibling(i);
        }
      }
    }
    return std::move(cluster_);
  }

 private:
  void Touch(const Structure& stage, const Stream& stream,
             const Footprint& tile) {
    const Footprint footprint = FootprintOf(stage, stream, tile);
    const auto [it, fresh] = cluster_.shared.try_emplace(
        stream.tensor.name, Cluster::Shared{stream.tensor, footprint});
    if (fresh) return;
    it->second.footprint =
        Union(it->second.footprint, footprint, stream.tensor.shape);
  }

  void Add(Member member) {
    const Structure& stage = graph_.stages[member.stage];
    if (member.role == Role::kAttached) member.share = shares_[member.stage];
    double wanted = member.share;
    if (const int axis = stage.diagonal; axis >= 0) {
      member.share = 0.5;
      wanted = (1 + static_cast<double>(member.tile[axis].length()) /
                        static_cast<double>(stage.extents[axis])) /
               2;
    }
    for (int i = 0; i < member.stage; ++i) {
      if (std::ranges::count(graph_.readers[i], member.stage) == 0) continue;
      const bool is_row = graph_.stages[i].axes < stage.axes;
      shares_[i] = std::max(shares_[i], is_row ? 1 : wanted);
    }
    for (const Stream& read : stage.reads) Touch(stage, read, member.tile);
    for (const Stream& store : stage.stores) {
      if (member.role == Role::kAttached) {
        cluster_.shared.erase(store.tensor.name);
      } else {
        Touch(stage, store, member.tile);
      }
    }
    inside_[member.stage] = true;
    cluster_.members.push_back(std::move(member));
  }

  // Whether `tile` cuts the stage just as the first member is cut, so that the
  // two can share their tile loops.
  bool CutsAlike(const Structure& stage, const Footprint& tile) const {
    const Member& sink = cluster_.members.front();
    std::vector<int> sources;
    for (int i = 0; i < stage.size(); ++i) {
      const Reach& reach = tile[i];
      if (reach == Reach::Whole(stage.extents[i])) continue;
      if (!reach.Partitions() || i == stage.ordered) return false;
      const int64_t step = sink.tile[reach.source].step;
      const Expr own = stage.vars[i].arg(0);
      const Expr limit = graph_.stages[sink.stage].vars[reach.source].arg(0);
      if (greedy_ ? CeilDiv(own, reach.step) != CeilDiv(limit, step)
                  : reach.step != step || own != limit) {
        return false;
      }
      sources.push_back(reach.source);
    }
    std::ranges::sort(sources);
    return (!greedy_ || stage.axes > 0) &&
           std::ranges::adjacent_find(sources) == sources.end() &&
           std::ssize(sources) ==
               std::ranges::count_if(cluster_.counts,
                                     [](int64_t n) { return n > 1; });
  }

  // Whether a stage outside would have to run in the middle of the tile loop.
  bool WouldSplitTheLoop(int candidate) const {
    for (int other = 0; other < graph_.size(); ++other) {
      if (inside_[other] || other == candidate) continue;
      const auto any_member = [&](auto holds) {
        return std::ranges::any_of(cluster_.members, holds, &Member::stage);
      };
      if ((graph_.Feeds(candidate, other) &&
           any_member([&](int m) { return graph_.Feeds(other, m); })) ||
          (graph_.Feeds(other, candidate) &&
           any_member([&](int m) { return graph_.Feeds(m, other); }))) {
        return true;
      }
    }
    return false;
  }

  void AddProducer(int i) {
    const Structure& stage = graph_.stages[i];
    std::optional<Footprint> needed;
    for (const Stream& store : stage.stores) {
      const auto it = cluster_.shared.find(store.tensor.name);
      if (it == cluster_.shared.end()) continue;
      needed = Union(needed.value_or(it->second.footprint),
                     it->second.footprint, store.tensor.shape);
    }
    Footprint tile = WholeFootprint(stage);
    std::ranges::copy(*needed, tile.begin());
    if (stage.ordered >= 0) {
      tile[stage.ordered] = Reach::Whole(stage.extents[stage.ordered]);
    }
    const bool escapes = graph_.is_output[i] ||
                         !std::ranges::all_of(graph_.readers[i], [&](int r) {
                           return inside_[r];
                         });
    if (escapes) {
      if (CutsAlike(stage, tile) && !WouldSplitTheLoop(i)) {
        Add({i, Role::kJoined, std::move(tile)});
      }
      return;
    }
    const double whole = Elements(WholeFootprint(stage));
    const bool repeats_little =
        Elements(tile) * static_cast<double>(cluster_.tiles()) <=
        kMostRepeats * whole;
    if (greedy_ ? repeats_little ||
                      2 * Elements(tile) <= Elements(cluster_.members[0].tile)
                : repeats_little && Elements(tile) < whole) {
      Add({i, Role::kAttached, std::move(tile)});
    }
  }

  // Has `tile` cover just `reach` at `index`, if that is one of the stage's
  // variables or, as in a partial sum, a chunk that its first axis counts.
  void Follow(const Structure& stage, Expr index, const Reach& reach,
              Footprint& tile) const {
    const auto var = std::ranges::find(stage.vars, index);
    if (reach.source < 0 || stage.size() == 0) return;
    const int64_t chunk = stage.extents.back();
    if (var != stage.vars.end()) {
      tile[var - stage.vars.begin()] = reach;
    } else if (greedy_ && index == stage.vars[0] * chunk + stage.vars.back() &&
               reach.Partitions() && chunk > 0 && reach.step % chunk == 0) {
      tile[0] = {reach.source, reach.step / chunk, 0, reach.step / chunk - 1};
    }
  }

  // A stage that reads, element by element, a tensor that the tiles divide.
  void AddSibling(int i) {
    const Structure& stage = graph_.stages[i];
    const bool reads_member = std::ranges::any_of(
        cluster_.members,
        [&](const Member& m) { return graph_.Feeds(m.stage, i); });
    if (reads_member || WouldSplitTheLoop(i)) return;
    for (const Stream& read : stage.reads) {
      const auto it = cluster_.shared.find(read.tensor.name);
      if (it == cluster_.shared.end()) continue;
      Footprint tile = WholeFootprint(stage);
      for (size_t d = 0; d < read.indices.size(); ++d) {
        Follow(stage, read.indices[d], it->second.footprint[d], tile);
      }
      if (!CutsAlike(stage, tile)) continue;
      const auto chunks =
          std::count_if(tile.begin() + stage.axes, tile.end(),
                        [](const Reach& reach) { return reach.source >= 0; });
      if (chunks > (greedy_ ? 0 : 1)) continue;
      return Add({i, chunks == 0 ? Role::kJoined : Role::kChunked, tile});
    }
    const Member& sink = cluster_.members.front();
    const Structure& like = graph_.stages[sink.stage];
    if (greedy_ && stage.axes == like.axes && stage.extents == like.extents &&
        !graph_.Feeds(i, sink.stage) && CutsAlike(stage, sink.tile)) {
      Add({i, Role::kJoined, sink.tile});
    }
  }

  const StageGraph& graph_;
  const std::vector<bool>& open_;
  std::vector<bool> inside_;
  std::vector<double> shares_;  // the most of each stage that a member needs
  bool greedy_ = false;
  Cluster cluster_;
};

}  // namespace

StageGraph StageGraph::Of(const Plan& plan) {
  StageGraph graph;
  std::vector<const PlannedStage*> running;
  for (const PlannedStage& stage : plan.stages) {
    Structure structure = Structure::Of(plan, stage);
    const bool is_dropped = !stage.scheduled && !plan.HasOutput(stage) &&
                            plan.Readers(stage).empty();
    if (structure.stores[0].constant || is_dropped) continue;
    for (size_t i = 0; i < running.size(); ++i) {
      if (stage.Reads(*running[i])) graph.readers[i].push_back(graph.size());
    }
    running.push_back(&stage);
    graph.stages.push_back(std::move(structure));
    graph.readers.emplace_back();
    graph.is_output.push_back(plan.HasOutput(stage));
    graph.keeps_its_loops.push_back(stage.stage.rule == "none");
    graph.stays_whole.push_back(stage.stage.rule == "none" ||
                                stage.stage.rule == "root");
  }
  return graph;
}

int StageGraph::Find(const std::string& name) const {
  return static_cast<int>(std::ranges::find(stages, name, &Structure::name) -
                          stages.begin());
}

bool StageGraph::Feeds(int from, int to) const {
  if (from >= to) return false;
  std::vector<bool> reached(to + 1);
  reached[from] = true;
  for (int i = from; i < to; ++i) {
    if (!reached[i]) continue;
    for (const int reader : readers[i]) {
      if (reader <= to) reached[reader] = true;
    }
  }
  return reached[to];
}

int64_t Cluster::tiles() const {
  return std::reduce(counts.begin(), counts.end(), int64_t{1},
                     std::multiplies<>());
}

Cluster FormCluster(const StageGraph& graph, const std::vector<bool>& open,
                    int sink, const std::vector<int64_t>& sizes,
                    Appetite appetite) {
  return Former(graph, open, sink, sizes).Grow(appetite);
}

}  // namespace kiln
