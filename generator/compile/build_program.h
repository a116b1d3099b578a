#ifndef KILN_GENERATOR_COMPILE_BUILD_PROGRAM_H_
#define KILN_GENERATOR_COMPILE_BUILD_PROGRAM_H_

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ir/graph.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/program.h"
#include "ir/task.h"

namespace kiln {

inline constexpr int kDefaultMaxThreads = 32;

struct ProgramOptions {
  int max_threads = kDefaultMaxThreads;
  // The bytes that kernels expect every argument to be aligned to, beyond its
  // element. At most 64.
  int alignment = 1;
  // Calls externs by their `cuda_symbol`.
  bool gpu = false;
  // Fused functions to run instead of externs, by the extern's first result.
  // Their inputs are named as the extern's are.
  std::map<std::string, const Function*> extern_bodies = {};
};

using TaskLowering = absl::FunctionRef<absl::StatusOr<Kernel>(
    const Task& task, const LowerOptions& options)>;

// Lowers each task of a fused function with `lower`, in order, and plans the
// memory between them. Equal kernels and equal constants are stored once.
//
// A result is written straight to its output's buffer, and a reshape shares its
// source's memory. The new value of an inout or a loop's carry is written over
// the old one unless something still needs that; then it is copied there last.
absl::StatusOr<Program> BuildProgram(const Function& fused, TaskLowering lower,
                                     const ProgramOptions& options = {});

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_BUILD_PROGRAM_H_
