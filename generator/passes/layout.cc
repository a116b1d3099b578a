#include "generator/passes/layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "generator/passes/walk.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Axes = std::vector<int>;

// With fewer channels than this on both sides, as in a colour transform, the
// pixels make better vectors.
constexpr int64_t kFewestChannels = 8;

template <typename T>
std::vector<T> Pick(const std::vector<T>& list, const Axes& axes) {
  std::vector<T> picked;
  picked.reserve(axes.size());
  for (const int axis : axes) picked.push_back(list[axis]);
  return picked;
}

Axes Identity(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool Divides(Expr index) {
  return !Collect(index, Op::kFloorDiv).empty() ||
         !Collect(index, Op::kMod).empty();
}

// How many steps of `var` it takes for `index` to change.
int64_t Period(Expr index, Expr var) {
  if (index == var) return 1;
  int64_t period = std::numeric_limits<int32_t>::max();
  for (Expr arg : index.args()) {
    if (Uses(arg, var)) period = std::min(period, Period(arg, var));
  }
  return index.Is(Op::kFloorDiv) ? period * Bound(index.arg(1)) : period;
}

// The runs of axes that `read` takes as one, the slowest axis first.
std::vector<Axes> MergedAxes(Expr read, const std::vector<Expr>& shape) {
  std::vector<Axes> runs;
  if (IsGather(read) || !Divides(read)) return runs;
  for (Expr var : Collect(read, Op::kVar)) {
    Axes run = Identity(shape.size());
    std::erase_if(run, [&](int axis) { return !Uses(read.arg(axis), var); });
    std::ranges::stable_sort(run, std::greater<>(), [&](int axis) {
      return Period(read.arg(axis), var);
    });
    const std::vector<Expr> indices = Pick(read.args(), run);
    if (run.size() > 1 && std::ranges::any_of(indices, Divides) &&
        !Divides(Flatten(indices, Pick(shape, run)))) {
      runs.push_back(run);
    }
  }
  return runs;
}

// The most elements that `read` can reach.
double Elements(Expr read) {
  double elements = 1;
  for (Expr var : Collect(read, Op::kVar))
    elements *= static_cast<double>(Bound(var.arg(0)));
  return elements;
}

// The read of the largest tensor in a factor, beside any zero point.
Expr MainRead(Expr factor) {
  return std::ranges::max(Collect(factor, Op::kRead), {}, Elements);
}

// The axes of `stage` that `index` uses and `weights` does not.
std::vector<Expr> PixelsIn(const Stage& stage, Expr index, Expr weights) {
  std::vector<Expr> pixels = stage.axes;
  std::erase_if(pixels, [&](Expr var) {
    return !Uses(index, var) || Uses(weights, var);
  });
  return pixels;
}

// Whether neighbouring results read some of the same elements through `read`,
// as sliding windows do and a reshape does not.
bool HasOverlap(const Stage& stage, Expr read, Expr weights) {
  for (Expr index : read.args()) {
    const auto stride = [&](Expr var) {
      return std::abs(StrideOf(index, var).value_or(var).AsInt().value_or(0));
    };
    for (Expr pixel : PixelsIn(stage, index, weights)) {
      for (const DomainAxis& k : stage.domain) {
        if (stride(pixel) <= stride(k.var) * Bound(k.var) &&
            stride(k.var) <= stride(pixel) * Bound(pixel) &&
            stride(pixel) > 0) {
          return true;
        }
      }
    }
  }
  return false;
}

struct Convolution {
  int feature = 0;  // an axis of the result
  Expr data;        // the read of the operand that is not the weights
  std::optional<int> channel;  // an axis of that
  bool has_window = false;
};

class Chooser {
 public:
  explicit Chooser(Function& function) : constants_(AllConstants(function)) {
    const absl::flat_hash_set<std::string> exposed = ExposedTensors(function);
    for (Node* node : AllNodes(function.nodes)) {
      auto* stage = std::get_if<Stage>(&node->op);
      if (stage == nullptr) continue;
      Choice& choice = choices_.emplace_back();
      choice.stage = stage;
      choice.is_free =
          stage->rule != "none" &&
          (stage->kind == StageKind::kMap || stage->kind == StageKind::kReduce);
      for (const std::string& name : stage->results) {
        choice.is_free &= !exposed.contains(name);
        producers_[name] = &choice;
      }
      for (Expr read : stage->reads()) {
        Choice* producer = Producer(read);
        if (producer == nullptr) continue;
        producer->readers.emplace_back(&choice, read);
        choice.operands.emplace_back(producer, read);
        for (Axes& run : MergedAxes(read, producer->stage->shape())) {
          producer->AddRun(std::move(run));
        }
      }
    }
  }

  void Run() {
    Seed();
    Spread();
    absl::flat_hash_map<std::string, Axes> orders;
    for (Choice& choice : choices_) {
      Stage& stage = *choice.stage;
      stage = ChangeReads(stage, [&](Expr read) {
        const auto it = orders.find(read.name());
        return it == orders.end() ? read
                                  : Read(read.name(), read.type(),
                                         Pick(read.args(), it->second));
      });
      if (!choice.is_free) continue;
      const Axes order = choice.Order();
      stage.axes = Pick(stage.axes, order);
      for (const std::string& name : stage.results) orders[name] = order;
    }
  }

 private:
  struct Choice {
    Stage* stage = nullptr;
    bool is_free = false;
    bool is_convolution = false;
    std::optional<int> innermost;
    std::vector<Axes> runs;
    // The other stage, and the read that joins the two.
    std::vector<std::pair<Choice*, Expr>> readers;
    std::vector<std::pair<Choice*, Expr>> operands;

    const Axes* RunOf(int axis) const {
      const auto it = std::ranges::find_if(runs, [&](const Axes& run) {
        return std::ranges::count(run, axis) > 0;
      });
      return it == runs.end() ? nullptr : &*it;
    }

    // The first reader to ask has its way.
    void AddRun(Axes run) {
      if (std::ranges::none_of(
              run, [&](int axis) { return RunOf(axis) != nullptr; })) {
        runs.push_back(std::move(run));
      }
    }

    Axes LongAxes(Axes axes) const {
      std::erase_if(axes,
                    [&](int axis) { return Bound(stage->axes[axis]) == 0; });
      return axes;
    }

    // A run goes where its last axis was, and the innermost one to the end.
    Axes Order() const {
      const Axes identity = Identity(stage->axes.size());
      Axes order;
      Axes end;
      for (const int axis : identity) {
        const Axes run = RunOf(axis) == nullptr ? Axes{axis} : *RunOf(axis);
        if (axis != std::ranges::max(run)) continue;
        Axes& part =
            std::ranges::count(run, innermost.value_or(-1)) > 0 ? end : order;
        part.insert(part.end(), run.begin(), run.end());
      }
      order.insert(order.end(), end.begin(), end.end());
      return LongAxes(order) == LongAxes(identity) ? identity : order;
    }

    bool Moves(int axis) const {
      const Axes axes = LongAxes(Identity(stage->axes.size()));
      return !axes.empty() && axes.back() != axis;
    }
  };

  Choice* Producer(Expr read) const {
    const auto it = producers_.find(read.name());
    return it == producers_.end() ? nullptr : it->second;
  }

  std::optional<Convolution> AsConvolution(const Stage& stage) const {
    if (!IsSumOfProducts(stage)) return std::nullopt;
    Expr data = MainRead(stage.values[0].arg(0));
    Expr weights = MainRead(stage.values[0].arg(1));
    const auto rank = [&](Expr read, Expr other) {
      return std::tuple(!constants_.contains(read.name()),
                        HasOverlap(stage, read, other), Elements(read));
    };
    if (rank(data, weights) < rank(weights, data)) std::swap(data, weights);

    Convolution found = {.data = data,
                         .channel = {},
                         .has_window = HasOverlap(stage, data, weights)};
    int64_t features = 1;
    int pixel_axes = 0;
    for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
      const Expr var = stage.axes[axis];
      if (!Uses(weights, var)) pixel_axes += Uses(data, var) ? 1 : 0;
      if (!Uses(weights, var) || Uses(data, var)) continue;
      found.feature = axis;
      features *= Bound(var.arg(0));
    }
    int64_t channels = 1;
    for (int axis = 0; axis < std::ssize(data.args()); ++axis) {
      for (const DomainAxis& k : stage.domain) {
        if (StrideOf(data.arg(axis), k.var) == Index(1) &&
            PixelsIn(stage, data.arg(axis), weights).empty() &&
            Bound(k.extent) > channels) {
          channels = Bound(k.extent);
          found.channel = axis;
        }
      }
    }
    // A product of two activations, as in attention, has no weights.
    const bool has_weights = constants_.contains(weights.name()) ||
                             found.has_window || pixel_axes > 1;
    if (!has_weights || features == 1 || pixel_axes == 0 ||
        std::max(features, channels) < kFewestChannels) {
      return std::nullopt;
    }
    return found;
  }

  void Label(Choice* choice, std::optional<int> axis) {
    if (choice == nullptr || !axis || !choice->is_free || choice->innermost)
      return;
    choice->innermost = axis;
    if (choice->Moves(*axis)) pending_.push_back(choice);
  }

  void Seed() {
    std::vector<std::pair<Choice*, Convolution>> convolutions;
    int gains = 0;
    for (Choice& choice : choices_) {
      const std::optional<Convolution> found = AsConvolution(*choice.stage);
      if (!found) continue;
      choice.is_convolution = true;
      convolutions.emplace_back(&choice, *found);
      if (choice.Moves(found->feature)) gains += found->has_window ? 2 : 1;
    }
    // A lone pointwise one is a matrix product in the layout that it has.
    if (gains < 2) return;
    for (const auto& [choice, found] : convolutions)
      Label(choice, found.feature);
    for (const auto& [choice, found] : convolutions) {
      Label(Producer(found.data), found.channel);
    }
  }

  // The axis of `reader` that moves along `axis` of `read`, if only one does.
  static std::optional<int> Across(const Choice& reader, Expr read, int axis) {
    Axes axes = Identity(reader.stage->axes.size());
    std::erase_if(axes, [&](int a) {
      return !Uses(read.arg(axis), reader.stage->axes[a]);
    });
    return axes.size() == 1 ? std::optional(axes.front()) : std::nullopt;
  }

  void Spread() {
    for (; !pending_.empty(); pending_.pop_front()) {
      const Choice& choice = *pending_.front();
      const int axis = choice.innermost.value_or(0);
      for (const auto& [reader, read] : choice.readers) {
        if (!reader->is_convolution) Label(reader, Across(*reader, read, axis));
      }
      if (choice.is_convolution) continue;
      for (const auto& [producer, read] : choice.operands) {
        for (int a = static_cast<int>(read.args().size()); a-- > 0;) {
          if (Uses(read.arg(a), choice.stage->axes[axis])) Label(producer, a);
        }
      }
    }
  }

  absl::flat_hash_map<std::string, Array> constants_;
  std::deque<Choice> choices_;  // producers first
  absl::flat_hash_map<std::string, Choice*> producers_;
  std::deque<const Choice*> pending_;
};

}  // namespace

Function ChooseLayouts(Function function) {
  Chooser(function).Run();
  return function;
}

}  // namespace kiln
