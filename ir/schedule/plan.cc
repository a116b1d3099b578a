#include "ir/schedule/plan.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {

PlannedStage PlannedStage::Of(Stage stage) {
  PlannedStage planned = {.stage = std::move(stage)};
  for (const Expr var : planned.stage.vars()) {
    const int loop = static_cast<int>(planned.loops.size());
    planned.order.push_back(loop);
    planned.loops.push_back(
        {.name = absl::StrCat(planned.name(), ".", var.name()),
         .domain = loop >= std::ssize(planned.stage.axes)});
  }
  return planned;
}

DType PlannedStage::type(int result) const {
  return (finish.empty() ? stage.values : finish)[result].type();
}

std::vector<Expr> PlannedStage::reads() const {
  std::vector<Expr> all = stage.reads();
  for (const Expr read : Stage{.values = finish}.reads()) {
    if (std::ranges::count(all, read) == 0) all.push_back(read);
  }
  return all;
}

bool PlannedStage::Reads(const PlannedStage& producer) const {
  return std::ranges::any_of(reads(), [&](Expr read) {
    return std::ranges::count(producer.stage.results, read.name()) > 0;
  });
}

void PlannedStage::Map(absl::FunctionRef<Expr(Expr)> change) {
  stage = stage.Map(change);
  for (Expr& e : finish) e = change(e);
}

int PlannedStage::PositionOf(std::string_view name) const {
  const auto it = std::ranges::find_if(
      order, [&](int loop) { return loops[loop].name == name; });
  return it == order.end() ? -1 : static_cast<int>(it - order.begin());
}

bool Plan::IsOutput(std::string_view tensor) const {
  return std::ranges::count(task->outputs, tensor, &Tensor::name) > 0;
}

bool Plan::HasOutput(const PlannedStage& stage) const {
  return std::ranges::any_of(stage.stage.results,
                             [&](const std::string& r) { return IsOutput(r); });
}

const PlannedStage* Plan::Producer(std::string_view tensor) const {
  const auto it = std::ranges::find_if(stages, [&](const PlannedStage& s) {
    return std::ranges::count(s.stage.results, tensor) > 0;
  });
  return it == stages.end() ? nullptr : &*it;
}

const PlannedStage* Plan::Owner(std::string_view loop) const {
  const auto it = std::ranges::find_if(
      stages, [&](const PlannedStage& s) { return s.PositionOf(loop) >= 0; });
  return it == stages.end() ? nullptr : &*it;
}

std::optional<Tensor> Plan::FindTensor(std::string_view name) const {
  if (const PlannedStage* producer = Producer(name)) {
    const auto& results = producer->stage.results;
    const auto i = std::ranges::find(results, name) - results.begin();
    return Tensor{results[i], producer->type(static_cast<int>(i)),
                  producer->stage.shape()};
  }
  for (const TaskInput& input : task->inputs) {
    if (input.tensor.name != name) continue;
    const auto viewed = input_shapes.find(input.tensor.name);
    if (viewed == input_shapes.end()) return input.tensor;
    return Tensor{input.tensor.name, input.tensor.type, viewed->second};
  }
  return std::nullopt;
}

std::vector<const PlannedStage*> Plan::Readers(
    const PlannedStage& stage) const {
  std::vector<const PlannedStage*> readers;
  for (const PlannedStage& other : stages) {
    if (&other > &stage && other.Reads(stage)) readers.push_back(&other);
  }
  return readers;
}

absl::Status Plan::Refuse(const Step& step, const std::string& reason) const {
  return absl::InvalidArgumentError(absl::StrCat(
      step.where.empty() ? task->name : step.where, ": error: ",
      WithAliases(*task, absl::StrCat("`", ToString(step), "`: ", reason))));
}

bool IsDotProduct(const Stage& stage) {
  const Expr value = stage.values.front();
  return stage.kind == StageKind::kReduce &&
         stage.combiner == Combiner::Of(Op::kAdd, DType::kI32) &&
         value.Is(Op::kMul) &&
         std::ranges::all_of(value.args(), [](Expr factor) {
           if (!factor.Is(Op::kCast)) return false;
           const DType type = factor.arg(0).type();
           return type == DType::kU8 || type == DType::kI8 ||
                  type == DType::kI16;
         });
}

bool IsAssociativeScan(const Stage& stage) {
  return stage.kind == StageKind::kScan &&
         std::ranges::any_of(std::array{Op::kAdd, Op::kMul, Op::kMin, Op::kMax},
                             [&](Op op) {
                               const DType type = stage.values[0].type();
                               // A part of a product may overflow where no
                               // prefix does.
                               return (op != Op::kMul || !IsFloat(type)) &&
                                      stage.combiner == Combiner::Of(op, type);
                             });
}

bool IsInRange(Expr read, const std::vector<Expr>& shape) {
  for (size_t i = 0; i < shape.size(); ++i) {
    if (!ProveLe(Index(0), read.arg(i)) ||
        !ProveLe(read.arg(i) + 1, shape[i])) {
      return false;
    }
  }
  return true;
}

}  // namespace kiln
