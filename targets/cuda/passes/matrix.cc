#include "targets/cuda/passes/matrix.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/schedule/marks.h"
#include "ir/visit.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

// The values that `store` adds the product of to its own target.
std::optional<std::array<Expr, 2>> FactorsOf(const StmtNode& store) {
  if (store.kind != StmtKind::kStore || store.access.lanes != 1) {
    return std::nullopt;
  }
  const Expr sum = Load(store.access);
  Expr product = store.value;
  if (product.Is(Op::kAdd) && std::ranges::count(product.args(), sum) == 1) {
    product = product.arg(product.arg(0) == sum ? 1 : 0);
    if (!product.Is(Op::kMul)) return std::nullopt;
  } else if (!product.Is(Op::kFma) || product.arg(2) != sum) {
    return std::nullopt;
  }
  return std::array{product.arg(0), product.arg(1)};
}

bool IsPlainLoad(Expr e) { return e.Is(Op::kLoad) && e.arg(2) == Bool(true); }

constexpr std::string_view kNoProduct =
    "it must only add products of elements of shared stages, in unrolled loops";

// Eight rows of A or eight columns of B: the index is of `line` and the depth.
using Lines = Access;

class Tensorizer {
 public:
  Tensorizer(const Grid& grid, const StmtNode& loop, const Stmt& launch)
      : grid_(grid), loop_(loop), launch_(launch), lane_(grid.Lane()) {}

  absl::StatusOr<Stmt> ForWarps() {
    ABSL_RETURN_IF_ERROR(Match());
    const int64_t depth = Bound(loop_.var) + 1;
    const int64_t step = 8 * PerRegister();
    if (depth % step != 0) {
      return Refuse(
          absl::StrCat("its ", depth, " turns are not a multiple of ", step));
    }
    std::vector<Stmt> whole;
    std::vector<Stmt> cut;
    for (int64_t k = 0; k < depth; k += step) {
      whole.push_back(Step(k, /*masked=*/false));
      if (loop_.value == Index(depth)) continue;
      cut.push_back(If(Lt(k, loop_.value), Step(k, /*masked=*/true)));
    }
    return If(Le(depth, loop_.value), Block(whole), Block(cut));
  }

  absl::StatusOr<Stmt> ForWarpgroups(const BoxLayouts& layouts) {
    name_ = "wgmma";
    ABSL_RETURN_IF_ERROR(Match());
    ABSL_RETURN_IF_ERROR(CheckWarpgroups());
    const int64_t step = 8 * PerRegister();
    const int64_t depth = RoundUp(Bound(loop_.value), step);
    const std::optional<Described> b = DescribeColumns(layouts, depth);
    if (!b) {
      return Refuse(
          "TMA must fill the columns' operand, with neighbouring columns, and "
          "with zeros past the end of the depth");
    }
    Substitution fragments;
    std::vector<Expr> all_sums;
    std::vector<Stmt> products;
    for (size_t row = 0; row < rows_.size(); row += 2) {
      const std::optional<Described> a = DescribeRows(layouts, row, depth);
      if (!a && Bound(loop_.value) != depth &&
          !layouts.contains(rows_[row].buffer)) {
        return Refuse(absl::StrCat("its turns are not a multiple of ", step));
      }
      std::vector<Expr> operands(2);
      for (size_t i = 0; i < 2 * columns_.size(); ++i) {
        operands.push_back(
            Load(sums_.at({row + i / 2 % 2, i / 4 * 2 + i % 2})));
        all_sums.push_back(operands.back());
      }
      for (int64_t k = 0; k < depth; k += step) {
        operands[0] =
            a ? a->At(k)
              : RowFragment(row, k, !ProveLe(Index(k + step), loop_.value),
                            fragments);
        operands[1] = b->At(k);
        products.push_back(
            Issue(kWgmma, operands,
                  {static_cast<int64_t>(formulas_[0].type()),
                   static_cast<int64_t>(columns_[0].type),
                   a && a->transposed() ? 1 : 0, b->transposed() ? 1 : 0}));
      }
    }
    const Stmt pin = Issue(kPin, all_sums);
    return WithNames(
        fragments,
        Block({pin, Issue(kFenceWgmma), Block(std::move(products)),
               Issue(kCommitWgmma), Issue(kWaitForWgmma, {}, {0}), pin}));
  }

