// Factorizations and solvers for batches of small matrices. Each step of an
// algorithm is a stage or a few, the same for every matrix, so a schedule can
// put the batch in the lanes of a vector. Half types are worked on in f32.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/elementwise.h"
#include "generator/ops/families.h"
#include "generator/ops/reduction.h"
#include "generator/ops/shapes.h"
#include "ir/index.h"

namespace kiln {
namespace {

// The graph grows with the square of the order.
constexpr int64_t kLargestOrder = 32;

// The element of `x` at `within`, in the part for `batch`, which broadcasts.
Expr At(const Tensor& x, const Indices& batch, const Indices& within = {}) {
  const int rank = x.rank() - static_cast<int>(within.size());
  return Widen(
      x.At(Join({BroadcastIndices(Part(x.shape, 0, rank), batch), within})));
}

// A map of the shape `within` for each position of `batch`.
Tensor Batched(
    Builder& b, std::string_view op, const Shape& batch, const Shape& within,
    absl::FunctionRef<Expr(const Indices& batch, const Indices& i)> value) {
  const int rank = static_cast<int>(batch.size());
  return b.Map(op, Join({batch, within}), [&](const Indices& i) {
    return value(Part(i, 0, rank), Part(i, rank));
  });
}

// value(index), for an index below `count`.
Expr Switch(Expr index, int64_t count, absl::FunctionRef<Expr(int64_t)> value) {
  Expr chosen = value(count - 1);
  for (int64_t k = count - 2; k >= 0; --k) {
    chosen = Select(Eq(index, k), value(k), chosen);
  }
  return chosen;
}

Shape BatchOf(const Tensor& matrices) {
  return Part(matrices.shape, 0, matrices.rank() - 2);
}

// The number of rows of `a`, which must be square matrices of floats.
absl::StatusOr<int64_t> OrderOf(const Builder& b, const Tensor& a) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, a));
  ABSL_RETURN_IF_ERROR(CheckRank(b, a, 2));
  ABSL_ASSIGN_OR_RETURN(const int64_t n, FixedExtent(b, a, a.rank() - 1));
  if (a.shape[a.rank() - 2] != Index(n)) {
    return Invalid("needs square matrices, but ", b.Describe(a));
  }
  if (n < 1 || n > kLargestOrder) {
    return Unsupported("takes matrices of 1 to ", kLargestOrder, " rows, but ",
                       b.Describe(a));
  }
  return n;
}

// a x = y, where `y` is one vector or else matrices.
struct System {
  int64_t n = 0;
  Shape batch;
  Tensor y;
  Shape columns;  // empty for a vector

  // y[row], at a position of `batch` and of `columns`.
  Expr Given(const Indices& at, Expr row, const Indices& column) const {
    return At(y, at, Join({{row}, column}));
  }
};

absl::StatusOr<System> SystemOf(const Builder& b, const Tensor& a,
                                const Tensor& y) {
  ABSL_ASSIGN_OR_RETURN(const int64_t n, OrderOf(b, a));
  ABSL_RETURN_IF_ERROR(CheckSameType(b, a, y));
  ABSL_RETURN_IF_ERROR(CheckRank(b, y, 1));
  const int row = y.rank() == 1 ? 0 : y.rank() - 2;
  const std::optional<Shape> batch =
      BroadcastShapes(BatchOf(a), Part(y.shape, 0, row));
  if (y.shape[row] != Index(n) || !batch) {
    return Invalid(
        y.shape[row] != Index(n) ? "needs as many rows on each side: "
                                 : "cannot broadcast the leading axes: ",
        b.Describe(a), " and ", b.Describe(y),
        y.rank() > 1 && y.shape.back() == Index(n)
            ? "; for a batch of vectors, write `[..., none]` after it"
            : "");
  }
  ABSL_RETURN_IF_ERROR(CheckShape(Join({*batch, Part(y.shape, row)})));
  return System{n, *batch, y, Part(y.shape, row + 1)};
}

// Finds the unknowns of a triangular system in turn, and joins them as `type`.
// For each row, `given` is its right side, `factor` an element of the matrix,
// and `scale` one over the element on the diagonal.
Tensor SolveInTurn(
    Builder& b, const System& system, DType type, bool forwards,
    absl::FunctionRef<Expr(const Indices&, int64_t row, const Indices&)> given,
    absl::FunctionRef<Expr(const Indices&, int64_t row, int64_t column)> factor,
    absl::FunctionRef<Expr(const Indices&, int64_t row)> scale) {
  const int64_t n = system.n;
  const auto row_of = [&](int64_t step) {
    return forwards ? step : n - 1 - step;
  };
  Tensors rows(n);
  for (int64_t step = 0; step < n; ++step) {
    const int64_t row = row_of(step);
    rows[row] = Batched(b, "unknown", system.batch, system.columns,
                        [&](const Indices& at, const Indices& j) {
                          Expr rest = given(at, row, j);
                          for (int64_t k = 0; k < step; ++k) {
                            rest = rest - factor(at, row, row_of(k)) *
                                              At(rows[row_of(k)], at, j);
                          }
                          return rest * scale(at, row);
                        });
  }
  return Batched(b, "solution", system.batch,
                 Join({{Index(n)}, system.columns}),
                 [&](const Indices& at, const Indices& i) {
                   return Cast(type, Switch(i[0], n, [&](int64_t row) {
                                 return At(rows[row], at, Part(i, 1));
                               }));
                 });
}

