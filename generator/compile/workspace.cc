#include "generator/compile/workspace.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "generator/compile/memory_plan.h"
#include "ir/actions.h"
#include "ir/expr.h"
#include "ir/program.h"

namespace kiln {
namespace {

// The steps at which a program uses the workspace.
struct Uses {
  struct Use {
    Address* address;
    int step;
  };
  struct Span {
    int first;
    int last;
  };

  void Add(std::vector<Action>& actions) {
    for (Action& action : actions) {
      const int first = ++step;
      for (Address* address : AddressesOf(action)) {
        if (address->space == Address::Space::kWorkspace) {
          uses.push_back({address, step});
        }
      }
      if (auto* repeat = std::get_if<Repeat>(&action.op)) {
        Add(repeat->body);
        repeats.push_back({first, step});
      }
    }
  }

  int step = 0;
  std::vector<Use> uses;      // in order
  std::vector<Span> repeats;  // inner ones first
};

}  // namespace

int64_t PlaceBlocks(std::vector<Action>& actions,
                    const std::vector<int64_t>& block_bytes) {
  Uses uses;
  uses.Add(actions);

  std::vector<Lifetime> lifetimes(block_bytes.size());
  for (const auto& [address, step] : uses.uses) {
    Lifetime& life = lifetimes[address->index];
    if (life.first == 0) life.first = step;
    life.last = step;
    life.bytes = block_bytes[address->index];
  }
  // What enters or leaves a repeat must survive every turn of it.
  for (const auto& [first, last] : uses.repeats) {
    for (Lifetime& life : lifetimes) {
      const bool meets = life.first <= last && first <= life.last;
      if (meets && (life.first < first || life.last > last)) {
        life.first = std::min(life.first, first);
        life.last = std::max(life.last, last);
      }
    }
  }

  const MemoryPlan plan = PlanMemory(std::move(lifetimes));
  for (const auto& [address, step] : uses.uses) {
    address->offset = address->offset + plan.offsets[address->index];
    address->index = 0;
  }
  return plan.bytes;
}

}  // namespace kiln