 private:
  // An operand that wgmma reads from shared memory.
  struct Described {
    const BoxLayout* layout;
    Expr first;
    int64_t stride;  // along the depth

    bool transposed() const { return stride != 1; }
    Expr At(int64_t k) const {
      return layout->Descriptor(first, k * stride, transposed());
    }
  };

  absl::Status Refuse(std::string_view reason) const {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot use `", name_, "` for ", loop_.var.name(), ": ", reason));
  }

  static Expr Name(Expr value, Substitution& names) {
    const Expr local = Local(absl::StrCat("fragment", names.size()),
                             value.type(), value.lanes());
    return names.emplace_back(local, value).first;
  }

  static Stmt WithNames(const Substitution& names, Stmt stmt) {
    for (size_t i = names.size(); i-- > 0;) {
      stmt = Let(names[i].first, names[i].second, stmt);
    }
    return stmt;
  }

  // Whether the loop is inside a statement for which `test` holds.
  bool IsInside(absl::FunctionRef<bool(const StmtNode&)> test) const {
    return Any(launch_, [&](const StmtNode& node) {
      return test(node) && std::ranges::any_of(node.body, [&](const Stmt& s) {
               return Any(
                   s, [&](const StmtNode& inner) { return &inner == &loop_; });
             });
    });
  }

  absl::Status CheckWarpgroups() const {
    if (grid_.warps() % kWarpgroupWarps != 0 ||
        IsInside([&](const StmtNode& node) {
          const bool varies = node.value && (node.value.node().reads_memory ||
                                             grid_.AxesIn(node.value).any());
          return varies && !(node.var && node.var.Is(Op::kLocal));
        })) {
      return Refuse(
          "the warps must be a multiple of 4, and all threads take "
          "part");
    }
    const size_t n = 4 * columns_.size();
    if (n > 256 || (PerRegister() == 4 && n > 24 && n % 16 != 0)) {
      return Refuse(absl::StrCat("no instruction has ", n, " columns"));
    }
    return absl::OkStatus();
  }

  // Each of `lines` is an access and the line that it is to, in terms of
  // `parts`. They must be to one matrix, which has `count` lines.
  std::optional<Described> Describe(
      const BoxLayouts& layouts,
      const std::vector<std::pair<Access, Expr>>& lines,
      const std::vector<Expr>& parts, int64_t count, int64_t depth) const {
    const auto found = layouts.find(lines[0].first.buffer);
    if (found == layouts.end()) return std::nullopt;
    const BoxLayout& layout = found->second;
    const int64_t row = layout.box().axes[0].length;
    Expr first = Substitute(lines[0].first.index, {{loop_.var, Index(0)}});
    for (const Expr part : parts) first = Substitute(first, {{part, Index(0)}});
    const int64_t stride =
        StrideOf(lines[0].first.index, loop_.var) == Index(1) ? 1 : row;
    for (const auto& [access, line] : lines) {
      if (access.buffer != found->first ||
          access.index != first + loop_.var * stride + line * (row / stride)) {
        return std::nullopt;
      }
    }
    for (int64_t k = 0; k < depth; k += 8 * PerRegister()) {
      if (!layout.HasDescriptor(first + k * stride, count, stride != 1)) {
        return std::nullopt;
      }
    }
    const Expr room = layout.Room(first, stride, depth);
    if (!room || !ProveLe(Min(room, depth), loop_.value)) return std::nullopt;
    return Described{&layout, Substitute(first, {{group_, GroupOfWarp()}}),
                     stride};
  }

  Expr GroupOfWarp() const { return FloorDiv(grid_.warp(), kWarpgroupWarps); }

