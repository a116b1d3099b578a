#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "generator/compile/target.h"
#include "generator/files/files.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/spec/spec.h"
#include "generator/ops/registry.h"
#include "generator/quantize/quantize.h"
#include "generator/run/executable.h"
#include "gtest/gtest.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/visit.h"
#include "re2/re2.h"

namespace kiln {
namespace {

struct Case {
  std::string source;
  std::string expected;
};

class OpsTest : public testing::Test {
 protected:
  OpsTest() {
    const std::string text = absl::StrReplaceAll(
        ReadFile("generator/ops/ops_cases.txt").value(), {{"\n  ", " "}});
    for (const std::string_view line :
         absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      if (line.starts_with("#")) continue;
      const std::pair<std::string, std::string> sides =
          absl::StrSplit(line, " => ");
      if (sides.second.empty()) {
        absl::StrAppend(&definitions_, line, "\n");
      } else {
        cases_.push_back({sides.first, sides.second});
      }
    }
  }

  absl::StatusOr<Function> Build(std::string_view source) const {
    std::vector<std::string> statements = absl::StrSplit(source, "; ");
    statements.back().insert(0, "y = ");
    std::string text =
        "param T <= 8\nfunc f(v: f32[T, 2]) -> (y) {\n" + definitions_;
    for (const std::string& statement : statements) text += statement + "\n";
    Bindings bindings;
    absl::StatusOr<std::vector<Function>> functions =
        ReadSpec("case.kiln", text + "}\n", bindings);
    if (!functions.ok()) return functions.status();
    return functions->front();
  }

  // Runs each case that has a value, in the reference evaluator if `target` is
  // empty.
  void CheckValues(std::string_view target) const {
    for (const auto& [source, expected] : cases_) {
      if (expected.starts_with("error: ")) continue;
      SCOPED_TRACE(source);
      const absl::StatusOr<Array> actual = Evaluate(source, target);
      const absl::Status status =
          actual.ok() ? CompareArrays(Evaluate(expected, "").value(), *actual)
                      : actual.status();
      EXPECT_TRUE(status.ok()) << status;
    }
  }

  const std::vector<Case>& cases() const { return cases_; }

 private:
  absl::StatusOr<Array> Evaluate(std::string_view source,
                                 std::string_view target) const {
    ABSL_ASSIGN_OR_RETURN(Function function, Build(source));
    std::vector<Array> inputs = {
        Array::FromReals(DType::kF32, {3, 2}, {1, 2, 3, 4, 5, 6})};
    // As inputs, the constants leave work for the kernels to do.
    std::erase_if(function.nodes, [&](const Node& node) {
      const auto* constant = std::get_if<ConstantNode>(&node.op);
      if (constant == nullptr) return false;
      function.inputs.push_back({constant->result, node.results()[0]});
      inputs.push_back(constant->values);
      return true;
    });
    const Substitution sizes = {{function.sizes[0], Index(3)}};
    std::vector<Array> results;
    if (target.empty()) {
      ABSL_ASSIGN_OR_RETURN(function, Legalize(function));
      ABSL_ASSIGN_OR_RETURN(results, EvaluateFunction(function, inputs, sizes));
    } else {
      ABSL_ASSIGN_OR_RETURN(
          const Executable executable,
          Executable::Compile(function, Target::Parse(target).value()));
      ABSL_ASSIGN_OR_RETURN(results, executable.Run(inputs, sizes));
    }
    return results[0];
  }

  std::string definitions_;
  std::vector<Case> cases_;
};

TEST_F(OpsTest, ValuesInTheReference) { CheckValues(""); }

TEST_F(OpsTest, ValuesOnTheCpu) { CheckValues("host"); }

TEST_F(OpsTest, ValuesOnCuda) { CheckValues("sm_80"); }

TEST_F(OpsTest, Errors) {
  for (const auto& [source, expected] : cases()) {
    std::string_view message = expected;
    if (!absl::ConsumePrefix(&message, "error: ")) continue;
    const absl::Status status = Build(source).status();
    EXPECT_TRUE(absl::StrContains(status.message(), message))
        << source << " gives " << status;
  }
}

TEST_F(OpsTest, EveryOpHasACase) {
  for (const OpFamily& family : OpFamilies()) {
    for (const OpDef& op : family.ops) {
      const RE2 call(absl::StrCat("\\b", op.name, "\\("));
      EXPECT_TRUE(absl::c_any_of(cases(), [&](const Case& c) {
        return RE2::PartialMatch(c.source, call) &&
               !c.expected.starts_with("error: ");
      })) << op.name;
    }
  }
}

// Schedules and users' habits depend on these names.
TEST_F(OpsTest, NamesStagesAndAxes) {
  const Function function = Build("gelu(matmul(x, transpose(x)) + c)").value();
  std::string names;
  for (const Node& node : function.nodes) {
    const auto* stage = std::get_if<Stage>(&node.op);
    if (stage == nullptr) continue;
    absl::StrAppend(&names, " ", stage->name());
    for (const Expr var : stage->vars())
      absl::StrAppend(&names, ".", var.name());
  }
  EXPECT_EQ(names, " y_matmul.i.j.k y_add.i.j y.i.j");
}

TEST_F(OpsTest, KeepsTheInputProjectionOutOfALoop) {
  const Function function = Build("a, b, z = lstm(seq, w, r); a").value();
  const auto loop = absl::c_find_if(function.nodes, [](const Node& node) {
    return std::holds_alternative<LoopNode>(node.op);
  });
  ASSERT_NE(loop, function.nodes.end());
  EXPECT_TRUE(absl::c_linear_search(loop->operands(), "r"));
  EXPECT_FALSE(absl::c_linear_search(loop->operands(), "w"));
}

}  // namespace
}  // namespace kiln
