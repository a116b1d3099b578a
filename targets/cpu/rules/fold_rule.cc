// The rule for reductions. A register tile of accumulators has its lanes along
// an axis, as in a matrix product, or along the domain, as in a row's sum.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "ir/cache_line.h"
#include "ir/index.h"
#include "targets/cpu/rules/loop_choice.h"

namespace kiln::cpu {
namespace {

constexpr int kTallest = 14;
constexpr int kWidest = 8;
constexpr int kMostPointers = 8;
// To start a register tile and leave its loop.
constexpr double kTileCycles = 12;
// Measured on a large product with such an edge in one panel of six.
constexpr double kMaskedTile = 1.3;
// What a byte that misses a cache adds, given that most of the wait is hidden.
constexpr double kCyclesPerL2Byte = 1.0 / 320;
constexpr double kCyclesPerL3Byte = 1.0 / 48;
// Faster than this, the wait cannot be hidden.
constexpr double kSteadyL2BytesPerCycle = 17;

double Real(int64_t n) { return static_cast<double>(n); }

bool UsesAny(const Stream& stream, const std::vector<int>& vars) {
  return std::ranges::any_of(vars, [&](int var) { return stream.Uses(var); });
}

class FoldRule {
 public:
  explicit FoldRule(const LoopRequest& request)
      : request_(request), s_(request.stage), machine_(request.machine) {
    for (int i = 0; i < s_.size(); ++i) {
      lengths_.push_back(request.length(i));
      means_.push_back(MeanLength(request, i));
      (i < s_.axes ? results_ : steps_) *= means_.back();
    }
    std::vector<int64_t> one_batch = s_.extents;
    for (int a = 0; a < s_.axes; ++a) {
      if (IsBatch(s_, a)) one_batch[a] = 1;
    }
    short_and_near_ =
        s_.is_contraction && !s_.is_dot && steps_ <= 160 &&
        std::ranges::none_of(s_.reads, [&](const Stream& read) {
          return read.constant &&
                 BytesTouched(s_, read, one_batch) > Real(machine_.l1_bytes);
        });
  }

  std::vector<LoopChoice> Choices() && {
    choices_.push_back(
        {.cycles = results_ * (kTileCycles + s_.result_ops +
                               steps_ * std::max<double>(machine_.fma_latency,
                                                         s_.fold_ops))});
    for (int v = 0; v < s_.size(); ++v) {
      if (!request_.CanVectorize(v)) continue;
      for (const std::vector<int>& rows : RowSets(v)) {
        if (v < s_.axes) {
          AddAxisTiles(v, rows);
        } else if (rows.size() <= 1) {
          AddDomainTiles(v, rows);
        }
      }
    }
    return std::move(choices_);
  }

 private:
  // No rows, one axis, or two neighbours of which the inner is whole.
  std::vector<std::vector<int>> RowSets(int v) const {
    std::vector<std::vector<int>> sets = {{}};
    int previous = -1;
    for (int a = 0; a < s_.axes; ++a) {
      if (a == v || lengths_[a] == 1 || request_.Slides(a)) continue;
      sets.push_back({a});
      if (previous >= 0 && s_.is_contraction && lengths_[a] == s_.extents[a] &&
          s_.vars[a].arg(0).AsInt() &&
          std::ranges::all_of(s_.reads, [&](const Stream& read) {
            return !read.in_fold || read.Uses(a) == read.Uses(previous);
          })) {
        sets.push_back({previous, a});
      }
      previous = a;
    }
    return sets;
  }

  // Whether each row needs a register for its address, being at no fixed
  // distance.
  bool HasOwnPointers(const std::vector<int>& rows) const {
    const bool varies = std::ranges::any_of(
        s_.vars, [](Expr var) { return !var.arg(0).AsInt(); });
    return !rows.empty() &&
           std::ranges::any_of(s_.reads, [&](const Stream& read) {
             return read.in_fold && read.Uses(rows.back()) &&
                    (read.strides[rows.back()] == kUneven || varies ||
                     (rows.size() > 1 &&
                      read.strides[rows[0]] !=
                          read.strides[rows[1]] * lengths_[rows[1]]));
           });
  }

