#include "ir/lower/in_place.h"

#include <algorithm>
#include <vector>

#include "ir/visit.h"

namespace kiln {
namespace {

// Whether `writer` reads each element of `input` only to replace it.
bool ReadsOnlyItsOwnElement(const PlannedStage& writer, const Tensor& input) {
  const Stage& stage = writer.stage;
  if (stage.kind == StageKind::kSort) return false;
  Stage earlier = stage;
  std::vector<Expr> last = writer.finish;
  if (stage.kind == StageKind::kMap) last.swap(earlier.values);
  if (stage.kind == StageKind::kScatter) last.swap(earlier.base);
  return std::ranges::count(earlier.reads(), input.name, &Expr::name) == 0 &&
         std::ranges::all_of(Stage{.values = last}.reads(), [&](Expr read) {
           return read.name() != input.name || read == input.At(stage.axes);
         });
}

bool Loads(const Stmt& stmt, const std::string& buffer) {
  bool found = false;
  Visit(stmt, [&](const StmtNode& s) {
    for (const Expr e : ExprsOf(s)) {
      found |=
          std::ranges::count(Collect(e, Op::kLoad), buffer, &Expr::name) > 0;
    }
  });
  return found;
}

bool Stores(const Stmt& stmt, const std::string& buffer) {
  bool found = false;
  Visit(stmt, [&](const StmtNode& s) {
    found |= s.kind == StmtKind::kStore && s.access.buffer == buffer;
  });
  return found;
}

// A scatter in place then writes just its updates.
Stmt DropSelfCopies(const Stmt& stmt) {
  if (stmt->kind == StmtKind::kStore && stmt->value == Load(stmt->access)) {
    return Block({});
  }
  return MapBody(stmt, DropSelfCopies);
}

}  // namespace

Stmt WriteInPlace(const Plan& plan, const Bounds& bounds, const Stmt& body,
                  const std::string& output, const std::string& input) {
  const PlannedStage* writer = plan.Producer(output);
  const Tensor& old = bounds.storage.at(input).tensor();
  const Tensor& updated = bounds.storage.at(output).tensor();
  if (old.type != updated.type || old.shape != updated.shape ||
      !ReadsOnlyItsOwnElement(*writer, old)) {
    return body;
  }
  const Nest& nest =
      std::ranges::find(bounds.stages, writer, [](const BoundStage& stage) {
        return stage.nest.planned;
      })->nest;
  for (const BoundStage& other : bounds.stages) {
    if (&other.nest != &nest && CommonLevels(nest, other.nest) > 0 &&
        std::ranges::count(other.nest.planned->reads(), input, &Expr::name) >
            0) {
      return body;
    }
  }
  if (body->kind == StmtKind::kBlock) {
    bool overwritten = false;
    for (const Stmt& statement : body->body) {
      if (overwritten && Loads(statement, input)) return body;
      overwritten |= Stores(statement, output);
    }
  }
  return DropSelfCopies(MapExprs(body, [&](Expr root) {
    return Rewrite(root, [&](Expr e) {
      if (!e.Is(Op::kLoad) || e.name() != input) return e;
      Access access = AccessOf(e);
      access.buffer = output;
      return Load(access);
    });
  }));
}

}  // namespace kiln
