#include "generator/run/executable.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/compile/compile.h"
#include "generator/compile/target.h"
#include "generator/run/call.h"
#include "generator/worker/gpu.h"
#include "generator/worker/harness.h"
#include "ir/array.h"
#include "ir/evaluator/evaluator.h"
#include "ir/evaluator/instruction.h"
#include "ir/graph.h"
#include "ir/program.h"
#include "ir/visit.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/codegen.h"
#include "targets/cpu/machine.h"
#include "targets/cuda/assembler.h"
#include "targets/cuda/codegen.h"
#include "targets/cuda/meanings.h"

namespace kiln {
namespace {

// Unlike the shared pool, this has as many threads as it is asked for.
void SpawnThreads(void* /*user*/, int32_t count, void (*body)(void*, int32_t),
                  void* closure) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int32_t slot = 0; slot < count; ++slot) {
    threads.emplace_back(body, closure, slot);
  }
}

}  // namespace

bool RunsHere(const Target& target) {
  if (!target.gpu()) return cpu::HostRuns(target.cpu());
  if (!FindGpu()) return false;
  // Later cards lack sm_90's own instructions, such as wgmma.
  const int needed = target.cuda().capability;
  return needed == 90 ? FindGpu()->capability == needed
                      : FindGpu()->capability >= needed;
}

absl::StatusOr<std::string> ObjectOf(Program program, const Target& target,
                                     const cuda::Tools& tools,
                                     cpu::Architecture host) {
  cpu::Library library;
  if (target.gpu()) {
    const cuda::Library device{
        {kEntrySymbol}, "kiln_load", {{target.cuda(), {std::move(program)}}}};
    ABSL_ASSIGN_OR_RETURN(cuda::Code code, cuda::GenerateCode(device, tools));
    library.architecture = host;
    library.forwarders = std::move(code.forwarders);
  } else {
    library.architecture = target.cpu().architecture;
    library.functions.push_back(
        {kEntrySymbol, {{&target.cpu(), std::move(program)}}});
  }
  return cpu::GenerateCode(library);
}

absl::StatusOr<Executable> Executable::Compile(const Function& function,
                                               const Target& target,
                                               const LoadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Program program, kiln::Compile(function, target));
  return Load(function, std::move(program), target, options);
}

absl::StatusOr<Executable> Executable::Load(const Function& function,
                                            Program program,
                                            const Target& target,
                                            const LoadOptions& options) {
  Executable executable;
  executable.signature_ = {function.name,    function.sizes,   function.inputs,
                           function.outputs, function.updates, {}};
  executable.program_ = program;
  executable.gpu_ = target.gpu();
  executable.externs_ = options.externs;
  if (options.evaluate || (target.gpu() && !RunsHere(target))) {
    return executable;
  }

  ABSL_ASSIGN_OR_RETURN(
      const std::string object,
      ObjectOf(std::move(program), RunsHere(target) ? target : Target::Host(),
               options.tools));
  ABSL_ASSIGN_OR_RETURN(
      executable.code_,
      NativeCode::Load(object, executable.program_.workspace_bytes(),
                       options.externs));
  return executable;
}

absl::StatusOr<std::vector<Array>> Executable::Run(
    const std::vector<Array>& inputs, const Substitution& sizes,
    const RunOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(const Arguments arguments,
                        Arguments::Bind(signature_, inputs, sizes));
  if (native()) {
    Harness harness(arguments.ToCallData(gpu_), options.misalign);
    const kiln_context threads = {options.threads, SpawnThreads, nullptr};
    ABSL_RETURN_IF_ERROR(StatusOf(
        harness.Run(code(), options.threads > 1 ? &threads : nullptr)));
    for (size_t i = 0; i < arguments.buffers.size(); ++i) {
      std::ranges::copy(harness.buffer(i),
                        arguments.buffers[i].bytes().begin());
    }
    return arguments.Results();
  }
  ProgramRun run{arguments.buffers, arguments.inputs, arguments.sizes};
  for (const auto& [symbol, address] : externs_) {
    run.externs[symbol] = [address](std::span<void* const> buffers) {
      const auto callee = reinterpret_cast<int (*)(void* const*)>(address);
      return StatusOf(
          {callee(buffers.data()) == 0 ? KILN_OK : KILN_EXTERN_FAILED});
    };
  }
  ABSL_RETURN_IF_ERROR(EvaluateProgram(
      program_, run, gpu_ ? cuda::Instructions() : InstructionSet()));
  return arguments.Results();
}

}  // namespace kiln
