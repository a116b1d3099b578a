// Prints the header that header_test compiles and calls.
#include <cstdint>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "generator/emit/header.h"
#include "generator/emit/library.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"

namespace kiln {
namespace {

Argument Arg(std::string name, std::vector<Expr> shape,
             DType type = DType::kF32) {
  return {std::move(name), {"t", type, std::move(shape)}};
}

Function Func(std::string name, std::vector<Expr> sizes,
              std::vector<Argument> inputs, std::vector<Argument> outputs) {
  Function function;
  function.name = std::move(name);
  function.sizes = std::move(sizes);
  function.inputs = std::move(inputs);
  function.outputs = std::move(outputs);
  return function;
}

std::vector<Function> Samples() {
  const Expr b = Size("B", 4);
  const Expr t = Size("T", 8);
  std::vector<Function> functions = {
      Func("fixed", {}, {Arg("x", {Index(2), Index(3)}), Arg("state", {})},
           {Arg("y", {Index(2)}, DType::kF16)}),
      Func("ragged", {b, t}, {Arg("ids", {b, t}, DType::kI64)},
           {Arg("rows", {b, Index(2)}, DType::kBool),
            Arg("flat", {Max(b * t - 1, 0), CeilDiv(t, 2)}, DType::kU8)}),
      Func("doubled", {t}, {}, {Arg("y", {2 * t})}),
      Func("class", {}, {}, {}),
      Func("cuda", {}, {}, {}),
      Func("load", {}, {}, {}),
      Func("fixed_workspace_bytes", {}, {}, {}),
      Func("*/ #error \n?\?/", {}, {}, {}),
      Func("names", {}, {}, {})};
  functions.front().updates = {{1, "t"}};
  for (const char* name : {"a/b:0 */ \"\\\xc3\xa9\n", "a_b_0_", "/*", "", "1",
                           "errno", "NULL", "options", "__FILE__"}) {
    functions.back().inputs.push_back(Arg(name, {Index(1)}));
  }
  return functions;
}

}  // namespace
}  // namespace kiln

int main() {
  kiln::LibraryInfo library =
      kiln::DescribeLibrary({.name = "sample",
                             .cpp_namespace = "outer::inner",
                             .c_prefix = "sample",
                             .cuda = true},
                            kiln::Samples())
          .value();
  library.functions.front().cpu = {"sample_fixed", 100};
  std::cout << kiln::EmitHeader(library);
}
