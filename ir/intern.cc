// The table that makes equal expressions one node, and what it caches of each.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/node_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/synchronization/mutex.h"
#include "ir/expr.h"
#include "ir/index.h"

namespace kiln {
namespace {

// Stands for infinity, and leaves room to add two bounds.
constexpr int64_t kHuge = int64_t{1} << 61;
constexpr Interval kAnything = {-kHuge, kHuge};

int64_t Saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kHuge, kHuge));
}

Interval Plus(Interval a, Interval b) {
  return {a.min == -kHuge || b.min == -kHuge ? -kHuge : Saturate(a.min + b.min),
          a.max == kHuge || b.max == kHuge ? kHuge : Saturate(a.max + b.max)};
}

Interval Times(Interval a, Interval b) {
  const auto [low, high] = std::minmax(
      {Saturate(__int128{a.min} * b.min), Saturate(__int128{a.min} * b.max),
       Saturate(__int128{a.max} * b.min), Saturate(__int128{a.max} * b.max)});
  return {low, high};
}

Interval Hull(Interval a, Interval b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

Interval Quotient(Interval a, Interval b) {
  if (b.min < 0 || a.min == -kHuge || a.max == kHuge) return kAnything;
  const int64_t least = std::max<int64_t>(b.min, 1);
  const int64_t most = std::max<int64_t>(b.max, 1);
  const Interval result = {
      std::min(FloorDiv(a.min, least), FloorDiv(a.min, most)),
      std::max(FloorDiv(a.max, least), FloorDiv(a.max, most))};
  return b.min == 0 ? Hull(result, {0, 0}) : result;
}

Interval Remainder(Interval a, Interval b) {
  if (b.min < 0) return kAnything;
  const int64_t most = std::max<int64_t>(b.max - 1, 0);
  return {0, a.min >= 0 ? std::min(a.max, most) : most};
}

Interval RangeOf(DType type) {
  if (type == DType::kBool) return {0, 1};
  if (IsFloat(type) || ByteSize(type) == 8) return kAnything;
  const int64_t values = int64_t{1} << (8 * ByteSize(type));
  return IsUnsigned(type) ? Interval{0, values - 1}
                          : Interval{-values / 2, values / 2 - 1};
}

Interval BoundsOf(const ExprNode& node) {
  if (node.type != DType::kIndex) return RangeOf(node.type);
  const auto arg = [&](size_t i) { return node.args[i].bounds(); };
  switch (node.op) {
    case Op::kConstant:
      return {node.integer, node.integer};
    case Op::kVar:
      return {0, std::max<int64_t>(arg(0).max - 1, 0)};
    case Op::kCheckedIndex:
      return {0, std::max<int64_t>(arg(1).max - 1, 0)};
    case Op::kSize:
      return {node.integers.empty() ? 0 : node.integers[0], node.integer};
    case Op::kSum: {
      Interval sum = {Saturate(node.integer), Saturate(node.integer)};
      for (size_t i = 0; i < node.args.size(); ++i) {
        sum = Plus(sum, Times(arg(i), {node.integers[i], node.integers[i]}));
      }
      return sum;
    }
    case Op::kAdd:
      return Plus(arg(0), arg(1));
    case Op::kSub:
      return Plus(arg(0), Times(arg(1), {-1, -1}));
    case Op::kMul:
      return Times(arg(0), arg(1));
    case Op::kFloorDiv:
      return Quotient(arg(0), arg(1));
    case Op::kMod:
      return Remainder(arg(0), arg(1));
    case Op::kMin:
      return {std::min(arg(0).min, arg(1).min),
              std::min(arg(0).max, arg(1).max)};
    case Op::kMax:
      return {std::max(arg(0).min, arg(1).min),
              std::max(arg(0).max, arg(1).max)};
    case Op::kSelect:
      return Hull(arg(1), arg(2));
    case Op::kXor:
      if (arg(0).min < 0 || arg(1).min < 0) return kAnything;
      return {0,
              static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(
                                                     arg(0).max, arg(1).max)) +
                                                 1) -
                                   1)};
    case Op::kCast:
    case Op::kBroadcast:
      return arg(0);
    case Op::kRamp:
      return Plus(arg(0), Times(arg(1), {0, node.lanes - 1}));
    case Op::kShuffle: {
      Interval all = {0, 0};
      for (const Expr part : node.args) all = Hull(all, part.bounds());
      return all;
    }
    default:
      return kAnything;
  }
}

auto Key(const ExprNode& n) {
  return std::make_tuple(n.op, n.type, n.lanes, n.integer,
                         std::bit_cast<uint64_t>(n.real));
}

struct NodeHash {
  size_t operator()(const ExprNode& n) const {
    return absl::HashOf(Key(n), n.name, n.args, n.integers);
  }
};

struct NodeEq {
  bool operator()(const ExprNode& a, const ExprNode& b) const {
    return Key(a) == Key(b) && a.args == b.args && a.name == b.name &&
           a.integers == b.integers;
  }
};

void Summarize(ExprNode& node) {
  node.bounds = BoundsOf(node);
  node.reads_memory = node.op == Op::kRead || node.op == Op::kLoad ||
                      node.op == Op::kLocal || node.op == Op::kCall;
  node.var_filter = 0;
  if (node.op == Op::kVar || node.op == Op::kSize) {
    node.var_filter = uint64_t{1} << (std::hash<std::string>()(node.name) % 64);
  }
  for (const Expr arg : node.args) {
    node.reads_memory |= arg.node().reads_memory;
    node.var_filter |= arg.node().var_filter;
  }
}

}  // namespace

Expr::Expr(ExprNode node) {
  static absl::Mutex mutex(absl::kConstInit);
  static absl::NoDestructor<absl::node_hash_set<ExprNode, NodeHash, NodeEq>>
      table;
  Summarize(node);
  const absl::MutexLock lock(mutex);
  node_ = &*table->insert(std::move(node)).first;
}

int Compare(Expr a, Expr b) {
  if (a == b) return 0;
  const ExprNode& x = a.node();
  const ExprNode& y = b.node();
  if (x.op != y.op) return x.op < y.op ? -1 : 1;
  if (x.name != y.name) return x.name < y.name ? -1 : 1;
  if (x.args.size() != y.args.size()) {
    return x.args.size() < y.args.size() ? -1 : 1;
  }
  for (size_t i = 0; i < x.args.size(); ++i) {
    if (x.args[i] != y.args[i]) return Compare(x.args[i], y.args[i]);
  }
  if (x.integers != y.integers) return x.integers < y.integers ? -1 : 1;
  return Key(x) < Key(y) ? -1 : 1;
}

}  // namespace kiln
