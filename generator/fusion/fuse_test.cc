// How whole specs fall into tasks is tested with their schedules, in
// testdata/cases/steps.kiln.

#include "generator/fusion/fuse.h"

#include <utility>
#include <variant>

#include "gtest/gtest.h"

namespace kiln {
namespace {

Tensor Matrix() { return {"x", DType::kF32, {Index(2), Index(3)}}; }

Function Returning(Node node) {
  const Tensor result = node.results().front();
  return {"f", {}, {{"x", Matrix()}}, {{"y", result}}, {}, {std::move(node)}};
}

TEST(Fuse, RefusesASymbolicOpAndNamesTheMissedPass) {
  const Tensor y = {"y", DType::kU8, Matrix().shape};
  EXPECT_EQ(
      Fuse(Returning(
               {SymbolicNode{"quantize", {Matrix()}, {y}, {}}, "q.kiln:2:7"}),
           false)
          .status()
          .message(),
      "q.kiln:2:7: error: `quantize` is a symbolic op with no computation; the "
      "`legalize` pass must replace it before it is lowered");
}

TEST(Fuse, AReshapeCostsNoTaskButATransposedOutputIsCopied) {
  const Expr n = Var("n", Index(6));
  const auto flat = Fuse(
      Returning({ViewNode{"y", {n}, Matrix(), {FloorDiv(n, 3), Mod(n, 3)}}}),
      false);
  ASSERT_TRUE(flat.ok()) << flat.status();
  EXPECT_TRUE(std::holds_alternative<ViewNode>(flat->nodes.at(0).op));

  const Expr i = Var("i", Index(3));
  const Expr j = Var("j", Index(2));
  const auto turned =
      Fuse(Returning({ViewNode{"y", {i, j}, Matrix(), {j, i}}}), false);
  ASSERT_TRUE(turned.ok()) << turned.status();
  EXPECT_EQ(std::get<Task>(turned->nodes.at(0).op).name, "f/y");
}

}  // namespace
}  // namespace kiln
