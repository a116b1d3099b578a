#include "generator/quantize/quantize.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/match.h"
#include "generator/ops/builder.h"
#include "generator/ops/registry.h"
#include "generator/ops/shapes.h"
#include "gtest/gtest.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "ir/verify.h"

namespace kiln {
namespace {

using enum DType;
using Keywords = std::vector<std::pair<std::string, Value>>;
using Reals = std::vector<double>;

Value List(const Integers& values) {
  std::vector<Value> list;
  for (const int64_t value : values) list.push_back(IntegerValue(value));
  return list;
}

int CountDotProducts(const Function& function) {
  int count = 0;
  for (const Node& node : function.nodes) {
    const auto* stage = std::get_if<Stage>(&node.op);
    if (stage == nullptr || stage->kind != StageKind::kReduce) continue;
    const Expr e = stage->values[0];
    const auto reads = [&](int side, DType type) {
      const Expr cast = e.arg(side);
      return cast.Is(Op::kCast) && cast.arg(0).Is(Op::kRead) &&
             cast.arg(0).type() == type;
    };
    count +=
        e.Is(Op::kMul) && e.type() == kI32 && reads(0, kU8) && reads(1, kI8);
  }
  return count;
}

// A function under construction, with its inputs' values.
class Model {
 public:
  Value Input(const Array& values) {
    inputs_.push_back(values);
    return b_.AddInput("x", values.type(), ToShape(values.shape()));
  }
  Value Input(DType type, const Integers& shape, const Reals& values) {
    return Input(Array::FromReals(type, shape, values));
  }
  Value Random(DType type, const Integers& shape) {
    return Input(RandomArray(type, shape, inputs_.size()));
  }

  absl::StatusOr<Value> Try(std::string_view op, std::vector<Value> positional,
                            Keywords keywords = {}) {
    return CallOp(b_, *FindOp(op),
                  {std::move(positional), std::move(keywords)});
  }
  Value operator()(std::string_view op, std::vector<Value> positional,
                   Keywords keywords = {}) {
    return Try(op, std::move(positional), std::move(keywords)).value();
  }
  Value Centered(const Value& x, const Value& zero_point) {
    return (*this)("subtract", {(*this)("cast", {x, kI32}),
                                (*this)("cast", {zero_point, kI32})});
  }

  Function Finish(const std::vector<Value>& outputs) {
    for (const Value& y : outputs) b_.AddOutput("y", *y.As<Tensor>());
    return std::move(b_).Finish();
  }

  std::vector<Reals> Run(const Function& function) const {
    const Function legal = Legalize(function).value();
    EXPECT_EQ(Verify(legal), absl::OkStatus());
    const std::vector<Array> arrays = EvaluateFunction(legal, inputs_).value();
    std::vector<Reals> results;
    for (const Array& array : arrays) {
      Reals& values = results.emplace_back(array.size());
      for (int64_t i = 0; i < array.size(); ++i) values[i] = array.Real(i);
    }
    return results;
  }
  std::vector<Reals> Run(const std::vector<Value>& outputs) {
    return Run(Finish(outputs));
  }

