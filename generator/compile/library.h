#ifndef KILN_GENERATOR_COMPILE_LIBRARY_H_
#define KILN_GENERATOR_COMPILE_LIBRARY_H_

#include <string>

#include "absl/status/statusor.h"
#include "generator/compile/job.h"
#include "generator/compile/weights_file.h"
#include "generator/emit/library.h"
#include "targets/cpu/codegen.h"
#include "targets/cpu/machine.h"
#include "targets/cuda/assembler.h"
#include "targets/cuda/codegen.h"

namespace kiln {

struct CompileOptions {
  LibraryOptions names = {};  // its switches follow from the job
  cuda::Tools tools = {};
  // Of the object, where no CPU target decides it.
  cpu::Architecture architecture = cpu::Architecture::kX86;
};

// Everything that `kiln compile` writes follows from this.
struct CompiledLibrary {
  LibraryInfo info;
  cpu::Library code;
  cuda::Library device;
  std::string fatbin;   // empty without GPU targets
  WeightsFile weights;  // if they are external
};

// Lowers every function of `job` for every target. The CPU targets must share
// an architecture.
absl::StatusOr<CompiledLibrary> LowerLibrary(Job& job, CompileOptions options);

// Also assembles the fatbin, and adds it and its entry points to `code`.
// More than 1 GiB of constants in the object is an error.
absl::StatusOr<CompiledLibrary> CompileLibrary(Job& job,
                                               const CompileOptions& options);

}  // namespace kiln

#endif  // KILN_GENERATOR_COMPILE_LIBRARY_H_
