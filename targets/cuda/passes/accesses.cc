#include "targets/cuda/passes/accesses.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/visit.h"

namespace kiln::cuda {

bool Any(const Stmt& stmt, absl::FunctionRef<bool(const StmtNode&)> test) {
  return test(*stmt) || std::ranges::any_of(stmt->body, [&](const Stmt& inner) {
           return Any(inner, test);
         });
}

bool Uses(const Stmt& stmt, Expr var) {
  return Any(stmt, [&](const StmtNode& node) {
    return std::ranges::any_of(ExprsOf(node),
                               [&](Expr e) { return kiln::Uses(e, var); });
  });
}

Stmt Replace(const Stmt& stmt, Expr var, Expr value) {
  const Substitution substitution = {{var, value}};
  return MapExprs(stmt, [&](Expr e) { return Substitute(e, substitution); });
}

bool IsCall(Expr e, std::string_view name) {
  return e && e.Is(Op::kCall) && e.name() == name;
}

Expr MarkOf(const Stmt& stmt, std::string_view name) {
  if (stmt->kind != StmtKind::kFor || stmt->body[0]->kind != StmtKind::kBlock) {
    return {};
  }
  const Expr first = stmt->body[0]->body[0]->value;
  return IsCall(first, name) ? first : Expr();
}

std::vector<Expr> Collect(const Stmt& stmt, Op op) {
  std::vector<Expr> found;
  Visit(stmt, [&](const StmtNode& node) {
    for (Expr e : ExprsOf(node)) {
      std::ranges::copy(kiln::Collect(e, op), std::back_inserter(found));
    }
  });
  return found;
}

std::vector<Access> AccessesOf(const Stmt& stmt, const std::string& buffer) {
  std::vector<Access> accesses;
  Visit(stmt, [&](const StmtNode& node) {
    if (node.kind == StmtKind::kStore && node.access.buffer == buffer) {
      accesses.push_back(node.access);
    }
  });
  for (Expr load : Collect(stmt, Op::kLoad)) {
    if (load.name() == buffer) accesses.push_back(AccessOf(load));
  }
  return accesses;
}

namespace {

Stmt MapStores(const Stmt& stmt, const std::string& buffer,
               absl::FunctionRef<Access(Access)> change) {
  if (stmt->kind == StmtKind::kStore && stmt->access.buffer == buffer) {
    return Store(change(stmt->access), stmt->value);
  }
  return MapBody(stmt,
                 [&](const Stmt& s) { return MapStores(s, buffer, change); });
}

}  // namespace

Stmt MapAccesses(const Stmt& stmt, const std::string& buffer,
                 absl::FunctionRef<Access(Access)> change) {
  const auto load = [&](Expr e) {
    return e.Is(Op::kLoad) && e.name() == buffer ? Load(change(AccessOf(e)))
                                                 : e;
  };
  return MapStores(
      MapExprs(
          stmt,
          [&](Expr e) { return e.node().reads_memory ? Rewrite(e, load) : e; }),
      buffer, change);
}

std::map<std::string, Buffer> BuffersOf(const Stmt& stmt) {
  std::map<std::string, Buffer> buffers;
  Visit(stmt, [&](const StmtNode& node) {
    if (node.kind == StmtKind::kAllocate) {
      buffers[node.buffer.name] = node.buffer;
    }
  });
  return buffers;
}

Stmt Issue(std::string_view name, std::vector<Expr> operands,
           std::vector<int64_t> immediates) {
  return Evaluate(Call(std::string(name), DType::kBool, 1, std::move(operands),
                       std::move(immediates)));
}

Expr Locals::Name(Expr value) {
  values_.push_back(value);
  names_.push_back(
      Local(absl::StrCat(stem_, names_.size()), value.type(), value.lanes()));
  return names_.back();
}

Stmt Locals::Around(Stmt body) const {
  for (size_t i = names_.size(); i-- > 0;) {
    body = Let(names_[i], values_[i], body);
  }
  return body;
}

Expr SideBySide(std::vector<Expr> values) {
  const DType type = values[0].type();
  if (std::ranges::all_of(values, [](Expr value) {
        return value.Is(Op::kCast) && value.arg(0).type() == DType::kF32;
      })) {
    for (Expr& value : values) value = value.arg(0);
  }
  return Cast(type, Concat(std::move(values)));
}

bool IsMultiple(Expr index, int64_t factor) {
  return Mod(index, factor) == Index(0);
}

bool IsAlignedRun(const Access& access) {
  return access.active == access.lanes && access.mask.lanes() == 1 &&
         (access.lanes == 1 || access.stride == Index(1)) &&
         IsMultiple(access.index, access.lanes);
}

}  // namespace kiln::cuda
