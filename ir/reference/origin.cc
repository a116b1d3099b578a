#include "ir/reference/origin.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {

void PassOnOrigins(const Stage& stage,
                   const std::map<std::string, Array>& tensors,
                   std::vector<Array>& results) {
  const std::vector<Expr> reads = stage.reads();
  if (absl::c_none_of(reads, [&](Expr read) {
        return tensors.at(read.name()).replaceable();
      })) {
    return;
  }
  std::map<std::string, std::string> identities;
  for (const Expr read : reads) {
    identities[read.name()] = absl::StrCat(tensors.at(read.name()).Identity());
  }
  Substitution positional;
  for (const Expr var : stage.vars()) {
    positional.emplace_back(
        var, Var(absl::StrCat("v", positional.size()), var.arg(0)));
  }
  Stage formula = stage.Map([&](Expr root) {
    return Rewrite(Substitute(root, positional), [&](Expr e) {
      return e.Is(Op::kRead) ? Read(identities.at(e.name()), e.type(), e.args())
                             : e;
    });
  });
  formula.axes = Substitute(stage.axes, positional);
  for (DomainAxis& axis : formula.domain) {
    axis.var = Substitute(axis.var, positional);
  }
  formula.results.assign(results.size(), "");
  const std::string text = ToString(formula);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = results[i].WithOrigin(absl::StrCat(i, text));
  }
}

}  // namespace kiln