  // How many results of the tile share each element of `read`.
  double Reuse(const Stream& read) const {
    double reuse = 1;
    for (int a = 0; a < s_.axes; ++a) reuse *= read.Uses(a) ? 1 : means_[a];
    return reuse;
  }

  bool ShouldPack(const Stream& read, int v) const {
    if (!CanPack(s_, read, v)) return false;
    if (read.constant) return true;
    // A dot product needs the terms of each lane side by side.
    if (read.strides[v] != 1 || (s_.is_dot && v < s_.axes))
      return Reuse(read) >= 2;
    // Rows far apart crowd into a few cache sets and defeat the prefetchers.
    double spread = 0;
    for (int k = s_.axes; k < s_.size(); ++k) {
      spread += Real(lengths_[k] - 1) * Real(read.strides[k]) * read.bytes();
    }
    return s_.is_contraction && Reuse(read) >= 24 &&
           spread > Real(machine_.l1_bytes) / 2;
  }

  // The domain variable along which `dot` finds neighbours in each
  // operand.
  int DotVariable(const LoopChoice& choice) const {
    if (!s_.is_dot) return -1;
    const int k = FoldOrder(s_, choice.vector).back();
    for (int i = 0; i < std::ssize(s_.reads); ++i) {
      const Stream& read = s_.reads[i];
      if (!read.in_fold) continue;
      const bool packed = std::ranges::count(choice.packed, i) > 0;
      if (read.bytes() > 2 ||
          (packed ? DimensionOf(s_, read, k) < 0
                  : read.Uses(choice.vector) || read.strides[k] != 1)) {
        return -1;
      }
    }
    return lengths_[k] > DotWidth(s_) / 2 ? k : -1;
  }

  // How many taps of `k` one row of the tile moves `read` on by; 0 unless that
  // is fewer than there are.
  int64_t TapsPerRow(const Stream& read, const LoopChoice& choice,
                     int k) const {
    const int64_t tap = read.strides[k];
    const int64_t row = read.strides[choice.rows.front()];
    return read.in_fold && read.Uses(choice.vector) && tap > 0 &&
                   row % tap == 0 && row > 0 && row / tap < lengths_[k]
               ? row / tap
               : 0;
  }

  int WindowVariable(const LoopChoice& choice) const {
    constexpr int64_t kMostTaps = 5;
    for (int k = s_.axes; k < s_.size() && choice.rows.size() == 1; ++k) {
      if (lengths_[k] <= kMostTaps && choice.dot < 0 &&
          std::ranges::any_of(
              s_.reads,
              [&](const Stream& read) {
                return TapsPerRow(read, choice, k) > 0;
              })) {
        return k;
      }
    }
    return -1;
  }

  // Loads for one point of the domain: per tile, per row, per vector, or both.
  struct Loads {
    double once = 0;
    double per_row = 0;
    double per_vector = 0;
    double per_both = 0;

    double For(double m, double n) const {
      return once + per_row * m + per_vector * n + per_both * m * n;
    }
  };

  Loads LoadsOf(const LoopChoice& choice, int lanes) const {
    Loads loads;
    for (int i = 0; i < std::ssize(s_.reads); ++i) {
      const Stream& read = s_.reads[i];
      if (!read.in_fold) continue;
      const double cost = std::ranges::count(choice.packed, i) > 0
                              ? 1
                              : MoveCost(read, choice.vector, lanes);
      if (const int k = choice.window;
          k >= 0 && TapsPerRow(read, choice, k) > 0) {
        const double fresh =
            Real(TapsPerRow(read, choice, k)) / Real(lengths_[k]);
        loads.per_both += cost * fresh;
        loads.per_vector += cost * (1 - fresh);
      } else if (read.Uses(choice.vector)) {
        (UsesAny(read, choice.rows) ? loads.per_both : loads.per_vector) +=
            cost;
      } else {
        (UsesAny(read, choice.rows) ? loads.per_row : loads.once) += cost;
      }
    }
    return loads;
  }

