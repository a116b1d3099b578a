#include "targets/cpu/rules/loop_choice.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::cpu {
namespace {

// The lengths of `var` in full tiles and in the last, with their frequencies.
std::vector<Piece> Lengths(const LoopRequest& request, int var) {
  const Reach& reach = request.tile[var];
  const int64_t extent = request.stage.extents[var];
  if (reach.source < 0) return {{reach.length(), 1}};
  const int64_t halo = std::max<int64_t>(reach.length() - reach.step, 0);
  const int64_t count =
      std::max<int64_t>(CeilDiv(extent - halo, reach.step), 1);
  const int64_t last =
      std::clamp<int64_t>(extent - (count - 1) * reach.step, 1, reach.length());
  const double share = 1 / static_cast<double>(count);
  if (last == reach.length()) return {{last, 1}};
  return {{reach.length(), 1 - share}, {last, share}};
}

}  // namespace

std::vector<Piece> Pieces(const LoopRequest& request,
                          const std::vector<int>& vars, int64_t size) {
  if (vars.empty()) return {{1, 1}};
  int64_t inner = 1;
  for (size_t i = 1; i < vars.size(); ++i) inner *= request.length(vars[i]);
  std::vector<Piece> pieces = {{size, 0}};
  for (const auto& [outer, share] : Lengths(request, vars.front())) {
    const int64_t whole = outer * inner / size;
    const int64_t rest = outer * inner % size;
    pieces.front().count += share * static_cast<double>(whole);
    if (rest > 0) pieces.push_back({rest, share});
  }
  return pieces;
}

double MeanLength(const LoopRequest& request, int var) {
  return Pieces(request, {var}, 1).front().count;
}

double MoveCost(const Stream& stream, int vector, int lanes, int across) {
  const int64_t stride = vector < 0 ? 0 : stream.strides[vector];
  if (stride == 0 || stride == 1) return 1;
  if (stream.pieces[vector] > 0) return 1 + 2 * stream.pieces[vector];
  if (across >= 0 && stream.strides[across] == 1 && stride > 1 &&
      stride != kUneven && !stream.guarded) {
    return stride == 2 ? 2 : 2 + std::min(lanes, 8) / 2.0;
  }
  if (stride == 2 || stride == -1) return 4;
  return (stride == kUneven ? 4.0 : 2.0) * lanes;
}

double MissRate(double bytes, int64_t cache_bytes) {
  return std::clamp(bytes / static_cast<double>(cache_bytes) - 0.5, 0.0, 1.0);
}

int DotWidth(const Structure& stage) {
  return std::ranges::any_of(stage.reads,
                             [](const Stream& read) {
                               return read.in_fold && read.bytes() > 1;
                             })
             ? 2
             : 4;
}

double DotOps(const Structure& stage, const Machine& machine) {
  if (DotWidth(stage) == 4) return machine.has_dot ? 1 : 2;
  if (machine.architecture != Architecture::kX86) return 3;
  // Unless it is fused, the sum competes for the multiplier's ports.
  return machine.has_dot ? 1 : 1.1;
}

bool IsBatch(const Structure& stage, int axis) {
  return std::ranges::all_of(stage.reads, [&](const Stream& read) {
    return !read.in_fold || read.Uses(axis);
  });
}

int DimensionOf(const Structure& stage, const Stream& stream, int var) {
  const auto uses = [&](Expr index) { return Uses(index, stage.vars[var]); };
  if (std::ranges::count_if(stream.indices, uses) != 1) return -1;
  const auto it = std::ranges::find_if(stream.indices, uses);
  // A copy made at run time starts wherever the batch puts it.
  Expr rest = *it - stage.vars[var];
  for (int a = 0; a < stage.axes && !stream.constant; ++a) {
    if (a != var && IsBatch(stage, a)) {
      rest = Substitute(rest, {{stage.vars[a], Index(0)}});
    }
  }
  return rest == Index(0) ? static_cast<int>(it - stream.indices.begin()) : -1;
}

bool CanPack(const Structure& stage, const Stream& read, int vector) {
  return read.in_fold && !read.guarded &&
         DimensionOf(stage, read, vector) >= 0 &&
         stage.CountReads(read.tensor.name) == 1;
}

std::vector<int> FoldOrder(const Structure& stage, int vector) {
  std::vector<int> order(stage.size() - stage.axes);
  std::iota(order.begin(), order.end(), stage.axes);
  // Constants and panels are packed to suit any order, so the others decide.
  const bool panels = stage.is_contraction && vector >= 0 &&
                      vector < stage.axes && !IsBatch(stage, vector);
  std::ranges::stable_sort(order, std::greater<>(), [&](int var) {
    int64_t least = kUneven;
    for (const Stream& read : stage.reads) {
      if (read.in_fold && !read.constant && read.Uses(var) &&
          !(panels && read.Uses(vector))) {
        least = std::min(least, std::abs(read.strides[var]));
      }
    }
    return least;
  });
  return order;
}

}  // namespace kiln::cpu
