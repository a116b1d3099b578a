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

namespace kiln::cuda {
namespace {

// The loads that `store` adds the product of to its own target.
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
  std::array<Expr, 2> factors;
  for (int i = 0; i < 2; ++i) {
    if (!product.arg(i).Is(Op::kCast)) return std::nullopt;
    factors[i] = product.arg(i).arg(0);
    if (!factors[i].Is(Op::kLoad) || factors[i].arg(2) != Bool(true)) {
      return std::nullopt;
    }
  }
  return factors;
}

// Eight rows of A or eight columns of B: the index is of `line` and the depth.
using Lines = Access;

class Tensorizer {
 public:
  Tensorizer(const Grid& grid, const StmtNode& loop, const Stmt& launch)
      : grid_(grid), loop_(loop), launch_(launch), lane_(grid.threads[0]) {}

  absl::StatusOr<Stmt> Run() {
    ABSL_RETURN_IF_ERROR(Match());
    const int64_t depth = Bound(loop_.value);
    const int64_t step = 8 * PerRegister();
    if (depth % step != 0) {
      return Refuse(
          absl::StrCat("its ", depth, " turns are not a multiple of ", step));
    }
    std::vector<Stmt> whole;
    std::vector<Stmt> cut;
    for (int64_t k = 0; k < depth; k += step) {
      whole.push_back(Step(k, /*masked=*/false));
      if (loop_.value.AsInt()) continue;
      cut.push_back(If(Lt(k, loop_.value), Step(k, /*masked=*/true)));
    }
    return If(Le(depth, loop_.value), Block(whole), Block(cut));
  }

 private:
  absl::Status Refuse(std::string_view reason) const {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot use `mma` for ", loop_.var.name(), ": ", reason));
  }

  int PerRegister() const { return 4 / ByteSize(rows_[0].type); }

  static size_t Position(std::vector<Access>& list, Expr load) {
    const auto found = std::ranges::find(list, load, Load);
    if (found != list.end()) return found - list.begin();
    list.push_back(AccessOf(load));
    return list.size() - 1;
  }

  absl::Status Match() {
    if (grid_.extent(0) != kWarpSize || Any(launch_, [&](const StmtNode& node) {
          return node.kind == StmtKind::kFor && IsThread(node.loop) &&
                 node.value != node.var.arg(0) &&
                 Any(node.body[0],
                     [&](const StmtNode& inner) { return &inner == &loop_; });
        })) {
      return Refuse("thread.x must have 32 turns, and all threads take part");
    }
    if (grid_.AxesIn(loop_.value).any()) {
      return Refuse("its extent differs between threads");
    }
    for (const Stmt& store : loop_.body[0]->body) {
      if (IsCall(store->value, kMatrixMark)) continue;
      const std::optional<std::array<Expr, 2>> factors = FactorsOf(*store);
      if (!factors) {
        return Refuse(
            "it must only add products of elements of shared stages, in "
            "unrolled loops");
      }
      Expr row = Substitute((*factors)[0], {{lane_, 4 * g_ + t_}});
      Expr column = Substitute((*factors)[1], {{lane_, 4 * g_ + t_}});
      if (kiln::Uses(row, t_) || kiln::Uses(column, g_)) std::swap(row, column);
      if (kiln::Uses(row, t_) || kiln::Uses(column, g_)) {
        return Refuse(
            "thread.x must fuse 8 turns over rows with 4 turns over columns");
      }
      sums_[{Position(rows_, row), Position(columns_, column)}] = store->access;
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
    if (!is_shared ||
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
    std::vector<Expr> depths;
    for (int i = 0; i < 4; ++i) {
      depths.push_back(Ramp(DepthIn(i, k), Index(1), PerRegister()));
      for (int j = 0; j < PerRegister() && !fragment; ++j) {
        Access element = i % 2 == 0 ? first : second;
        element.index =
            At(element.index, FloorDiv(lane_, 4), DepthIn(i, k) + j);
        elements.push_back(Load(element));
      }
    }
    if (!fragment) fragment = Concat(std::move(elements));
    if (!masked) return fragment;
    // What lies past the edge is undefined, and may be a NaN.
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
    const auto name = [&](Expr value) {
      const Expr local = Local(absl::StrCat("fragment", fragments.size()),
                               value.type(), value.lanes());
      return fragments.emplace_back(local, value).first;
    };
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
      const Expr a = name(Fragment(RowLines(r), RowLines(r + 1), k, masked));
      for (size_t c = 0; c < columns_.size(); c += 2) {
        products.push_back(Multiply(r, c, a, b[c / 2]));
      }
    }
    Stmt stmt = Block(std::move(products));
    for (size_t i = fragments.size(); i-- > 0;) {
      stmt = Let(fragments[i].first, fragments[i].second, stmt);
    }
    return stmt;
  }

  const Grid& grid_;
  const StmtNode& loop_;
  const Stmt& launch_;
  const Expr lane_;
  const Expr g_ = Var("mma.g", Index(8));
  const Expr t_ = Var("mma.t", Index(4));
  const Expr line_ = Var("mma.line", Index(8));
  // What one thread multiplies, in terms of g_ and t_.
  std::vector<Access> rows_;
  std::vector<Access> columns_;
  std::map<std::pair<size_t, size_t>, Access> sums_;
};

Stmt Expand(const Grid& grid, const Stmt& stmt, absl::Status& status) {
  if (!MarkOf(stmt, kMatrixMark)) {
    return MapBody(stmt,
                   [&](const Stmt& s) { return Expand(grid, s, status); });
  }
  absl::StatusOr<Stmt> result = Tensorizer(grid, *stmt, grid.body).Run();
  status.Update(result.status());
  return result.value_or(stmt);
}

}  // namespace

absl::StatusOr<Stmt> UseMatrixInstructions(const Grid& grid) {
  absl::Status status;
  Stmt body = Expand(grid, grid.body, status);
  if (!status.ok()) return status;
  return body;
}

}  // namespace kiln::cuda
