#ifndef KILN_IR_EXPR_H_
#define KILN_IR_EXPR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ir/dtype.h"

namespace kiln {

// Unless said otherwise, operands and result share one type and lane count.
// Integers wrap. Integer division by zero gives 0, as does its remainder.
enum class Op : uint8_t {
  // Leaves.
  kConstant,  // real() for floats, integer() for the rest
  kVar,       // an index called name(), with 0 <= it < arg(0)
  kSize,      // a run-time size called name(), within bounds(); see sizes.h
  kLocal,     // a value called name(): a Let's, or an operand of a combiner

  // Scalar indices. They have no kAdd, kSub or kNeg.
  kSum,  // integer() + the sum of integers()[i] * arg(i), in normal form
  // Data made into an index below arg(1). arg(0) is any integer, and counts
  // from the end if negative. If it is out of range the result is 0, and the
  // call reports a bad index.
  kCheckedIndex,

  kRead,  // the element of the tensor name() at args(); stages only

  kAdd,
  kSub,
  kMul,
  kDiv,       // truncates integers
  kRem,       // has the dividend's sign, as fmod
  kFloorDiv,  // integers and indices
  kMod,       // has the divisor's sign
  kMin,       // NaN if either operand is
  kMax,       // likewise
  kNeg,
  kAbs,
  kFma,  // arg(0) * arg(1) + arg(2), rounded once or twice

  kEq,  // comparisons give bool, and false for NaN
  kLt,
  kLe,
  kAnd,  // bitwise, on bools and integers
  kOr,
  kXor,
  kNot,
  kShl,  // a count outside [0, bits) shifts everything out
  kShr,  // arithmetic for signed types
  // arg(0) ? arg(1) : arg(2). Where arg(0) reads no tensor it is a guard: the
  // side not taken reads nothing, so its indices may be out of range.
  kSelect,
  // Float to integer truncates and saturates, and NaN gives 0. Integer to
  // integer wraps. Anything to bool is `!= 0`.
  kCast,
  kBitcast,  // between types of one size

  // Floats only.
  kSqrt,
  kFloor,
  kCeil,
  kRound,  // ties to even
  kTrunc,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kPow,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,

  // Lowered loops only.
  kLoad,       // see Access in ir/loops.h
  kRamp,       // indices: lane l is the scalar arg(0) + l * arg(1)
  kBroadcast,  // the scalar arg(0) in every lane
  // Lane l is lane integers()[l] of all args() laid end to end; they may differ
  // in length. -1 gives a zero.
  kShuffle,
  // i32: arg(0) plus, for each lane, the exact sum of n adjacent products of
  // arg(1) and arg(2), which are integers with n times as many lanes. integer()
  // is 1 if each sum of two adjacent products is known to fit in an i16.
  kDot,
  // The target's instruction name(), with integers() as its immediates. Its
  // target gives it a meaning in the evaluator and in LLVM.
  kCall,
};

// "add", "exp".
std::string_view Name(Op op);

// A closed range of integers.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;
};

struct ExprNode;

// An immutable expression. Nodes are interned and live as long as the process,
// so an Expr is one pointer and `==` is structural equality. An expression is a
// DAG: walk it with ir/visit.h, or remember the nodes that you have seen.
//
// Every function here that builds one simplifies it. Variables carry their
// ranges, so that takes no context.
class Expr {
 public:
  Expr() = default;
  // Interns `node` as it is, without simplifying.
  explicit Expr(ExprNode node);

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode& node() const { return *node_; }

  Op op() const;
  DType type() const;
  int lanes() const;
  const std::string& name() const;
  const std::vector<Expr>& args() const;
  Expr arg(size_t i) const { return args()[i]; }
  int64_t integer() const;
  double real() const;
  const std::vector<int64_t>& integers() const;
  // For a scalar index: holds every value that it takes. It may be too wide,
  // never too narrow.
  Interval bounds() const;

  bool Is(Op op) const { return this->op() == op; }
  // The value of a scalar constant that is not a float.
  std::optional<int64_t> AsInt() const;

  friend bool operator==(Expr a, Expr b) { return a.node_ == b.node_; }
  template <typename H>
  friend H AbslHashValue(H state, Expr e) {
    return H::combine(std::move(state), e.node_);
  }

 private:
  const ExprNode* node_ = nullptr;
};

struct ExprNode {
  Op op = Op::kConstant;
  DType type = DType::kIndex;
  int lanes = 1;
  std::string name = {};
  std::vector<Expr> args = {};
  int64_t integer = 0;
  double real = 0;
  std::vector<int64_t> integers = {};

  // Filled in when the node is interned.
  Interval bounds = {};
  bool reads_memory = false;  // has a kRead, kLoad, kLocal or kCall inside
  uint64_t var_filter = 0;    // a Bloom filter of the kVar and kSize inside
};

