#include "generator/fusion/groups.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>
#include <variant>

#include "generator/fusion/batches.h"
#include "generator/passes/guard_masked.h"
#include "targets/common/rules/structure.h"

namespace kiln {
namespace {

// These bound the time that scheduling one task can take.
constexpr size_t kMostStages = 64;
constexpr size_t kMostBatchedStages = 256;
constexpr int kMostContractions = 3;

constexpr int kNone = -1;

struct Group {
  std::vector<size_t> nodes;
  bool of_stages = false;
  int contractions = 0;
  // From FindBatchedChains. Such a group is closed to other stages, so it does
  // not count as `of_stages`.
  int chain = kNone;
};

class Grouper {
 public:
  Grouper(const std::vector<Node>& nodes, const TensorTable& tensors,
          const absl::flat_hash_set<std::string>& kept)
      : nodes_(nodes),
        tensors_(tensors),
        facts_(nodes.size()),
        group_of_(nodes.size(), kNone) {
    absl::flat_hash_map<std::string, size_t> producer;
    for (size_t i = 0; i < nodes.size(); ++i) {
      facts_[i].operands = nodes[i].operands();
      for (const std::string& name : facts_[i].operands) {
        const auto it = producer.find(name);
        if (it == producer.end() ||
            std::ranges::count(facts_[i].producers, it->second) > 0) {
          continue;
        }
        facts_[i].producers.push_back(it->second);
        facts_[it->second].readers.push_back(i);
      }
      for (const Tensor& result : nodes[i].results()) {
        facts_[i].kept |= kept.contains(result.name);
        facts_[i].bytes += result.MaxBytes();
        if (!std::holds_alternative<ConstantNode>(nodes[i].op)) {
          producer[result.name] = i;
        }
      }
    }
  }

  std::vector<std::vector<size_t>> Run(bool gpu) && {
    chains_ = gpu ? std::vector<int>(nodes_.size(), kNone)
                  : FindBatchedChains(nodes_);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (chains_[i] == kNone) {
        Place(i);
      } else {
        PlaceInChain(i);
      }
    }
    JoinChains(gpu);
    std::vector<std::vector<size_t>> result;
    for (Group& group : groups_) {
      std::ranges::sort(group.nodes);
      if (!group.nodes.empty()) result.push_back(std::move(group.nodes));
    }
    return result;
  }

 private:
  struct Facts {
    std::vector<std::string> operands;
    std::vector<size_t> producers;  // constants aside
    std::vector<size_t> readers;
    bool kept = false;
    int64_t bytes = 0;
    // Itself and the maps that wait to go wherever it goes.
    std::vector<size_t> party;
  };

  // Null for a node that stays alone.
  const Stage* StageAt(size_t i) const {
    const auto* stage = std::get_if<Stage>(&nodes_[i].op);
    return stage != nullptr && stage->rule == kOwnTask ? nullptr : stage;
  }

  // A map with one reader goes with that reader, as padding does, unless it can
  // be an epilogue of the stages before it.
  bool IsPrologue(size_t i) const {
    const Stage& stage = *StageAt(i);
    const Facts& facts = facts_[i];
    if (stage.kind != StageKind::kMap || facts.kept ||
        facts.readers.size() != 1 || StageAt(facts.readers[0]) == nullptr ||
        chains_[facts.readers[0]] != kNone ||
        facts.party.size() >= kMostStages / 4) {
      return false;
    }
    return std::ranges::none_of(facts.producers, [&](size_t p) {
      return group_of_[p] != kNone && StageAt(p) != nullptr &&
             Points(Stage{.axes = StageAt(p)->axes}) >= Points(stage);
    });
  }

  // The last group that reads one of the same large tensors as `party`.
  int Sibling(const std::vector<size_t>& party) const {
    int last = kNone;
    for (const size_t i : party) {
      for (const std::string& name : facts_[i].operands) {
        const auto it = last_reader_.find(name);
        const TaskInput& operand = tensors_.at(name);
        if (it != last_reader_.end() && !operand.constant &&
            2 * static_cast<double>(operand.tensor.MaxElements()) >=
                Points(*StageAt(i)) &&
            groups_[it->second].contractions == 0) {
          last = std::max(last, it->second);
        }
      }
    }
    return last;
  }

