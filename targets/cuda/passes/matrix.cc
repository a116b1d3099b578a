#include "targets/cuda/passes/matrix.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/schedule/marks.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/passes/outer_product.h"
#include "targets/cuda/passes/wgmma.h"

namespace kiln::cuda {
namespace {

// The product for rows `row` and `row` + 1, and likewise two columns.
Stmt Multiply(const OuterProduct& product, size_t row, size_t column, Expr a,
              Expr b) {
  std::vector<Access> sums;
  std::vector<Expr> loads;
  for (int i = 0; i < 4; ++i) {
    sums.push_back(product.sum(row + i / 2, column + i % 2));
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

// All the products for one instruction's depth, from `k` on.
Stmt Step(const OuterProduct& product, int64_t k, bool masked) {
  const size_t columns = product.columns().size();
  const int n = product.PerRegister();
  Locals fragments("fragment");
  std::vector<Expr> b;
  for (size_t c = 0; c < columns; c += 4) {
    const Expr both = product.ColumnFragment(c, k, masked, fragments);
    for (int i = 0; i < 2; ++i) {
      b.push_back(Concat({Slice(both, i * n, n), Slice(both, (i + 2) * n, n)}));
    }
  }
  std::vector<Stmt> products;
  for (size_t r = 0; r < product.rows().size(); r += 2) {
    const Expr a = product.RowFragment(r, k, masked, fragments);
    for (size_t c = 0; c < columns; c += 2) {
      products.push_back(Multiply(product, r, c, a, b[c / 2]));
    }
  }
  return fragments.Around(Block(std::move(products)));
}

absl::StatusOr<Stmt> UseMma(const Grid& grid, const StmtNode& loop) {
  OuterProduct product(grid, loop, "mma");
  ABSL_RETURN_IF_ERROR(product.Match());
  const int64_t depth = Bound(loop.var) + 1;
  const int64_t step = product.Step();
  if (depth % step != 0) {
    return product.Refuse(
        absl::StrCat("its ", depth, " turns are not a multiple of ", step));
  }
  std::vector<Stmt> whole;
  std::vector<Stmt> cut;
  for (int64_t k = 0; k < depth; k += step) {
    whole.push_back(Step(product, k, /*masked=*/false));
    if (loop.value == Index(depth)) continue;
    cut.push_back(If(Lt(k, loop.value), Step(product, k, /*masked=*/true)));
  }
  return If(Le(depth, loop.value), Block(whole), Block(cut));
}

Stmt Expand(const Grid& grid, const BoxLayouts& layouts, const Stmt& stmt,
            absl::Status& status) {
  if (!MarkOf(stmt, kMatrixMark) && !MarkOf(stmt, kWarpgroupMark)) {
    return MapBody(
        stmt, [&](const Stmt& s) { return Expand(grid, layouts, s, status); });
  }
  absl::StatusOr<Stmt> result = MarkOf(stmt, kMatrixMark)
                                    ? UseMma(grid, *stmt)
                                    : UseWgmma(grid, *stmt, layouts);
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
