#include "generator/fusion/batches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <variant>

#include "ir/index.h"
#include "targets/common/rules/batch.h"
#include "targets/common/rules/structure.h"

namespace kiln {
namespace {

constexpr int64_t kSmallestBatch = 8;
constexpr int64_t kLongestSide = 32;
// A chain needs a product with no side longer than this, or many stages.
constexpr int64_t kLongestProductSide = 16;
constexpr int kManyStages = 64;

int64_t Length(Expr var) { return Bound(var.arg(0)); }

// The leading axes of `stage`, up to the last that is too long for a matrix;
// none unless it is a stage for a chain.
std::vector<Expr> BatchOf(const Stage& stage) {
  std::vector<Expr> batch = stage.axes;
  while (batch.size() > 1 && Length(batch.back()) <= kLongestSide) {
    batch.pop_back();
  }
  const bool small = std::ranges::all_of(stage.domain, [](const DomainAxis& k) {
    return Length(k.var) <= kLongestSide;
  });
  if (batch.empty() || Length(batch.back()) < kSmallestBatch || !small ||
      !stage.rule.empty() || !IsUniform(stage)) {
    batch.clear();
  }
  return batch;
}

// Whether `stage` writes or reads anything with axes beyond its batch. If not,
// it is a map over long rows, as the residual sums of a deep model are.
bool HasMatrix(const Stage& stage) {
  const size_t rank = BatchOf(stage).size();
  return stage.axes.size() > rank ||
         std::ranges::any_of(stage.reads(), [&](Expr read) {
           return read.args().size() > rank;
         });
}

// A product of small matrices, one of which is not the same for all the batch,
// or of a matrix and a vector of which neither is.
bool IsSmallProduct(const Stage& stage) {
  const std::vector<Expr> vars = stage.vars();
  const int rank = static_cast<int>(BatchOf(stage).size());
  const std::vector<Expr> reads = stage.reads();
  const auto is_plain = [](Expr read) {
    return std::ranges::all_of(
        read.args(), [](Expr i) { return i.Is(Op::kVar) || i.AsInt(); });
  };
  const auto is_batched = [&](Expr read) {
    return std::ranges::count(read.args(), vars[rank - 1]) > 0;
  };
  return IsContraction(stage) && std::ranges::all_of(reads, is_plain) &&
         std::ranges::all_of(
             std::span(vars).subspan(rank),
             [](Expr var) { return Length(var) <= kLongestProductSide; }) &&
         (std::ssize(stage.axes) >= rank + 2 ||
          std::ranges::all_of(reads, is_batched));
}

}  // namespace

bool FollowsBatch(const Stage& reader, const Stage& producer) {
  const std::vector<Expr> batch = BatchOf(reader);
  return Stage{.axes = batch}.shape() ==
             Stage{.axes = BatchOf(producer)}.shape() &&
         std::ranges::all_of(reader.reads(), [&](Expr read) {
           return std::ranges::count(producer.results, read.name()) == 0 ||
                  StartsWithBatch(read, batch);
         });
}

std::vector<int> FindBatchedChains(const std::vector<Node>& nodes) {
  const int count = static_cast<int>(nodes.size());
  std::vector<const Stage*> stages(count);
  std::vector<int> parent(count);
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](int i) {
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  };
  // A stage joins the one that makes a tensor, or else the first that reads it.
  std::map<std::string, int> first_user;
  for (int i = 0; i < count; ++i) {
    const auto* stage = std::get_if<Stage>(&nodes[i].op);
    const std::vector<Expr> batch =
        stage ? BatchOf(*stage) : std::vector<Expr>();
    if (batch.empty()) continue;
    stages[i] = stage;
    for (const Expr read : stage->reads()) {
      if (!StartsWithBatch(read, batch)) continue;
      const int other = first_user.try_emplace(read.name(), i).first->second;
      if (FollowsBatch(*stage, *stages[other])) parent[root(i)] = root(other);
    }
    for (const std::string& result : stage->results) first_user[result] = i;
  }
  std::vector<int> weight(count);
  for (int i = 0; i < count; ++i) {
    if (stages[i] == nullptr || !HasMatrix(*stages[i])) continue;
    weight[root(i)] += IsSmallProduct(*stages[i]) ? kManyStages : 1;
  }
  std::vector<int> chains(count);
  for (int i = 0; i < count; ++i) {
    chains[i] = weight[root(i)] >= kManyStages ? root(i) : -1;
  }
  return chains;
}

}  // namespace kiln