absl::StatusOr<Tensor> SolveTriangular(Builder& b, const Tensor& a,
                                       const Tensor& y, bool lower, bool trans,
                                       bool unit_diagonal) {
  ABSL_ASSIGN_OR_RETURN(const System system, SystemOf(b, a, y));
  const Tensor scales = Batched(b, "scale", BatchOf(a), {Index(system.n)},
                                [&](const Indices& at, const Indices& i) {
                                  return 1 / At(a, at, {i[0], i[0]});
                                });
  return SolveInTurn(
      b, system, a.type, lower != trans,
      [&](const Indices& at, int64_t row, const Indices& j) {
        return system.Given(at, Index(row), j);
      },
      [&](const Indices& at, int64_t row, int64_t column) {
        return At(a, at,
                  {Index(trans ? column : row), Index(trans ? row : column)});
      },
      [&](const Indices& at, int64_t row) {
        return unit_diagonal ? Constant(scales.type, 1)
                             : At(scales, at, {Index(row)});
      });
}

// Each column, from the diagonal down, follows from those before it. A diagonal
// element is s / sqrt(s), which is NaN unless s is positive.
absl::StatusOr<Tensor> Cholesky(Builder& b, const Tensor& a, bool upper) {
  ABSL_ASSIGN_OR_RETURN(const int64_t n, OrderOf(b, a));
  const Shape batch = BatchOf(a);
  const auto oriented = [&](Expr i, Expr j) {
    return upper ? Indices{j, i} : Indices{i, j};
  };
  Tensors columns;
  for (int64_t j = 0; j < n; ++j) {
    const Tensor rest =
        Batched(b, "rest", batch, {Index(n - j)},
                [&](const Indices& at, const Indices& i) {
                  Expr value = At(a, at, oriented(i[0] + j, Index(j)));
                  for (int64_t k = 0; k < j; ++k) {
                    value = value - At(columns[k], at, {i[0] + (j - k)}) *
                                        At(columns[k], at, {Index(j - k)});
                  }
                  return value;
                });
    columns.push_back(Batched(
        b, "column", batch, {Index(n - j)},
        [&](const Indices& at, const Indices& i) {
          return At(rest, at, i) / Unary(Op::kSqrt, At(rest, at, {Index(0)}));
        }));
  }
  return Batched(b, "cholesky", batch, {Index(n), Index(n)},
                 [&](const Indices& at, const Indices& i) {
                   const Indices place = oriented(i[0], i[1]);
                   return Cast(
                       a.type, Switch(place[1], n, [&](int64_t j) {
                         const Expr value = At(columns[j], at, {place[0] - j});
                         return Select(Le(j, place[0]), value, Like(value, 0));
                       }));
                 });
}

// One step of Gaussian elimination, on the rows and columns that are left. Rows
// trade places by selection, which needs no gather.
struct Elimination {
  int64_t n = 0;   // how many rows are left
  Tensor pivot;    // the first row with the largest first element
  Tensor row;      // that row
  Tensor factors;  // for each later row; there is none in the last step
  Tensor scale;    // one over row[0]

  // The pivot's row of `x`, which has this step's rows and then `columns`.
  Tensor PivotRow(Builder& b, const Tensor& x, const Shape& batch,
                  const Shape& columns) const {
    const int rank = static_cast<int>(batch.size());
    return b.Reduce("row", Join({batch, columns}), {Index(n)}, Op::kAdd,
                    [&](const Indices& i, const Indices& k) {
                      const Indices at = Part(i, 0, rank);
                      const Expr value = At(x, at, Join({k, Part(i, rank)}));
                      return Select(IsPivot(at, k[0]), value, Like(value, 0));
                    });
  }

  // x[i + 1, column], once the first row has taken the place of the pivot's.
  Expr Later(const Tensor& x, const Indices& at, Expr i,
             const Indices& column) const {
    return Select(IsPivot(at, i + 1), At(x, at, Join({{Index(0)}, column})),
                  At(x, at, Join({{i + 1}, column})));
  }

  Expr IsPivot(const Indices& at, Expr i) const {
    return Eq(At(pivot, at), Cast(pivot.type, i));
  }
};

