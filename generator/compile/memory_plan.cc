#include "generator/compile/memory_plan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "ir/index.h"

namespace kiln {
namespace {

constexpr int kTightAttempts = 8;

// The pieces that begin and that end at one step.
struct Events {
  std::vector<int> born;
  std::vector<int> dying;
};

std::vector<int> LargestFirst(const std::vector<Lifetime>& lifetimes) {
  std::vector<int> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int i) { return lifetimes[i].bytes == 0; });
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return lifetimes[i].bytes; });
  return order;
}

std::vector<Events> Timeline(const std::vector<Lifetime>& lifetimes) {
  std::vector<Events> timeline;
  for (int i : LargestFirst(lifetimes)) {
    const Lifetime& life = lifetimes[i];
    timeline.resize(std::max<size_t>(timeline.size(), life.last + 1));
    timeline[life.first].born.push_back(i);
    timeline[life.last].dying.push_back(i);
  }
  return timeline;
}

// An allocator that hands out the gap in which memory was last freed.
class Arena {
 public:
  explicit Arena(int64_t bytes) : bytes_(bytes) { gaps_[0] = {.end = bytes}; }

  int64_t bytes() const { return bytes_; }

  int64_t Take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto it = gaps_.begin(); it != gaps_.end(); ++it) {
      if (it->second.end - it->first >= bytes &&
          (best == gaps_.end() || it->second.freed > best->second.freed)) {
        best = it;
      }
    }
    if (best == gaps_.end()) return Grow(bytes);
    const auto [begin, gap] = *best;
    gaps_.erase(best);
    // Cutting from an end keeps the rest in one piece. A chain of tensors
    // alternates between the ends of the arena, and so wastes nothing.
    const int64_t lean = gap.freed < 0 ? 0 : 2 * gap.warmest - begin - gap.end;
    const bool from_top = lean == 0 ? begin > 0 : lean > 0;
    if (gap.end - begin > bytes) {
      Gap& rest = gaps_[from_top ? begin : begin + bytes] = gap;
      if (from_top) rest.end -= bytes;
    }
    return from_top ? gap.end - bytes : begin;
  }

  void Free(int64_t begin, int64_t bytes, int step) {
    Gap gap{.end = begin + bytes, .freed = step, .warmest = begin + bytes / 2};
    if (auto next = gaps_.find(gap.end); next != gaps_.end()) {
      gap.end = next->second.end;
      gaps_.erase(next);
    }
    if (auto after = gaps_.lower_bound(begin);
        after != gaps_.begin() && std::prev(after)->second.end == begin) {
      begin = std::prev(after)->first;
    }
    gaps_[begin] = gap;
  }

 private:
  struct Gap {
    int64_t end = 0;
    int freed = -1;       // the last step at which part of it was freed
    int64_t warmest = 0;  // the middle of that part
  };

  int64_t Grow(int64_t bytes) {
    int64_t begin = bytes_;
    if (!gaps_.empty() && gaps_.rbegin()->second.end == bytes_) {
      begin = gaps_.rbegin()->first;
      gaps_.erase(begin);
    }
    bytes_ = begin + bytes;
    return begin;
  }

  int64_t bytes_;
  std::map<int64_t, Gap> gaps_;
};

// The byte ranges in use during any span of steps: a segment tree over time
// whose nodes hold merged ranges, so that a query sees few of them.
class Occupancy {
 public:
  explicit Occupancy(int steps) : steps_(steps), nodes_(size_t{4} * steps) {}

  // Takes and returns the lowest offset that is free throughout `life`.
  int64_t Take(const Lifetime& life) {
    std::vector<std::pair<int64_t, int64_t>> used;
    Walk(life, 1, 0, steps_ - 1, [&](const Node& node, bool covered) {
      const Ranges& ranges = covered ? node.sometimes : node.always;
      used.insert(used.end(), ranges.begin(), ranges.end());
    });
    std::ranges::sort(used);
    int64_t offset = 0;
    for (const auto& [begin, end] : used) {
      if (begin - offset >= life.bytes) break;
      offset = std::max(offset, end);
    }
    Walk(life, 1, 0, steps_ - 1, [&](Node& node, bool covered) {
      Add(node.sometimes, offset, offset + life.bytes);
      if (covered) Add(node.always, offset, offset + life.bytes);
    });
    return offset;
  }

