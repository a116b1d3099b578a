#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"

namespace kiln {
namespace {

using enum DType;
using Reals = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Array Vector(DType type, const Reals& values) {
  return Array::FromReals(type, {std::ssize(values)}, values);
}

Reals ValuesOf(const absl::StatusOr<std::vector<Array>>& results, int i = 0) {
  EXPECT_TRUE(results.ok()) << results.status();
  Reals values;
  for (int64_t at = 0; results.ok() && at < (*results)[i].size(); ++at) {
    values.push_back((*results)[i].Real(at));
  }
  return values;
}

Expr Axis(const char* name, int64_t limit) { return Var(name, Index(limit)); }

Stage Sum(std::vector<Expr> axes, const std::vector<Expr>& over, Expr value) {
  Stage stage = {.kind = StageKind::kReduce,
                 .results = {"y"},
                 .axes = std::move(axes),
                 .values = {value},
                 .combiner = Combiner::Of(Op::kAdd, value.type())};
  for (Expr var : over) stage.domain.push_back({var, var.arg(0)});
  return stage;
}

Stage ArgMin(const std::string& source, int64_t length) {
  const Expr k = Axis("k", length);
  const Expr keep = Or(Lt(Left(0, kF32), Right(0, kF32)),
                       And(Eq(Left(0, kF32), Right(0, kF32)),
                           Lt(Left(1, kI64), Right(1, kI64))));
  return {.kind = StageKind::kReduce,
          .results = {"least", "at"},
          .domain = {{k, k.arg(0)}},
          .values = {Read(source, kF32, {k}), Cast(kI64, k)},
          .combiner = {{Highest(kF32), Highest(kI64)},
                       {Select(keep, Left(0, kF32), Right(0, kF32)),
                        Select(keep, Left(1, kI64), Right(1, kI64))}}};
}

TEST(Reference, AppliesOpsAtTheirEdges) {
  const struct {
    Op op;
    DType type;
    Reals a, b, expected;
  } cases[] = {
      {Op::kAdd, kU8, {200, 1}, {100, 2}, {44, 3}},
      {Op::kAdd, kF16, {2048, 1}, {1, 2}, {2048, 3}},
      {Op::kDiv, kI8, {-128, -7, 5}, {-1, 2, 0}, {-128, -3, 0}},
      {Op::kFloorDiv, kI32, {-7, 7, 6}, {2, -2, -2}, {-4, -4, -3}},
      {Op::kMod, kI32, {-7, 7, 5}, {2, -2, 0}, {1, -1, 0}},
      {Op::kMod, kF32, {-7, 7}, {2, -2}, {1, -1}},
      {Op::kRem, kI64, {-7, 7}, {2, -2}, {-1, 1}},
      {Op::kShl, kU8, {3, 1}, {7, 8}, {128, 0}},
      {Op::kShr, kI16, {-8, -8, 8}, {1, 16, -1}, {-4, -1, 0}},
      {Op::kLt, kU64, {0x1p63, 1}, {1, 0x1p63}, {0, 1}},
      {Op::kLe, kF32, {kNan, 1}, {1, 1}, {0, 1}},
  };
  for (const auto& [op, type, a, b, expected] : cases) {
    const Expr i = Axis("i", std::ssize(a));
    const Stage stage = {
        .results = {"y"},
        .axes = {i},
        .values = {Apply(op, {Read("a", type, {i}), Read("b", type, {i})})}};
    EXPECT_EQ(ValuesOf(EvaluateStage(
                  stage, {{"a", Vector(type, a)}, {"b", Vector(type, b)}})),
              expected)
        << Name(op) << " " << Name(type);
  }
}

TEST(Reference, CastsSaturate) {
  const Expr i = Axis("i", 4);
  const Stage stage = {.results = {"y"},
                       .axes = {i},
                       .values = {Cast(kI8, Read("x", kF32, {i}))}};
  EXPECT_EQ(ValuesOf(EvaluateStage(
                stage, {{"x", Vector(kF32, {-1.9, 300, -kInfinity, kNan})}})),
            (Reals{-1, 127, -128, 0}));
}

// The shapes reach every choice of row: one axis or several, cut into chunks
// or not, across the results or along the domain.
TEST(Reference, MultipliesMatrices) {
  const int64_t shapes[][3] = {
      {3, 5, 7}, {2, 5000, 3}, {2, 3, 5000}, {90, 70, 4}, {1, 1, 1}};
  for (const auto& [m, n, depth] : shapes) {
    const Expr i = Axis("i", m);
    const Expr j = Axis("j", n);
    const Expr k = Axis("k", depth);
    const Array a = RandomArray(kI32, {m, depth}, 1);
    const Array b = RandomArray(kI32, {n, depth}, 2);
    Reals expected(m * n);
    for (int64_t at = 0; at < m * n * depth; ++at) {
      const int64_t cell = at / depth;
      expected[cell] += a.Real(cell / n * depth + at % depth) *
                        b.Real(cell % n * depth + at % depth);
    }
    const Stage stage =
        Sum({i, j}, {k}, Read("a", kI32, {i, k}) * Read("b", kI32, {j, k}));
    EXPECT_EQ(ValuesOf(EvaluateStage(stage, {{"a", a}, {"b", b}})), expected);
  }
}

TEST(Reference, SumsInDoublePrecision) {
  const Expr k = Axis("k", 3);
  EXPECT_EQ(ValuesOf(EvaluateStage(Sum({}, {k}, Read("x", kF32, {k})),
                                   {{"x", Vector(kF32, {1e8, -1e8, 1})}})),
            Reals{1});
}

TEST(Reference, ReadsNothingPastABoundFromData) {
  const Expr b = Axis("b", 2);
  const Expr k = Axis("k", 3);
  Stage stage =
      Sum({b}, {k},
          Read("x", kF32, {CheckedIndex(Read("ids", kI32, {k}), Index(2))}));
  stage.domain[0].extent = Cast(kIndex, Read("length", kU8, {b}));
  std::map<std::string, Array> tensors = {{"x", Vector(kF32, {10, 20})},
                                          {"ids", Vector(kI32, {-1, 0, 2})},
                                          {"length", Vector(kU8, {0, 2})}};
  EXPECT_EQ(ValuesOf(EvaluateStage(stage, tensors)), (Reals{0, 30}));
  tensors["length"] = Vector(kU8, {0, 3});
  EXPECT_EQ(EvaluateStage(stage, tensors).status().code(),
            absl::StatusCode::kOutOfRange);
}

TEST(Reference, OnlyAGuardExcusesAStrayRead) {
  const Expr i = Axis("i", 3);
  const Expr shifted = Read("x", kF32, {i - 1});
  const std::map<std::string, Array> tensors = {{"x", Vector(kF32, {1, 2})}};
  Stage stage = {.results = {"y"}, .axes = {i}, .values = {shifted}};
  EXPECT_EQ(EvaluateStage(stage, tensors).status().code(),
            absl::StatusCode::kInternal);
  stage.values = {Select(Lt(0, i), shifted, Constant(kF32, 9))};
  EXPECT_EQ(ValuesOf(EvaluateStage(stage, tensors)), (Reals{9, 1, 2}));
}

TEST(Reference, ScansScattersAndSorts) {
  const Expr i = Axis("i", 2);
  const Expr j = Axis("j", 2);
  const Expr k = Axis("k", 4);
  const Array x = Vector(kF32, {3, 1, 2, 1});
  const std::map<std::string, Array> tensors = {{"x", x},
                                                {"m", x.Reshaped({2, 2})}};
  Stage stage = {.kind = StageKind::kScan,
                 .results = {"y"},
                 .axes = {i, j},
                 .values = {Read("m", kF32, {i, j})},
                 .combiner = Combiner::Of(Op::kAdd, kF32)};
  EXPECT_EQ(ValuesOf(EvaluateStage(stage, tensors)), (Reals{3, 1, 5, 2}));

  stage = Sum({Axis("i", 3)}, {k}, Read("x", kF32, {k}));
  stage.kind = StageKind::kScatter;
  stage.combiner.combine = {Right(0, kF32)};
  stage.base = {Constant(kF32, 7)};
  stage.positions = {Mod(k, 2)};
  EXPECT_EQ(ValuesOf(EvaluateStage(stage, tensors)), (Reals{2, 1, 7}));

  stage = {.kind = StageKind::kSort,
           .results = {"y", "at"},
           .axes = {k},
           .values = {Read("x", kF32, {k}), Cast(kI64, k)},
           .before = Lt(Left(0, kF32), Right(0, kF32))};
  EXPECT_EQ(ValuesOf(EvaluateStage(stage, tensors), 1), (Reals{1, 3, 2, 0}));
}

TEST(Reference, RunsALoopOfRunTimeLength) {
  const Expr n = Size("n", 8);
  const Expr t = Var("t", n);
  const Tensor x = {"x", kF32, {n}};
  const Tensor state = {"state", kF32, {}};
  const Tensor all = {"all", kF32, {n}};
  const Function function = {
      .name = "horner",
      .sizes = {n},
      .inputs = {{"x", x}},
      .outputs = {{"all", all}},
      .updates = {},
      .nodes = {
          {ConstantNode{"zero", Array(kF32, {})}},
          {LoopNode{t,
                    {{state, "zero", "next", "last"}},
                    {{"next", all}},
                    {{Stage{.results = {"next"},
                            .values = {state.At({}) * 10 + x.At({t})}}}}}}}};
  EXPECT_EQ(ValuesOf(EvaluateFunction(function, {Vector(kF32, {1, 2, 3})},
                                      {{n, Index(3)}})),
            (Reals{1, 12, 123}));
}

TEST(Compare, ScalesWithTheTensor) {
  const Array expected = Vector(kF32, {100, 0, kNan, kInfinity});
  EXPECT_TRUE(
      CompareArrays(expected, Vector(kF32, {100, 0.005, kNan, kInfinity}))
          .ok());
  EXPECT_EQ(CompareArrays(expected, Vector(kF32, {100, 0.5, kNan, kInfinity}))
                .message(),
            "1 of 4 elements differ; at [1] expected 0, but got 0.5");
  EXPECT_FALSE(
      CompareArrays(expected, Vector(kF32, {100, 0, 1, kInfinity})).ok());
  EXPECT_FALSE(
      CompareArrays(expected, Vector(kF32, {100, 0, kNan, 1e38})).ok());
  EXPECT_FALSE(
      CompareArrays(Array::FromIntegers(kI64, {}, {int64_t{1} << 60}),
                    Array::FromIntegers(kI64, {}, {(int64_t{1} << 60) + 1}))
          .ok());
}

TEST(Compare, AllowsNearTiesOnlyInComputedValues) {
  const Expr i = Axis("i", 3);
  const Tensor x = {"x", kF32, {Index(3)}};
  const auto accepts = [&](const std::string& source, int64_t answer) {
    const Stage scale = {
        .results = {"scaled"}, .axes = {i}, .values = {x.At({i}) * 3}};
    const Function function = {.name = "f",
                               .sizes = {},
                               .inputs = {{"x", x}},
                               .outputs = {{"at", {"at", kI64, {}}}},
                               .updates = {},
                               .nodes = {{scale}, {ArgMin(source, 3)}}};
    return CheckFunction(function, {Vector(kF32, {2, 1, 1.000001})},
                         {Array::FromIntegers(kI64, {}, {answer})})
        .ok();
  };
  EXPECT_TRUE(accepts("scaled", 1));
  EXPECT_TRUE(accepts("scaled", 2));
  EXPECT_FALSE(accepts("scaled", 0));
  EXPECT_FALSE(accepts("x", 2));
}

TEST(Compare, AllowsTiesThatGoBothWaysIntoASum) {
  const Expr i = Axis("i", 2);
  const Expr k = Axis("k", 2);
  const Tensor x = {"x", kF32, {Index(2)}};
  const Stage rounded = {.results = {"rounded"},
                         .axes = {i},
                         .values = {Apply(Op::kRound, {x.At({i}) * 0.5})}};
  // The sum of the two, and their difference, which no one-way run moves.
  const Expr term = rounded.result().At({k});
  const Stage sums = {.kind = StageKind::kReduce,
                      .results = {"sums"},
                      .axes = {i},
                      .domain = {{k, Index(2)}},
                      .values = {Select(Lt(i + k, 2), term, -term)},
                      .combiner = Combiner::Of(Op::kAdd, kF32)};
  const Function function = {.name = "f",
                             .sizes = {},
                             .inputs = {{"x", x}},
                             .outputs = {{"sums", sums.result()}},
                             .updates = {},
                             .nodes = {{rounded}, {sums}}};
  const auto accepts = [&](double input, double difference) {
    return CheckFunction(function, {Vector(kF32, {input, input})},
                         {Vector(kF32, {input > 1 ? 2.0 : 1.0, difference})})
        .ok();
  };
  EXPECT_TRUE(accepts(1, 1));
  EXPECT_FALSE(accepts(1, 3));
  EXPECT_TRUE(accepts(2, 0));
  EXPECT_FALSE(accepts(2, 1));
}

TEST(RandomInputs, KeepIndicesInRange) {
  const Expr i = Axis("i", 200);
  const Tensor ids = {"ids", kI32, {Index(200)}};
  const Tensor table = {"table", kF32, {Index(7)}};
  const Stage shift = {
      .results = {"next"}, .axes = {i}, .values = {ids.At({i}) + 2}};
  const Stage gather = {.results = {"y"},
                        .axes = {i},
                        .values = {table.At({CheckedIndex(
                            shift.result().At({i}), table.shape[0])})}};
  const Task task =
      MakeTask("f/y", {{ids, {}}, {table, {}}}, {shift, gather}, {"y"});
  const Reals y = ValuesOf(EvaluateTask(task, RandomInputs(task)));
  EXPECT_EQ(std::set<double>(y.begin(), y.end()).size(), 5);
}

}  // namespace
}  // namespace kiln
