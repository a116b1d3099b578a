#ifndef KILN_TARGETS_CUDA_PASSES_OUTER_PRODUCT_H_
#define KILN_TARGETS_CUDA_PASSES_OUTER_PRODUCT_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ir/loops.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/passes/grid.h"

namespace kiln::cuda {

// A marked loop, in which each thread adds an outer product to its own sums,
// seen as its warp's share of a matrix product. A fragment is four registers
// of an operand, 32 bytes deep from the depth `k`; if it is `masked`, it has
// zeros past the end of the loop.
class OuterProduct {
 public:
  // `instruction` is for messages.
  OuterProduct(const Grid& grid, const StmtNode& loop,
               std::string_view instruction)
      : grid_(grid),
        loop_(loop),
        instruction_(instruction),
        lane_(grid.Lane()) {}

  // Comes first. Refuses a loop of any other form.
  absl::Status Match();
  absl::Status Refuse(std::string_view reason) const;
  // Whether the loop is inside a statement for which `test` holds.
  bool IsInside(absl::FunctionRef<bool(const StmtNode&)> test) const;

  const StmtNode& loop() const { return loop_; }
  // A thread's lane divided by 4, and the remainder.
  Expr g() const { return g_; }
  Expr t() const { return t_; }
  // What one thread multiplies, in terms of those. Each count is even.
  const std::vector<Access>& rows() const { return rows_; }
  const std::vector<Access>& columns() const { return columns_; }
  // A row's factor, which is its load or uses that.
  Expr formula(size_t row) const { return formulas_[row]; }
  const Access& sum(size_t row, size_t column) const {
    return sums_.at({row, column});
  }

  // How many elements of an operand a register holds, and the turns of the loop
  // that one instruction takes.
  int PerRegister() const { return 4 / ByteSize(columns_[0].type); }
  int64_t Step() const { return int64_t{8} * PerRegister(); }

  // The name of the fragment of two rows, with their formulas applied.
  Expr RowFragment(size_t row, int64_t k, bool masked, Locals& locals) const;
  // That of four columns. If only two are left, it has them twice.
  Expr ColumnFragment(size_t column, int64_t k, bool masked,
                      Locals& locals) const;

 private:
  // Eight rows of A or eight columns of B: the index is of `line_` and the
  // depth.
  using Lines = Access;

  bool AddSum(Expr row, Expr column, const Access& sum);
  Lines RowLines(size_t row) const;
  Lines ColumnLines(size_t first) const;
  Expr At(Expr index, Expr line, Expr depth) const;
  Expr LoadMatrices(const Lines& first, const Lines& second, int64_t k) const;
  Expr DepthIn(int i, int64_t k) const;
  Expr Fragment(const Lines& first, const Lines& second, int64_t k,
                bool masked) const;
  Expr Masked(Expr fragment, int64_t k) const;

  const Grid& grid_;
  const StmtNode& loop_;
  const std::string_view instruction_;
  const Expr lane_;
  const Expr g_ = Var("mma.g", Index(8));
  const Expr t_ = Var("mma.t", Index(4));
  const Expr line_ = Var("mma.line", Index(8));
  std::vector<Access> rows_;
  std::vector<Access> columns_;
  std::vector<Expr> formulas_;
  std::map<std::pair<size_t, size_t>, Access> sums_;
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_OUTER_PRODUCT_H_
