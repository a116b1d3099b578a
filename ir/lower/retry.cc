#include "ir/lower/retry.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Names = std::map<std::string, std::string>;

Access Renamed(Access access, const Names& names) {
  if (const auto it = names.find(access.buffer); it != names.end()) {
    access.buffer = it->second;
  }
  return access;
}

Stmt RenameStores(const Stmt& stmt, const Names& names) {
  if (stmt->kind == StmtKind::kStore) {
    return Store(Renamed(stmt->access, names), stmt->value);
  }
  return MapBody(stmt, [&](const Stmt& s) { return RenameStores(s, names); });
}

// Adds zero times each element to `total`, which stays zero while all are
// finite.
Stmt AddZeros(const Storage& storage, const Access& total) {
  std::vector<Expr> vars;
  for (const Expr extent : storage.tensor().shape) {
    vars.push_back(Var(absl::StrCat("check.", vars.size()), extent));
  }
  const Expr zero = Load(storage.At(vars)) * 0;
  Stmt code = Store(total, Load(total) + Cast(total.type, zero));
  for (size_t i = vars.size(); i-- > 0;) {
    code = For(vars[i], vars[i].arg(0), LoopKind::kSerial, std::move(code));
  }
  return code;
}

}  // namespace

Stmt RetryUnlessFinite(const std::vector<std::string>& checked,
                       const StorageMap& storage, const Kernel& plain,
                       std::vector<KernelArgument>& arguments) {
  Names names;
  for (KernelArgument argument : plain.arguments) {
    std::string& name = argument.buffer.name;
    if (argument.role == KernelArgument::Role::kTemporary ||
        argument.role == KernelArgument::Role::kConstant) {
      const std::string old = name;
      name = names[old] = old + ".plain";
      arguments.push_back(std::move(argument));
    }
  }
  const Stmt again = MapExprs(RenameStores(plain.body, names), [&](Expr root) {
    return Rewrite(root, [&](Expr e) {
      return e.Is(Op::kLoad) ? Load(Renamed(AccessOf(e), names)) : e;
    });
  });

  const Access total = {
      .buffer = "check", .type = DType::kF32, .index = Index(0)};
  const Expr zero = Constant(total.type, 0);
  std::vector<Stmt> code = {Store(total, zero)};
  for (const std::string& name : checked) {
    code.push_back(AddZeros(storage.at(name), total));
  }
  code.push_back(If(Eq(Load(total), zero), Block({}), again));
  return Allocate({total.buffer, total.type, 1, Memory::kRegister},
                  Block(std::move(code)));
}

}  // namespace kiln
