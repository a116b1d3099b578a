#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "generator/emit/identifiers.h"
#include "generator/emit/library.h"
#include "generator/emit/manifest.h"
#include "generator/emit/runtime_files.h"
#include "gtest/gtest.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"

namespace kiln {
namespace {

using Names = std::vector<std::string>;

TEST(Identifiers, ChangeOnlyWhatCannotStay) {
  const Names names = {"a/b:0", "a_b_0", "class", "class_", "3d",  "",
                       "__x",   "FFT",   "\xff",  "taken",  "EOF", "a.b.0"};
  EXPECT_EQ(ToUniqueIdentifiers(names, Names{"taken"}),
            (Names{"a_b_0_2", "a_b_0", "class_2", "class_", "_3d", "unnamed",
                   "x", "FFT", "unnamed_2", "taken_2", "EOF_", "a_b_0_3"}));
}

LibraryInfo Describe(const LibraryOptions& options, const Names& names) {
  std::vector<Function> functions;
  for (const std::string& name : names) functions.emplace_back().name = name;
  return DescribeLibrary(options, functions).value();
}

TEST(Library, SymbolsAreUniqueToTheLabel) {
  const auto symbol = [](const std::string& label) {
    return Describe({.name = "k", .label = label}, {"f"})
        .functions[0]
        .cpu.value()
        .symbol;
  };
  EXPECT_NE(symbol("//a/b:k"), symbol("//a_b:k"));
  EXPECT_EQ(symbol("//a/b:k"), symbol("//a/b:k"));
}

TEST(Library, PrefixedSymbolsDoNotCollide) {
  Names symbols;
  for (const FunctionInfo& function :
       Describe({.name = "k", .c_prefix = "p", .cuda = true},
                {"f", "f_cuda", "class", "cuda_load"})
           .functions) {
    symbols.push_back(function.cpu.value().symbol);
    symbols.push_back(function.cuda.value().symbol);
  }
  EXPECT_EQ(symbols, (Names{"p_f", "p_f_cuda", "p_f_cuda_2", "p_f_cuda_2_cuda",
                            "p_class", "p_class_cuda", "p_cuda_load_2",
                            "p_cuda_load_2_cuda"}));
}

TEST(Library, NamespaceIsMendedByDefaultAndCheckedIfGiven) {
  EXPECT_EQ(Describe({.name = "my-net"}, {}).cpp_namespace, "my_net");
  EXPECT_EQ(Describe({.name = "std"}, {}).cpp_namespace, "std_");
  EXPECT_EQ(DescribeLibrary({.name = "k", .cpp_namespace = "a::int"}, {})
                .status()
                .message(),
            "namespace `a::int` is not C++ identifiers joined by `::`");
  EXPECT_EQ(
      DescribeLibrary({.name = "k", .c_prefix = "a;"}, {}).status().message(),
      "c_prefix `a;` cannot start a C identifier");
}

TEST(Manifest, KeepsNamesAsSpelt) {
  const Expr t = Size("T", 8);
  Function function;
  function.name = "a/\"é\xff";
  function.sizes = {t};
  function.inputs = {{"x:0", {"x", DType::kU8, {t, Index(3)}}}};
  function.updates = {{0, "x"}};
  LibraryInfo library =
      DescribeLibrary({.name = "k", .c_prefix = "p"}, {&function, 1}).value();
  library.functions[0].tasks = {{"f/y", "123", "aarch64", "record"}};
  EXPECT_EQ(
      absl::StrReplaceAll(EmitManifest(library), {{" ", ""}, {"\n", ""}}),
      R"({"version":1,"namespace":"k","functions":[{"name":"a/\"é)"
      "\uFFFD"
      R"(","identifier":"a_","symbol":"p_a_","workspace_bytes":0,)"
      R"("stack_bytes":0,)"
      R"("inputs":[{"name":"x:0","dtype":"u8","shape":["T",3],"inout":true}],)"
      R"("outputs":[],"sizes":[{"name":"T","bound":8}],"tasks":[{"name":"f/y",)"
      R"("key":"123","target":"aarch64","source":"record"}]}]})");
}

TEST(RuntimeFiles, PutSourcesAtTheTopAndHeadersWhereTheyAreIncluded) {
  Names paths;
  for (const RuntimeFile& file : RuntimeFiles(/*cuda=*/false)) {
    EXPECT_TRUE(file.contents.ends_with("\n")) << file.path;
    paths.emplace_back(file.path);
  }
  EXPECT_EQ(paths, (Names{"runtime/kiln_abi.h", "runtime/kiln_call.h",
                          "runtime/kiln_float.h", "runtime/kiln_options.h",
                          "kiln_pool.cc", "kiln_status.cc",
                          "runtime/kiln_status.h", "runtime/kiln_view.h",
                          "kiln_weights.cc", "runtime/kiln_weights.h",
                          "runtime/kiln_weights_file.h", "kiln_workspace.cc"}));
}

}  // namespace
}  // namespace kiln
