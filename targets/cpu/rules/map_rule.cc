// The rule for stages with no domain: vectors along one axis, transposed in
// registers where a tensor runs along another.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cpu/rules/loop_choice.h"

namespace kiln::cpu {
namespace {

constexpr double kLoopCycles = 3;

// Whether the axis before `axis` continues it in every tensor.
bool Continues(const LoopRequest& request, int axis) {
  const Structure& s = request.stage;
  const auto continues = [&](const Stream& stream) {
    return !stream.guarded && stream.strides[axis] != kUneven &&
           (!stream.local ||
            stream.strides[axis - 1] <= kLongestDenseRow / stream.bytes()) &&
           stream.strides[axis - 1] == stream.strides[axis] * s.extents[axis];
  };
  return s.vars[axis].arg(0).AsInt() && !s.in_formula[axis] &&
         !s.in_formula[axis - 1] && request.length(axis) == s.extents[axis] &&
         axis - 1 != s.ordered && s.runs[axis] == kLongestRun &&
         s.runs[axis - 1] == kLongestRun && !request.Slides(axis - 1) &&
         std::ranges::all_of(s.reads, continues) &&
         std::ranges::all_of(s.stores, continues);
}

// How many axes to fuse with a short `vector` axis so that lanes are not
// wasted.
int AxesToMerge(const LoopRequest& request, int vector) {
  // Long rows are left alone where other stages might share their loops. Else
  // one run also keeps its vectors from straddling cache lines.
  const Structure& s = request.stage;
  const bool alone = std::ranges::none_of(s.reads, &Stream::local) &&
                     std::ranges::none_of(s.stores, &Stream::local);
  int merged = 0;
  for (int64_t length = request.length(vector);
       (alone || length < kLongestRun) &&
       length % (int64_t{2} * request.lanes()) != 0 && vector - merged > 0 &&
       Continues(request, vector - merged);) {
    length *= request.length(vector - ++merged);
  }
  return merged;
}

// The one number by which the reads divide `vector`, if tiles start at its
// multiples; else 0.
int64_t WrapPeriod(const LoopRequest& request, int vector) {
  std::set<int64_t> periods;
  for (const Stream& read : request.stage.reads) {
    if (read.strides[vector] != kUneven) continue;
    for (const Expr index : read.indices) {
      Visit(index, [&](Expr e) {
        if ((e.Is(Op::kMod) || e.Is(Op::kFloorDiv)) &&
            e.arg(0) == request.stage.vars[vector]) {
          periods.insert(e.arg(1).AsInt().value_or(0));
        }
      });
    }
  }
  const int64_t period = periods.size() == 1 ? *periods.begin() : 0;
  return period > request.lanes() && request.tile[vector].AlignedTo(period)
             ? period
             : 0;
}

// A read of a table whose entries are spread out along `vector`; else -1.
int ScatteredTable(const Structure& s, int vector) {
  const auto it = std::ranges::find_if(s.reads, [&](const Stream& read) {
    return read.IsGather() && read.strides[vector] > 1 && !read.constant &&
           DimensionOf(s, read, vector) >= 0;
  });
  return it == s.reads.end() ? -1 : static_cast<int>(it - s.reads.begin());
}

// The instructions that it takes to work out and check indices from data.
double IndexOps(const Structure& s) {
  std::vector<Expr> checks;
  for (const Stream& read : s.reads) {
    for (const Expr index : read.indices) {
      for (const Expr check : Collect(index, Op::kCheckedIndex)) {
        checks.push_back(check.arg(0));
      }
    }
  }
  return OperationCount(checks) + 4 * static_cast<double>(checks.size());
}

void Estimate(const LoopRequest& request, LoopChoice& choice) {
  const Structure& s = request.stage;
  const int v = choice.vector;
  const int lanes = std::min(choice.lanes, request.lanes());
  int across = choice.rows.empty() ? -1 : choice.rows.front();
  double copies = 1;
  bool aligned = true;
  for (int i = 0; i < s.axes; ++i) {
    if (s.periods[i] == 0) continue;
    across = i;
    copies *= s.periods[i];
    aligned &= request.tile[i].AlignedTo(s.periods[i]);
  }
  double loads = 0;
  for (const Stream& read : s.reads) {
    if (v >= 0 && !read.Uses(v)) continue;
    // The copies of a periodic map share what it reads of each tensor.
    const auto alike = static_cast<double>(s.CountReads(read.tensor.name));
    const bool wraps = choice.period > 0 && read.strides[v] == kUneven;
    const bool packed =
        !choice.packed.empty() &&
        s.reads[choice.packed[0]].tensor.name == read.tensor.name;
    loads += (wraps || packed ? 1 : MoveCost(read, v, lanes, across)) /
             std::min(copies, alike);
    // One check of the indices, however many lanes there are.
    if (read.IsGather() && !packed) loads += 4;
  }
  double stores = 0;
  for (const Stream& store : s.stores) {
    // No shuffle helps a store with gaps.
    const bool gaps = v >= 0 && store.strides[v] == 2 && across < 0;
    stores += gaps ? 2 * lanes : MoveCost(store, v, lanes, across);
  }
  // All the lanes that read a packed table share their indices.
  const double shared = choice.packed.empty() ? 0 : IndexOps(s);
  double each =
      std::max({std::max(s.result_ops - shared, 0.0) / 2.5,
                loads / request.machine.loads_per_cycle, stores * 0.8}) +
      0.05 * (s.result_ops + loads + stores);
  const int64_t side_by_side = choice.panel() / lanes * choice.height;
  each *= 1 + (s.result_ops >= kLongChain ? 0.4 : 0.1) /
                  static_cast<double>(std::min<int64_t>(side_by_side, 4));
  if (s.ordered >= 0) each += v == s.ordered ? 3 : 4;
  // Its values outnumber the registers, and off its period every formula runs.
  if (copies > 1) each = aligned ? each + 0.8 : each * copies;

  double lines = 1;
  double length = 1;
  for (int i = 0; i < s.axes; ++i) {
    (i <= v && i >= v - choice.merged ? length : lines) *=
        MeanLength(request, i);
  }
  if (const auto period = static_cast<double>(choice.period); period > 0) {
    lines *= length / period;
    length = period;
  }
  // Merged rows are one run, whose vectors straddle lines unless it starts
  // well.
  if (const Reach& first = request.tile[std::max(v - choice.merged, 0)];
      choice.merged > 0 && first.source >= 0 && !first.AlignedTo(lanes)) {
    each *= 1.1;
  }
  const int64_t whole = std::max<int64_t>(std::llround(length), 1);
  // A partial vector moves in pieces.
  const auto moved = static_cast<double>(s.reads.size() + s.stores.size());
  const double partial =
      std::max(std::popcount(static_cast<uint64_t>(whole % lanes)) - 1, 0);
  choice.cycles = lines * (static_cast<double>(CeilDiv(whole, lanes)) * each +
                           static_cast<double>(CeilDiv(whole, choice.lanes)) *
                               shared / 2.5 +
                           partial * std::min(loads + stores, moved) / 2 +
                           (v < 0 ? 0 : kLoopCycles / choice.height));
  for (const int i : choice.packed) {
    choice.cycles +=
        3.5 * Elements(FootprintOf(s, s.reads[i], request.tile)) / lanes;
  }
}

}  // namespace

std::vector<LoopChoice> MapChoices(const LoopRequest& request) {
  const Structure& s = request.stage;
  std::vector<LoopChoice> choices = {{}};
  for (int v = 0; v < s.axes && s.kind != StageKind::kSort; ++v) {
    if (v == s.ordered && s.associative && request.length(v) > 4) {
      choices.push_back({.vector = v, .lanes = 2 * request.lanes()});
    }
    if (!request.CanVectorize(v)) continue;
    const int native = std::min(request.lanes(), s.runs[v]);
    if (std::ranges::max(s.periods) > 0) {
      choices.push_back({.vector = v, .lanes = native});
      continue;
    }
    if (const int64_t period = WrapPeriod(request, v); period > 0) {
      choices.push_back({.vector = v, .period = period, .lanes = native});
    }
    const int merged = AxesToMerge(request, v);
    const int widest = s.result_ops >= kLongChain && s.result_ops < 60 ? 4 : 2;
    for (int n = 1; n <= widest && n * native <= s.runs[v]; n *= 2) {
      if (n > 1 && merged == 0 && request.length(v) <= int64_t{n} / 2 * native)
        break;
      choices.push_back({.vector = v, .merged = merged, .lanes = n * native});
    }
    for (int u = 0; u < s.axes && s.ordered < 0; ++u) {
      const auto transposes = [&](const Stream& stream) {
        return stream.strides[u] == 1 && stream.strides[v] > 1;
      };
      if (u == v || !request.CanVectorize(u) ||
          (std::ranges::none_of(s.reads, transposes) &&
           std::ranges::none_of(s.stores, transposes))) {
        continue;
      }
      const int64_t height = std::min<int64_t>(
          request.length(u),
          s.result_ops >= kLongChain ? 4 : std::max(16 / s.widest_bytes, 8));
      for (int lanes = native;
           lanes >= std::min<int64_t>(native, std::max<int64_t>(height, 8));
           lanes /= 2) {
        choices.push_back({.vector = v,
                           .lanes = lanes,
                           .rows = {u},
                           .height = static_cast<int>(height)});
      }
    }
  }
  for (size_t i = choices.size(); i-- > 1;) {
    LoopChoice choice = choices[i];
    choice.packed = {ScatteredTable(s, choice.vector)};
    if (choice.packed[0] < 0 || choice.merged > 0) continue;
    choices.push_back(choice);
    const int widest = std::min(4 * request.lanes(), s.runs[choice.vector]);
    while (!choice.rows.empty() && 2 * choice.lanes <= widest &&
           choice.lanes < request.length(choice.vector)) {
      choice.lanes *= 2;
      choices.push_back(choice);
    }
  }
  for (LoopChoice& choice : choices) Estimate(request, choice);
  return choices;
}

}  // namespace kiln::cpu
