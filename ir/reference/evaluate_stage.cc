#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/keep_checks.h"
#include "ir/reference/evaluate.h"
#include "ir/reference/origin.h"
#include "ir/reference/row_program.h"
#include "ir/reference/rows.h"
#include "ir/reference/sweep.h"

namespace kiln {
namespace {

using reference::Cell;
using reference::Points;
using reference::RowProgram;
using reference::Sweep;
using reference::Tensors;
using Vars = std::vector<Expr>;

// Choosing the row.

// Rows shorter than this spend most of their time between instructions.
constexpr int64_t kShortRow = 128;

struct RowChoice {
  Vars row;
  Vars rest;
  double cost = 0;  // of one point, where a contiguous read costs 1
};

// How slow it is to move along `var` in all of `offsets`.
double CostOfMoving(Expr var, const std::vector<Expr>& offsets) {
  double cost = 0;
  for (Expr offset : offsets) {
    const std::optional<Expr> stride = StrideOf(offset, var);
    const int64_t step = stride ? std::abs(stride->AsInt().value_or(2)) : 2;
    cost += static_cast<double>(step < 16 ? std::min<int64_t>(step, 2) : 4);
  }
  return cost;
}

// Takes the cheapest of `vars`, until they make a long enough row.
RowChoice ChooseRow(const Vars& vars, const std::vector<Expr>& offsets) {
  std::vector<std::pair<double, Expr>> ranked;
  for (auto var = vars.rbegin(); var != vars.rend(); ++var) {
    if (Points({*var}) == 1) continue;
    ranked.emplace_back(CostOfMoving(*var, offsets), *var);
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Expr>::first);
  RowChoice choice;
  for (const auto& [cost, var] : ranked) {
    if (Points(choice.row) >= kShortRow) break;
    choice.row.insert(choice.row.begin(), var);
  }
  for (Expr var : vars) {
    if (std::ranges::count(choice.row, var) == 0) choice.rest.push_back(var);
  }
  choice.cost = (ranked.empty() ? 0 : ranked.front().first) +
                double{kShortRow} / static_cast<double>(Points(choice.row));
  return choice;
}

std::vector<Expr> ReadOffsets(const std::vector<Expr>& values,
                              const Tensors& tensors) {
  std::vector<Expr> offsets;
  for (Expr value : values) {
    for (Expr read : Collect(value, Op::kRead)) {
      offsets.push_back(
          reference::OffsetIn(tensors.at(read.name()), read.args()));
    }
  }
  return offsets;
}

Vars Joined(Vars a, const Vars& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// Tuples.

// A row for each element of a tuple.
using Rows = std::vector<std::vector<Cell>>;

// Evaluates expressions of Left and Right.
class PairProgram {
 public:
  PairProgram(const Stage& stage, const std::vector<Expr>& results,
              const Tensors& tensors, int64_t capacity)
      : program_(tensors, capacity, /*wide=*/true) {
    for (int i = 0; i < std::ssize(stage.values); ++i) {
      const DType type = stage.values[i].type();
      left_.push_back(program_.Bind(Left(i, type), true, 1));
      right_.push_back(program_.Bind(Right(i, type), true, 1));
    }
    for (Expr e : results) results_.push_back(program_.CompileRow(e).cells);
    program_.Run(0, capacity);
  }

  // `left` and `right` give the start of each element's row.
  template <typename LeftRow, typename RightRow>
  const std::vector<const Cell*>& Run(LeftRow left, RightRow right, int64_t n) {
    for (size_t i = 0; i < left_.size(); ++i) {
      std::copy_n(left(i), n, left_[i]);
      std::copy_n(right(i), n, right_[i]);
    }
    program_.Run(1, n);
    return results_;
  }

  // Replaces rows[..][at, at + n) with the results.
  template <typename RightRow>
  void Update(Rows& rows, int64_t at, RightRow right, int64_t n) {
    Run([&](size_t i) { return &rows[i][at]; }, right, n);
    for (size_t i = 0; i < rows.size(); ++i) {
      std::copy_n(results_[i], n, &rows[i][at]);
    }
  }

 private:
  RowProgram program_;
  std::vector<Cell*> left_;
  std::vector<Cell*> right_;
  std::vector<const Cell*> results_;
};

// Folds `values` at successive steps of a sweep, each lane on its own.
class Accumulator {
 public:
  Accumulator(const Stage& stage, const std::vector<Expr>& values,
              const Tensors& tensors, Sweep& sweep)
      : sweep_(sweep),
        type_(values[0].type()),
        combiner_(stage, stage.combiner.combine, tensors, sweep.capacity()),
        rows_(values.size(), std::vector<Cell>(sweep.capacity())) {
    RowProgram& program = sweep.program();
    for (Expr e : stage.combiner.identity) {
      identity_.push_back(*program.Compile(e).cells);
    }
    is_sum_ = type_ != DType::kBool &&
              stage.combiner == Combiner::Of(Op::kAdd, type_);
    if (!is_sum_) {
      for (Expr e : values) operands_.push_back(program.CompileRow(e));
      return;
    }
    Vars factors = values[0].Is(Op::kMul) ? values[0].args()
                                          : Vars{values[0], Like(values[0], 1)};
    if (!program.Compile(factors[0]).is_row) std::swap(factors[0], factors[1]);
    operands_ = {program.CompileRow(factors[0]), program.Compile(factors[1])};
  }

  const Rows& rows() const { return rows_; }

  void Reset() {
    for (size_t i = 0; i < rows_.size(); ++i) {
      std::ranges::fill(rows_[i], identity_[i]);
    }
  }

  void Add() {
    const int64_t n = sweep_.lanes();
    Cell* sums = rows_[0].data();
    if (!is_sum_) {
      combiner_.Update(
          rows_, 0, [&](size_t i) { return operands_[i].cells; }, n);
    } else if (operands_[1].is_row) {
      AddProducts(type_, operands_[0].cells, operands_[1].cells, sums, n);
    } else {
      AddScaled(type_, operands_[0].cells, *operands_[1].cells, sums, n);
    }
  }

  // Folds all lanes into the first.
  void FoldLanes() {
    const Cell one = IsFloat(type_) ? Cell{.real = 1} : Cell{.integer = 1};
    for (int64_t n = sweep_.capacity(); n > 1; n -= n / 2) {
      const auto upper = [&](size_t i) { return &rows_[i][n - n / 2]; };
      if (is_sum_) {
        AddScaled(type_, upper(0), one, rows_[0].data(), n / 2);
      } else {
        combiner_.Update(rows_, 0, upper, n / 2);
      }
    }
  }

 private:
  Sweep& sweep_;
  DType type_;
  bool is_sum_ = false;
  PairProgram combiner_;
  std::vector<Cell> identity_;
  // The values; for a sum, the two factors of its one value.
  std::vector<RowProgram::Register> operands_;
  Rows rows_;
};

// Stages. Each of these has constant extents and at least one result element.
class StageEvaluator {
 public:
  StageEvaluator(const Stage& stage, const Tensors& tensors,
                 const std::vector<Array>& results)
      : stage_(stage), tensors_(tensors), results_(results) {
    for (const DomainAxis& axis : stage.domain) {
      domain_.push_back(axis.var);
      inside_ = And(inside_, Lt(axis.var, axis.extent));
    }
  }

  absl::Status Run() {
    switch (stage_.kind) {
      case StageKind::kMap:
        return Map(stage_.values);
      case StageKind::kReduce:
        return Points(domain_) == 0 ? Map(stage_.combiner.identity) : Reduce();
      case StageKind::kScan:
        return Scan();
      case StageKind::kScatter:
        ABSL_RETURN_IF_ERROR(Map(stage_.base));
        return Points(domain_) == 0 ? absl::OkStatus() : Scatter();
      case StageKind::kSort:
        ABSL_RETURN_IF_ERROR(Map(stage_.values));
        Sort();
        return absl::OkStatus();
    }
  }

 private:
  // Chooses among `vars` for a sweep that writes at each step.
  RowChoice ChooseWrittenRow(const Vars& vars,
                             const std::vector<Expr>& values) const {
    return ChooseRow(vars,
                     Joined(ReadOffsets(values, tensors_),
                            {reference::OffsetIn(results_[0], stage_.axes)}));
  }

  void Watch(Sweep& sweep, const std::vector<Expr>& exprs) const {
    for (const DomainAxis& axis : stage_.domain) sweep.Watch(axis.extent);
    for (Expr e : exprs) sweep.Watch(e, inside_);
  }

  void Store(size_t result, const RowProgram::Address& at, const Cell* row,
             int64_t n) const {
    StoreRow(results_[result], at.base.cells->integer, at.offsets.cells, row,
             n);
  }

  void Store(const RowProgram::Address& at, const Rows& rows, int64_t n) const {
    for (size_t i = 0; i < rows.size(); ++i) Store(i, at, rows[i].data(), n);
  }

  absl::Status Map(const std::vector<Expr>& values) const {
    const RowChoice choice = ChooseWrittenRow(stage_.axes, values);
    Sweep sweep(tensors_, {}, choice.row, choice.rest);
    std::vector<const Cell*> rows;
    for (Expr value : values) {
      rows.push_back(sweep.program().CompileRow(value).cells);
      sweep.Watch(value);
    }
    const auto at = sweep.program().CompileAddress(results_[0], stage_.axes);
    for (int64_t step = sweep.steps(); step > 0; --step) {
      sweep.Step();
      for (size_t i = 0; i < rows.size(); ++i) {
        Store(i, at, rows[i], sweep.lanes());
      }
    }
    return sweep.status();
  }

  absl::Status Reduce() const {
    std::vector<Expr> values;
    for (size_t i = 0; i < stage_.values.size(); ++i) {
      values.push_back(
          Select(inside_, stage_.values[i], stage_.combiner.identity[i]));
    }
    const std::vector<Expr> offsets = ReadOffsets(values, tensors_);
    const RowChoice across = ChooseRow(stage_.axes, offsets);
    const RowChoice along = ChooseRow(domain_, offsets);
    // Lanes that run along the domain must be folded afterwards.
    const bool fold = along.cost + 1 < across.cost;
    Sweep sweep =
        fold ? Sweep(tensors_, stage_.axes, along.row, along.rest)
             : Sweep(tensors_, {}, across.row, Joined(across.rest, domain_));
    Watch(sweep, stage_.values);
    Accumulator accumulator(stage_, values, tensors_, sweep);
    const auto at = sweep.program().CompileAddress(results_[0], stage_.axes);
    const int64_t steps =
        fold ? sweep.chunks() * Points(along.rest) : Points(domain_);
    for (int64_t group = sweep.steps() / steps; group > 0; --group) {
      accumulator.Reset();
      for (int64_t step = 0; step < steps; ++step) {
        sweep.Step();
        accumulator.Add();
      }
      if (fold) accumulator.FoldLanes();
      Store(at, accumulator.rows(), fold ? 1 : sweep.lanes());
    }
    return sweep.status();
  }

  absl::Status Scan() const {
    const Expr along = stage_.axes[stage_.along];
    Vars others = stage_.axes;
    std::erase(others, along);
    const RowChoice choice = ChooseWrittenRow(others, stage_.values);
    Sweep sweep(tensors_, {}, choice.row, Joined(choice.rest, {along}));
    Watch(sweep, stage_.values);
    Accumulator accumulator(stage_, stage_.values, tensors_, sweep);
    const auto at = sweep.program().CompileAddress(results_[0], stage_.axes);
    const int64_t length = Points({along});
    for (int64_t step = 0, steps = sweep.steps(); step < steps; ++step) {
      if (step % length == 0) accumulator.Reset();
      sweep.Step();
      accumulator.Add();
      Store(at, accumulator.rows(), sweep.lanes());
    }
    return sweep.status();
  }

  // Loads, into rows of `offsets.size()` cells, those elements of each result.
  Rows LoadResults(int64_t base, const std::vector<Cell>& offsets) const {
    Rows rows(results_.size(), offsets);
    for (size_t i = 0; i < rows.size(); ++i) {
      LoadRow(results_[i], base, offsets.data(), rows[i].data(),
              std::ssize(offsets));
    }
    return rows;
  }

  void StoreResults(int64_t base, const std::vector<Cell>& offsets,
                    const Rows& rows) const {
    for (size_t i = 0; i < rows.size(); ++i) {
      StoreRow(results_[i], base, offsets.data(), rows[i].data(),
               std::ssize(offsets));
    }
  }

  static std::vector<Cell> Multiples(int64_t count, int64_t stride) {
    std::vector<Cell> cells(count);
    for (int64_t i = 0; i < count; ++i) cells[i].integer = i * stride;
    return cells;
  }

  absl::Status Scatter() const {
    // Updates keep their order only if the row is the end of the domain.
    Vars outer = domain_;
    Vars row;
    for (; !outer.empty() && Points(row) < kShortRow; outer.pop_back()) {
      row.insert(row.begin(), outer.back());
    }
    Sweep sweep(tensors_, outer, row, {});
    Watch(sweep, Joined(stage_.values, stage_.positions));
    RowProgram& program = sweep.program();
    std::vector<const Cell*> values;
    values.reserve(stage_.values.size());
    for (Expr e : stage_.values) values.push_back(program.CompileRow(e).cells);
    const Cell* inside = program.CompileRow(inside_).cells;
    const Cell* targets =
        program.CompileRow(reference::OffsetIn(results_[0], stage_.positions))
            .cells;

    PairProgram combiner(stage_, stage_.combiner.combine, tensors_, 1);
    const std::vector<Cell> all = Multiples(results_[0].size(), 1);
    Rows rows = LoadResults(0, all);
    for (int64_t step = sweep.steps(); step > 0; --step) {
      sweep.Step();
      ABSL_RETURN_IF_ERROR(sweep.status());
      for (int64_t lane = 0; lane < sweep.lanes(); ++lane) {
        if (inside[lane].integer == 0) continue;
        const int64_t target = targets[lane].integer;
        if (target < 0 || target >= std::ssize(all)) {
          return absl::InternalError("a write lies outside its tensor");
        }
        combiner.Update(
            rows, target, [&](size_t i) { return values[i] + lane; }, 1);
      }
    }
    StoreResults(0, all, rows);
    return absl::OkStatus();
  }

  void Sort() const {
    const int64_t length = Points({stage_.axes[stage_.along]});
    const int64_t stride =
        Points({stage_.axes.begin() + stage_.along + 1, stage_.axes.end()});
    const std::vector<Cell> offsets = Multiples(length, stride);
    PairProgram before(stage_, {stage_.before}, tensors_, 1);
    std::vector<int64_t> order(length);
    std::vector<Cell> destinations(length);
    for (int64_t line = 0; line < results_[0].size() / length; ++line) {
      const int64_t base = line / stride * stride * length + line % stride;
      const Rows rows = LoadResults(base, offsets);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
        return before
                   .Run([&](size_t i) { return &rows[i][a]; },
                        [&](size_t i) { return &rows[i][b]; }, 1)[0]
                   ->integer != 0;
      });
      for (int64_t i = 0; i < length; ++i) destinations[order[i]] = offsets[i];
      StoreResults(base, destinations, rows);
    }
  }

