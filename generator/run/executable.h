#ifndef KILN_GENERATOR_RUN_EXECUTABLE_H_
#define KILN_GENERATOR_RUN_EXECUTABLE_H_

// Compiles a function and runs it in this process:
//
//   Executable executable = Executable::Compile(function).value();
//   std::vector<Array> results = executable.Run(inputs).value();

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "generator/compile/target.h"
#include "generator/run/call.h"
#include "generator/worker/harness.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/visit.h"
#include "targets/cpu/machine.h"
#include "targets/cuda/assembler.h"

namespace kiln {

// Whether this machine has the target's instructions, or such a GPU.
bool RunsHere(const Target& target);

// An object whose kEntrySymbol runs `program`, made as `kiln compile` does.
// `tools` and `host` matter only for a GPU target.
absl::StatusOr<std::string> ObjectOf(
    Program program, const Target& target, const cuda::Tools& tools = {},
    cpu::Architecture host = cpu::Architecture::kX86);

struct LoadOptions {
  // Runs the loop evaluator, which reports races and stray accesses, instead of
  // machine code. A GPU target that does not run here always uses it.
  bool evaluate = false;
  // `int f(void* const* buffers)`, by symbol. Others are sought among the
  // process's dynamic symbols.
  std::map<std::string, void*> externs = {};
  cuda::Tools tools = {};
};

struct RunOptions {
  int threads = 1;
  // Offsets every pointer by one element.
  bool misalign = false;
};

class Executable {
 public:
  // Runs the whole pipeline on a front end's function, with default schedules.
  static absl::StatusOr<Executable> Compile(
      const Function& function, const Target& target = Target::Host(),
      const LoadOptions& options = {});
  // `program` was built from `function` for `target`. If that is a CPU whose
  // instructions this one lacks, the same loops are compiled for this one.
  static absl::StatusOr<Executable> Load(const Function& function,
                                         Program program, const Target& target,
                                         const LoadOptions& options = {});

  // The outputs, then the new value of each inout, as EvaluateFunction gives
  // them; `inputs` are left alone. A bad index in the data gives kOutOfRange.
  absl::StatusOr<std::vector<Array>> Run(const std::vector<Array>& inputs,
                                         const Substitution& sizes = {},
                                         const RunOptions& options = {}) const;

  bool native() const { return code_.has_value(); }
  // Only if native(). It is valid while this executable lives.
  const Harness::Code& code() const { return code_->code; }
  const Program& program() const { return program_; }

 private:
  Executable() = default;

  Function signature_;
  Program program_;
  bool gpu_ = false;
  std::map<std::string, void*> externs_;
  std::optional<NativeCode> code_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_RUN_EXECUTABLE_H_
