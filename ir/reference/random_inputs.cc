#include "ir/reference/random_inputs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <ranges>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "ir/index.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/stages.h"

namespace kiln {
namespace {

// For integer tensors that lead to an index: what their values must stay below.
class IndexLimits {
 public:
  IndexLimits(const std::vector<Stage>& stages, const Substitution& sizes) {
    for (const Stage& stage : stages | std::views::reverse) {
      for (size_t i = 0; i < stage.results.size(); ++i) {
        const auto it = limits_.find(stage.results[i]);
        if (it != limits_.end()) Limit(stage.values[i], it->second);
      }
      for (const DomainAxis& axis : stage.domain) {
        Limit(axis.extent, Bound(Substitute(axis.var.arg(0), sizes)) + 1);
      }
      for (Expr root : stage.expressions()) {
        for (Expr index : Collect(Substitute(root, sizes), Op::kCheckedIndex)) {
          Limit(index.arg(0), Bound(index.arg(1)));
        }
      }
    }
  }

  // The input at `position`, with values in [0, limit) if it has one.
  Array Input(const Tensor& tensor, const Substitution& sizes, uint64_t seed,
              size_t position) const {
    seed = seed * 1000003 + position;
    const auto it = limits_.find(tensor.name);
    if (it == limits_.end()) {
      return RandomArray(tensor.type, ShapeAt(tensor, sizes), seed);
    }
    const int bits = std::min(8 * ByteSize(tensor.type), 32);
    const int64_t count =
        std::clamp<int64_t>(it->second, 1, int64_t{1} << (bits - 1));
    std::mt19937_64 random(seed);
    Array array(tensor.type, ShapeAt(tensor, sizes));
    for (int64_t i = 0; i < array.size(); ++i) {
      array.SetInteger(i, static_cast<int64_t>(random() % count));
    }
    return array;
  }

 private:
  // The most that `e` can be, if it reads nothing and is never negative.
  static int64_t Most(Expr e) {
    if (e.Is(Op::kCast)) return Most(e.arg(0));
    return e.type() == DType::kIndex ? Bound(e) : e.AsInt().value_or(0);
  }

  // Tries to keep the integer `e` below `limit`.
  void Limit(Expr e, int64_t limit) {
    if (!e.node().reads_memory || !IsInteger(e.type())) return;
    if (e.Is(Op::kRead)) {
      int64_t& known = limits_.try_emplace(e.name(), limit).first->second;
      known = std::min(known, limit);
      return;
    }
    if (e.Is(Op::kSum)) limit -= e.integer();
    int64_t shares = 0;
    for (size_t i = 0; i < e.args().size(); ++i) {
      const Expr arg = e.arg(i);
      if (arg.node().reads_memory) {
        shares += e.Is(Op::kSum) ? std::max<int64_t>(e.integers()[i], 1) : 1;
      } else if (e.Is(Op::kSum) || e.Is(Op::kAdd)) {
        limit -= std::max<int64_t>(
            Most(arg) * (e.Is(Op::kSum) ? e.integers()[i] : 1), 0);
      } else if (e.Is(Op::kMul)) {
        limit = CeilDiv(limit, std::max<int64_t>(Most(arg), 1));
      }
    }
    if (e.Is(Op::kSum) || e.Is(Op::kAdd)) limit = CeilDiv(limit, shares);
    if (!seen_.insert({e, limit}).second) return;
    for (Expr arg : e.args()) Limit(arg, limit);
  }

  std::map<std::string, int64_t> limits_;
  absl::flat_hash_set<std::pair<Expr, int64_t>> seen_;
};

// Each layer would multiply values in [-1, 1] by about the root of its fan-in,
// so a deep network would overflow, or amplify rounding errors without bound.
// Its weights get the scale that they have when training starts.
class WeightScales {
 public:
  WeightScales(const Function& function, const std::vector<Stage>& stages) {
    std::map<std::string, std::string> sources;  // of inputs and their copies
    for (const Argument& input : function.inputs) {
      sources[input.tensor.name] = input.tensor.name;
    }
    const auto source_of = [&](Expr e) {
      while (e.Is(Op::kCast)) e = e.arg(0);
      const auto it = e.Is(Op::kRead) ? sources.find(e.name()) : sources.end();
      return it == sources.end() ? std::string() : it->second;
    };
    std::map<std::string, int> layers;
    int deepest = 0;
    for (const Stage& stage : stages) {
      int depth = 0;
      for (Expr read : stage.reads()) {
        depth = std::max(depth, layers[read.name()]);
      }
      Expr value = stage.values[0];
      if (stage.kind == StageKind::kMap) {
        sources[stage.name()] = source_of(value);
      }
      while (value.Is(Op::kSelect)) value = value.arg(1);
      if (stage.kind == StageKind::kReduce && value.Is(Op::kMul) &&
          IsFloat(value.type())) {
        deepest = std::max(deepest, ++depth);
        double terms = 1;
        for (const DomainAxis& axis : stage.domain) {
          terms *= static_cast<double>(Bound(axis.var.arg(0)));
        }
        const std::string right = source_of(value.arg(1));
        scales_[right.empty() ? source_of(value.arg(0)) : right] =
            std::sqrt(3 / std::max(terms, 3.0));
      }
      for (const std::string& result : stage.results) layers[result] = depth;
    }
    if (deepest < kDeepLayers) scales_.clear();
  }

  void Apply(const Tensor& tensor, Array& values) const {
    const auto it = scales_.find(tensor.name);
    if (it == scales_.end() || !IsFloat(tensor.type)) return;
    for (int64_t i = 0; i < values.size(); ++i) {
      values.SetReal(i, values.Real(i) * it->second);
    }
  }

 private:
  // Smaller functions keep large values, which show more faults.
  static constexpr int kDeepLayers = 5;

  std::map<std::string, double> scales_;
};

}  // namespace

Array RandomArray(DType type, std::vector<int64_t> shape, uint64_t seed) {
  // The standard fixes this engine's output, but no distribution's.
  std::mt19937_64 random(seed);
  Array array(type, std::move(shape));
  for (int64_t i = 0; i < array.size(); ++i) {
    const auto bits = static_cast<int64_t>(random());
    if (IsFloat(type)) {
      array.SetReal(i, static_cast<double>(bits) * 0x1p-63);
    } else if (type == DType::kBool) {
      array.SetInteger(i, bits & 1);
    } else {
      array.SetInteger(i, IsSigned(type) ? bits >> 56 : bits & 0xff);
    }
  }
  return array;
}

std::vector<Array> RandomInputs(const Function& function,
                                const Substitution& sizes, uint64_t seed) {
  const std::vector<Stage> stages = reference::AllStages(function.nodes);
  const IndexLimits limits(stages, sizes);
  const WeightScales scales(function, stages);
  std::vector<Array> inputs;
  inputs.reserve(function.inputs.size());
  for (const Argument& input : function.inputs) {
    inputs.push_back(limits.Input(input.tensor, sizes, seed, inputs.size()));
    scales.Apply(input.tensor, inputs.back());
  }
  return inputs;
}

std::vector<Array> RandomInputs(const Task& task, const Substitution& sizes,
                                uint64_t seed) {
  const IndexLimits limits(task.stages, sizes);
  std::vector<Array> inputs;
  inputs.reserve(task.inputs.size());
  for (const auto& [tensor, constant] : task.inputs) {
    inputs.push_back(
        constant ? constant : limits.Input(tensor, sizes, seed, inputs.size()));
  }
  return inputs;
}

}  // namespace kiln
