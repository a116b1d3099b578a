#include "ir/loops.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <set>

#include "absl/log/check.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

Stmt Make(StmtNode node) { return std::make_shared<StmtNode>(std::move(node)); }

// `node` again, through the constructors that simplify.
Stmt Remake(StmtNode node) {
  switch (node.kind) {
    case StmtKind::kBlock:
      return Block(std::move(node.body));
    case StmtKind::kFor:
      return For(node.var, node.value, node.loop, node.body[0]);
    case StmtKind::kLet:
      return Let(node.var, node.value, node.body[0]);
    case StmtKind::kIf:
      return If(node.value, node.body[0], node.body[1]);
    case StmtKind::kStore:
      return Store(std::move(node.access), node.value);
    case StmtKind::kAllocate:
      return Allocate(std::move(node.buffer), node.body[0]);
    default:
      return Make(std::move(node));
  }
}

bool HasAccess(const StmtNode& node) {
  return node.kind == StmtKind::kStore || node.kind == StmtKind::kPrefetch;
}

// One spelling for each mask that is the same in every lane.
Expr PlainMask(Expr mask) {
  return mask.Is(Op::kBroadcast) ? mask.arg(0) : mask;
}

// What PlanScratch needs to know of each buffer, over all its allocations.
struct Lifetimes {
  std::vector<std::string> order;
  std::map<std::string, int64_t> bytes;
  std::set<std::pair<std::string, std::string>> together;
};

void FindLifetimes(const Stmt& stmt, Memory memory,
                   std::vector<std::string>& alive, Lifetimes& found) {
  const Buffer& buffer = stmt->buffer;
  const bool counts =
      stmt->kind == StmtKind::kAllocate && buffer.memory == memory;
  if (counts) {
    if (!found.bytes.contains(buffer.name)) found.order.push_back(buffer.name);
    int64_t& bytes = found.bytes[buffer.name];
    bytes = std::max(bytes, RoundUp(buffer.bytes(), 64));
    for (const std::string& other : alive) {
      found.together.insert(std::minmax(other, buffer.name));
    }
    alive.push_back(buffer.name);
  }
  for (const Stmt& inner : stmt->body) {
    FindLifetimes(inner, memory, alive, found);
  }
  if (counts) alive.pop_back();
}

}  // namespace

Expr Load(const Access& access) {
  return Expr(ExprNode{
      .op = Op::kLoad,
      .type = access.type,
      .lanes = access.lanes,
      .name = access.buffer,
      .args = {access.index, access.lanes == 1 ? Index(1) : access.stride,
               PlainMask(access.mask)},
      .integer = access.active});
}

Access AccessOf(Expr load) {
  return {.buffer = load.name(),
          .type = load.type(),
          .lanes = load.lanes(),
          .index = load.arg(0),
          .stride = load.arg(1),
          .mask = PlainMask(load.arg(2)),
          .active = static_cast<int>(load.integer())};
}

std::string_view Name(LoopKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"for", "parallel", "unrolled", "vectorized", "block.x", "block.y",
       "block.z", "thread.x", "thread.y", "thread.z"});
  return kNames[static_cast<size_t>(kind)];
}

Stmt Block(std::vector<Stmt> body) {
  StmtNode node;
  for (Stmt& stmt : body) {
    if (stmt->kind == StmtKind::kBlock) {
      node.body.insert(node.body.end(), stmt->body.begin(), stmt->body.end());
    } else {
      node.body.push_back(std::move(stmt));
    }
  }
  return node.body.size() == 1 ? node.body.front() : Make(std::move(node));
}

Stmt For(Expr var, Expr extent, LoopKind kind, Stmt body) {
  if (IsEmpty(body) || Bound(extent) <= 0) return Block({});
  return Make({.kind = StmtKind::kFor,
               .var = var,
               .value = extent,
               .loop = kind,
               .body = {std::move(body)}});
}

