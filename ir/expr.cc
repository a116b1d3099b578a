#include "ir/expr.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "absl/log/check.h"
#include "ir/index.h"

namespace kiln {
namespace {

bool IsComparison(Op op) { return op >= Op::kEq && op <= Op::kLe; }

Expr Scalar(Expr e) { return e.Is(Op::kBroadcast) ? e.arg(0) : e; }

bool Equals(Expr e, int64_t value) {
  e = Scalar(e);
  if (!e.Is(Op::kConstant)) return false;
  return IsFloat(e.type())
             ? e.real() == static_cast<double>(value) && !std::signbit(e.real())
             : e.integer() == value;
}

// The functions that are not exact are left to the evaluators.
Expr FoldReals(Op op, DType type, double a, double b) {
  const auto real = [&](double value) { return Constant(type, value); };
  switch (op) {
    case Op::kAdd:
      return real(a + b);
    case Op::kSub:
      return real(a - b);
    case Op::kMul:
      return real(a * b);
    case Op::kDiv:
      return real(a / b);
    case Op::kMin:
      return real(std::isnan(a) || a < b ? a : b);
    case Op::kMax:
      return real(std::isnan(a) || a > b ? a : b);
    case Op::kNeg:
      return real(-a);
    case Op::kAbs:
      return real(std::abs(a));
    case Op::kSqrt:
      return real(std::sqrt(a));
    case Op::kEq:
      return Bool(a == b);
    case Op::kLt:
      return Bool(a < b);
    case Op::kLe:
      return Bool(a <= b);
    default:
      return {};
  }
}

Expr FoldIntegers(Op op, DType type, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto wrap = [&](uint64_t bits) {
    return IntConstant(type, static_cast<int64_t>(bits));
  };
  const bool less = IsUnsigned(type) ? x < y : a < b;
  switch (op) {
    case Op::kAdd:
      return wrap(x + y);
    case Op::kSub:
      return wrap(x - y);
    case Op::kMul:
      return wrap(x * y);
    case Op::kNeg:
      return wrap(-x);
    case Op::kMin:
      return wrap(less ? x : y);
    case Op::kMax:
      return wrap(less ? y : x);
    case Op::kAnd:
      return wrap(x & y);
    case Op::kOr:
      return wrap(x | y);
    case Op::kXor:
      return wrap(x ^ y);
    case Op::kNot:
      return wrap(type == DType::kBool ? x ^ 1 : ~x);
    case Op::kEq:
      return Bool(a == b);
    case Op::kLt:
      return Bool(less);
    case Op::kLe:
      return Bool(less || a == b);
    default:
      return {};
  }
}

Expr Fold(Op op, const std::vector<Expr>& args) {
  if (!std::ranges::all_of(args, [](Expr e) { return e.Is(Op::kConstant); })) {
    return {};
  }
  const Expr a = args.front();
  const Expr b = args.back();
  return IsFloat(a.type())
             ? FoldReals(op, a.type(), a.real(), b.real())
             : FoldIntegers(op, a.type(), a.integer(), b.integer());
}

// Every lane of two vectors of indices may compare the same way.
Expr DecideByBounds(Op op, Expr a, Expr b) {
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  const int64_t strict = op == Op::kLt ? 1 : 0;
  if (op == Op::kEq) {
    return x.max < y.min || y.max < x.min ? Bool(false) : Expr();
  }
  if (x.max + strict <= y.min) return Bool(true);
  return x.min + strict > y.max ? Bool(false) : Expr();
}

// Rules that hold for every value, NaN and signed zeros included.
Expr ApplyIdentity(Op op, const std::vector<Expr>& args) {
  const Expr a = args.front();
  const Expr b = args.back();
  const bool exact = !IsFloat(a.type());
  const bool logical = a.type() == DType::kBool;
  switch (op) {
    case Op::kAdd:
      if (exact && Equals(a, 0)) return b;
      return exact && Equals(b, 0) ? a : Expr();
    case Op::kSub:
      return Equals(b, 0) ? a : Expr();
    case Op::kMul:
      if (Equals(a, 1) || (exact && Equals(b, 0))) return b;
      return Equals(b, 1) || (exact && Equals(a, 0)) ? a : Expr();
    case Op::kDiv:
      return Equals(b, 1) ? a : Expr();
    case Op::kMin:
    case Op::kMax:
      return a == b ? a : Expr();
    case Op::kAnd:
    case Op::kOr: {
      const int neutral = op == Op::kAnd ? 1 : 0;
      if (a == b) return a;
      if (!logical) return {};
      if (Equals(a, neutral) || Equals(b, 1 - neutral)) return b;
      return Equals(b, neutral) || Equals(a, 1 - neutral) ? a : Expr();
    }
    case Op::kNot:
      if (a.Is(Op::kLe) && a.arg(0).type() == DType::kIndex) {
        return Lt(a.arg(1), a.arg(0));
      }
      [[fallthrough]];
    case Op::kNeg:
      return a.Is(op) ? a.arg(0) : Expr();
    case Op::kSelect:
      if (Equals(a, 1) || args[1] == b) return args[1];
      return Equals(a, 0) ? b : Expr();
    case Op::kEq:
    case Op::kLt:
    case Op::kLe:
      return a.type() == DType::kIndex ? DecideByBounds(op, a, b) : Expr();
    default:
      return {};
  }
}

Expr ApplyToScalarIndices(Op op, const std::vector<Expr>& args) {
  const Expr a = args.front();
  switch (op) {
    case Op::kNeg:
      return ApplyToIndices(Op::kSub, Index(0), a);
    case Op::kAbs:
      return Max(a, -a);
    case Op::kNot:
      return -1 - a;
    case Op::kFma:
      return a * args[1] + args[2];
    default:
      CHECK_EQ(args.size(), 2U) << Name(op) << " of an index";
      return ApplyToIndices(op, a, args[1]);
  }
}

// Whether a cast from `from` to `to` keeps every value.
bool Widens(DType from, DType to) {
  if (IsFloat(from) || IsFloat(to)) {
    return IsFloat(from) && IsFloat(to) && ByteSize(to) > ByteSize(from);
  }
  return ByteSize(to) > ByteSize(from) && !(IsSigned(from) && IsUnsigned(to));
}

Expr CastConstant(DType type, Expr e) {
  if (IsFloat(e.type())) return Constant(type, e.real());
  if (!IsFloat(type)) return IntConstant(type, e.integer());
  // A long double holds every 64-bit integer, so f32 is rounded only once.
  const long double value =
      e.type() == DType::kU64
          ? static_cast<long double>(static_cast<uint64_t>(e.integer()))
          : static_cast<long double>(e.integer());
  return Constant(type, type == DType::kF32 ? static_cast<float>(value)
                                            : static_cast<double>(value));
}

}  // namespace

std::optional<int64_t> Expr::AsInt() const {
  if (!Is(Op::kConstant) || IsFloat(type())) return std::nullopt;
  return integer();
}

Expr Index(int64_t value) { return Expr(ExprNode{.integer = value}); }

Expr Bool(bool value) { return IntConstant(DType::kBool, value ? 1 : 0); }

Expr Constant(DType type, double value) {
  if (IsFloat(type)) {
    return Expr(ExprNode{.type = type, .real = RoundToType(type, value)});
  }
  if (type == DType::kBool) return Bool(value != 0);
  if (std::isnan(value)) return IntConstant(type, 0);
  const int bits = 8 * ByteSize(type) - (IsSigned(type) ? 1 : 0);
  if (value >= std::ldexp(1.0, bits)) return Highest(type);
  if (value <= (IsSigned(type) ? -std::ldexp(1.0, bits) : 0)) {
    return Lowest(type);
  }
  return IntConstant(type, IsSigned(type) ? static_cast<int64_t>(value)
                                          : static_cast<int64_t>(
                                                static_cast<uint64_t>(value)));
}

Expr IntConstant(DType type, int64_t value) {
  if (IsFloat(type)) return Constant(type, static_cast<double>(value));
  return Expr(ExprNode{.type = type, .integer = WrapToType(type, value)});
}

Expr Lowest(DType type) {
  if (IsFloat(type)) return -Highest(type);
  return IntConstant(type, IsSigned(type) ? ~Highest(type).integer() : 0);
}

Expr Highest(DType type) {
  if (IsFloat(type)) {
    return Constant(type, std::numeric_limits<double>::infinity());
  }
  return IntConstant(type, IsSigned(type)
                               ? std::numeric_limits<int64_t>::max() >>
                                     (64 - 8 * ByteSize(type))
                               : -1);
}

Expr Var(std::string name, Expr limit) {
  return Expr(
      ExprNode{.op = Op::kVar, .name = std::move(name), .args = {limit}});
}

Expr Size(std::string name, int64_t bound) {
  return Expr(
      ExprNode{.op = Op::kSize, .name = std::move(name), .integer = bound});
}

Expr Local(std::string name, DType type, int lanes) {
  return Expr(ExprNode{
      .op = Op::kLocal, .type = type, .lanes = lanes, .name = std::move(name)});
}

Expr Read(std::string tensor, DType type, std::vector<Expr> indices) {
  for (Expr& index : indices) {
    CHECK(index.type() == DType::kIndex) << tensor << ": " << ToString(index);
    if (const Interval b = index.bounds();
        b.min == b.max && index.Is(Op::kVar)) {
      index = Index(b.min);
    }
  }
  return Expr(ExprNode{.op = Op::kRead,
                       .type = type,
                       .name = std::move(tensor),
                       .args = std::move(indices)});
}

Expr CheckedIndex(Expr data, Expr extent) {
  if (const auto at = data.AsInt(); at && data.type() != DType::kU64) {
    const int64_t least = extent.bounds().min;
    if (*at >= -least && *at < least) {
      return *at < 0 ? extent + *at : Index(*at);
    }
  }
  return Expr(ExprNode{
      .op = Op::kCheckedIndex, .lanes = data.lanes(), .args = {data, extent}});
}

Expr Apply(Op op, std::vector<Expr> args) {
  const DType type = args.back().type();
  int lanes = 1;
  bool uniform = true;
  for (size_t i = 0; i < args.size(); ++i) {
    const DType wanted = op == Op::kSelect && i == 0 ? DType::kBool : type;
    CHECK(args[i].type() == wanted)
        << Name(op) << " of " << Name(args[i].type()) << " and " << Name(type)
        << ": " << ToString(args[i]);
    lanes = std::max(lanes, args[i].lanes());
    uniform &= Scalar(args[i]).lanes() == 1;
  }
  if (lanes > 1 && uniform) {
    for (Expr& arg : args) arg = Scalar(arg);
    return Broadcast(Apply(op, std::move(args)), lanes);
  }
  for (Expr& arg : args) arg = Broadcast(arg, lanes);
  if (type == DType::kIndex && lanes == 1 && op != Op::kSelect) {
    return ApplyToScalarIndices(op, args);
  }
  if (const Expr e = ApplyIdentity(op, args)) return Broadcast(e, lanes);
  if (const Expr e = Fold(op, args)) return e;
  return Expr(ExprNode{.op = op,
                       .type = IsComparison(op) ? DType::kBool : type,
                       .lanes = lanes,
                       .args = std::move(args)});
}

Expr WithArgs(Expr e, std::vector<Expr> args) {
  if (args == e.args()) return e;
  switch (e.op()) {
    case Op::kSum: {
      Linear sum = {.terms = {}, .constant = e.integer()};
      for (size_t i = 0; i < args.size(); ++i) {
        const Linear part = ToLinear(args[i]);
        const int64_t factor = e.integers()[i];
        sum.constant += factor * part.constant;
        for (const Term& term : part.terms) {
          sum.terms.push_back({term.atom, factor * term.coefficient});
        }
      }
      return FromLinear(std::move(sum));
    }
    case Op::kCheckedIndex:
      return CheckedIndex(args[0], args[1]);
    case Op::kRead:
      return Read(e.name(), e.type(), std::move(args));
    case Op::kCast:
      return Cast(e.type(), args[0]);
    case Op::kBitcast:
      return Bitcast(e.type(), args[0]);
    case Op::kRamp:
      return Ramp(args[0], args[1], e.lanes());
    case Op::kBroadcast:
      return Broadcast(args[0], e.lanes());
    case Op::kShuffle:
      return Shuffle(std::move(args), e.integers());
    case Op::kVar:
    case Op::kLoad:
    case Op::kDot:
    case Op::kCall: {
      ExprNode node = e.node();
      node.args = std::move(args);
      return Expr(std::move(node));
    }
    default:
      return Apply(e.op(), std::move(args));
  }
}

Expr Cast(DType type, Expr e) {
  if (e.type() == type) return e;
  if (e.Is(Op::kConstant)) return CastConstant(type, e);
  if (e.Is(Op::kBroadcast)) return Broadcast(Cast(type, e.arg(0)), e.lanes());
  if (e.Is(Op::kCast)) {
    const DType from = e.arg(0).type();
    if (Widens(from, e.type()) ||
        (from == DType::kIndex && e.type() == DType::kI64)) {
      return Cast(type, e.arg(0));
    }
  }
  return Expr(
      ExprNode{.op = Op::kCast, .type = type, .lanes = e.lanes(), .args = {e}});
}

Expr Bitcast(DType type, Expr e) {
  CHECK_EQ(ByteSize(type), ByteSize(e.type()));
  if (e.type() == type) return e;
  if (e.Is(Op::kBitcast)) return Bitcast(type, e.arg(0));
  if (e.Is(Op::kBroadcast)) {
    return Broadcast(Bitcast(type, e.arg(0)), e.lanes());
  }
  return Expr(ExprNode{
      .op = Op::kBitcast, .type = type, .lanes = e.lanes(), .args = {e}});
}

Expr Select(Expr condition, Expr if_true, Expr if_false) {
  return Apply(Op::kSelect, {condition, if_true, if_false});
}
Expr Min(Expr a, Expr b) { return Apply(Op::kMin, {a, b}); }
Expr Max(Expr a, Expr b) { return Apply(Op::kMax, {a, b}); }
Expr FloorDiv(Expr a, Expr b) { return Apply(Op::kFloorDiv, {a, b}); }
Expr CeilDiv(Expr a, Expr b) { return FloorDiv(a + b - 1, b); }
Expr Mod(Expr a, Expr b) { return Apply(Op::kMod, {a, b}); }
Expr Fma(Expr a, Expr b, Expr c) { return Apply(Op::kFma, {a, b, c}); }
Expr Eq(Expr a, Expr b) { return Apply(Op::kEq, {a, b}); }
Expr Lt(Expr a, Expr b) { return Apply(Op::kLt, {a, b}); }
Expr Le(Expr a, Expr b) { return Apply(Op::kLe, {a, b}); }
Expr And(Expr a, Expr b) { return Apply(Op::kAnd, {a, b}); }
Expr Or(Expr a, Expr b) { return Apply(Op::kOr, {a, b}); }
Expr Not(Expr a) { return Apply(Op::kNot, {a}); }
Expr operator+(Expr a, Expr b) { return Apply(Op::kAdd, {a, b}); }
Expr operator-(Expr a, Expr b) { return Apply(Op::kSub, {a, b}); }
Expr operator*(Expr a, Expr b) { return Apply(Op::kMul, {a, b}); }
Expr operator/(Expr a, Expr b) { return Apply(Op::kDiv, {a, b}); }
Expr operator-(Expr a) { return Apply(Op::kNeg, {a}); }

Expr Ramp(Expr base, Expr stride, int lanes) {
  if (lanes == 1 || stride == Index(0)) return Broadcast(base, lanes);
  return Expr(
      ExprNode{.op = Op::kRamp, .lanes = lanes, .args = {base, stride}});
}

Expr Broadcast(Expr e, int lanes) {
  if (e.lanes() == lanes) return e;
  CHECK_EQ(e.lanes(), 1) << "not " << lanes << " lanes: " << ToString(e);
  return Expr(ExprNode{
      .op = Op::kBroadcast, .type = e.type(), .lanes = lanes, .args = {e}});
}

Expr Shuffle(std::vector<Expr> vectors, std::vector<int64_t> lanes) {
  const int count = static_cast<int>(lanes.size());
  const auto [low, high] = std::ranges::minmax(lanes);
  int64_t first = 0;
  for (const Expr vector : vectors) {
    const int64_t end = first + vector.lanes();
    if (low >= first && high < end) {
      if (Scalar(vector).lanes() == 1) return Broadcast(Scalar(vector), count);
      if (count == 1 && vector.Is(Op::kRamp)) {
        return vector.arg(0) + vector.arg(1) * (low - first);
      }
      if (count == vector.lanes() &&
          std::ranges::adjacent_find(lanes, std::greater_equal<>()) ==
              lanes.end()) {
        return vector;
      }
    }
    first = end;
  }
  CHECK_LT(high, first);
  return Expr(ExprNode{.op = Op::kShuffle,
                       .type = vectors.front().type(),
                       .lanes = count,
                       .args = std::move(vectors),
                       .integers = std::move(lanes)});
}

Expr Slice(Expr vector, int first, int lanes) {
  std::vector<int64_t> picked(lanes);
  std::iota(picked.begin(), picked.end(), first);
  return Shuffle({vector}, std::move(picked));
}

Expr Concat(std::vector<Expr> vectors) {
  std::vector<int64_t> picked;
  for (const Expr vector : vectors) {
    for (int i = 0; i < vector.lanes(); ++i) {
      picked.push_back(std::ssize(picked));
    }
  }
  return Shuffle(std::move(vectors), std::move(picked));
}

Expr Dot(Expr sum, Expr a, Expr b, bool pairs_fit_i16) {
  CHECK(a.lanes() == b.lanes() && a.lanes() % sum.lanes() == 0);
  return Expr(ExprNode{.op = Op::kDot,
                       .type = sum.type(),
                       .lanes = sum.lanes(),
                       .args = {sum, a, b},
                       .integer = pairs_fit_i16 ? 1 : 0});
}

Expr Call(std::string name, DType type, int lanes, std::vector<Expr> args,
          std::vector<int64_t> immediates) {
  return Expr(ExprNode{.op = Op::kCall,
                       .type = type,
                       .lanes = lanes,
                       .name = std::move(name),
                       .args = std::move(args),
                       .integers = std::move(immediates)});
}

}  // namespace kiln