  Access InGroup(Access access) const {
    access.index = Substitute(access.index,
                              {{grid_.warp(), kWarpgroupWarps * group_ + w_}});
    return access;
  }

  std::optional<Described> DescribeRows(const BoxLayouts& layouts, size_t row,
                                        int64_t depth) const {
    if (!formulas_[row].Is(Op::kLoad)) return std::nullopt;
    return Describe(layouts,
                    {{InGroup(rows_[row]), 16 * w_ + g_},
                     {InGroup(rows_[row + 1]), 16 * w_ + 8 + g_}},
                    {w_, g_}, 64, depth);
  }

  std::optional<Described> DescribeColumns(const BoxLayouts& layouts,
                                           int64_t depth) const {
    std::vector<std::pair<Access, Expr>> lines;
    for (int64_t c = 0; c < std::ssize(columns_); ++c) {
      lines.emplace_back(InGroup(columns_[c]), c / 2 * 8 + 2 * t_ + c % 2);
    }
    return Describe(layouts, lines, {w_, t_}, 4 * std::ssize(lines), depth);
  }

  int PerRegister() const { return 4 / ByteSize(columns_[0].type); }

  static size_t Position(std::vector<Access>& list, Expr load) {
    const auto found = std::ranges::find(list, load, Load);
    if (found != list.end()) return found - list.begin();
    list.push_back(AccessOf(load));
    return list.size() - 1;
  }

  // The factors are wide. That of the rows may be a formula.
  bool AddSum(Expr row, Expr column, const Access& sum) {
    if (!column.Is(Op::kCast) || !IsPlainLoad(column.arg(0)) ||
        (!IsFloat(row.type()) && !row.Is(Op::kCast))) {
      return false;
    }
    column = column.arg(0);
    row = IsFloat(row.type()) ? Cast(column.type(), row) : row.arg(0);
    std::vector<Expr> loads = kiln::Collect(row, Op::kLoad);
    if (loads.size() > 1) {
      // Nothing would keep the others inside their buffers.
      if (loop_.value != loop_.var.arg(0)) return false;
      std::erase_if(loads, [&](Expr load) {
        return !kiln::Uses(load, g_) || !kiln::Uses(load, loop_.var);
      });
    }
    if (loads.size() != 1 || !IsPlainLoad(loads[0])) return false;
    const size_t position = Position(rows_, loads[0]);
    if (position == formulas_.size()) formulas_.push_back(row);
    sums_[{position, Position(columns_, column)}] = sum;
    return true;
  }

  absl::Status Match() {
    if (!lane_ || IsInside([](const StmtNode& node) {
          return node.kind == StmtKind::kFor && IsThread(node.loop) &&
                 node.value != node.var.arg(0);
        })) {
      return Refuse("thread.x must have 32 turns, and all threads take part");
    }
    if (grid_.AxesIn(loop_.value).any()) {
      return Refuse("its extent differs between threads");
    }
    for (const Stmt& store : loop_.body[0]->body) {
      if (store == loop_.body[0]->body[0]) continue;  // the mark
      const std::optional<std::array<Expr, 2>> factors = FactorsOf(*store);
      if (!factors) return Refuse(kNoProduct);
      Expr row = grid_.AtLane((*factors)[0], 4 * g_ + t_);
      Expr column = grid_.AtLane((*factors)[1], 4 * g_ + t_);
      if (kiln::Uses(row, t_) || kiln::Uses(column, g_)) std::swap(row, column);
      if (kiln::Uses(row, t_) || kiln::Uses(column, g_)) {
        return Refuse(
            "thread.x must fuse 8 turns over rows with 4 turns over columns");
      }
      if (!AddSum(row, column, store->access)) return Refuse(kNoProduct);
    }
    if (rows_.empty() || rows_.size() % 2 != 0 || columns_.size() % 2 != 0 ||
        sums_.size() != rows_.size() * columns_.size() ||
        sums_.size() + 1 != loop_.body[0]->body.size()) {
      return Refuse("a thread must have an even number of rows and of columns");
    }
    return absl::OkStatus();
  }