Stmt Let(Expr var, Expr value, Stmt body) {
  if (IsEmpty(body)) return body;
  return Make({.kind = StmtKind::kLet,
               .var = var,
               .value = value,
               .body = {std::move(body)}});
}

Stmt If(Expr condition, Stmt if_true, Stmt if_false) {
  if (const auto known = condition.AsInt()) return *known ? if_true : if_false;
  if (IsEmpty(if_true) && IsEmpty(if_false)) return if_true;
  return Make({.kind = StmtKind::kIf,
               .value = condition,
               .body = {std::move(if_true), std::move(if_false)}});
}

Stmt Store(Access access, Expr value) {
  CHECK(access.type == value.type())
      << access.buffer << " = " << ToString(value);
  access.mask = PlainMask(access.mask);
  if (access.mask == Bool(false)) return Block({});
  return Make({.kind = StmtKind::kStore,
               .value = Broadcast(value, access.lanes),
               .access = std::move(access)});
}

Stmt Allocate(Buffer buffer, Stmt body) {
  if (IsEmpty(body)) return body;
  return Make({.kind = StmtKind::kAllocate,
               .buffer = std::move(buffer),
               .body = {std::move(body)}});
}

Stmt Evaluate(Expr call) {
  return Make({.kind = StmtKind::kEvaluate, .value = call});
}

Stmt Prefetch(Access access) {
  return Make({.kind = StmtKind::kPrefetch, .access = std::move(access)});
}

Stmt Barrier() { return Make({.kind = StmtKind::kBarrier}); }

bool IsEmpty(const Stmt& stmt) {
  return stmt->kind == StmtKind::kBlock && stmt->body.empty();
}

Stmt MapBody(const Stmt& stmt, absl::FunctionRef<Stmt(const Stmt&)> change) {
  if (stmt->body.empty()) return stmt;
  StmtNode node = *stmt;
  for (Stmt& inner : node.body) inner = change(inner);
  return node.body == stmt->body ? stmt : Remake(std::move(node));
}

Stmt MapExprs(const Stmt& stmt, absl::FunctionRef<Expr(Expr)> change) {
  StmtNode node = *stmt;
  if (node.value) node.value = change(node.value);
  if (node.kind == StmtKind::kIf && node.value.Is(Op::kConstant)) {
    return MapExprs(If(node.value, node.body[0], node.body[1]), change);
  }
  if (HasAccess(node)) {
    Access& access = node.access;
    for (Expr* e : {&access.index, &access.stride, &access.mask}) {
      *e = change(*e);
    }
  }
  for (Stmt& inner : node.body) inner = MapExprs(inner, change);
  return Remake(std::move(node));
}

std::vector<Expr> ExprsOf(const StmtNode& stmt) {
  std::vector<Expr> exprs;
  if (HasAccess(stmt)) {
    exprs = {stmt.access.index, stmt.access.stride, stmt.access.mask};
  }
  if (stmt.value) exprs.push_back(stmt.value);
  return exprs;
}

void Visit(const Stmt& stmt, absl::FunctionRef<void(const StmtNode&)> visit) {
  visit(*stmt);
  for (const Stmt& inner : stmt->body) Visit(inner, visit);
}

ScratchPlan PlanScratch(const Stmt& body, Memory memory) {
  Lifetimes lifetimes;
  std::vector<std::string> alive;
  FindLifetimes(body, memory, alive, lifetimes);
  ScratchPlan plan;
  for (const std::string& name : lifetimes.order) {
    int64_t offset = 0;
    for (const auto& [other, start] : plan.offsets) {
      if (lifetimes.together.contains(std::minmax(other, name))) {
        offset = std::max(offset, start + lifetimes.bytes[other]);
      }
    }
    plan.offsets.emplace_back(name, offset);
    plan.bytes = std::max(plan.bytes, offset + lifetimes.bytes[name]);
  }
  return plan;
}

}  // namespace kiln
