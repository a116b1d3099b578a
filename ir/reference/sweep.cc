#include "ir/reference/sweep.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "ir/index.h"
#include "ir/visit.h"

namespace kiln::reference {
namespace {

// A row that is not cut has its offsets computed once, which is worth leaving
// the first-level cache for.
constexpr int64_t kLongestUncutRow = 4096;
constexpr int64_t kChunk = 1024;

bool IsSelect(Expr e) { return e.Is(Op::kSelect); }
bool IsGuard(Expr e) { return IsSelect(e) && !e.arg(0).node().reads_memory; }

// The condition under which evaluating `root` meets a node for which `fails`
// holds. Of a select that `skips`, the side not taken is not evaluated.
Expr FailureOf(Expr root, absl::FunctionRef<Expr(Expr)> fails,
               bool (*skips)(Expr)) {
  absl::flat_hash_map<Expr, Expr> failure;
  Visit(root, [&](Expr e) {
    Expr result = fails(e);
    if (skips(e)) {
      result = Or(failure.at(e.arg(0)),
                  Or(And(e.arg(0), failure.at(e.arg(1))),
                     And(Not(e.arg(0)), failure.at(e.arg(2)))));
    } else if (!e.Is(Op::kVar)) {
      for (Expr arg : e.args()) result = Or(result, failure.at(arg));
    }
    failure.emplace(e, result);
  });
  return failure.at(root);
}

Expr IsBadIndex(Expr e) {
  if (!e.Is(Op::kCheckedIndex)) return Bool(false);
  const DType type = IsUnsigned(e.arg(0).type()) ? DType::kU64 : DType::kI64;
  const Expr data = Cast(type, e.arg(0));
  const Expr extent = Cast(type, e.arg(1));
  const Expr too_high = Le(extent, data);
  return IsUnsigned(type) ? too_high : Or(too_high, Lt(data, -extent));
}

Expr IsStrayRead(Expr e, const Tensors& tensors) {
  Expr stray = Bool(false);
  if (!e.Is(Op::kRead)) return stray;
  const std::vector<int64_t>& shape = tensors.at(e.name()).shape();
  for (size_t i = 0; i < shape.size(); ++i) {
    // Every index from data into an empty axis is bad, and reported as that.
    if (shape[i] == 0 && e.arg(i).node().reads_memory) continue;
    stray = Or(stray, Or(Lt(e.arg(i), 0), Le(shape[i], e.arg(i))));
  }
  return stray;
}

}  // namespace

int64_t Points(const std::vector<Expr>& vars) {
  int64_t points = 1;
  for (Expr var : vars) points *= Bound(var.arg(0));
  return points;
}

Sweep::Sweep(const Tensors& tensors, const std::vector<Expr>& outer,
             std::vector<Expr> row, const std::vector<Expr>& inner)
    : tensors_(tensors),
      row_(std::move(row)),
      row_points_(Points(row_)),
      capacity_(row_points_ <= kLongestUncutRow ? row_points_ : kChunk),
      program_(tensors, capacity_),
      chunk_loop_(outer.size()) {
  // What depends on loop `i` has level i + 1.
  const auto add_loops = [&](const std::vector<Expr>& vars) {
    for (Expr var : vars) {
      const int level = static_cast<int>(loops_.size()) + 1;
      loops_.push_back({Points({var}), program_.Bind(var, false, level)});
    }
  };
  add_loops(outer);
  loops_.push_back({CeilDiv(row_points_, capacity_), &chunk_});
  const int row_level = chunks() == 1 ? 0 : static_cast<int>(loops_.size());
  for (Expr var : row_) {
    row_values_.push_back(program_.Bind(var, true, row_level));
  }
  add_loops(inner);
}

void Sweep::Watch(Expr e, Expr active) {
  const auto add = [&](Expr failure, absl::Status status) {
    failure = And(active, failure);
    if (failure == Bool(false)) return;
    faults_.push_back({program_.Compile(failure), std::move(status)});
  };
  add(FailureOf(e, IsBadIndex, IsSelect),
      absl::OutOfRangeError("an index in the data is out of range"));
  add(FailureOf(
          e, [&](Expr node) { return IsStrayRead(node, tensors_); }, IsGuard),
      absl::InternalError("a read lies outside its tensor"));
}

int64_t Sweep::steps() const {
  int64_t steps = 1;
  for (const Loop& loop : loops_) steps *= loop.extent;
  return steps;
}

void Sweep::Step() {
  size_t level = 0;
  if (lanes_ == 0) {
    StartChunk();
  } else {
    level = loops_.size();
    while (++loops_[level - 1].counter->integer == loops_[level - 1].extent) {
      loops_[--level].counter->integer = 0;
    }
    if (level <= chunk_loop_ + 1 && chunks() > 1) StartChunk();
  }
  program_.Run(static_cast<int>(level), lanes_);
  for (const auto& [happens, status] : faults_) {
    if (std::any_of(happens.cells,
                    happens.cells + (happens.is_row ? lanes_ : 1),
                    [](Cell cell) { return cell.integer != 0; })) {
      status_.Update(status);
    }
  }
}

void Sweep::StartChunk() {
  const int64_t first = chunk_.integer * capacity_;
  const int64_t lanes = lanes_ = std::min(capacity_, row_points_ - first);
  int64_t period = row_points_;
  for (size_t v = 0; v < row_.size(); ++v) {
    const int64_t extent = Points({row_[v]});
    period /= extent;
    int64_t value = first / period % extent;
    int64_t phase = first % period;
    Cell* values = row_values_[v];
    for (int64_t lane = 0; lane < lanes; ++lane) {
      values[lane].integer = value;
      if (++phase < period) continue;
      phase = 0;
      if (++value == extent) value = 0;
    }
  }
}

}  // namespace kiln::reference
