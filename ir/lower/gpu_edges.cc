#include "ir/lower/gpu_edges.h"

#include <cstdint>

#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Whether `extent`, at most `full`, is never between 0 and `full`.
bool IsAllOrNothing(Expr extent, int64_t full) {
  if (!extent.Is(Op::kMin)) return Mod(extent, full) == Index(0);
  return IsAllOrNothing(extent.arg(0), full) &&
         IsAllOrNothing(extent.arg(1), full);
}

// A comparison that is affine in the lane is monotonic, so it is the same in
// every lane if it is in the first and the last.
Expr WithoutLane(Expr e, Expr lane) {
  if (!e.Is(Op::kLe) || e.arg(0).type() != DType::kIndex || !Uses(e, lane) ||
      !StrideOf(e.arg(0) - e.arg(1), lane)) {
    return e;
  }
  const Expr first = Substitute(e, {{lane, Index(0)}});
  return first == Substitute(e, {{lane, Index(Bound(lane))}}) ? first : e;
}

}  // namespace

Stmt KeepVectorsWhole(const Stmt& stmt) {
  const StmtNode& loop = *stmt;
  if (loop.kind != StmtKind::kFor || (loop.loop != LoopKind::kVectorized &&
                                      loop.loop != LoopKind::kUnrolled)) {
    return MapBody(stmt, KeepVectorsWhole);
  }
  const bool vector = loop.loop == LoopKind::kVectorized;
  const Stmt body = !vector ? KeepVectorsWhole(loop.body[0])
                            : MapExprs(loop.body[0], [&](Expr root) {
                                return Rewrite(root, [&](Expr e) {
                                  return WithoutLane(e, loop.var);
                                });
                              });
  const int64_t full = Bound(loop.value);
  const Stmt whole = For(loop.var, Index(full), loop.loop, body);
  if (IsAllOrNothing(loop.value, full)) return If(Lt(0, loop.value), whole);
  const Stmt cut = For(loop.var, loop.value, loop.loop, body);
  return vector ? If(Le(full, loop.value), whole, cut) : cut;
}

}  // namespace kiln