  Lines RowLines(size_t row) const {
    Lines lines = rows_[row];
    lines.index = Substitute(lines.index, {{g_, line_}});
    return lines;
  }

  // Column 2 * t + p of the instruction is thread t's column `first` + p.
  Lines ColumnLines(size_t first) const {
    Lines lines = columns_[first];
    lines.index =
        Substitute(Pick(Mod(line_, 2), lines.index, columns_[first + 1].index),
                   {{t_, FloorDiv(line_, 2)}});
    return lines;
  }

  static Expr Pick(Expr second, Expr a, Expr b) { return a + second * (b - a); }

  Expr At(Expr index, Expr line, Expr depth) const {
    return Substitute(index, {{line_, line}, {loop_.var, depth}});
  }

  // One ldmatrix for the Fragment, if rows of 16 bytes can be found.
  Expr LoadMatrices(const Lines& first, const Lines& second, int64_t k) const {
    const bool is_shared = Any(launch_, [&](const StmtNode& node) {
      return node.buffer.name == first.buffer &&
             node.buffer.memory == Memory::kShared;
    });
    const int n = PerRegister();
    const Expr index =
        Pick(Mod(FloorDiv(lane_, 8), 2), first.index, second.index);
    const Expr half = k + FloorDiv(lane_, 16) * (4 * n);
    const bool transpose = StrideOf(index, loop_.var) != Index(1);
    if (!is_shared || n * ByteSize(first.type) != 4 ||
        (transpose && (n != 2 || StrideOf(index, line_) != Index(1)))) {
      return {};
    }
    Access row = first;
    row.index = transpose ? At(index, Index(0), half + Mod(lane_, 8))
                          : At(index, Mod(lane_, 8), half);
    row.lanes = row.active = 4 * n;
    if (!IsAlignedRun(row)) return {};
    return Call(std::string(kLoadMatrices), row.type, row.lanes, {Load(row)},
                {transpose ? 1 : 0});
  }

  // The first depth that this thread holds in register `i` of a Fragment.
  Expr DepthIn(int i, int64_t k) const {
    return k + PerRegister() * (4 * (i / 2) + Mod(lane_, 4));
  }

