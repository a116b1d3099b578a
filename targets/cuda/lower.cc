#include "targets/cuda/lower.h"

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/passes/banks.h"
#include "targets/cuda/passes/barriers.h"
#include "targets/cuda/passes/combine.h"
#include "targets/cuda/passes/early_loads.h"
#include "targets/cuda/passes/grid.h"
#include "targets/cuda/passes/guards.h"
#include "targets/cuda/passes/interior.h"
#include "targets/cuda/passes/matrix.h"
#include "targets/cuda/passes/pipeline.h"
#include "targets/cuda/passes/place_buffers.h"
#include "targets/cuda/passes/results.h"
#include "targets/cuda/passes/rings.h"
#include "targets/cuda/passes/specialize.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

absl::Status CheckLimit(int64_t needed, int64_t limit, std::string_view what,
                        const Machine& machine) {
  if (needed <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("a launch needs ", needed, " ",
                                                 what, "; ", machine.name,
                                                 " allows ", limit));
}

absl::Status CheckShape(const Grid& grid, const Machine& machine) {
  constexpr std::array<int64_t, 3> kMostBlocks = {INT32_MAX, 65535, 65535};
  constexpr std::array<int64_t, 3> kMostThreads = {1024, 1024, 64};
  for (int axis = 0; axis < 3; ++axis) {
    ABSL_RETURN_IF_ERROR(CheckLimit(
        Bound(grid.blocks[axis].arg(0)), kMostBlocks[axis],
        absl::StrCat("turns of ", grid.blocks[axis].name()), machine));
    ABSL_RETURN_IF_ERROR(CheckLimit(
        grid.extent(axis), kMostThreads[axis],
        absl::StrCat("turns of ", grid.threads[axis].name()), machine));
  }
  return CheckLimit(grid.size(), kMaxBlockThreads, "threads in a block",
                    machine);
}

absl::StatusOr<Stmt> MakeLaunch(const Stmt& stmt, const Machine& machine) {
  ABSL_ASSIGN_OR_RETURN(Grid grid, MakeGrid(stmt));
  ABSL_RETURN_IF_ERROR(CheckShape(grid, machine));
  ABSL_ASSIGN_OR_RETURN(const BoxLayouts layouts, FindBoxLayouts(grid.body));
  if (!layouts.empty() && machine.capability != kWarpgroupCapability) {
    return absl::InvalidArgumentError(
        absl::StrCat("`tma` needs sm_90, not ", machine.name));
  }
  grid.body = CombineAcrossThreads(grid);
  // Before placing, since it has threads read each other's operands.
  ABSL_ASSIGN_OR_RETURN(grid.body, UseMatrixInstructions(grid, layouts));
  Transfers transfers;
  grid.body = StoreResults(grid, layouts.empty() ? nullptr : &transfers);
  ABSL_ASSIGN_OR_RETURN(grid, MakeRings(grid, layouts, machine, transfers));
  grid.body = PlaceBuffers(grid);
  // Before pipelining, which checks that copies are aligned.
  grid.body = AvoidBankConflicts(grid);
  ABSL_ASSIGN_OR_RETURN(grid.body, PipelineCopies(grid));
  grid.body = GuardPieces(grid);
  grid.body = InsertBarriers(grid);
  grid.body = BranchAroundEdges(grid);
  grid.body = LoadBeforeStoring(grid);
  ABSL_ASSIGN_OR_RETURN(
      Stmt launch,
      layouts.empty() ? ToLaunch(grid) : Specialize(grid, transfers, machine));
  const Launch shape = LaunchOf(launch);
  ABSL_RETURN_IF_ERROR(
      CheckLimit(shape.threads[0] * shape.threads[1] * shape.threads[2],
                 kMaxBlockThreads, "threads in a block", machine));
  ABSL_RETURN_IF_ERROR(CheckLimit(shape.shared.bytes,
                                  machine.block_shared_bytes,
                                  "bytes of shared memory", machine));
  return launch;
}

}  // namespace

absl::StatusOr<Kernel> LowerToLaunches(const Task& task,
                                       const Schedule& schedule,
                                       const Machine& machine,
                                       LowerOptions options) {
  options.gpu = true;
  ABSL_ASSIGN_OR_RETURN(Kernel kernel, Lower(task, schedule, options));
  StmtNode launches;
  for (const Stmt& stmt : kernel.body->body) {
    const absl::StatusOr<Stmt> launch = MakeLaunch(stmt, machine);
    if (!launch.ok()) {
      const bool located = !schedule.empty() && !schedule[0].where.empty();
      return absl::InvalidArgumentError(absl::StrCat(
          located ? schedule[0].where : task.name, ": error: ",
          WithAliases(task, std::string(launch.status().message()))));
    }
    if (!IsEmpty(*launch)) launches.body.push_back(*launch);
  }
  kernel.body = std::make_shared<StmtNode>(std::move(launches));
  return kernel;
}

}  // namespace kiln::cuda
