#include "generator/gradient/gradient.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "generator/gradient/replay.h"
#include "generator/passes/optimize.h"
#include "gtest/gtest.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/random_inputs.h"
#include "ir/sizes.h"
#include "testdata/cases/cases.h"

namespace kiln {
namespace {

constexpr double kStep = 1e-6;

// Takes the inputs of `function` and then a head for each output, and gives the
// gradient for each f64 input.
Function GradientOf(const Function& function) {
  Builder builder("gradient");
  for (Expr size : function.sizes) builder.AddSize(size.name(), RangeOf(size));
  std::vector<Tensor> inputs;
  for (const auto& [name, tensor] : function.inputs) {
    builder.AddInput(name, tensor.type, tensor.shape);
    if (tensor.type == DType::kF64) inputs.push_back(tensor);
  }
  Replay replay(builder);
  replay.Add(function.nodes);
  std::vector<Seed> seeds;
  for (const auto& [name, tensor] : function.outputs) {
    seeds.push_back(
        {replay(tensor), builder.AddInput("head", tensor.type, tensor.shape)});
  }
  const auto gradients = Gradients(builder, seeds, inputs).value();
  for (const auto& gradient : gradients) {
    builder.AddOutput("gradient", gradient.value());
  }
  return std::move(builder).Finish();
}

void CheckGradient(const Case& c) {
  const auto functions = c.Read();
  ASSERT_EQ(functions.status(), absl::OkStatus());
  const Function& function = functions->front();
  const Substitution sizes = c.Sizes(function);
  const std::vector<Array> inputs = c.Inputs(function);
  std::vector<Array> arguments = inputs;
  for (const Argument& output : function.outputs) {
    arguments.push_back(RandomArray(DType::kF64, ShapeAt(output.tensor, sizes),
                                    arguments.size()));
  }
  const auto objective = [&] {
    double sum = 0;
    size_t head = inputs.size();
    const auto outputs = EvaluateFunction(function, inputs, sizes).value();
    for (const Array& y : outputs) {
      for (int64_t i = 0; i < y.size(); ++i)
        sum += y.Real(i) * arguments[head].Real(i);
      ++head;
    }
    return sum;
  };

  const auto backward = Optimize(GradientOf(function), {});
  ASSERT_EQ(backward.status(), absl::OkStatus());
  EXPECT_EQ(c.CheckText(ToString(*backward)), absl::OkStatus());
  const auto gradients = EvaluateFunction(*backward, arguments, sizes);
  ASSERT_EQ(gradients.status(), absl::OkStatus()) << ToString(*backward);
  auto gradient = gradients->begin();
  for (const Array& input : inputs) {
    if (input.type() != DType::kF64) continue;
    const Array actual = (gradient++)->Clone();
    for (int64_t i = 0; i < input.size(); ++i) {
      const double x = input.Real(i);
      input.SetReal(i, x + kStep);
      const double above = objective();
      input.SetReal(i, x - kStep);
      const double slope = (above - objective()) / (2 * kStep);
      input.SetReal(i, x);
      ASSERT_NEAR(actual.Real(i), slope, 1e-6 * (1 + std::abs(slope)))
          << "element " << i << " of input " << &input - inputs.data()
          << " in\n"
          << ToString(*backward);
    }
  }
}

TEST(Gradients, MatchFiniteDifferences) {
  for (const Case& c : ReadCases({"gradients"})) {
    SCOPED_TRACE(c);
    CheckGradient(c);
  }
}

}  // namespace
}  // namespace kiln
