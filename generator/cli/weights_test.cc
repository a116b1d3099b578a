// External weights, imports and ONNX options, from the command line.
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "generator/cli/test_fixture.h"
#include "gtest/gtest.h"

namespace kiln {
namespace {

using Weights = KilnTest;

// With `special`, each has values that some pass would take advantage of.
std::string SampleWeights(bool special) {
  Safetensors file;
  file.Add<float>("a", "F32", "[2,2]", {1, 2, 3, 4});
  file.Add<float>("b", "F32", "[2,2]", {1, 2, 3, special ? 4.F : 5.F});
  file.Add<float>("scale", "F32", "[]", {special ? 1.F : 3.F});
  file.Add<float>("band", "F32", "[2,2]", {0, special ? -1e9F : 2, 0, 0});
  file.Add<uint8_t>("keep", "BOOL", "[2]", {1, special});
  file.Add("q", "I8", "[8,16]", std::vector<int8_t>(128, special ? 1 : 127));
  file.Add("zero", "I8", "[16]", std::vector<int8_t>(16, special ? 0 : 3));
  return file.Bytes();
}

constexpr char kSpec[] = R"(
const a; const b; const scale; const band; const keep; const q; const zero
func f(x: f32[2, 2], n: u8[4, 8]) -> (y, z, copy) {
  y = where(keep, softmax(x @ a + band), (x @ b) * (a[0] * scale))
  z = matmul_integer(n, q, none, zero)
  copy = b
})";

constexpr char kTargets[] =
    " --target=x86-64-v3 --target=x86-64-v2 --target=sm_80"
    " --ptxas=$DATA/$PTXAS --fatbinary=$DATA/$FATBINARY ";

TEST_F(Weights, TheObjectDoesNotDependOnTheirValues) {
  Write("k.kiln", kSpec);
  Write("special.safetensors", SampleWeights(true));
  Write("other.safetensors", SampleWeights(false));
  const std::string job =
      absl::StrCat(" k.kiln --weights_mode=external", kTargets);
  Kiln("compile" + job + "--weights=special.safetensors --name=k --out=a");
  Kiln("compile" + job + "--weights=other.safetensors --name=k --out=b");
  for (const char* file : {"/k.o", "/k.h", "/k.json"}) {
    EXPECT_TRUE(Read(std::string("a") + file) == Read(std::string("b") + file))
        << file;
  }
  EXPECT_NE(Read("a/k.weights"), Read("b/k.weights"));
  Kiln("pack" + job +
       "--weights=other.safetensors --manifest=a/k.json --out=packed");
  EXPECT_EQ(Read("packed"), Read("b/k.weights"));
  EXPECT_TRUE(Has(Kiln("check" + job + "--weights=other.safetensors"),
                  "3 passed, 0 failed"));
}

TEST_F(Weights, PackingRefusesWhatWouldNotFit) {
  Write("k.kiln", kSpec);
  Write("w.safetensors", SampleWeights(false));
  const std::string job = " k.kiln --weights=w.safetensors --target=x86-64-v2 ";
  Kiln("compile" + job + "--name=k --out=in");
  Kiln("compile" + job + "--name=k --out=ex --weights_mode=external");
  EXPECT_TRUE(Has(Refusal("pack" + job + "--manifest=in/k.json --out=w"),
                  "in/k.json: error: this is not the manifest of a library"));
  // This constant is folded into the weights.
  Write("k.kiln", absl::StrReplaceAll(kSpec, {{"* scale", "* scale * 2"}}));
  EXPECT_TRUE(Has(Refusal("pack" + job + "--manifest=ex/k.json --out=w"),
                  "would not fit this library"));
  EXPECT_EQ(Read("w"), "no file w");
}

TEST_F(Weights, EmbeddingTooManyNamesTheRemedy) {
  Write("k.kiln", "const w\nfunc f(i: i64[1]) -> (y) { y = w[i] }");
  Shell(R"(
      printf "\223NUMPY\1\0\73\0{'descr':'|u1','fortran_order':False," >w.npy
      printf "'shape':(1073741825,)}" >>w.npy
      truncate -s +1073741825 w.npy)");
  EXPECT_TRUE(Has(Refusal("compile k.kiln --weights=w.npy --name=k --out=o"),
                  "may embed 1024 MiB; set weights_mode = \"external\""));
}

TEST_F(Weights, ImportsAreFoundAmongTheDeclaredFiles) {
  Write("k.kiln", "import \"lib.kiln\"\nfunc f(x: f32[2]) -> (y) { y = g(x) }");
  Write("a/lib.kiln", "def g(x) = exp(x)");
  Write("b/lib.kiln", "def g(x) = sin(x)");
  const std::string show = "show k.kiln --stage=graph ";
  EXPECT_TRUE(Has(Kiln(show + "--import=a/lib.kiln"), "exp("));
  EXPECT_TRUE(Has(Refusal(show + "--import=a/lib.kiln --import=b/lib.kiln"),
                  "k.kiln:1:8: error: `lib.kiln` could be a/lib.kiln or b/"));
  Write("lib.kiln", "def g(x) = log(x)");
  EXPECT_TRUE(Has(Kiln(show + "--import=a/lib.kiln"), "log("));
  EXPECT_TRUE(Has(Refusal(show + "--strict_imports"),
                  "list it in `additional_inputs`"));
  EXPECT_TRUE(Has(Refusal(show + "--onnx_name=m.onnx=f"),
                  "names `m.onnx`, which is not among the sources"));
}

}  // namespace
}  // namespace kiln