  double OpsPerStep(const LoopChoice& choice) const {
    if (choice.dot >= 0) return DotOps(s_, machine_);
    return std::max(s_.fold_ops, 1.0);
  }

  // How far a tile runs on its own, rather than side by side with its
  // neighbours.
  double Isolation() const { return std::clamp(steps_ / 16, 0.3, 1.0); }

  // To start a tile of that many sums and leave its loop. As measured on short
  // products of operands in L1, a tile that fills most of the registers takes
  // longer to give way to the next.
  double StartCycles(double sums) const {
    const double crowded =
        std::max(sums - machine_.vector_registers / 2.0, 0.0);
    return kTileCycles * Isolation() +
           (short_and_near_ ? 6 * crowded * std::min(steps_ / 64, 1.0) : 0);
  }

  // One point of the domain, in a tile of m rows of n vectors.
  double StepCycles(double ops_each, const Loads& loads, double m,
                    double n) const {
    const double ops = ops_each * m * n;
    const double moves = loads.For(m, n);
    // A tile needs enough sums under way to cover the latency.
    // A short one overlaps with the next.
    const double latency =
        machine_.fma_latency * (s_.totals > 1 ? 1.5 : 1.01) * Isolation();
    return std::max({ops / machine_.fma_per_cycle,
                     moves / machine_.loads_per_cycle,
                     s_.is_dot ? 1 : latency}) +
           0.02 * moves + 0.1;
  }

  bool Fits(const LoopChoice& choice, const Loads& loads, int m, int n) const {
    if (choice.window >= 0)
      return m * n * s_.totals + 2 * lengths_[choice.window] <=
             machine_.vector_registers;
    const int held =
        loads.per_row > 0 && loads.per_vector > 0 ? std::min(m, n) : 0;
    const int spare = choice.dot >= 0 && !machine_.has_dot
                          ? 1 + DotWidth(s_) / 2
                      : s_.fold_ops > 1 && choice.dot < 0 ? 3
                      : !machine_.has_fma || held == 0    ? 2
                                                          : 1;
    return m * n * s_.totals + held + spare <= machine_.vector_registers;
  }

  // What it takes to finish one vector of results.
  double FinishCycles(const LoopChoice& choice, int64_t m) const {
    const int across = m >= 2 ? choice.rows.back() : -1;
    double moves = 0;
    for (const Stream& read : s_.reads) {
      if (!read.in_fold)
        moves += MoveCost(read, choice.vector, choice.lanes, across) / 2;
    }
    for (const Stream& store : s_.stores) {
      moves += MoveCost(store, choice.vector, choice.lanes, across) * 0.7;
    }
    // Transposes work on four rows at a time.
    return s_.result_ops / 2.5 +
           moves * (moves > 3 ? Real(RoundUp(m, 4)) / Real(m) : 1);
  }

  // How many times the loops over the other axes run those of `choice`.
  double Repeats(const LoopChoice& choice) const {
    double repeats = results_;
    for (const int row : choice.rows) repeats /= means_[row];
    return choice.vector < s_.axes ? repeats / means_[choice.vector] : repeats;
  }

  // Whether tiles end inside a vector, and not all at the same lane. The sums
  // at that edge then work under masks that are known only at run time.
  bool HasMovingEdge(int v, int lanes) const {
    const Reach& reach = request_.tile[v];
    return reach.source >= 0 && reach.length() > lanes &&
           reach.length() % lanes != 0 && s_.extents[v] % reach.step != 0;
  }

