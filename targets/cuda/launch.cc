#include "targets/cuda/launch.h"

namespace kiln::cuda {

std::vector<Stmt> StatementsOf(const Kernel& kernel) {
  if (kernel.body->kind == StmtKind::kBlock) return kernel.body->body;
  return {kernel.body};
}

Launch LaunchOf(const Stmt& stmt) {
  Launch launch{.shared = PlanScratch(stmt, Memory::kShared)};
  for (const StmtNode* loop = stmt.get();
       loop->kind == StmtKind::kFor && loop->loop != LoopKind::kSerial;
       loop = loop->body[0].get()) {
    if (IsBlock(loop->loop)) {
      launch.blocks[AxisOf(loop->loop)] = loop->value;
    } else {
      launch.threads[AxisOf(loop->loop)] = loop->value.integer();
    }
  }
  return launch;
}

}  // namespace kiln::cuda
