#include "generator/tune/search.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "generator/database/record.h"
#include "generator/tune/mutations.h"
#include "ir/lower/lower.h"
#include "ir/step.h"
#include "ir/task.h"
#include "re2/re2.h"
#include "targets/common/rules/decisions.h"

namespace kiln {
namespace {

// Less than this between two costs is noise.
constexpr double kNoise = 0.005;
// A change that cost this much once is not made again.
constexpr double kHarmful = 1.1;
// How many nodes of a frontier offer their moves.
constexpr int kParents = 8;
// What the moves of a node may promise, before they are known.
constexpr double kUnknownPromise = 0.02;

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

}  // namespace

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

Search::Search(const Task& task, Options options)
    : task_(task), options_(std::move(options)), random_(options_.random_seed) {
  Trial start = Write(options_.space.start);
  start.change = "the rules' own choice";
  const Trial first = {options_.in_force};
  IsNew(first);
  if (ToString(start.steps) == ToString(first.steps)) {
    Report(start, 1, /*is_best=*/true);
  } else {
    Report(first, 1, /*is_best=*/true);
    seeds_.push_back(std::move(start));
  }
  for (Schedule& steps : options_.seeds) {
    seeds_.push_back({std::move(steps), "a similar task's record"});
  }
}

bool Search::IsNew(const Trial& trial) {
  return tried_.insert(ToString(trial.steps)).second;
}

void Search::Report(const Trial& trial, double cost, bool is_best) {
  outcomes_[trial.change] = cost / trial.parent_cost;
  if (is_best) {
    best_cost_ = cost;
  } else {
    cost = std::max(cost, best_cost_ * (1 + kNoise));
  }
  const auto add = [&](Frontier& frontier) {
    frontier.nodes.emplace(cost, Node{trial});
    frontier.least = std::min(frontier.least, cost);
  };
  if (trial.setting) add(decided_);
  if (options_.mutate_for && cost < kHarmful * best_cost_) add(mutated_);
}

Trial Search::Write(Setting setting) const {
  Decisions decisions(setting);
  return {.steps = options_.space.write(decisions).schedule,
          .setting = std::move(setting)};
}

std::vector<Search::Move> Search::Decide(const Trial& from) {
  const Setting start = from.setting.value_or(Setting());
  Decisions made(start);
  const double cost = options_.space.write(made).cost;
  std::vector<Move> moves;
  for (const auto& [decision, option, promise] : made.Alternatives(cost)) {
    Setting setting = start;
    setting[decision] = option;
    moves.push_back({absl::StrCat(decision, ": option ", option), promise,
                     [this, setting] { return Write(setting); }});
  }
  return moves;
}

std::vector<Search::Move> Search::Mutate(const Trial& from) {
  if (!options_.mutate_for) return {};
  const Hardware hardware = *options_.mutate_for;
  std::vector<Move> moves;
  for (Mutation& mutation : Mutations(task_, from.steps, hardware)) {
    const auto make = [this, &from, hardware,
                       apply = mutation.apply]() -> std::optional<Trial> {
      Trial trial = {from.steps};
      apply(trial.steps);
      if (!CheckSchedule(task_, trial.steps, hardware.target.gpu()).ok())
        return {};
      return trial;
    };
    moves.push_back({std::move(mutation.label), mutation.promise, make});
  }
  return moves;
}

std::vector<Search::Move> Search::MovesOf(const Frontier& frontier,
                                          const Trial& from) {
  std::vector<Move> moves = (this->*frontier.expand)(from);
  if (options_.random_seed != 0) {
    for (Move& move : moves) {
      move.promise *= std::lognormal_distribution(0.0, 1.0)(random_);
    }
  }
  return moves;
}

// Makes `best` the frontier's best move, if that is better.
void Search::Survey(Frontier& frontier, Pick& best) {
  int parents = 0;
  for (auto it = frontier.nodes.begin();
       it != frontier.nodes.end() && parents < kParents;) {
    auto& [cost, node] = *it;
    const double handicap = cost / frontier.least - 1 + parents * kNoise;
    if (!node.moves) {
      if (parents > 0 && kUnknownPromise - handicap < best.score) break;
      node.moves = MovesOf(frontier, node.trial);
    }
    std::vector<Move>& moves = *node.moves;
    std::erase_if(moves, [&](const Move& move) {
      const auto known = outcomes_.find(move.change);
      return options_.mutate_for && known != outcomes_.end() &&
             known->second > kHarmful;
    });
    if (moves.empty()) {
      it = frontier.nodes.erase(it);
      continue;
    }
    for (size_t i = 0; i < moves.size(); ++i) {
      const auto known = outcomes_.find(moves[i].change);
      const double gain = known == outcomes_.end() ? moves[i].promise
                                                   : 1 - known->second - kNoise;
      if (gain - handicap > best.score) {
        best = {gain - handicap, cost, &moves, i};
      }
    }
    ++parents;
    ++it;
  }
}

std::optional<Trial> Search::Next() {
  while (!seeds_.empty()) {
    Trial seed = std::move(seeds_.front());
    seeds_.pop_front();
    if (IsNew(seed)) return seed;
  }
  while (true) {
    Pick pick;
    Survey(decided_, pick);
    Survey(mutated_, pick);
    if (pick.moves == nullptr) return std::nullopt;
    const auto at = pick.moves->begin() + static_cast<ptrdiff_t>(pick.index);
    const Move move = std::move(*at);
    pick.moves->erase(at);
    // Until it is measured, other nodes should not make the same change.
    outcomes_.try_emplace(move.change, 1);
    if (std::optional<Trial> trial = move.make(); trial && IsNew(*trial)) {
      trial->change = move.change;
      trial->promise = move.promise;
      trial->parent_cost = pick.cost;
      return trial;
    }
  }
}

}  // namespace kiln
