#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "generator/passes/optimize.h"
#include "gtest/gtest.h"
#include "ir/reference/evaluate.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

// The optimized graph's text, or the diagnostic.
std::string Outcome(const std::string& spec,
                    const OptimizeOptions& options = {}) {
  const auto function =
      Optimize(Case{"", spec}.Read().value().front(), options);
  return function.ok() ? ToString(*function)
                       : std::string(function.status().message());
}

TEST(Passes, KeepTheValues) {
  for (const Case& c : ReadCases({"passes", "language", "values"})) {
    SCOPED_TRACE(c);
    const auto run =
        [&](const Function& function, const std::vector<Array>& inputs,
            const Substitution& sizes) -> absl::StatusOr<std::vector<Array>> {
      ABSL_ASSIGN_OR_RETURN(const Function optimized, Optimize(function, {}));
      EXPECT_EQ(c.CheckText(ToString(optimized)), absl::OkStatus());
      return EvaluateFunction(optimized, inputs, sizes);
    };
    EXPECT_EQ(c.CheckValues(run), absl::OkStatus());
  }
}

TEST(Passes, InlineExternsOnlyWhereNeeded) {
  const auto spec = [](const std::string& rest) {
    return R"(extern g(x: f32[2]) -> (y: f32[2]) = "on_cpu" )" + rest +
           "\nfunc f(x: f32[2]) -> (y) { y = g(x) }";
  };
  const auto calls = [](const std::string& graph) {
    return absl::StrContains(graph, "= extern on_cpu(x)");
  };
  const std::string body = "{ y = exp(x) }";
  const std::string symbol = R"(cuda = "on_gpu" )";
  EXPECT_TRUE(calls(Outcome(spec(body))));
  EXPECT_TRUE(calls(Outcome(spec(symbol + body), {.gpu = true})));
  EXPECT_TRUE(calls(Outcome(spec(""), {.allow_extern = true})));
  EXPECT_TRUE(
      absl::StrContains(Outcome(spec(body), {.gpu = true}), "exp(x[i])"));
  EXPECT_TRUE(absl::StrContains(Outcome(spec(body), {.allow_extern = true}),
                                "exp(x[i])"));
  EXPECT_EQ(Outcome(spec(""), {.gpu = true}),
            "case:2:28: error: for CUDA, the extern `on_cpu` needs `cuda = "
            "\"symbol\"` or a body");
}

TEST(Passes, ReportABadIndexAmongConstants) {
  EXPECT_EQ(Outcome("func f() -> (y) { y = gather([1, 2], [0, 2]) }"),
            "case:1:19: error: an index in the data is out of range, in `y`");
}

TEST(Passes, NameThePhaseThatBrokeTheGraph) {
  Function function =
      Case{"", "func f(x: f32[]) -> (y) { y = -x }"}.Read().value().front();
  function.nodes.clear();
  EXPECT_EQ(Optimize(function, {}).status().message(),
            "case:1:6: internal error: the graph is broken after the front "
            "end: y is undefined");
}

}  // namespace
}  // namespace kiln
