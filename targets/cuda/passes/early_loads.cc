#include "targets/cuda/passes/early_loads.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ir/visit.h"
#include "targets/cuda/passes/accesses.h"

namespace kiln::cuda {
namespace {

// What a thread loads ahead, in 32-bit registers.
constexpr int kMostRegisters = 24;

class Hoister {
 public:
  explicit Hoister(const Stmt& launch) : on_chip_(BuffersOf(launch)) {
    Visit(launch, [&](const StmtNode& node) {
      if (node.kind == StmtKind::kStore) written_.insert(node.access.buffer);
    });
  }

  Stmt Hoist(const Stmt& stmt) const {
    if (stmt->kind != StmtKind::kBlock) {
      return MapBody(stmt, [&](const Stmt& inner) { return Hoist(inner); });
    }
    std::vector<Stmt> result;
    Run run;
    for (const Stmt& inner : stmt->body) {
      const bool stores = inner->kind == StmtKind::kStore &&
                          !on_chip_.contains(inner->access.buffer);
      if (!stores ||
          (run.registers >= kMostRegisters && HasNewLoad(run, inner))) {
        result.push_back(Close(std::exchange(run, {})));
      }
      if (stores) {
        Add(run, inner);
      } else {
        result.push_back(Hoist(inner));
      }
    }
    result.push_back(Close(run));
    return Block(std::move(result));
  }

 private:
  struct Run {
    std::vector<Stmt> stores;
    std::vector<Expr> loads;
    int registers = 0;
  };

  std::vector<Expr> NewLoads(const Run& run, const Stmt& store) const {
    std::vector<Expr> loads = kiln::Collect(store->value, Op::kLoad);
    std::erase_if(loads, [&](Expr load) {
      return written_.contains(load.name()) ||
             std::ranges::count(run.loads, load) > 0 ||
             std::ranges::any_of(
                 load.args(), [](Expr e) { return e.node().reads_memory; }) ||
             store->access.mask != Bool(true);
    });
    return loads;
  }

  bool HasNewLoad(const Run& run, const Stmt& store) const {
    return !NewLoads(run, store).empty();
  }

  void Add(Run& run, const Stmt& store) const {
    for (const Expr load : NewLoads(run, store)) {
      run.loads.push_back(load);
      run.registers += std::max(1, load.lanes() * ByteSize(load.type()) / 4);
    }
    run.stores.push_back(store);
  }

  static Stmt Close(const Run& run) {
    Stmt stmt = Block(run.stores);
    if (run.stores.size() < 2 || run.loads.empty()) return stmt;
    Locals locals("loaded");
    Substitution names;
    for (const Expr load : run.loads)
      names.emplace_back(load, locals.Name(load));
    return locals.Around(
        MapExprs(stmt, [&](Expr e) { return Substitute(e, names); }));
  }

  const std::map<std::string, Buffer> on_chip_;
  std::set<std::string> written_;
};

}  // namespace

Stmt LoadBeforeStoring(const Grid& grid) {
  return Hoister(grid.body).Hoist(grid.body);
}

}  // namespace kiln::cuda
