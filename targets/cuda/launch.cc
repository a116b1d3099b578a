#include "targets/cuda/launch.h"

namespace kiln::cuda {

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
