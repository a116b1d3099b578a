#include "generator/frontend/onnx/import.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "generator/files/files.h"
#include "generator/frontend/bindings.h"
#include "gtest/gtest.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/reference/compare.h"
#include "ir/reference/evaluate.h"
#include "ir/verify.h"
#include "ir/visit.h"
#include "onnx/defs/parser.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

// Writes the model that `text` describes, and returns its path.
std::string Save(std::string text, const std::string& name = "model.onnx") {
  if (!absl::StrContains(text, "ir_version")) {
    text.insert(0, "<ir_version: 10, opset_import: [\"\" : 21]>\n");
  }
  onnx::ModelProto model;
  const auto parsed = onnx::OnnxParser::Parse(model, text.c_str());
  EXPECT_TRUE(parsed.IsOK()) << parsed.ErrorMessage();
  const std::string path = testing::TempDir() + name;
  EXPECT_TRUE(WriteFiles({{path, model.SerializeAsString()}}).ok());
  return path;
}

std::vector<Array> Evaluate(const Function& function) {
  Substitution sizes;
  for (const Expr size : function.sizes) sizes.emplace_back(size, Index(3));
  std::vector<Array> inputs;
  for (const Argument& input : function.inputs) {
    const Array& values =
        inputs.emplace_back(input.tensor.type, ShapeAt(input.tensor, sizes));
    for (int64_t e = 0; e < values.size(); ++e) values.SetInteger(e, e + 1);
  }
  return EvaluateFunction(function, inputs, sizes).value();
}

testing::AssertionResult Says(const absl::Status& status,
                              std::string_view part) {
  if (absl::StrContains(status.message(), part)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status << " lacks: " << part;
}

void CheckCase(const std::string& text) {
  SCOPED_TRACE(text);
  const absl::StatusOr<Function> function =
      ImportOnnx(Save(text), {.params = {{"B", "2"}, {"T", "<=8"}}});
  if (absl::StrContains(text, "\n# error: ")) {
    for (std::string_view line : absl::StrSplit(text, '\n')) {
      if (!absl::ConsumePrefix(&line, "# error: ")) continue;
      EXPECT_TRUE(Says(function.status(), line));
    }
    return;
  }
  ASSERT_EQ(function.status(), absl::OkStatus());
  ASSERT_EQ(Verify(*function), absl::OkStatus());
  const std::vector<Array> outputs = Evaluate(*function);
  EXPECT_EQ(CompareArrays(outputs[1], outputs[0]), absl::OkStatus());
}

TEST(ImportOnnx, Cases) {
  const std::string text =
      ReadFile("generator/frontend/onnx/import_cases.txt").value();
  for (const std::string_view model : absl::StrSplit(text, "\n---")) {
    CheckCase(std::string(model));
  }
}

TEST(ImportOnnx, KeepsTheSignatureAndReportsWhatItUsed) {
  const std::string path = Save(
      R"(g (float[N, 2] "in/0", float[2] w, int64[1] s) => ("out:0")
         <float[2] w = {1, 2}> { t = Mul("in/0", w) "out:0" = Reshape(t, s) })",
      "my.net.onnx");
  std::set<std::string> used;
  std::set<std::string> needed;
  OnnxOptions options = {.params = {{"N", "<=4"}, {"other", "1"}},
                         .used_params = &used,
                         .needed_inputs = &needed};
  EXPECT_TRUE(absl::IsUnimplemented(ImportOnnx(path, options).status()));
  EXPECT_EQ(used, std::set<std::string>{"N"});
  EXPECT_EQ(needed, std::set<std::string>{"s"});

  options.constant_inputs["s"] = Array::FromIntegers(DType::kI64, {1}, {-1});
  const Function function = ImportOnnx(path, options).value();
  EXPECT_EQ(function.name, "my.net");
  ASSERT_EQ(function.inputs.size(), 1U);
  EXPECT_EQ(function.inputs[0].name, "in/0");
  EXPECT_EQ(function.outputs[0].name, "out:0");
  EXPECT_EQ(function.outputs[0].tensor.name, "out_0");
  EXPECT_EQ(function.outputs[0].tensor.shape[0], 2 * function.sizes[0]);

  options.params["N"] = "four";
  EXPECT_TRUE(
      Says(ImportOnnx(path, options).status(), "the param `N` must be"));
}

TEST(ImportOnnx, ConfinesExternalDataToTheModelsFolder) {
  const std::string root = testing::TempDir();
  const std::string bytes = {0, 0, 7, 8};
  ASSERT_TRUE(WriteFiles({{root + "net/data/w.bin", bytes},
                          {root + "other.bin", bytes}})
                  .ok());
  fs::create_symlink(root + "other.bin", root + "net/link.bin");
  const auto import = [](const std::string& location, int offset) {
    return ImportOnnx(
        Save(absl::StrCat("g () => (w) <uint8[2] w = [\"location\": \"",
                          location, "\", \"offset\": \"", offset, "\"]> {}"),
             "net/model.onnx"));
  };
  EXPECT_EQ(Evaluate(import("data/w.bin", 2).value())[0].Integer(1), 8);
  EXPECT_TRUE(Says(import("data/w.bin", 3).status(), "which has 4"));
  EXPECT_TRUE(Says(import("data", 0).status(), "which is not a file"));
  for (const std::string& location : std::vector<std::string>{
           "../other.bin", root + "other.bin", "link.bin"}) {
    EXPECT_TRUE(
        Says(import(location, 0).status(), "outside the model's folder"));
  }
}