  void AddAxisTiles(int v, const std::vector<int>& rows) {
    LoopChoice base = {.vector = v,
                       .lanes = std::min(request_.lanes(), s_.runs[v]),
                       .rows = rows};
    bool packs_constant = false;
    for (int i = 0; i < std::ssize(s_.reads); ++i) {
      if (!ShouldPack(s_.reads[i], v)) continue;
      base.packed.push_back(i);
      packs_constant |= s_.reads[i].constant;
    }
    base.dot = DotVariable(base);
    base.window = WindowVariable(base);
    const Loads loads = LoadsOf(base, base.lanes);
    const double ops = OpsPerStep(base);
    const double steps = base.dot >= 0 ? steps_ / DotWidth(s_) : steps_;
    // No tile takes less than its arithmetic, or than the loads it cannot
    // share.
    if (request_.cheapest_only &&
        results_ / base.lanes * steps *
                std::max(ops / machine_.fma_per_cycle,
                         loads.For(kTallest, kWidest) /
                             (kTallest * kWidest * machine_.loads_per_cycle)) >=
            cheapest_) {
      return;
    }
    int64_t row_count = 1;
    for (const int row : rows) row_count *= lengths_[row];

    std::vector<std::vector<Piece>> heights;
    const int64_t tallest = std::min<int64_t>(
        row_count, HasOwnPointers(rows) ? kMostPointers : kTallest);
    for (int m = rows.empty() ? 1 : 2; m <= tallest; ++m) {
      heights.push_back(Pieces(request_, rows, m));
    }
    std::vector<LoopChoice> tiles;
    for (int n = 1;
         n <= std::min<int64_t>(CeilDiv(lengths_[v], base.lanes), kWidest);
         ++n) {
      base.vectors = n;
      if (packs_constant && !request_.tile[v].AlignedTo(base.panel())) continue;
      const std::vector<Piece> widths = Pieces(request_, {v}, base.panel());
      LoopChoice best = base;
      best.cycles = -1;
      for (const std::vector<Piece>& pieces : heights) {
        const int m = static_cast<int>(pieces.front().size);
        if (!Fits(base, loads, m, n)) break;
        double cycles = 0;
        for (const Piece& down : pieces) {
          const double finish = FinishCycles(base, down.size);
          for (const Piece& along : widths) {
            const double vectors = Real(CeilDiv(along.size, base.lanes));
            cycles +=
                down.count * along.count *
                (steps * StepCycles(ops, loads, Real(down.size), vectors) +
                 Real(down.size) * vectors * finish +
                 StartCycles(Real(down.size) * vectors));
          }
        }
        // Each shape of tile is more code, and fused rows need divisions.
        cycles *= Repeats(base) *
                  (1 + 0.002 * Real(std::ssize(pieces) + std::ssize(widths) +
                                    std::ssize(rows)));
        if (HasMovingEdge(v, base.lanes)) cycles *= kMaskedTile;
        if (best.cycles < 0 || cycles < best.cycles) {
          best.cycles = cycles;
          best.height = m;
        }
      }
      if (best.cycles >= 0) tiles.push_back(std::move(best));
    }
    std::ranges::stable_sort(tiles, {}, &LoopChoice::cycles);
    tiles.resize(std::min<size_t>(tiles.size(), 3));
    for (LoopChoice& tile : tiles) {
      if (tile.cycles >= (request_.cheapest_only ? 1 : 2) * cheapest_) break;
      AddOrders(tile);
      if (const int read = TransposedOperand(tile); read >= 0) {
        tile.packed.push_back(read);
        AddOrders(std::move(tile));
      }
    }
  }

  double PackCycles(const LoopChoice& choice) const {
    double cycles = 0;
    for (const int i : choice.packed) {
      const Stream& read = s_.reads[i];
      if (read.constant) continue;
      const int64_t stride = read.strides[choice.vector];
      cycles += BytesTouched(s_, read, lengths_) / machine_.vector_bytes *
                (stride == 1 ? 1.5 : 3.5);
    }
    return cycles;
  }

  // An operand whose rows are neighbours in memory takes a few elements from
  // each of many lines.
  int TransposedOperand(const LoopChoice& choice) const {
    for (int i = 0; i < std::ssize(s_.reads); ++i) {
      const Stream& read = s_.reads[i];
      if (choice.rows.size() == 1 && choice.dot < 0 && !read.constant &&
          !read.Uses(choice.vector) && read.strides[choice.rows[0]] == 1 &&
          ShouldPack(read, choice.rows[0])) {
        return i;
      }
    }
    return -1;
  }

