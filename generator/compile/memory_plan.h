#ifndef KILN_GENERATOR_COMPILE_MEMORY_PLAN_H_
#define KILN_GENERATOR_COMPILE_MEMORY_PLAN_H_

#include <cstdint>
#include <vector>

namespace kiln {

inline constexpr int64_t kWorkspaceAlignment = 64;

// A piece of memory that is in use from step `first` to step `last`, inclusive.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

// Everything here is a multiple of kWorkspaceAlignment.
struct MemoryPlan {
  std::vector<int64_t> offsets;  // one for each lifetime
  int64_t bytes = 0;
  // The most bytes in use at one step, which no plan can go below.
  int64_t largest_live_set = 0;
};

// Places the pieces so that no two in use at one step overlap. It reuses the
// memory freed most recently, which is likeliest to be in cache, unless that
// takes more than 1.2 times the largest live set and a tighter plan is found.
MemoryPlan PlanMemory(std::vector<Lifetime> lifetimes);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_MEMORY_PLAN_H_
