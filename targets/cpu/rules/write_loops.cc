#include "targets/cpu/rules/write_loops.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::cpu {
namespace {

using Names = std::vector<std::string>;

// How many multiply-adds the body of a reduction's innermost loop may hold.
constexpr int64_t kMostUnrolled = 112;

void Append(Names& to, const Names& more) {
  to.insert(to.end(), more.begin(), more.end());
}

class LoopWriter {
 public:
  LoopWriter(const LoopRequest& request, const LoopChoice& choice, Names loops,
             ScheduleWriter& writer)
      : request_(request),
        s_(request.stage),
        choice_(choice),
        loops_(std::move(loops)),
        writer_(writer) {}

  void Write(const std::string& around) {
    CutRegisterTile();
    Names order;
    std::string pack_at = around;
    if (s_.kind == StageKind::kReduce) {
      order = FoldLoops(pack_at);
    } else {
      for (int i = 0; i < s_.axes; ++i) {
        if (s_.periods[i] > 0) unrolled_.push_back(Cut({i}, s_.periods[i]));
      }
      order = loops_;
      order.push_back(runs_);
      Append(order, unrolled_);
    }
    // The longer side goes outside, so that the shorter stays in registers.
    const bool tall = choice_.height >= choice_.vectors && window_.empty();
    Append(order, {tall ? row_ : vectors_, tall ? vectors_ : row_, window_,
                   lanes_, dot_});
    writer_.Reorder(order);
    unrolled_.push_back(row_);
    unrolled_.push_back(vectors_);
    writer_.Unroll(unrolled_);
    writer_.Add("vectorize", {lanes_});
    writer_.Add("tensorize", {dot_, "dot"});
    for (const int i : choice_.packed) {
      const Stream& read = s_.reads[i];
      if (read.Uses(choice_.vector)) {
        Pack(read, choice_.vector, choice_.panel(), pack_at);
      } else {
        Pack(read, choice_.rows.front(), choice_.height,
             batch_.empty() ? around : batch_);
      }
    }
  }

 private:
  // Fuses the loops of `vars` and cuts them by `size`. The loop over the pieces
  // takes the place of the first, and the one within a piece is returned.
  std::string Cut(const std::vector<int>& vars, int64_t size) {
    Names parts;
    int64_t length = 1;
    for (const int var : vars) {
      parts.push_back(std::exchange(loops_[var], ""));
      length *= request_.length(var);
    }
    if (vars.size() > 1) {
      Names together = parts;
      Append(together, loops_);
      writer_.Reorder(together);
    }
    auto [outer, inner] = writer_.Split(writer_.Fuse(parts), length, size);
    loops_[vars.front()] = std::move(outer);
    return inner;
  }

  void CutRegisterTile() {
    if (!choice_.rows.empty()) row_ = Cut(choice_.rows, choice_.height);
    if (choice_.vector < 0) return;
    std::vector<int> vars;
    for (int i = choice_.merged; i >= 0; --i)
      vars.push_back(choice_.vector - i);
    lanes_ = Cut(vars, choice_.period > 0 ? choice_.period : choice_.panel());
    if (choice_.period > 0) {
      auto [outer, inner] =
          writer_.Split(lanes_, choice_.period, choice_.panel());
      runs_ = std::move(outer);
      lanes_ = std::move(inner);
    }
    if (choice_.vectors == 1) return;
    auto [outer, inner] = writer_.Split(lanes_, choice_.panel(), choice_.lanes);
    vectors_ = std::move(outer);
    lanes_ = std::move(inner);
  }

  // Whether one row of the register tile broadcasts what another does at a
  // later value of `var`. Unrolled, LLVM would keep those alive, and spill the
  // sums.
  bool RowsShareTaps(int var) const {
    return s_.is_contraction && !choice_.rows.empty() && choice_.dot < 0 &&
           std::ranges::any_of(
               s_.reads,
               [&](const Stream& read) {
                 const int64_t row = read.strides[choice_.rows.back()];
                 const int64_t tap = read.strides[var];
                 return read.in_fold && !read.Uses(choice_.vector) && row > 0 &&
                        tap > 0 && row != kUneven && row % tap == 0 &&
                        row / tap < request_.length(var);
               });
  }

  // The domain's loops, the innermost unrolled as far as is worth it.
  Names DomainLoops(std::string& blocks) {
    std::vector<int> vars = FoldOrder(s_, choice_.vector);
    std::vector<int64_t> turns(s_.size());
    for (const int var : vars) turns[var] = request_.length(var);
    if (choice_.block > 0) {
      auto [outer, inner] =
          writer_.Split(loops_[vars[0]], turns[vars[0]], choice_.block);
      blocks = std::move(outer);
      loops_[vars[0]] = std::move(inner);
      turns[vars[0]] = choice_.block;
    }
    if (const int k = choice_.dot; k >= 0) {
      auto [outer, inner] = writer_.Split(loops_[k], turns[k], DotWidth(s_));
      loops_[k] = std::move(outer);
      dot_ = std::move(inner);
      turns[k] = CeilDiv(turns[k], DotWidth(s_));
    }
    Names order;
    const double each =
        choice_.dot >= 0 ? 1 + DotWidth(s_) / 2.0 : std::max(s_.fold_ops, 1.0);
    auto body = static_cast<int64_t>(each) * choice_.height * choice_.vectors;
    if (const int k = choice_.window; k >= 0) {
      window_ = unrolled_.emplace_back(loops_[k]);
      body *= turns[k];
      std::erase(vars, k);
    }
    bool unrolls = choice_.vector < s_.axes;
    for (const int var : std::views::reverse(vars)) {
      unrolls &= s_.vars[var].arg(0).AsInt().has_value();
      unrolls &= !RowsShareTaps(var);
      if (unrolls && turns[var] <= 16 && body * turns[var] <= kMostUnrolled) {
        body *= turns[var];
        if (turns[var] > 1) unrolled_.push_back(loops_[var]);
      } else if (std::exchange(unrolls, false) && body <= 32) {
        const int64_t factor = turns[var] % 4 == 0 && body < 24 ? 4 : 2;
        auto [outer, inner] = writer_.Split(loops_[var], turns[var], factor);
        loops_[var] = std::move(outer);
        unrolled_.push_back(inner);
        order.push_back(std::move(inner));
      }
      order.push_back(loops_[var]);
    }
    std::ranges::reverse(order);
    return order;
  }