inline Op Expr::op() const { return node_->op; }
inline DType Expr::type() const { return node_->type; }
inline int Expr::lanes() const { return node_->lanes; }
inline const std::string& Expr::name() const { return node_->name; }
inline const std::vector<Expr>& Expr::args() const { return node_->args; }
inline int64_t Expr::integer() const { return node_->integer; }
inline double Expr::real() const { return node_->real; }
inline const std::vector<int64_t>& Expr::integers() const {
  return node_->integers;
}
inline Interval Expr::bounds() const { return node_->bounds; }

// A total order that is the same in every run: negative, zero or positive.
int Compare(Expr a, Expr b);

// Leaves.
Expr Index(int64_t value);
Expr Bool(bool value);
// `value` converted to `type` as by kCast.
Expr Constant(DType type, double value);
// Exact for every integer type; a u64 is given by its bits.
Expr IntConstant(DType type, int64_t value);
// The least and greatest values of `type`; infinities for floats.
Expr Lowest(DType type);
Expr Highest(DType type);
// `limit` may mention run-time sizes but no variable. A variable is never
// folded away, even with a limit of 1, though sums and reads drop such a one.
Expr Var(std::string name, Expr limit);
Expr Size(std::string name, int64_t bound);
Expr Local(std::string name, DType type, int lanes = 1);
Expr Read(std::string tensor, DType type, std::vector<Expr> indices);
Expr CheckedIndex(Expr data, Expr extent);

// Applies any op from kAdd to kSigmoid but the casts. A scalar operand beside a
// vector is broadcast. Mismatched types are a bug in the caller.
Expr Apply(Op op, std::vector<Expr> args);
// `e` with other operands, simplified again. Works for every op.
Expr WithArgs(Expr e, std::vector<Expr> args);

Expr Cast(DType type, Expr e);
Expr Bitcast(DType type, Expr e);
Expr Select(Expr condition, Expr if_true, Expr if_false);
Expr Min(Expr a, Expr b);
Expr Max(Expr a, Expr b);
Expr FloorDiv(Expr a, Expr b);
Expr CeilDiv(Expr a, Expr b);
Expr Mod(Expr a, Expr b);
Expr Fma(Expr a, Expr b, Expr c);
Expr Eq(Expr a, Expr b);
Expr Lt(Expr a, Expr b);
Expr Le(Expr a, Expr b);
Expr And(Expr a, Expr b);
Expr Or(Expr a, Expr b);
Expr Not(Expr a);

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);  // kDiv
Expr operator-(Expr a);

// A number beside an expression takes that expression's type.
template <typename T>
  requires std::is_arithmetic_v<T>
Expr Like(Expr e, T value) {
  if constexpr (std::is_integral_v<T>) {
    return IntConstant(e.type(), static_cast<int64_t>(value));
  } else {
    return Constant(e.type(), value);
  }
}
#define KILN_MIXED_OPERANDS(function) \
  template <typename T>               \
    requires std::is_arithmetic_v<T>  \
  Expr function(Expr a, T b) {        \
    return function(a, Like(a, b));   \
  }                                   \
  template <typename T>               \
    requires std::is_arithmetic_v<T>  \
  Expr function(T a, Expr b) {        \
    return function(Like(b, a), b);   \
  }
KILN_MIXED_OPERANDS(operator+)
KILN_MIXED_OPERANDS(operator-)
KILN_MIXED_OPERANDS(operator*)
KILN_MIXED_OPERANDS(operator/)
KILN_MIXED_OPERANDS(Min)
KILN_MIXED_OPERANDS(Max)
KILN_MIXED_OPERANDS(FloorDiv)
KILN_MIXED_OPERANDS(CeilDiv)
KILN_MIXED_OPERANDS(Mod)
KILN_MIXED_OPERANDS(Eq)
KILN_MIXED_OPERANDS(Lt)
KILN_MIXED_OPERANDS(Le)
#undef KILN_MIXED_OPERANDS

// Vectors.
Expr Ramp(Expr base, Expr stride, int lanes);
Expr Broadcast(Expr e, int lanes);  // `e` itself if it has that many lanes
Expr Shuffle(std::vector<Expr> vectors, std::vector<int64_t> lanes);
Expr Slice(Expr vector, int first, int lanes);
Expr Concat(std::vector<Expr> vectors);
Expr Dot(Expr sum, Expr a, Expr b, bool pairs_fit_i16);
Expr Call(std::string name, DType type, int lanes, std::vector<Expr> args,
          std::vector<int64_t> immediates = {});

// Infix text, such as "max(x[i, 2 * j + 1], 0f32)". A large subexpression with
// several uses is written once, in a trailing `where`.
std::string ToString(Expr e);

}  // namespace kiln

#endif  // KILN_IR_EXPR_H_