constexpr char kChain[] = R"(
    g (float[N] x, float[2] state, float[M] unbound) => (y, next, odd)
    <float[2] w = {3, 4}, float two = {2}, float[1] zoom = {2}, float[2] seen> {
      total = ReduceSum(x)
      h = Mul(total, w)
      next = Add(state, h)
      squared = Pow(next, two)
      y = Resize(squared, "", zoom)
      seen = NonZero(unbound)
      odd = Neg(seen)
    })";

TEST(ImportOnnx, CutsRenamesAndPairs) {
  const auto header = [](const OnnxInterface& interface) {
    const absl::StatusOr<Function> function = ImportOnnx(
        Save(kChain), {.params = {{"N", "<=4"}}, .interface = interface});
    if (!function.ok()) return std::string(function.status().message());
    EXPECT_EQ(Verify(*function), absl::OkStatus());
    std::string text = function->name + ":";
    for (const Argument& input : function->inputs) text += " " + input.name;
    text += " ->";
    for (const Argument& output : function->outputs) text += " " + output.name;
    for (const Update& update : function->updates) {
      text += " inout " + function->inputs[update.input].name;
    }
    for (const Expr size : function->sizes) text += " size " + size.name();
    return text;
  };
  EXPECT_EQ(header({.name = "f", .outputs = {"h"}}), "f: x -> h size N");
  EXPECT_EQ(header({.inputs = {"h"}, .outputs = {"y"}}), "model: h state -> y");
  EXPECT_EQ(header({.inputs = {"seen"}, .outputs = {"odd"}}),
            "model: seen -> odd");
  EXPECT_EQ(header({.inputs = {"w", "x"},
                    .outputs = {"next", "y"},
                    .inouts = {{"state", "next"}}}),
            "model: w x state -> y inout state size N");
  const std::pair<OnnxInterface, const char*> refused[] = {
      {{.outputs = {"z"}}, "has no tensor `z` to make an output"},
      {{.inputs = {"z"}, .outputs = {"h"}}, "`z` cannot be an input"},
      {{.outputs = {"y"}, .inouts = {{"state", "y"}}}, "but `y` is f32[4]"},
      {{.outputs = {"y"}, .inouts = {{"state", "h"}}}, "which is no output"},
      {{.outputs = {"y"}, .inouts = {{"h", "y"}}}, "`h` is no input"}};
  for (const auto& [interface, message] : refused) {
    EXPECT_TRUE(absl::StrContains(header(interface), message))
        << header(interface);
  }
}

TEST(ImportOnnx, OverridesInitializersAndKeepsThoseThatShapeTheCode) {
  const auto import = [](const std::map<std::string, Array>& weights)
      -> absl::StatusOr<Function> {
    Bindings bindings({.external_weights = true});
    EXPECT_EQ(bindings.AddWeights("file", weights), absl::OkStatus());
    absl::StatusOr<Function> function =
        ImportOnnx(Save(kChain), {.params = {{"N", "1"}},
                                  .interface = {.outputs = {"y"}},
                                  .bindings = &bindings});
    if (!function.ok() || bindings.CheckAllUsed().ok()) return function;
    return bindings.CheckAllUsed();
  };
  const auto origins = [](const Function& function) {
    std::vector<uint64_t> found;
    for (const Node& node : function.nodes) {
      const auto* constant = std::get_if<ConstantNode>(&node.op);
      if (constant == nullptr || !constant->values.replaceable()) continue;
      found.push_back(constant->values.Identity());
    }
    return found;
  };
  const Array pair = Array::FromReals(DType::kF32, {2}, {5, 6});
  const Array three = Array::FromReals(DType::kF32, {}, {3});
  const Function function = import({{"w", pair}}).value();
  EXPECT_EQ(Evaluate(function)[0].Real(3), 64);
  ASSERT_EQ(origins(function).size(), 1U);
  EXPECT_EQ(origins(*import({{"w", Array(DType::kF32, {2})}})),
            origins(function));
  EXPECT_NE(origins(*import({{"two", three}})), origins(function));
  EXPECT_TRUE(Says(import({{"w", three}}).status(),
                   "`w` is f32[2], but in file it is f32[]"));
  EXPECT_TRUE(Says(import({{"w", pair}, {"v", pair}}).status(),
                   "its `v` matches no initializer"));
}

TEST(ImportOnnx, RefusesOtherFiles) {
  const std::string path = testing::TempDir() + "text.onnx";
  EXPECT_TRUE(Says(ImportOnnx(path).status(), "text.onnx: error: cannot"));
  ASSERT_TRUE(WriteFiles({{path, "version https://git-lfs"}}).ok());
  EXPECT_TRUE(Says(ImportOnnx(path).status(), "is not an ONNX model"));
}

}  // namespace
}  // namespace kiln
