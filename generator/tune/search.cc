#include "generator/tune/search.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "generator/database/record.h"
#include "generator/schedules/parse_step.h"
#include "ir/step.h"
#include "ir/task.h"
#include "re2/re2.h"

namespace kiln {
namespace {

constexpr int kSeedsFirst = 6;
constexpr size_t kParents = 3;
constexpr int kMutationAttempts = 50;
constexpr int64_t kLargestOperand = int64_t{1} << 30;

// A canonical text without its numbers, and those numbers' logarithms.
struct Outline {
  explicit Outline(std::string_view text) {
    // Not the digits in `%2`, `i0` or `f32`.
    static constexpr LazyRE2 kNumber = {R"((?s)(.*?[^%\w])(\d+))"};
    std::string_view before;
    for (double number = 0; RE2::Consume(&text, *kNumber, &before, &number);) {
      words += before;
      numbers.push_back(std::log1p(number));
    }
    words += text;
  }

  std::string words;
  std::vector<double> numbers;
};

// Sizes near `value` that tend to divide what it divides.
std::set<int64_t> Near(int64_t value) {
  if (value < 1 || value > kLargestOperand) return {};
  std::set<int64_t> near;
  for (const auto [times, over] :
       {std::pair(2, 1), {1, 2}, {3, 2}, {2, 3}, {4, 3}, {3, 4}}) {
    if (value * times % over == 0) near.insert(value * times / over);
  }
  if (value < 16) near.insert({value - 1, value + 1});
  near.erase(0);
  return near;
}

std::vector<Schedule> TurnKnobs(const Schedule& schedule,
                                const std::vector<Knob>& knobs) {
  std::vector<Schedule> neighbours;
  for (const auto& [step, operand, choices] : knobs) {
    // A record may come from another version of the rule.
    if (step >= schedule.size() || operand >= schedule[step].operands.size()) {
      return {};
    }
    for (const Operand& choice : choices) {
      neighbours.emplace_back(schedule)[step].operands[operand] = choice;
    }
  }
  return neighbours;
}

std::vector<Schedule> ChangeNumbers(const Schedule& schedule) {
  using Places = std::vector<std::pair<size_t, size_t>>;
  std::map<int64_t, Places> numbers;
  for (size_t s = 0; s < schedule.size(); ++s) {
    for (size_t o = 0; o < schedule[s].operands.size(); ++o) {
      if (const auto* number = std::get_if<int64_t>(&schedule[s].operands[o])) {
        numbers[*number].emplace_back(s, o);
      }
    }
  }
  std::vector<Schedule> neighbours;
  const auto add = [&](const Places& places, int64_t value) {
    Schedule& changed = neighbours.emplace_back(schedule);
    for (const auto& [s, o] : places) changed[s].operands[o] = value;
  };
  for (const auto& [number, places] : numbers) {
    for (const int64_t value : Near(number)) {
      for (const auto& place : places) add({place}, value);
      // A tile's size is repeated in what is packed or computed for it.
      if (places.size() > 1) add(places, value);
    }
  }
  return neighbours;
}

}  // namespace

std::string TextOf(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule)
    absl::StrAppend(&text, ToString(step), "\n");
  return text;
}

std::vector<Schedule> NearestRecords(const Task& task,
                                     const std::vector<const Record*>& records,
                                     size_t count) {
  const Outline wanted(CanonicalText(task));
  std::multimap<double, const Record*> by_distance;
  for (const Record* record : records) {
    const Outline outline(record->text);
    if (outline.words != wanted.words ||
        outline.numbers.size() != wanted.numbers.size()) {
      continue;
    }
    double distance = 0;
    for (size_t i = 0; i < wanted.numbers.size(); ++i) {
      distance += std::abs(outline.numbers[i] - wanted.numbers[i]);
    }
    by_distance.emplace(distance, record);
  }
  std::vector<Schedule> nearest;
  for (const auto& [distance, record] : by_distance) {
    if (nearest.size() < count) nearest.push_back(record->steps);
  }
  return nearest;
}

Search::Search(std::vector<Schedule> seeds,
               std::optional<std::vector<Knob>> knobs, unsigned random_seed)
    : seeds_(std::move_iterator(seeds.begin()),
             std::move_iterator(seeds.end())),
      knobs_(std::move(knobs)),
      random_(random_seed) {}

bool Search::IsNew(const Schedule& schedule) {
  return tried_.insert(TextOf(schedule)).second;
}

void Search::Report(const Schedule& schedule, double cost) {
  IsNew(schedule);
  fastest_.emplace(cost, schedule);
  if (fastest_.size() > kParents) fastest_.erase(std::prev(fastest_.end()));
}

std::vector<Schedule> Search::Neighbours(const Schedule& schedule) const {
  return knobs_ ? TurnKnobs(schedule, *knobs_) : ChangeNumbers(schedule);
}

std::optional<Schedule> Search::NextSeed() {
  while (!seeds_.empty()) {
    Schedule seed = std::move(seeds_.front());
    seeds_.pop_front();
    if (IsNew(seed)) return seed;
  }
  return std::nullopt;
}

std::optional<Schedule> Search::Descend() {
  if (fastest_.empty()) return std::nullopt;
  std::vector<Schedule> neighbours = Neighbours(fastest_.begin()->second);
  std::ranges::shuffle(neighbours, random_);
  for (Schedule& neighbour : neighbours) {
    if (IsNew(neighbour)) return std::move(neighbour);
  }
  return std::nullopt;
}

std::optional<Schedule> Search::Mutate() {
  for (int i = 0; i < kMutationAttempts && !fastest_.empty(); ++i) {
    Schedule child =
        std::next(fastest_.begin(), random_() % fastest_.size())->second;
    for (int changes = 1 + static_cast<int>(random_() % 3); changes > 0;
         --changes) {
      std::vector<Schedule> neighbours = Neighbours(child);
      if (neighbours.empty()) break;
      child = std::move(neighbours[random_() % neighbours.size()]);
    }
    if (IsNew(child)) return child;
  }
  return std::nullopt;
}

std::optional<Schedule> Search::Next() {
  ++turn_;
  std::optional<Schedule> next;
  if (turn_ <= kSeedsFirst || turn_ % 2 == 0) next = NextSeed();
  if (!next) next = Descend();
  if (!next) next = NextSeed();
  return next ? next : Mutate();
}

}  // namespace kiln