  // Adds `choice` with its panels outside the rows, and inside.
  void AddOrders(LoopChoice choice) {
    std::vector<int64_t> region = lengths_;
    const int first = FoldOrder(s_, choice.vector).front();
    if (steps_ > kLongestFold && !s_.has_epilogue && choice.height > 1 &&
        s_.is_contraction) {
      const int64_t blocks =
          CeilDiv(static_cast<int64_t>(steps_), kLongestFold / 3);
      choice.block = CeilDiv(lengths_[first], blocks);
      if (choice.block > 4) choice.block = RoundUp(choice.block, 4);
      region[first] = choice.block;
    }
    choice.cycles += PackCycles(choice);
    for (const bool outside : {true, false}) {
      LoopChoice ordered = choice;
      ordered.panels_outside = outside;
      ordered.cycles += RefetchCycles(ordered, region) * Real(lengths_[first]) /
                        Real(region[first]);
      cheapest_ = std::min(cheapest_, ordered.cycles);
      choices_.push_back(std::move(ordered));
    }
  }

  // What it costs to read operands again for each register tile, by the cache
  // that holds everything touched between two reads.
  double RefetchCycles(const LoopChoice& choice,
                       std::vector<int64_t> region) const {
    if (!s_.is_contraction) return 0;
    const int v = choice.vector;
    // Axes that every operand follows are outside both loops.
    double batches = 1;
    for (int a = 0; a < s_.axes; ++a) {
      if (a != v && IsBatch(s_, a))
        batches *= Real(std::exchange(region[a], 1));
    }
    std::vector<int64_t> one_panel = region;
    one_panel[v] = std::min(choice.panel(), region[v]);
    std::vector<int64_t> one_row = region;
    double row_tiles = 1;
    for (int a = 0; a < s_.axes; ++a) {
      if (a != v) row_tiles *= Real(std::exchange(one_row[a], 1));
    }
    if (!choice.rows.empty()) one_row[choice.rows.back()] = choice.height;
    row_tiles = std::max(row_tiles / choice.height, 1.0);
    std::vector<int64_t> one_tile = one_row;
    one_tile[v] = one_panel[v];
    const double panels = Real(CeilDiv(region[v], choice.panel()));

    const auto touched = [&](const std::vector<int64_t>& between) {
      double bytes = 0;
      for (const Stream& read : s_.reads) {
        const Waste waste = WasteOf(read, choice, between);
        bytes += BytesTouched(s_, read, between) * waste.lines * waste.sets;
      }
      return bytes;
    };
    const double near = touched(one_tile);
    const double far = touched(choice.panels_outside ? one_panel : one_row);
    double from_l2 = 0;
    double from_l3 = 0;
    const auto add = [&](double bytes, double between) {
      from_l2 += bytes * MissRate(between, machine_.l1_bytes);
      from_l3 += bytes * MissRate(between, machine_.l2_bytes);
    };
    for (const Stream& read : s_.reads) {
      if (!read.in_fold) continue;
      const bool in_panels = read.Uses(v);
      const double bytes = BytesTouched(s_, read, region) * batches;
      // A register tile that takes part of each line fetches the lines again.
      const double waste = WasteOf(read, choice, one_tile).lines;
      add(waste * bytes * ((in_panels ? row_tiles : panels) - 1),
          in_panels == choice.panels_outside ? near : far);
      // So do the tiles that take the rest of those lines.
      if (in_panels || waste == 1) continue;
      const bool next =
          !choice.rows.empty() && read.strides[choice.rows.back()] == 1;
      add((waste - 1) * bytes, next ? near : touched(region));
    }
    const double arithmetic =
        choice.cycles * Real(region[FoldOrder(s_, choice.vector).front()]) /
        Real(lengths_[FoldOrder(s_, choice.vector).front()]);
    return from_l2 * kCyclesPerL2Byte + from_l3 * kCyclesPerL3Byte +
           std::max(from_l2 / kSteadyL2BytesPerCycle - arithmetic, 0.0);
  }