  const Stage& stage_;
  const Tensors& tensors_;
  const std::vector<Array>& results_;
  Vars domain_;
  Expr inside_ = Bool(true);  // whether a point of the box is in the domain
};

Stage WithSizes(const Stage& stage, const Substitution& sizes) {
  // A size of 0 or 1 can take an index from data out of a read's arithmetic.
  const auto sized_read = [&](Expr read) {
    if (!read.Is(Op::kRead)) return read;
    Expr value = Substitute(read, sizes);
    for (const Expr check : Collect(read, Op::kCheckedIndex)) {
      value = KeepChecks(Substitute(check, sizes), value);
    }
    return value;
  };
  Stage sized = stage.Map(
      [&](Expr e) { return Substitute(Rewrite(e, sized_read), sizes); });
  sized.axes = Substitute(stage.axes, sizes);
  for (size_t i = 0; i < stage.domain.size(); ++i) {
    sized.domain[i] = {Substitute(stage.domain[i].var, sizes),
                       Substitute(stage.domain[i].extent, sizes)};
  }
  return sized;
}

}  // namespace

absl::StatusOr<std::vector<Array>> EvaluateStage(const Stage& stage,
                                                 const Tensors& tensors,
                                                 const Substitution& sizes) {
  const Stage sized = sizes.empty() ? stage : WithSizes(stage, sizes);
  std::vector<Array> results;
  results.reserve(sized.results.size());
  for (int i = 0; i < std::ssize(sized.results); ++i) {
    results.emplace_back(sized.result(i).type, ShapeAt(sized.result(i)));
  }
  PassOnOrigins(sized, tensors, results);
  if (results[0].size() == 0) return results;
  const absl::Status status = StageEvaluator(sized, tensors, results).Run();
  if (status.ok()) return results;
  return absl::Status(status.code(), absl::StrCat(status.message(), ", in `",
                                                  stage.name(), "`"));
}

}  // namespace kiln