 private:
  using Ranges = std::map<int64_t, int64_t>;
  struct Node {
    Ranges always;     // of pieces that live through all of the node's steps
    Ranges sometimes;  // of those, and of pieces recorded further down
  };

  static void Add(Ranges& ranges, int64_t begin, int64_t end) {
    auto it = ranges.lower_bound(begin);
    if (it != ranges.begin() && std::prev(it)->second >= begin) --it;
    for (; it != ranges.end() && it->first <= end; it = ranges.erase(it)) {
      begin = std::min(begin, it->first);
      end = std::max(end, it->second);
    }
    ranges[begin] = end;
  }

  template <typename Visitor>
  void Walk(const Lifetime& life, size_t node, int first, int last,
            const Visitor& visit) {
    if (life.last < first || last < life.first) return;
    const bool covered = life.first <= first && last <= life.last;
    visit(nodes_[node], covered);
    if (covered) return;
    const int middle = std::midpoint(first, last);
    Walk(life, 2 * node, first, middle, visit);
    Walk(life, 2 * node + 1, middle + 1, last, visit);
  }

  int steps_;
  std::vector<Node> nodes_;
};

MemoryPlan PlanInOrder(const std::vector<Lifetime>& lifetimes,
                       const std::vector<Events>& timeline, int64_t live_set) {
  std::vector<int64_t> offsets(lifetimes.size());
  Arena arena(live_set);
  for (int step = 0; std::cmp_less(step, timeline.size()); ++step) {
    for (int i : timeline[step].born) {
      offsets[i] = arena.Take(lifetimes[i].bytes);
    }
    for (int i : timeline[step].dying) {
      arena.Free(offsets[i], lifetimes[i].bytes, step);
    }
  }
  return {std::move(offsets), arena.bytes(), live_set};
}

MemoryPlan PlanLowestFit(const std::vector<Lifetime>& lifetimes,
                         const std::vector<int>& order, int steps,
                         int64_t live_set) {
  MemoryPlan plan{std::vector<int64_t>(lifetimes.size()), 0, live_set};
  Occupancy occupancy(steps);
  for (int i : order) {
    plan.offsets[i] = occupancy.Take(lifetimes[i]);
    plan.bytes = std::max(plan.bytes, plan.offsets[i] + lifetimes[i].bytes);
  }
  return plan;
}

}  // namespace

MemoryPlan PlanMemory(std::vector<Lifetime> lifetimes) {
  for (Lifetime& life : lifetimes) {
    life.bytes = RoundUp(life.bytes, kWorkspaceAlignment);
  }
  const std::vector<Events> timeline = Timeline(lifetimes);
  int64_t live = 0;
  int64_t live_set = 0;
  for (const Events& events : timeline) {
    for (int i : events.born) live += lifetimes[i].bytes;
    live_set = std::max(live_set, live);
    for (int i : events.dying) live -= lifetimes[i].bytes;
  }

  const int64_t allowed = live_set + live_set / 5;
  MemoryPlan best = PlanInOrder(lifetimes, timeline, live_set);
  std::vector<int> order = LargestFirst(lifetimes);
  for (int i = 0; i < kTightAttempts && best.bytes > allowed; ++i) {
    MemoryPlan plan = PlanLowestFit(
        lifetimes, order, static_cast<int>(timeline.size()), live_set);
    // What stuck out chooses first next time.
    std::ranges::stable_partition(order, [&](int piece) {
      return plan.offsets[piece] + lifetimes[piece].bytes > allowed;
    });
    if (plan.bytes < best.bytes) best = std::move(plan);
  }
  return best;
}

}  // namespace kiln
