#include "targets/cuda/passes/interior.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

// A branch costs about as much as these tests.
constexpr int kFewestTests = 8;

// The tests `rest + c <= 0`, for several constants c.
struct Edge {
  Expr rest;
  int64_t farthest = 0;
  std::vector<Expr> tests = {};
};

// Whether all of `stmt` can go in a branch that only some threads take, and
// binds no index that its tests might use.
bool IsPlain(const Stmt& stmt) {
  return !Any(stmt, [](const StmtNode& node) {
    return node.kind == StmtKind::kFor || node.kind == StmtKind::kBarrier ||
           node.buffer.memory == Memory::kShared ||
           (node.kind == StmtKind::kLet && node.var.Is(Op::kVar)) ||
           (node.value && !kiln::Collect(node.value, Op::kCall).empty());
  });
}

std::vector<Edge> EdgesOf(const Stmt& run) {
  std::vector<Edge> edges;
  for (const Expr test : Collect(run, Op::kLe)) {
    if (test.lanes() > 1 || test.arg(0).type() != DType::kIndex ||
        test.node().reads_memory) {
      continue;
    }
    const Expr difference = test.arg(0) - test.arg(1);
    const int64_t constant = ToLinear(difference).constant;
    auto edge = std::ranges::find(edges, difference - constant, &Edge::rest);
    if (edge == edges.end()) {
      edge = edges.insert(edge, {difference - constant, constant});
    }
    edge->farthest = std::max(edge->farthest, constant);
    edge->tests.push_back(test);
  }
  return edges;
}

Stmt Branch(const Stmt& run) {
  Expr inside = Bool(true);
  absl::flat_hash_set<Expr> passed;
  int saved = 0;
  for (const Edge& edge : EdgesOf(run)) {
    if (edge.tests.size() < 2) continue;
    inside = And(inside, Le(edge.rest + edge.farthest, 0));
    passed.insert(edge.tests.begin(), edge.tests.end());
    saved += static_cast<int>(edge.tests.size()) - 1;
  }
  if (saved < kFewestTests) return run;
  const Stmt untested = MapExprs(run, [&](Expr root) {
    return Rewrite(root,
                   [&](Expr e) { return passed.contains(e) ? Bool(true) : e; });
  });
  return If(inside, untested, run);
}

Stmt BranchInside(const Stmt& stmt) {
  if (IsPlain(stmt)) return Branch(stmt);
  if (stmt->kind != StmtKind::kBlock) return MapBody(stmt, BranchInside);
  std::vector<Stmt> result;
  for (auto first = stmt->body.begin(); first != stmt->body.end();) {
    const auto end =
        std::max(first + 1, std::find_if_not(first, stmt->body.end(), IsPlain));
    result.push_back(BranchInside(Block({first, end})));
    first = end;
  }
  return Block(std::move(result));
}

}  // namespace

Stmt BranchAroundEdges(const Grid& grid) { return BranchInside(grid.body); }

}  // namespace kiln::cuda
