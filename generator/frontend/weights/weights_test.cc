#include "generator/frontend/weights/weights.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "generator/frontend/bindings.h"
#include "gtest/gtest.h"

namespace kiln {
namespace {

using namespace std::string_literals;

std::string WithLength(const std::string& header, size_t width) {
  std::string length(width, '\0');
  length[0] = static_cast<char>(header.size());
  return length + header;
}

std::string Npy(const std::string& descr, const std::string& fortran,
                const std::string& shape, const std::string& data) {
  return "\x93NUMPY\1\0"s +
         WithLength("{'descr': '" + descr + "', 'fortran_order': " + fortran +
                        ", 'shape': " + shape + ", }\n",
                    2) +
         data;
}

std::string Entry(const std::string& name, const std::string& dtype,
                  const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape +
         R"(,"data_offsets":)" + offsets + "}";
}

std::string Safetensors(const std::string& entries, const std::string& data) {
  return WithLength("{" + entries + "}", 8) + data;
}

TEST(Weights, AreRead) {
  const struct {
    std::string path, bytes;
    DType type;
    std::vector<int64_t> shape;
    std::vector<double> values;
  } cases[] = {
      {"dir/w.npy",
       Npy("<f4", "False", "()", "\0\0\xc0\x3f"s),
       DType::kF32,
       {},
       {1.5}},
      {"w.npy",
       Npy(">i2", "False", "(2,)", "\1\0\xff\xfe"s),
       DType::kI16,
       {2},
       {256, -2}},
      {"w.npy",
       Npy("|u1", "True", "(2, 3)", "\1\4\2\5\3\6"),
       DType::kU8,
       {2, 3},
       {1, 2, 3, 4, 5, 6}},
      {"w.npy",
       Npy("|b1", "False", "(2,)", "\0\7"s),
       DType::kBool,
       {2},
       {0, 1}},
      {"w.npy", Npy("<f8", "True", "(0, 3)", ""), DType::kF64, {0, 3}, {}},
      {"m.safetensors",
       Safetensors(R"("__metadata__":{},)" + Entry("w", "BF16", "[1]", "[1,3]"),
                   "\0\x80\xbf"s),
       DType::kBF16,
       {1},
       {-1}},
  };
  for (const auto& [path, bytes, type, shape, values] : cases) {
    const auto arrays = ParseWeights(path, bytes);
    ASSERT_TRUE(arrays.ok()) << arrays.status();
    const Array& w = arrays->at("w");
    EXPECT_EQ(w.type(), type);
    ASSERT_EQ(w.shape(), shape);
    for (int64_t i = 0; i < w.size(); ++i) EXPECT_EQ(w.Real(i), values[i]);
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_FALSE(ParseWeights(path, bytes.substr(0, size)).ok()) << size;
    }
  }
}

TEST(Weights, AreRefusedWithTheCause) {
  const std::string cases[][3] = {
      {"w.bin", "", "weights must be a .safetensors or a .npy file"},
      {"w.npy", "version https://git-lfs", "this is not a .npy file"},
      {"w.npy", "\x93NUMPY\4\1", "version 4 of the .npy format is unknown"},
      {"w.npy", Npy("<c8", "False", "()", ""), "the type `<c8` is unsupported"},
      {"w.npy", Npy("<f4", "0", "()", ""),
       "the header does not describe a plain array"},
      {"w.npy", Npy("<f4", "False", "(n,)", ""),
       "the header's shape is not a list of integers"},
      {"w.npy", Npy("<f4", "False", "(2,)", "abc"),
       "`w` is f32[2], which takes 8 bytes, but it has 3"},
      {"w.npy", Npy("<f4", "False", "(4294967296, 4294967296)", ""),
       "`w` is f32[4294967296, 4294967296], which is not a possible shape"},
      {"w.safetensors", WithLength("[1", 8), "the header is not a JSON object"},
      {"w.safetensors", Safetensors(Entry("w", "U8", "[-1]", "[0,1]"), "a"),
       "`w` needs a dtype, a shape and two data_offsets"},
      {"w.safetensors", Safetensors(Entry("w", "F8_E4M3", "[]", "[0,1]"), "a"),
       "`w` has the unsupported type F8_E4M3"},
      {"w.safetensors", Safetensors(Entry("w", "U8", "[]", "[1,2]"), "a"),
       "`w` lies at bytes 1 to 2, but the data ends at 1"},
      {"w.safetensors",
       Safetensors(Entry("a", "U8", "[]", "[0,1]") + "," +
                       Entry("b", "U8", "[]", "[0,1]"),
                   "a"),
       "the tensors overlap"},
  };
  for (const auto& [path, bytes, message] : cases) {
    EXPECT_EQ(ParseWeights(path, bytes).status().message(),
              path + ": error: " + message);
  }
}

TEST(Bindings, RefuseWhatMatchesNothingOrComesTwice) {
  const std::string file = Npy("|u1", "False", "()", "a");
  Bindings bindings;
  ASSERT_TRUE(bindings.AddParam("T", "<= 8").ok());
  ASSERT_TRUE(bindings.AddWeights("w.npy", file).ok());
  EXPECT_EQ(bindings.AddParam("T", "4").message(),
            "error: the param `T` is given twice");
  EXPECT_EQ(bindings.AddParam("M", "big").message(),
            "error: the param `M` must be an integer such as `256` or a bound "
            "such as `<=256` or `<=256 min 1 typical 16, 77`, not `big`");
  EXPECT_EQ(bindings.AddWeights("old/w.npy", file).message(),
            "old/w.npy: error: `w` is also in w.npy");
  EXPECT_EQ(bindings.CheckAllUsed().message(),
            "error: no source has a param or a symbolic size called `T`");
  EXPECT_EQ(bindings.FindParam("T").value_or(Bindings::Param()).Text(), "<= 8");
  EXPECT_EQ(bindings.CheckAllUsed().message(),
            "w.npy: error: no constant takes its values from this file, which "
            "holds `w`");
  EXPECT_TRUE(bindings.FindWeight("w"));
  EXPECT_TRUE(bindings.CheckAllUsed().ok());
}

}  // namespace
}  // namespace kiln