 private:
  Builder b_{"f"};
  std::vector<Array> inputs_;
};

TEST(Quantize, RequantizesOnceWithTiesToEven) {
  Model m;
  const Value zero = IntegerValue(0);
  const auto scaled = [&](const Value& x, double scale) {
    return m("requantize", {x, RealValue(scale), zero, RealValue(1), zero},
             {{"type", kI8}});
  };
  EXPECT_EQ(m.Run({scaled(m.Input(kI32, {2}, {1, 5}), 0.25),
                   scaled(m.Input(kI32, {5}, {-3, -1, 1, 3, 5}), 0.5),
                   scaled(m.Input(kI32, {2}, {-9999, 9999}), 0.5)}),
            (std::vector<Reals>{{0, 1}, {-2, 0, 0, 2, 2}, {-128, 127}}));
}

TEST(Quantize, DotProductsDoNotSaturate) {
  Model m;
  EXPECT_EQ(m.Run({m("matmul_integer", {m.Input(kU8, {64}, Reals(64, 255)),
                                        m.Input(kI8, {64}, Reals(64, 127))})}),
            std::vector<Reals>{{2072640}});
}

TEST(Quantize, ScalesRunAlongChannelsAndBlocks) {
  Model m;
  const Value x = m.Input(kF32, {2, 3}, {1, 2.5, -900, 3, 5, 900});
  const Value scales = m.Input(kF32, {2}, {1, 2});
  const Value zeros = m.Input(kI8, {2}, {1, -1});
  const Keywords rows = {{"axis", IntegerValue(0)}};
  const Value q = m("quantize", {x, scales, zeros}, rows);
  const Value blocked =
      m("dequantize", {q, m.Input(kF32, {2, 2}, {1, 2, 3, 4})},
        {{"block_size", IntegerValue(2)}});
  EXPECT_EQ(m.Run({q, m("dequantize", {q, scales, zeros}, rows), blocked}),
            (std::vector<Reals>{{2, 3, -128, 1, 1, 127},
                                {1, 2, -129, 4, 4, 256},
                                {2, 3, -256, 3, 3, 508}}));
}

TEST(Quantize, ContractionsAreExactForEveryTypeAndZeroPoint) {
  for (const DType left : {kU8, kI8}) {
    for (const DType right : {kU8, kI8}) {
      Model m;
      const Value a = m.Random(left, {2, 3, 9});
      const Value a_zero = m.Random(left, {2, 3, 1});
      const Value c = m.Random(right, {9, 5});
      const Value c_zero = m.Random(right, {5});
      const Value x = m.Random(left, {2, 4, 6, 5});
      const Value x_zero = m.Random(left, {});
      const Value w = m.Random(right, {6, 2, 3, 2});
      const Value w_zero = m.Random(right, {6});
      const Value filters = m("reshape", {w_zero, List({6, 1, 1, 1})});
      const Keywords window = {{"strides", List({2, 1})},
                               {"pads", List({1, 0, 2, 1})},
                               {"group", IntegerValue(2)}};
      const Function f = m.Finish(
          {m("matmul_integer", {a, c, a_zero, c_zero}),
           m("matmul", {m.Centered(a, a_zero), m.Centered(c, c_zero)}),
           m("conv_integer", {x, w, x_zero, w_zero}, window),
           m("conv", {m.Centered(x, x_zero), m.Centered(w, filters)}, window),
           m("conv_integer", {x, w}, window),
           m("conv", {m("cast", {x, kI32}), m("cast", {w, kI32})}, window)});
      const std::vector<Reals> y = m.Run(f);
      EXPECT_EQ(y[0], y[1]);
      EXPECT_EQ(y[2], y[3]);
      EXPECT_EQ(y[4], y[5]);
      EXPECT_EQ(CountDotProducts(*Legalize(f)), 3);
    }
  }
}

TEST(Quantize, AFourthChannelOfZerosChangesNothing) {
  Model m;
  const Value x = m.Random(kI8, {1, 3, 5, 5});
  const Value x_zero = m.Random(kI8, {});
  const Value w = m.Random(kU8, {2, 3, 3, 3});
  const Value w_zero = m.Random(kU8, {});
  const Keywords window = {{"pads", IntegerValue(1)}};
  const Function f = m.Finish(
      {m("conv_integer", {x, w, x_zero, w_zero}, window),
       m("conv", {m.Centered(x, x_zero), m.Centered(w, w_zero)}, window)});
  const std::vector<Reals> y = m.Run(f);
  EXPECT_EQ(y[0], y[1]);
  EXPECT_TRUE(absl::StrContains(ToString(*Legalize(f)), "k0 < 4"));
}

TEST(Quantize, SymmetricWeightsNeedNoSumOfActivations) {
  Model m;
  const Function f = m.Finish(
      {m("matmul_integer", {m.Random(kU8, {3, 8}), m.Random(kI8, {8, 4})})});
  int sums = 0;
  const Function legal = *Legalize(f);
  for (const Node& node : legal.nodes) {
    sums += std::get<Stage>(node.op).kind == StageKind::kReduce;
  }
  EXPECT_EQ(sums, 1);
}

TEST(Quantize, ConvolutionScalesEachFilter) {
  Model m;
  const Value y = m(
      "qlinear_conv",
      {m.Input(kU8, {1, 1, 3}, {12, 14, 18}), RealValue(0.5), IntegerValue(10),
       m.Input(kI8, {2, 1, 2}, {1, 1, 2, -1}), m.Input(kF32, {2}, {1, 4}),
       Value(), RealValue(2), IntegerValue(100), m.Input(kI32, {2}, {2, -3})},
      {{"pads", List({1, 0})}});
  // The sums are 4, 8, 14 and -5, -3, -3.
  EXPECT_EQ(m.Run({y}), (std::vector<Reals>{{101, 102, 104, 95, 97, 97}}));
}

TEST(Quantize, AddsJoinsAndPools) {
  Model m;
  const Value x = m.Input(kU8, {1, 1, 6}, {10, 11, 12, 13, 14, 15});
  const Value half = RealValue(0.5);
  const Value one = RealValue(1);
  const Value ten = IntegerValue(10);
  const Value zero = IntegerValue(0);
  using Values = std::vector<Value>;
  EXPECT_EQ(
      m.Run(
          {m("qlinear_add", {x, one, ten, x, half, zero, half, ten}),
           m("qlinear_concat", {Values{x, x}, Values{one, half},
                                Values{ten, ten}, one, zero, IntegerValue(2)}),
           m("qlinear_average_pool", {x, one, ten, one, zero, List({2})}),
           m("qlinear_global_average_pool", {x, one, ten, one, ten})}),
      (std::vector<Reals>{{20, 23, 26, 29, 32, 35},
                          {0, 1, 2, 3, 4, 5, 0, 0, 1, 2, 2, 2},
                          {0, 2, 2, 4, 4},
                          {12}}));
}

TEST(Quantize, FitsARangeAtRunTime) {
  Model m;
  const Value y = m("dynamic_quantize", {m.Input(kF32, {3}, {-10, 500, 7})});
  EXPECT_EQ(m.Run(*y.As<std::vector<Value>>()),
            (std::vector<Reals>{{0, 255, 9}, {2}, {5}}));
}

TEST(MatchQdq, FindsContractionsBehindViewsAndPadding) {
  Model m;
  const auto real = [&](DType type, const Integers& shape, int axis) {
    const Integers list = axis < 0 ? Integers{} : Integers{shape[axis]};
    return m("dequantize", {m.Random(type, shape), m.Random(kF32, list),
                            m.Random(type, list), IntegerValue(axis)});
  };
  const Value image = real(kI8, {1, 4, 5, 5}, -1);
  const Value rows = real(kU8, {3, 8}, 0);
  const Function f = m.Finish({
      m("conv", {image, real(kI8, {6, 2, 3, 3}, 0)},
        {{"pads", IntegerValue(1)}, {"group", IntegerValue(2)}}),
      m("gemm", {rows, real(kU8, {5, 8}, 0)}, {{"trans_b", Bool(true)}}),
      m("matmul",
        {m("reshape", {image, List({10, 10})}), real(kI8, {10, 2}, 1)}),
      // These stay floats: the scales vary along the sum, or one side is float.
      m("matmul", {rows, real(kI8, {8, 5}, 0)}),
      m("matmul", {rows, m.Random(kF32, {8, 5})}),
  });
  const Function matched = MatchQdq(f);
  EXPECT_EQ(CountDotProducts(matched), 3);
  const std::vector<Reals> expected = m.Run(f);
  const std::vector<Reals> found = m.Run(matched);
  for (size_t y = 0; y < expected.size(); ++y) {
    for (size_t i = 0; i < expected[y].size(); ++i) {
      ASSERT_NEAR(found[y][i], expected[y][i],
                  1e-6 * (std::abs(expected[y][i]) + 1e4));
    }
  }
}

TEST(MatchQdq, LeavesASumThatCouldOverflow) {
  Model m;
  const Value x = m("dequantize", {m.Random(kU8, {40000}), RealValue(1)});
  EXPECT_EQ(CountDotProducts(MatchQdq(m.Finish({m("matmul", {x, x})}))), 0);
}

TEST(Quantize, RefusesBadArguments) {
  Model m;
  const Value x = m.Random(kF32, {2, 3});
  const Value q = m.Random(kU8, {1, 3, 3});
  const Value one = RealValue(1);
  const std::pair<absl::StatusOr<Value>, std::string_view> cases[] = {
      {m.Try("quantize", {x, m.Random(kF32, {2})}), "for each channel"},
      {m.Try("quantize", {x, one, IntegerValue(300)}), "does not fit in u8"},
      {m.Try("dequantize", {x, one}), "needs u8, i8, u16, i16 or i32"},
      {m.Try("dequantize", {q, one, m.Random(kI8, {})}), "i8"},
      {m.Try("matmul_integer", {q, m.Random(kI16, {3})}), "needs u8 or i8"},
      {m.Try("conv_integer", {q, q, m.Random(kU8, {3})}), "the whole tensor"},
  };
  for (const auto& [result, message] : cases) {
    EXPECT_TRUE(absl::StrContains(result.status().message(), message))
        << result.status();
  }
}

}  // namespace
}  // namespace kiln
