#include "targets/common/rules/decisions.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace kiln {
namespace {

// How far the model's cost of a part tends to be from its time.
constexpr double kModelError = 0.12;
// No error of the model's makes up for this many times the cost.
constexpr double kHopeless = 2.5;
constexpr double kPromiseWithoutModel = 0.04;

}  // namespace

Decisions::Decisions(Setting setting) : setting_(std::move(setting)) {}

size_t Decisions::Pick(const std::string& name, size_t options) {
  const auto it = setting_.find(name);
  const size_t taken =
      it != setting_.end() && it->second < options ? it->second : 0;
  asked_[name] = {options, taken};
  return taken;
}

size_t Decisions::Pick(const std::string& name, std::vector<double> costs) {
  const size_t taken = Pick(name, costs.size());
  asked_[name].costs = std::move(costs);
  return taken;
}

std::vector<Alternative> Decisions::Alternatives(double total_cost) const {
  std::vector<Alternative> alternatives;
  for (const auto& [name, asked] : asked_) {
    // A decision's later options yield to other decisions' first.
    double crowding = 1;
    for (size_t option = 0; option < asked.options; ++option) {
      if (option == asked.taken) continue;
      double promise = kPromiseWithoutModel;
      if (!asked.costs.empty()) {
        const double now = std::max(asked.costs[asked.taken], 1e-9);
        const double times = std::max(asked.costs[option] / now, 1.0);
        if (times > kHopeless) continue;
        promise = kModelError * now / std::max(total_cost, now) *
                  std::exp((1 - times) / (2 * kModelError));
      }
      alternatives.push_back({name, option, promise / crowding});
      crowding += 0.5;
    }
  }
  std::ranges::stable_sort(alternatives, std::greater(), &Alternative::promise);
  return alternatives;
}

}  // namespace kiln