  // The loops outside the register tile. Moves `pack_at` to the innermost loop
  // within which a packed operand does not change.
  Names FoldLoops(std::string& pack_at) {
    std::string blocks;
    const Names domain = DomainLoops(blocks);
    for (const std::string& loop : domain) {
      if (!loop.empty() && std::ranges::count(unrolled_, loop) == 0)
        innermost_fold_ = loop;
    }
    const int v = choice_.vector;
    Names order;
    // With little to reuse, the tensors are walked in their own order.
    if (!s_.is_contraction) {
      order.assign(loops_.begin(), loops_.begin() + s_.axes);
      Append(order, domain);
      return order;
    }
    Names rest;
    for (int a = 0; a < s_.axes; ++a) {
      if (a != v) (IsBatch(s_, a) ? order : rest).push_back(loops_[a]);
    }
    order.push_back(blocks);
    for (const std::string& loop : order) {
      if (!loop.empty()) batch_ = loop;
    }
    const std::string panels = v >= 0 && v < s_.axes ? loops_[v] : "";
    (choice_.panels_outside ? order : rest).push_back(panels);
    for (const std::string& loop : order) {
      if (!loop.empty()) pack_at = loop;
    }
    Append(order, rest);
    Append(order, domain);
    return order;
  }

  // Copies an operand into panels, `width` wide along `across`, that the
  // innermost loop reads in order.
  void Pack(const Stream& read, int across, int64_t width,
            const std::string& at) {
    const std::string pack = writer_.Cache(s_.name, read.tensor.name, "pack");
    if (pack.empty()) return;
    Names loops = writer_.LoopsOf(pack);
    const Footprint region = FootprintOf(s_, read, request_.tile);
    const auto cut = [&](int var, int64_t size) {
      const int d = DimensionOf(s_, read, var);
      auto [outer, inner] =
          // Splitting even a short axis pads it to whole vectors.
          writer_.Split(loops[d],
                        std::max(Bound(read.tensor.shape[d]), size + 1), size);
      loops[d] = std::move(outer);
      return inner;
    };
    const std::string panel = cut(across, width);
    const std::string dot =
        choice_.dot >= 0 ? cut(choice_.dot, DotWidth(s_)) : "";

    // Dimensions go where the innermost loop that moves them is.
    const std::vector<int> folds = FoldOrder(s_, choice_.vector);
    std::vector<std::pair<int, std::string>> depths;
    for (int d = 0; d < std::ssize(loops); ++d) {
      int depth = Uses(read.indices[d], s_.vars[across]) ? 1 : 0;
      for (int i = 0; i < std::ssize(folds); ++i) {
        if (Uses(read.indices[d], s_.vars[folds[i]])) depth = 2 + i;
      }
      depths.emplace_back(depth, loops[d]);
    }
    std::ranges::stable_sort(depths, {}, &std::pair<int, std::string>::first);
    Names layout;
    for (const std::string& loop : std::views::values(depths))
      layout.push_back(loop);
    writer_.LayOut(pack, Join({layout, {panel, dot}}));
    if (read.constant) {
      // Weights lie in the order of their use, and come from far away.
      const int64_t bytes = s_.is_contraction ? read.tensor.MaxBytes() : 0;
      if (choice_.height > 1 && bytes > request_.machine.l1_bytes) {
        writer_.Add("prefetch", {at, pack, 1});
      } else if (bytes > request_.machine.l2_bytes) {
        writer_.Add("prefetch", {innermost_fold_, pack, 8});
      }
      return;
    }

    // The copy reads rows of the source, and transposes them if it has to.
    Names tail = {dot, panel};
    if (read.strides[across] != 1) {
      auto [vectors, lanes] = writer_.Split(panel, width, choice_.lanes);
      auto [rows, columns] =
          writer_.Split(loops.back(), region.back().length(), 8);
      loops.back() = std::move(vectors);
      tail = {rows, columns, dot, lanes};
      unrolled_ = {columns, dot};
    } else {
      unrolled_ = {dot};
    }
    Append(loops, tail);
    writer_.Reorder(loops);
    writer_.Unroll(unrolled_);
    writer_.Add("vectorize", {loops.back()});
    writer_.Add("compute_at", {pack, at});
  }

  const LoopRequest& request_;
  const Structure& s_;
  const LoopChoice& choice_;
  Names loops_;
  ScheduleWriter& writer_;
  std::string batch_;  // the innermost loop outside both panels and rows
  std::string innermost_fold_;  // that is not unrolled
  std::string runs_;            // over the vectors of one period

  // The register tile's loops.
  std::string row_;
  std::string vectors_;
  std::string lanes_;
  std::string dot_;
  std::string window_;
  Names unrolled_;
};

}  // namespace

void WriteLoops(const LoopRequest& request, const LoopChoice& choice,
                std::vector<std::string> loops, const std::string& around,
                ScheduleWriter& writer) {
  LoopWriter(request, choice, std::move(loops), writer).Write(around);
}

}  // namespace kiln::cpu
