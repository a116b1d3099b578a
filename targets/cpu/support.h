#ifndef KILN_TARGETS_CPU_SUPPORT_H_
#define KILN_TARGETS_CPU_SUPPORT_H_

#include <string>

#include "targets/cpu/machine.h"

namespace kiln::cpu {

// void(ptr context, i64 slots, i64 turns, ptr run, ptr closure) calls
// run(closure, i64 slot, i64 begin, i64 end) on ranges that cover [0, turns).
inline constexpr char kParallelFunction[] = "kiln.parallel";
// void(ptr features) fills in the Features of this CPU, which start as zeros.
inline constexpr char kFeaturesFunction[] = "kiln.features";

// The LLVM text of these functions, which are private to each object.
std::string SupportCode(Architecture architecture);

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_SUPPORT_H_
