#ifndef KILN_IR_REFERENCE_ROW_PROGRAM_H_
#define KILN_IR_REFERENCE_ROW_PROGRAM_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/array.h"
#include "ir/expr.h"
#include "ir/index.h"
#include "ir/reference/rows.h"

namespace kiln::reference {

using Tensors = std::map<std::string, Array>;

// Evaluates expressions on many lanes at once. Each leaf has a level, and a run
// recomputes only what depends on leaves of some level or a higher one.
//
// Both sides of a select are computed. A read outside its tensor gives some
// element of it, so whoever needs to know must check the indices.
class RowProgram {
 public:
  // Where a value lies after a run: a cell for each lane, or one for all.
  struct Register {
    Cell* cells = nullptr;
    bool is_row = false;
    int level = 0;
  };
  // An offset, as a part common to all lanes and a part for each.
  struct Address {
    Register base;
    Register offsets;
  };

  // With `wide`, arithmetic on floats is not rounded to their type.
  RowProgram(const Tensors& tensors, int64_t capacity, bool wide = false);

  // Declares a variable or a local, whose value the caller writes.
  Cell* Bind(Expr leaf, bool is_row, int level);

  Register Compile(Expr e);
  // Likewise, with a cell for each lane.
  Register CompileRow(Expr e) { return AsRow(Compile(e)); }
  Address CompileAddress(const Array& array, const std::vector<Expr>& indices);

  void Run(int from_level, int64_t lanes) const;

 private:
  using Compute = std::function<void(Cell* out, int64_t n)>;
  struct Instruction {
    Compute compute;
    Register result;
  };

  Register NewRegister(bool is_row, int level);
  Register Emit(const std::vector<Register>& operands, Compute compute);
  Register AsRow(Register value);
  // Compiles `exprs` so that all are rows or none is.
  std::vector<Register> CompileAlike(const std::vector<Expr>& exprs);
  Register CompileNode(Expr e);
  Register CompileSum(const Linear& sum);
  Register CompileRead(Expr read);
  Register CompileArithmetic(Expr e);

  const Tensors& tensors_;
  int64_t capacity_;
  bool wide_;
  std::deque<std::vector<Cell>> storage_;
  std::vector<std::vector<Instruction>> levels_;
  absl::flat_hash_map<Expr, Register> compiled_;
  absl::flat_hash_map<const Cell*, Register> broadcasts_;
};

// The row-major offset of `indices` in `array`.
Expr OffsetIn(const Array& array, const std::vector<Expr>& indices);

}  // namespace kiln::reference

#endif  // KILN_IR_REFERENCE_ROW_PROGRAM_H_
