#include "generator/run/work.h"

#include <algorithm>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/stage.h"
#include "ir/task.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// Counts in a task, at some values of its function's sizes.
class Counter {
 public:
  Counter(const Task& task, const Substitution& sizes)
      : values_(Zip(task.sizes, Substitute(task.outer_sizes, sizes))) {}

  double Elements(const std::vector<Expr>& shape) const {
    double elements = 1;
    for (const Expr extent : Substitute(shape, values_)) {
      elements *= static_cast<double>(Bound(extent));
    }
    return elements;
  }

  double Points(const Stage& stage) const {
    return Elements(Stage{.axes = stage.vars()}.shape());
  }

 private:
  Substitution values_;
};

bool IsSumOfProducts(const Stage& stage) {
  if (stage.kind != StageKind::kReduce) return false;
  Expr value = stage.values[0];
  while (value.Is(Op::kSelect)) value = value.arg(1);
  return value.Is(Op::kMul) &&
         stage.combiner == Combiner::Of(Op::kAdd, value.type());
}

}  // namespace

double CountPoints(const Task& task, const Substitution& sizes) {
  const Counter counter(task, sizes);
  double points = 0;
  for (const Stage& stage : task.stages) points += counter.Points(stage);
  return points;
}

double CountFlops(const Task& task, const Substitution& sizes) {
  const Counter counter(task, sizes);
  double flops = 0;
  for (const Stage& stage : task.stages) {
    if (IsSumOfProducts(stage)) flops += 2 * counter.Points(stage);
  }
  return flops;
}

double CountBytes(const Task& task, const Substitution& sizes) {
  const Counter counter(task, sizes);
  double bytes = 0;
  for (const auto& [input, constant] : task.inputs) {
    double reads = 0;
    for (const Stage& stage : task.stages) {
      reads +=
          counter.Points(stage) * static_cast<double>(std::ranges::count(
                                      stage.reads(), input.name, &Expr::name));
    }
    bytes +=
        std::min(reads, counter.Elements(input.shape)) * ByteSize(input.type);
  }
  for (const Tensor& output : task.outputs) {
    bytes += counter.Elements(output.shape) * ByteSize(output.type);
  }
  return bytes;
}

}  // namespace kiln
