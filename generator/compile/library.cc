#include "generator/compile/library.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "generator/compile/compile.h"
#include "generator/compile/job.h"
#include "generator/compile/target.h"
#include "generator/emit/library.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/program.h"
#include "targets/cpu/codegen.h"
#include "targets/cpu/constant_pool.h"
#include "targets/cpu/machine.h"
#include "targets/cuda/codegen.h"
#include "targets/cuda/sm90_launch.h"
#include "targets/cuda/variant.h"

namespace kiln {
namespace {

absl::StatusOr<cpu::Architecture> ArchitectureOf(
    const std::vector<Target>& targets, cpu::Architecture otherwise) {
  const cpu::Machine* first = nullptr;
  for (const Target& target : targets) {
    if (target.gpu()) continue;
    if (first == nullptr) first = &target.cpu();
    if (target.cpu().architecture != first->architecture) {
      return absl::InvalidArgumentError(
          absl::StrCat("one object cannot hold code for both ", first->name,
                       " and ", target.name()));
    }
  }
  return first != nullptr ? first->architecture : otherwise;
}

// Adds `program`, the latest function's, for a GPU or a CPU target.
void AddProgram(Program program, const Target& target, FunctionInfo& info,
                CompiledLibrary& library) {
  int64_t& workspace = (target.gpu() ? info.cuda : info.cpu)->workspace_bytes;
  workspace = std::max(workspace, program.workspace_bytes());
  const bool external = library.info.weights_layout.has_value();
  if (!target.gpu()) {
    if (external) library.weights.Take(program, 0);
    info.parallel |= program.slots > 1;
    library.code.functions.back().variants.push_back(
        {&target.cpu(), std::move(program)});
    return;
  }
  std::vector<cuda::Variant>& variants = library.device.variants;
  auto it = std::ranges::find_if(variants, [&](const cuda::Variant& variant) {
    return variant.machine.name == target.name();
  });
  if (it == variants.end()) it = variants.insert(it, {target.cuda(), {}});
  if (external) library.weights.Take(program, 1 + (it - variants.begin()));
  it->programs.push_back(std::move(program));
}

absl::Status CheckEmbeddedBytes(const CompiledLibrary& library) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  cpu::ConstantPool pool;
  const auto add = [&](const Program& program) {
    for (const Array& constant : program.constants) pool.Add(constant);
  };
  for (const cpu::Function& function : library.code.functions) {
    for (const cpu::Variant& variant : function.variants) add(variant.program);
  }
  for (const cuda::Variant& variant : library.device.variants) {
    std::ranges::for_each(variant.programs, add);
  }
  if (pool.bytes() <= kLimit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the constants take ", CeilDiv(pool.bytes(), 1 << 20),
      " MiB, and an object may embed ", kLimit >> 20, " MiB; ",
      library.info.weights_layout
          ? "weights_mode = \"external\" moves only those that come from "
            "weights and initializers"
          : "set weights_mode = \"external\" (--weights_mode=external) to "
            "keep the weights in a file"));
}

}  // namespace

absl::StatusOr<CompiledLibrary> LowerLibrary(Job& job, CompileOptions options) {
  options.names.cpu = !std::ranges::all_of(job.targets, &Target::gpu);
  options.names.cuda = std::ranges::any_of(job.targets, &Target::gpu);
  options.names.external_weights = job.external_weights;
  CompiledLibrary library;
  ABSL_ASSIGN_OR_RETURN(library.info,
                        DescribeLibrary(options.names, job.functions));
  ABSL_ASSIGN_OR_RETURN(library.code.architecture,
                        ArchitectureOf(job.targets, options.architecture));
  library.device.load_symbol = library.info.cuda_load_symbol;
  library.device.upload_symbol = library.info.cuda_upload_symbol;
  for (size_t i = 0; i < job.functions.size(); ++i) {
    const Function& function = job.functions[i];
    FunctionInfo& info = library.info.functions[i];
    info.parallel = false;
    if (info.cpu) library.code.functions.push_back({info.cpu->symbol, {}});
    if (info.cuda) library.device.symbols.push_back(info.cuda->symbol);
    for (const Target& target : job.targets) {
      std::ranges::move(
          DescribeTasks(job.graph(function, target), target, job.scheduler),
          std::back_inserter(info.tasks));
      ABSL_ASSIGN_OR_RETURN(Program program, job.Compile(function, target));
      AddProgram(std::move(program), target, info, library);
    }
  }
  // Later cards need PTX that they can compile.
  if (!library.device.variants.empty() &&
      !cuda::ServesLaterCards(library.device.variants)) {
    const Target oldest(cuda::Machines().front());
    for (size_t i = 0; i < job.functions.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(Program program,
                            job.Compile(job.functions[i], oldest));
      AddProgram(std::move(program), oldest, library.info.functions[i],
                 library);
    }
  }
  if (job.external_weights) {
    library.info.weights_layout = library.weights.Layout();
  }
  return library;
}

absl::StatusOr<CompiledLibrary> CompileLibrary(Job& job,
                                               const CompileOptions& options) {
  ABSL_ASSIGN_OR_RETURN(CompiledLibrary library, LowerLibrary(job, options));
  ABSL_RETURN_IF_ERROR(CheckEmbeddedBytes(library));
  if (library.device.variants.empty()) return library;
  ABSL_ASSIGN_OR_RETURN(cuda::Code code,
                        cuda::GenerateCode(library.device, options.tools));
  library.fatbin = std::move(code.fatbin);
  library.code.forwarders = std::move(code.forwarders);
  return library;
}

}  // namespace kiln
