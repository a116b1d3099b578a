#include "generator/frontend/spec/spec.h"

#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "ir/reference/evaluate.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

using namespace std::string_literals;

// The graph's text, or the diagnostic.
std::string Outcome(const std::string& text, Bindings bindings = {}) {
  const auto functions = ReadSpec("a.kiln", text, bindings);
  return functions.ok() ? ToString(functions->front())
                        : std::string(functions.status().message());
}

std::string Repeat(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(Spec, MeansWhatItSays) {
  for (const Case& c : ReadCases({"language"})) {
    SCOPED_TRACE(c);
    const auto run = [&](const Function& function,
                         const std::vector<Array>& inputs,
                         const Substitution& sizes) {
      EXPECT_EQ(c.CheckText(ToString(function)), absl::OkStatus());
      return EvaluateFunction(function, inputs, sizes);
    };
    EXPECT_EQ(c.CheckValues(run), absl::OkStatus());
  }
}

TEST(Spec, IsRefusedWithThePlaceAndTheCause) {
  for (const Case& c : ReadCases({"errors"})) {
    const std::string expected = "case:" + c.Lines("error").at(0);
    const std::string message =
        absl::StrReplaceAll(c.Read().status().message(), {{" error:", ""}});
    EXPECT_EQ(message.substr(0, expected.size()), expected) << c;
  }
}

TEST(Spec, ShowsTheLineAndTheCalls) {
  EXPECT_EQ(Outcome("def g(x) =\tx + z\nfunc f(x: f32[]) -> (y) { y = g(x) }"),
            "a.kiln:1:16: error: `z` is not defined\n"
            "    def g(x) = x + z\n"
            "                   ^\n"
            "a.kiln:2:31: note: in this call of `g`");
}

TEST(Spec, RefusesCircularImports) {
  EXPECT_TRUE(
      Outcome(R"(import "testdata/cases/imported/circular.kiln")")
          .starts_with("testdata/cases/imported/circular.kiln:1:8: error: "
                       "imports are circular"));
}

TEST(Spec, IgnoresLineEndingsAndBlanks) {
  const std::string text = "func f(x: f32[2]) -> (y) {\n  y = -x  # é\n}\n";
  const std::string odd =
      absl::StrReplaceAll(text, {{"\n", "\r\n\r\n"}, {" ", "\t"}});
  EXPECT_TRUE(Outcome(text).starts_with("func f("));
  EXPECT_EQ(Outcome("\xef\xbb\xbf" + odd), Outcome(text));
  EXPECT_EQ(Outcome(absl::StrReplaceAll(text, {{"\n", "\r"}})), Outcome(text));
}

TEST(Spec, BindsWeightsByName) {
  const std::string header =
      "{'descr':'|u1','fortran_order':False,'shape':(2,)}";
  Bindings bindings;
  ASSERT_EQ(
      bindings.AddWeights("layer.w.npy", "\x93NUMPY\1\0"s +
                                             static_cast<char>(header.size()) +
                                             '\0' + header + "ab"),
      absl::OkStatus());
  const std::string func = "\nfunc f(x: u8[2]) -> (y) { y = x + w }";
  EXPECT_TRUE(absl::StrContains(
      Outcome(R"(const w = "layer.w")" + func, bindings), "const w: u8[2]"));
  EXPECT_TRUE(
      Outcome(R"(const w: i8[2] = "layer.w")" + func, bindings)
          .starts_with("a.kiln:1:18: error: `w` is declared as i8[2], but in "
                       "layer.w.npy `layer.w` is u8[2]"));
}

TEST(Spec, HasLimits) {
  std::string doubling = "def d0(x) = -x\ndef l0(x) = x\n";
  for (int i = 1; i <= 40; ++i) {
    absl::StrAppend(&doubling, "def d", i, "(x) = d", i - 1, "(d", i - 1,
                    "(x))\n", "def l", i, "(x) = l", i - 1, "([x, x])\n");
  }
  const std::string cases[][2] = {
      {"y = " + Repeat("(", 1000), "nested more than 256 deep"},
      {"y = " + Repeat("-", 1000), "nested more than 256 deep"},
      {"y = x" + Repeat(" + x", 1000), "nested more than 256 deep"},
      {"y = x" + Repeat("[:]", 1000), "nested more than 256 deep"},
      {Repeat("y = scan[t < 1]() {", 1000), "nested more than 256 deep"},
      {Repeat("y = x;", 100001), "at most 100000 statements"},
      {"y = d40(x)", "expands to more than 50000 tensors"},
      {"y[i] = d40(x[i])", "more than 10000 operations on scalars"},
      {"y = l40(1)", "this list is too large"},
  };
  for (const auto& [body, message] : cases) {
    const std::string outcome = Outcome(
        absl::StrCat(doubling, "func f(x: f32[2]) -> (y) { ", body, " }"));
    EXPECT_TRUE(absl::StrContains(outcome, message)) << outcome;
  }
}

}  // namespace
}  // namespace kiln
