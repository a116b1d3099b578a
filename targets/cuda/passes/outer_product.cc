#include "targets/cuda/passes/outer_product.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/instructions.h"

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

// Where `load` is in `list`, to which it is added if it is new.
size_t Position(std::vector<Access>& list, Expr load) {
  const auto found = std::ranges::find(list, load, Load);
  if (found != list.end()) return found - list.begin();
  list.push_back(AccessOf(load));
  return list.size() - 1;
}

// `b` where `second` is 1, and `a` where it is 0.
Expr Pick(Expr second, Expr a, Expr b) { return a + second * (b - a); }

}  // namespace

absl::Status OuterProduct::Refuse(std::string_view reason) const {
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot use `", instruction_, "` for ", loop_.var.name(), ": ", reason));
}

bool OuterProduct::IsInside(
    absl::FunctionRef<bool(const StmtNode&)> test) const {
  return Any(grid_.body, [&](const StmtNode& node) {
    return test(node) && std::ranges::any_of(node.body, [&](const Stmt& s) {
             return Any(
                 s, [&](const StmtNode& inner) { return &inner == &loop_; });
           });
  });
}

// The factors are wide. That of the rows may be a formula.
bool OuterProduct::AddSum(Expr row, Expr column, const Access& sum) {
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

absl::Status OuterProduct::Match() {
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

OuterProduct::Lines OuterProduct::RowLines(size_t row) const {
  Lines lines = rows_[row];
  lines.index = Substitute(lines.index, {{g_, line_}});
  return lines;
}

// Column 2 * t + p of the instruction is thread t's column `first` + p.
OuterProduct::Lines OuterProduct::ColumnLines(size_t first) const {
  Lines lines = columns_[first];
  lines.index =
      Substitute(Pick(Mod(line_, 2), lines.index, columns_[first + 1].index),
                 {{t_, FloorDiv(line_, 2)}});
  return lines;
}

Expr OuterProduct::At(Expr index, Expr line, Expr depth) const {
  return Substitute(index, {{line_, line}, {loop_.var, depth}});
}

// One ldmatrix for the Fragment, if rows of 16 bytes can be found.
Expr OuterProduct::LoadMatrices(const Lines& first, const Lines& second,
                                int64_t k) const {
  const bool is_shared = Any(grid_.body, [&](const StmtNode& node) {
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
Expr OuterProduct::DepthIn(int i, int64_t k) const {
  return k + PerRegister() * (4 * (i / 2) + Mod(lane_, 4));
}

// Four registers: the near halves of `first` and `second` from depth `k`, and
// then their far halves.
Expr OuterProduct::Fragment(const Lines& first, const Lines& second, int64_t k,
                            bool masked) const {
  Expr fragment = LoadMatrices(first, second, k);
  std::vector<Expr> elements;
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < PerRegister() && !fragment; ++j) {
      Access element = i % 2 == 0 ? first : second;
      element.index = At(element.index, FloorDiv(lane_, 4), DepthIn(i, k) + j);
      const bool is_past = ProveLe(loop_.value, DepthIn(i, k) + j);
      elements.push_back(is_past ? Constant(element.type, 0) : Load(element));
    }
  }
  if (!fragment) fragment = Concat(std::move(elements));
  return masked ? Masked(fragment, k) : fragment;
}

Expr OuterProduct::RowFragment(size_t row, int64_t k, bool masked,
                               Locals& locals) const {
  const bool plain = formulas_[row].Is(Op::kLoad);
  const Expr loaded = locals.Name(
      Fragment(RowLines(row), RowLines(row + 1), k, masked && plain));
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
  return locals.Name(masked ? Masked(fragment, k) : fragment);
}

// What lies past the edge is undefined, and may be a NaN.
Expr OuterProduct::Masked(Expr fragment, int64_t k) const {
  std::vector<Expr> depths;
  for (int i = 0; i < 4; ++i) {
    depths.push_back(Ramp(DepthIn(i, k), Index(1), PerRegister()));
  }
  return Select(Lt(Concat(std::move(depths)), loop_.value), fragment,
                Constant(fragment.type(), 0));
}

Expr OuterProduct::ColumnFragment(size_t column, int64_t k, bool masked,
                                  Locals& locals) const {
  const Lines first = ColumnLines(column);
  return locals.Name(Fragment(
      first, column + 2 < columns_.size() ? ColumnLines(column + 2) : first, k,
      masked));
}

}  // namespace kiln::cuda
