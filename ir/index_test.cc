#include "ir/index.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "ir/expr.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Values of a, b, t and T, where a < 4, b < 16 and t < T <= 6.
using Point = std::array<int64_t, 4>;

std::vector<Expr> Leaves() {
  const Expr size = Size("T", 6);
  return {Var("a", Index(4)), Var("b", Index(16)), Var("t", size), size};
}

// An index as the simplifier made it, and what it was meant to be.
struct Sample {
  Expr index;
  std::function<int64_t(const Point&)> value;
};

class Sampler {
 public:
  explicit Sampler(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t n) { return static_cast<int64_t>(engine_() % n); }

  Point Somewhere() {
    const int64_t size = 1 + Below(6);
    return {Below(4), Below(16), Below(size), size};
  }

  Sample Draw(int depth) {
    if (depth == 0) {
      const int64_t leaf = Below(5);
      if (leaf == 4) return Number(Below(33) - 16);
      return {Leaves()[leaf], [=](const Point& p) { return p[leaf]; }};
    }
    const Sample x = Draw(depth - 1);
    const int64_t kind = Below(8);
    Sample y = kind < 5 ? Draw(static_cast<int>(Below(depth))) : Factor();
    const auto both = [&](Expr index, auto combine) {
      return Sample{index, [=](const Point& p) {
                      return combine(x.value(p), y.value(p));
                    }};
    };
    switch (kind) {
      case 0:
      case 1:
        return both(x.index + y.index, std::plus<>());
      case 2:
        return both(x.index - y.index, std::minus<>());
      case 3:
        return both(Min(x.index, y.index),
                    [](int64_t p, int64_t q) { return std::min(p, q); });
      case 4:
        return both(Max(x.index, y.index),
                    [](int64_t p, int64_t q) { return std::max(p, q); });
      case 5:
        return both(x.index * y.index, std::multiplies<>());
      case 6:
        return both(FloorDiv(x.index, y.index),
                    [](int64_t p, int64_t q) { return FloorDiv(p, q); });
      default:
        return both(Mod(x.index, y.index), [](int64_t p, int64_t q) {
          return p - FloorDiv(p, q) * q;
        });
    }
  }

 private:
  static Sample Number(int64_t n) {
    return {Index(n), [=](const Point&) { return n; }};
  }

  Sample Factor() {
    constexpr std::array<int64_t, 8> kFactors = {2, 3, 4, 4, 8, 16, 12, -4};
    if (Below(6) > 0) return Number(kFactors[Below(8)]);
    return {Leaves().back(), [](const Point& p) { return p.back(); }};
  }

  std::mt19937_64 engine_;
};

int64_t ValueAt(Expr e, const Point& p) {
  return Substitute(e, Zip(Leaves(), {Index(p[0]), Index(p[1]), Index(p[2]),
                                      Index(p[3])}))
      .integer();
}

TEST(Index, EveryRuleKeepsValuesAndEveryProofHolds) {
  for (uint64_t seed = 0; seed < 4000; ++seed) {
    Sampler sampler(seed);
    const Sample x = sampler.Draw(4);
    const Sample y = sampler.Draw(2);
    SCOPED_TRACE(testing::Message()
                 << "seed " << seed << ": " << ToString(x.index) << " and "
                 << ToString(y.index));
    const Expr a = Leaves()[0];
    const Expr b = Leaves()[1];
    const Span span = SpanOf(x.index, {{b, {a * 4, a * 4 + 3}}});
    const std::optional<Expr> stride = StrideOf(x.index, b);
    ASSERT_FALSE(Uses(span.min, b) || Uses(span.max, b));
    for (int i = 0; i < 6; ++i) {
      Point p = sampler.Somewhere();
      const int64_t value = x.value(p);
      ASSERT_EQ(ValueAt(x.index, p), value);
      ASSERT_LE(x.index.bounds().min, value);
      ASSERT_GE(x.index.bounds().max, value);
      ASSERT_EQ(ValueAt(Le(x.index, y.index), p), value <= y.value(p));
      ASSERT_EQ(ValueAt(Eq(x.index, y.index), p), value == y.value(p));
      if (stride) {
        ASSERT_EQ(value,
                  x.value({p[0], 0, p[2], p[3]}) + p[1] * ValueAt(*stride, p));
      }
      p[1] = 4 * p[0] + p[1] % 4;
      ASSERT_LE(ValueAt(span.min, p), x.value(p));
      ASSERT_GE(ValueAt(span.max, p), x.value(p));
    }
  }
}

TEST(Index, ReshapesCancel) {
  const Expr size = Size("T", 9);
  const std::vector<Expr> shape = {Index(3), Index(5), Index(4)};
  const Expr flat = Var("f", Index(60));
  EXPECT_EQ(Flatten(Unflatten(flat, shape), shape), flat);
  const std::vector<Expr> point = {Var("b", Index(3)), Var("t", size),
                                   Var("d", Index(4))};
  const std::vector<Expr> varying = {Index(3), size, Index(4)};
  EXPECT_EQ(Unflatten(Flatten(point, varying), varying), point);
}

TEST(Index, LanesLeaveADivisionThatTheyCannotAffect) {
  const Expr at = Var("o", Index(48)) * 8 + Var("lane", Index(8));
  EXPECT_EQ(ToString(FloorDiv(at, 32)), "o // 4");
  EXPECT_EQ(ToString(Mod(at, 32)), "lane + 8 * (o % 4)");
}

TEST(Index, AnEdgeTileKeepsATightBound) {
  const Expr first = Var("o", Index(22)) * 24;
  const Expr extent = Min(Min(first + 23, 511) - first + 1, 24);
  EXPECT_EQ(ToString(extent), "min(24, -24 * o + 512)");
  EXPECT_EQ(Bound(CeilDiv(extent, 8)), 3);
}

TEST(Expr, FoldsOnlyWhatHoldsForEveryValue) {
  const Expr x = Read("x", DType::kF32, {});
  EXPECT_EQ(x * 1, x);
  EXPECT_EQ(ToString(x * 0 + 0), "x[] * 0f32 + 0f32");
  EXPECT_EQ(IntConstant(DType::kI8, 100) + 100, IntConstant(DType::kI8, -56));
  EXPECT_EQ(Cast(DType::kU8, Constant(DType::kF32, 300)), Highest(DType::kU8));
  EXPECT_EQ(Constant(DType::kBF16, 1 + 0x1p-8 + 0x1p-40).real(), 1 + 0x1p-7);
}

}  // namespace
}  // namespace kiln