// The LU factorization with partial pivoting.
std::vector<Elimination> Eliminate(Builder& b, const Tensor& a, int64_t n) {
  const Shape batch = BatchOf(a);
  std::vector<Elimination> steps;
  Tensor rest = a;
  for (; n > 0; --n) {
    Elimination& step = steps.emplace_back();
    const Stage search = {.axes = Axes(batch),
                          .domain = Domain({Index(n)}),
                          .stops_gradient = true};
    const Expr k = search.domain[0].var;
    step.pivot =
        n == 1
            ? b.Literal(IntConstant(DType::kI32, 0), batch)
            : ArgReduce(b, "pivot", search,
                        Unary(Op::kAbs, At(rest, search.axes, {k, Index(0)})),
                        Cast(DType::kI32, k), /*largest=*/true,
                        /*last=*/false)[1];
    step.n = n;
    step.row = step.PivotRow(b, rest, batch, {Index(n)});
    step.scale = b.Map("scale", batch, [&](const Indices& at) {
      return 1 / At(step.row, at, {Index(0)});
    });
    if (n == 1) break;
    // Under a pivot of zero there are only zeros, and nothing to take away.
    step.factors = Batched(b, "factors", batch, {Index(n - 1)},
                           [&](const Indices& at, const Indices& i) {
                             const Expr pivot = At(step.row, at, {Index(0)});
                             return step.Later(rest, at, i[0], {Index(0)}) /
                                    Select(Eq(pivot, 0), Like(pivot, 1), pivot);
                           });
    rest = Batched(b, "rest", batch, {Index(n - 1), Index(n - 1)},
                   [&](const Indices& at, const Indices& i) {
                     return step.Later(rest, at, i[0], {i[1] + 1}) -
                            At(step.factors, at, {i[0]}) *
                                At(step.row, at, {i[1] + 1});
                   });
  }
  return steps;
}

absl::StatusOr<Tensor> Solve(Builder& b, const Tensor& a, const Tensor& y) {
  ABSL_ASSIGN_OR_RETURN(const System system, SystemOf(b, a, y));
  const std::vector<Elimination> steps = Eliminate(b, a, system.n);
  Tensors sides;  // the right side of each pivot's row
  Tensor rest = y;
  for (const Elimination& step : steps) {
    sides.push_back(step.PivotRow(b, rest, system.batch, system.columns));
    if (&step == &steps.back()) break;
    rest = Batched(b, "side", system.batch,
                   Join({{Index(step.n - 1)}, system.columns}),
                   [&](const Indices& at, const Indices& i) {
                     return step.Later(rest, at, i[0], Part(i, 1)) -
                            At(step.factors, at, {i[0]}) *
                                At(sides.back(), at, Part(i, 1));
                   });
  }
  return SolveInTurn(
      b, system, a.type, /*forwards=*/false,
      [&](const Indices& at, int64_t row, const Indices& j) {
        return At(sides[row], at, j);
      },
      [&](const Indices& at, int64_t row, int64_t column) {
        return At(steps[row].row, at, {Index(column - row)});
      },
      [&](const Indices& at, int64_t row) { return At(steps[row].scale, at); });
}

absl::StatusOr<Tensor> Inverse(Builder& b, const Tensor& a) {
  ABSL_ASSIGN_OR_RETURN(const int64_t n, OrderOf(b, a));
  return Solve(b, a, b.Map("eye", {Index(n), Index(n)}, [&](const Indices& i) {
    return Cast(a.type, Eq(i[0], i[1]));
  }));
}

absl::StatusOr<Tensor> Determinant(Builder& b, const Tensor& a) {
  ABSL_ASSIGN_OR_RETURN(const int64_t n, OrderOf(b, a));
  const std::vector<Elimination> steps = Eliminate(b, a, n);
  return b.Map("det", BatchOf(a), [&](const Indices& at) {
    Expr product = Constant(steps[0].row.type, 1);
    for (const Elimination& step : steps) {
      const Expr pivot = At(step.row, at, {Index(0)});
      product = product * Select(step.IsPivot(at, Index(0)), pivot, -pivot);
    }
    return Cast(a.type, product);
  });
}

}  // namespace

std::vector<OpDef> LinearAlgebraOps() {
  return {
      Define("cholesky", "a, upper = false",
             "The lower triangular `l` with `l l' = a`, from the lower "
             "triangle of `a`; or `l'`, from the upper. Columns are NaN from "
             "the first that shows `a` not to be positive definite.",
             Cholesky),
      Define("solve_triangular",
             "a, b, lower = false, trans = false, unit_diagonal = false",
             "The `x` with `a x = b`, or `a' x = b`, reading only one triangle "
             "of `a`. `b` is a vector or matrices.",
             SolveTriangular),
      Define("solve", "a, b",
             "The `x` with `a x = b`, by LU with partial pivoting. `b` is a "
             "vector or matrices. A pivot of zero gives infinities or NaN.",
             Solve),
      Define("inv", "a", "The inverse, by `solve`.", Inverse),
      Define("det", "a", "The determinant, from the same pivots.", Determinant),
  };
}

}  // namespace kiln