  // By what factors `read` takes more room in a cache than its bytes would.
  struct Waste {
    double lines = 1;  // since it holds them whole
    double sets = 1;   // since a stride with many twos in it skips most of them
  };
  Waste WasteOf(const Stream& read, const LoopChoice& choice,
                const std::vector<int64_t>& lengths) const {
    constexpr int64_t kPageBytes = 4096;
    constexpr int64_t kWays = 8;
    if (std::ranges::count(choice.packed, &read - s_.reads.data()) > 0)
      return {};
    int64_t run = 1;
    for (const bool inner : {true, false}) {
      for (int i = 0; i < s_.size(); ++i) {
        if (read.strides[i] != 0 &&
            (inner ? read.strides[i] == 1 : read.strides[i] == run && run > 1))
          run = std::max(run, read.strides[i] * lengths[i]);
      }
    }
    int64_t period = kPageBytes;
    int64_t runs = 1;
    for (int i = 0; i < s_.size(); ++i) {
      const int64_t stride = read.strides[i];
      if (stride <= run || stride == kUneven || lengths[i] == 1) continue;
      period = std::gcd(period, stride * read.bytes());
      runs *= lengths[i];
    }
    const double bytes = Real(run * read.bytes());
    const double held = std::max<double>(bytes, kCacheLineBytes);
    // The task's own buffers are staggered.
    const bool crowds = runs > kWays && !read.local;
    return {held / bytes, crowds ? std::max(Real(period) / held, 1.0) : 1};
  }

  void AddDomainTiles(int v, const std::vector<int>& rows) {
    const int lanes = std::min(request_.lanes(), s_.runs[v]);
    LoopChoice choice = {.vector = v, .rows = rows};
    for (int i = 0; i < std::ssize(s_.reads); ++i) {
      const Stream& read = s_.reads[i];
      if (s_.is_contraction && read.strides[v] != 1 && ShouldPack(read, v)) {
        choice.packed.push_back(i);
      }
    }
    choice.panels_outside = true;
    const Loads loads = LoadsOf(choice, lanes);
    // Unrolling rows pays only if they share loads, or each is too short.
    const int tallest =
        rows.empty() ? 1 : std::min<int64_t>(lengths_[rows[0]], 4);
    for (int n = 1; n <= 4 && n * lanes <= s_.runs[v]; n *= 2) {
      if (n > 1 && lengths_[v] <= int64_t{n} / 2 * lanes) break;
      choice.lanes = n * lanes;
      for (int m = rows.empty() ? 1 : 2; m <= tallest; ++m) {
        if (!Fits(choice, loads, m, n) || (m > 1 && loads.per_vector == 0))
          break;
        const double turns =
            steps_ / means_[v] * Real(CeilDiv(lengths_[v], choice.lanes));
        const double across =
            (n - 1 + 2 * std::bit_width(static_cast<unsigned>(lanes - 1))) *
            (s_.totals > 1 ? 3 : 0.6);
        choice.height = m;
        choice.cycles =
            PackCycles(choice) +
            results_ / m *
                (rows.empty() ? 1
                              : Real(RoundUp(lengths_[rows[0]], m)) /
                                    Real(lengths_[rows[0]])) *
                (turns * StepCycles(OpsPerStep(choice), loads, m, n) *
                     (s_.fold_ops >= kLongChain ? 1 + 0.4 / std::min(m * n, 4)
                                                : 1) +
                 m * (across + s_.result_ops / 2) + kTileCycles / 2);
        choices_.push_back(choice);
      }
    }
  }

  const LoopRequest& request_;
  const Structure& s_;
  const Machine& machine_;
  std::vector<int64_t> lengths_;
  std::vector<double> means_;
  double results_ = 1;
  double steps_ = 1;
  bool short_and_near_ = false;
  double cheapest_ = 1e300;
  std::vector<LoopChoice> choices_;
};

}  // namespace

std::vector<LoopChoice> FoldChoices(const LoopRequest& request) {
  return FoldRule(request).Choices();
}

}  // namespace kiln::cpu
