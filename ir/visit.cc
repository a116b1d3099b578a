#include "ir/visit.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"

namespace kiln {
namespace {

void VisitOnce(Expr e, absl::FunctionRef<void(Expr)> visit,
               absl::flat_hash_set<Expr>& seen) {
  if (!seen.insert(e).second) return;
  for (const Expr arg : e.args()) VisitOnce(arg, visit, seen);
  visit(e);
}

// Rebuilds from the leaves up, except where `done` has the answer already or
// `skip` says that nothing can change.
template <typename Skip, typename Finish>
Expr Rebuild(Expr e, absl::flat_hash_map<Expr, Expr>& done, Skip skip,
             Finish finish) {
  if (skip(e)) return e;
  if (const auto it = done.find(e); it != done.end()) return it->second;
  std::vector<Expr> args = e.args();
  for (Expr& arg : args) arg = Rebuild(arg, done, skip, finish);
  const Expr result = finish(WithArgs(e, std::move(args)));
  done.emplace(e, result);
  return result;
}

bool Finds(Expr e, Expr var, absl::flat_hash_set<Expr>& seen) {
  if (e == var) return true;
  const uint64_t wanted = var.node().var_filter;
  if ((e.node().var_filter & wanted) != wanted) return false;
  if (e.args().size() > 1 && !seen.insert(e).second) return false;
  return std::ranges::any_of(e.args(),
                             [&](Expr arg) { return Finds(arg, var, seen); });
}

}  // namespace

void Visit(Expr e, absl::FunctionRef<void(Expr)> visit) {
  absl::flat_hash_set<Expr> seen;
  VisitOnce(e, visit, seen);
}

std::vector<Expr> Collect(Expr e, Op op) {
  std::vector<Expr> found;
  Visit(e, [&](Expr node) {
    if (node.Is(op)) found.push_back(node);
  });
  return found;
}

Expr Rewrite(Expr e, absl::FunctionRef<Expr(Expr)> rewrite) {
  absl::flat_hash_map<Expr, Expr> done;
  return Rebuild(e, done, [](Expr) { return false; }, rewrite);
}

Substitution Zip(const std::vector<Expr>& from, const std::vector<Expr>& to) {
  CHECK_EQ(from.size(), to.size());
  Substitution pairs;
  pairs.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i) pairs.emplace_back(from[i], to[i]);
  return pairs;
}

Expr Substitute(Expr e, const Substitution& substitution) {
  return Substitute(std::vector<Expr>{e}, substitution).front();
}

std::vector<Expr> Substitute(const std::vector<Expr>& exprs,
                             const Substitution& substitution) {
  absl::flat_hash_map<Expr, Expr> done(substitution.begin(),
                                       substitution.end());
  bool only_vars = true;
  uint64_t filter = 0;
  for (const auto& [from, to] : substitution) {
    only_vars &= from.Is(Op::kVar) || from.Is(Op::kSize);
    filter |= from.node().var_filter;
  }
  std::vector<Expr> results = exprs;
  for (Expr& e : results) {
    e = Rebuild(
        e, done,
        [&](Expr x) {
          return only_vars && (x.node().var_filter & filter) == 0;
        },
        [](Expr x) { return x; });
  }
  return results;
}

bool Uses(Expr e, Expr var) {
  absl::flat_hash_set<Expr> seen;
  return Finds(e, var, seen);
}

}  // namespace kiln