  // Joining the last group that it depends on never makes a cycle.
  void Place(size_t i) {
    const Stage* stage = StageAt(i);
    std::vector<size_t>& party = facts_[i].party;
    party = {i};
    for (const size_t p : facts_[i].producers) {
      if (group_of_[p] != kNone) continue;
      party.insert(party.end(), facts_[p].party.begin(), facts_[p].party.end());
    }
    if (stage != nullptr && IsPrologue(i)) return;

    const bool contracts = stage != nullptr && IsContraction(*stage);
    int group = kNone;
    if (stage != nullptr && !contracts) {
      group = Sibling(party);
      for (const size_t member : party) {
        for (const size_t p : facts_[member].producers) {
          group = std::max(group, group_of_[p]);
        }
      }
    }
    if (group == kNone || !groups_[group].of_stages ||
        groups_[group].nodes.size() + party.size() > kMostStages) {
      group = static_cast<int>(groups_.size());
      groups_.push_back({{}, stage != nullptr, contracts ? 1 : 0});
    }
    for (const size_t member : party) {
      groups_[group].nodes.push_back(member);
      group_of_[member] = group;
      if (stage == nullptr) continue;
      for (const std::string& name : facts_[member].operands) {
        int& last = last_reader_.try_emplace(name, group).first->second;
        last = std::max(last, group);
      }
    }
  }

  // Joins the last group of its chain, which moves to the end if it must wait
  // for a later group and can.
  void PlaceInChain(size_t i) {
    const int end = static_cast<int>(groups_.size());
    int group = end - 1;
    while (group != kNone && groups_[group].chain != chains_[i]) --group;
    bool joins =
        group != kNone && groups_[group].nodes.size() < kMostBatchedStages;
    bool waits = false;
    for (const size_t p : facts_[i].producers) {
      waits |= group_of_[p] > group;
      joins &= group_of_[p] != group || FollowsBatch(*StageAt(i), *StageAt(p));
    }
    if (!joins || waits) {
      groups_.push_back({.nodes = {}, .chain = chains_[i]});
      if (joins && HandoverOf(group).first_reader == kNone) {
        groups_[end].nodes.swap(groups_[group].nodes);
        for (const size_t moved : groups_[end].nodes) group_of_[moved] = end;
      }
      group = end;
    }
    groups_[group].nodes.push_back(i);
    group_of_[i] = group;
  }

  // How a group hands its results on.
  struct Handover {
    int first_reader = kNone;
    bool only_reader = true;
    int64_t bytes = 0;
  };

  Handover HandoverOf(int group) const {
    Handover handover;
    for (const size_t i : groups_[group].nodes) {
      handover.only_reader &= !facts_[i].kept;
      bool leaves = false;
      for (const size_t reader : facts_[i].readers) {
        const int other = group_of_[reader];
        if (other == group || other == kNone) continue;
        leaves = true;
        int& first = handover.first_reader;
        handover.only_reader &= first == kNone || first == other;
        first = first == kNone ? other : std::min(first, other);
      }
      if (leaves) handover.bytes += facts_[i].bytes;
    }
    return handover;
  }

  int64_t WeightBytes(int group) const {
    int64_t bytes = 0;
    for (const size_t i : groups_[group].nodes) {
      for (const std::string& name : facts_[i].operands) {
        const TaskInput& operand = tensors_.at(name);
        if (operand.constant) bytes += operand.tensor.MaxBytes();
      }
    }
    return bytes;
  }

  // Moves groups into their first readers, those with the most to hand over
  // first. Nothing between the two can depend on the one that moves.
  void JoinChains(bool gpu) {
    std::vector<std::pair<int64_t, int>> by_size;
    for (int g = 0; g < std::ssize(groups_); ++g) {
      if (groups_[g].of_stages) by_size.emplace_back(-HandoverOf(g).bytes, g);
    }
    std::ranges::sort(by_size);
    for (const int g : std::views::values(by_size)) {
      const Handover handover = HandoverOf(g);
      if (handover.first_reader == kNone) continue;
      Group& from = groups_[g];
      Group& to = groups_[handover.first_reader];
      const int contractions = from.contractions + to.contractions;
      if (!to.of_stages || contractions > kMostContractions ||
          from.nodes.size() + to.nodes.size() > kMostStages ||
          (contractions > 0 && !handover.only_reader)) {
        continue;
      }
      // Each tile of a chain reads all of its weights, which must be the lesser
      // cost. On a GPU the launch that is saved counts for more.
      if (!gpu && from.contractions > 0 && to.contractions > 0 &&
          WeightBytes(g) + WeightBytes(handover.first_reader) >
              handover.bytes) {
        continue;
      }
      for (const size_t i : std::exchange(from.nodes, {})) {
        to.nodes.push_back(i);
        group_of_[i] = handover.first_reader;
      }
      to.contractions = contractions;
    }
  }

  const std::vector<Node>& nodes_;
  const TensorTable& tensors_;
  std::vector<Facts> facts_;
  std::vector<int> chains_;
  std::vector<int> group_of_;
  std::vector<Group> groups_;
  absl::flat_hash_map<std::string, int> last_reader_;
};

}  // namespace

std::vector<std::vector<size_t>> GroupNodes(
    const std::vector<Node>& nodes, const TensorTable& tensors,
    const absl::flat_hash_set<std::string>& kept, bool gpu) {
  return Grouper(nodes, tensors, kept).Run(gpu);
}

}  // namespace kiln