  // Four registers: the near halves of `first` and `second` from depth `k`, and
  // then their far halves.
  Expr Fragment(const Lines& first, const Lines& second, int64_t k,
                bool masked) const {
    Expr fragment = LoadMatrices(first, second, k);
    std::vector<Expr> elements;
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < PerRegister() && !fragment; ++j) {
        Access element = i % 2 == 0 ? first : second;
        element.index =
            At(element.index, FloorDiv(lane_, 4), DepthIn(i, k) + j);
        const bool is_past = ProveLe(loop_.value, DepthIn(i, k) + j);
        elements.push_back(is_past ? Constant(element.type, 0) : Load(element));
      }
    }
    if (!fragment) fragment = Concat(std::move(elements));
    return masked ? Masked(fragment, k) : fragment;
  }

  // The name of the Fragment of two rows, with their formulas applied.
  Expr RowFragment(size_t row, int64_t k, bool masked,
                   Substitution& names) const {
    const bool plain = formulas_[row].Is(Op::kLoad);
    const Expr loaded = Name(
        Fragment(RowLines(row), RowLines(row + 1), k, masked && plain), names);
    if (plain) return loaded;
    std::vector<Expr> values;
    for (int lane = 0; lane < loaded.lanes(); ++lane) {
      const int i = lane / PerRegister();
      const size_t r = row + i % 2;
      values.push_back(Substitute(
          Substitute(formulas_[r], {{Load(rows_[r]), Slice(loaded, lane, 1)}}),
          {{g_, FloorDiv(lane_, 4)},
           {loop_.var, DepthIn(i, k) + lane % PerRegister()}}));
    }
    const Expr fragment = SideBySide(std::move(values));
    return Name(masked ? Masked(fragment, k) : fragment, names);
  }

  // What lies past the edge is undefined, and may be a NaN.
  Expr Masked(Expr fragment, int64_t k) const {
    std::vector<Expr> depths;
    for (int i = 0; i < 4; ++i) {
      depths.push_back(Ramp(DepthIn(i, k), Index(1), PerRegister()));
    }
    return Select(Lt(Concat(std::move(depths)), loop_.value), fragment,
                  Constant(fragment.type(), 0));
  }

  // The product for rows `row` and `row` + 1, and likewise two columns.
  Stmt Multiply(size_t row, size_t column, Expr a, Expr b) const {
    std::vector<Access> sums;
    std::vector<Expr> loads;
    for (int i = 0; i < 4; ++i) {
      sums.push_back(sums_.at({row + i / 2, column + i % 2}));
      loads.push_back(Load(sums.back()));
    }
    const Expr result = Local("mma", sums[0].type, 4);
    std::vector<Stmt> stores;
    for (int i = 0; i < 4; ++i) {
      stores.push_back(Store(sums[i], Slice(result, i, 1)));
    }
    return Let(result,
               Call(std::string(kMma), result.type(), 4, {Concat(loads), a, b}),
               Block(std::move(stores)));
  }

  Stmt Step(int64_t k, bool masked) const {
    Substitution fragments;
    const auto name = [&](Expr value) { return Name(value, fragments); };
    std::vector<Expr> b;
    for (size_t c = 0; c < columns_.size(); c += 4) {
      const Lines first = ColumnLines(c);
      const Expr both = name(
          Fragment(first, c + 2 < columns_.size() ? ColumnLines(c + 2) : first,
                   k, masked));
      const int n = PerRegister();
      for (int i = 0; i < 2; ++i) {
        b.push_back(
            Concat({Slice(both, i * n, n), Slice(both, (i + 2) * n, n)}));
      }
    }
    std::vector<Stmt> products;
    for (size_t r = 0; r < rows_.size(); r += 2) {
      const Expr a = RowFragment(r, k, masked, fragments);
      for (size_t c = 0; c < columns_.size(); c += 2) {
        products.push_back(Multiply(r, c, a, b[c / 2]));
      }
    }
    return WithNames(fragments, Block(std::move(products)));
  }

  const Grid& grid_;
  const StmtNode& loop_;
  const Stmt& launch_;
  const Expr lane_;
  const Expr g_ = Var("mma.g", Index(8));
  const Expr t_ = Var("mma.t", Index(4));
  const Expr line_ = Var("mma.line", Index(8));
  // A warpgroup, and a warp's place in it.
  const Expr group_ =
      Var("mma.group", Index(CeilDiv(grid_.warps(), kWarpgroupWarps)));
  const Expr w_ = Var("mma.w", Index(kWarpgroupWarps));
  std::string_view name_ = "mma";
  // What one thread multiplies, in terms of g_ and t_.
  std::vector<Access> rows_;
  std::vector<Access> columns_;
  std::vector<Expr> formulas_;  // each row's factor: its load, or uses that
  std::map<std::pair<size_t, size_t>, Access> sums_;
};

Stmt Expand(const Grid& grid, const BoxLayouts& layouts, const Stmt& stmt,
            absl::Status& status) {
  if (!MarkOf(stmt, kMatrixMark) && !MarkOf(stmt, kWarpgroupMark)) {
    return MapBody(
        stmt, [&](const Stmt& s) { return Expand(grid, layouts, s, status); });
  }
  Tensorizer tensorizer(grid, *stmt, grid.body);
  absl::StatusOr<Stmt> result = MarkOf(stmt, kMatrixMark)
                                    ? tensorizer.ForWarps()
                                    : tensorizer.ForWarpgroups(layouts);
  status.Update(result.status());
  return result.value_or(stmt);
}

}  // namespace

absl::StatusOr<Stmt> UseMatrixInstructions(const Grid& grid,
                                           const BoxLayouts& layouts) {
  absl::Status status;
  Stmt body = Expand(grid, layouts, grid.body, status);
  if (!status.ok()) return status;
  return body;
}

}  // namespace kiln::cuda
