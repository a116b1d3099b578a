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

// Whether `reader`, which shares loops with `writer`, may read elements of
// `input` that another turn of them replaces, or another thread of a GPU.
bool ReadsAcrossTurns(const Plan& plan, const Nest& reader,
                      const std::string& input, const Nest& writer) {
  const auto has_input = [&](const std::vector<Expr>& reads) {
    return std::ranges::count(reads, input, &Expr::name) > 0;
  };
  return has_input(Stage{.domain = reader.live}.reads()) ||
         has_input(Stage{.domain = reader.planned->stage.domain}.reads()) ||
         (has_input(reader.planned->reads()) &&
          (plan.gpu || !ReadsWithinTurn(reader, {input}, writer)));
}

// Whether in some block a load of `input` follows a store to `output`.
bool LoadsAfterStore(const Stmt& body, const std::string& input,
                     const std::string& output) {
  bool found = false;
  Visit(body, [&](const StmtNode& s) {
    bool overwritten = false;
    for (const Stmt& statement : s.body) {
      if (s.kind != StmtKind::kBlock) break;
      found |= overwritten && Loads(statement, input);
      overwritten |= Stores(statement, output);
    }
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

Stmt MovePrefetches(const Stmt& stmt, const std::string& from,
                    const std::string& to) {
  if (stmt->kind == StmtKind::kPrefetch && stmt->access.buffer == from) {
    Access access = stmt->access;
    access.buffer = to;
    return Prefetch(access);
  }
  return MapBody(stmt,
                 [&](const Stmt& s) { return MovePrefetches(s, from, to); });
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
        ReadsAcrossTurns(plan, other.nest, input, nest)) {
      return body;
    }
  }
  if (LoadsAfterStore(body, input, output)) return body;
  return DropSelfCopies(
      MapExprs(MovePrefetches(body, input, output), [&](Expr root) {
        return Rewrite(root, [&](Expr e) {
          if (!e.Is(Op::kLoad) || e.name() != input) return e;
          Access access = AccessOf(e);
          access.buffer = output;
          return Load(access);
        });
      }));
}

}  // namespace kiln
