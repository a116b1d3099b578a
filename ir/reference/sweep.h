#ifndef KILN_IR_REFERENCE_SWEEP_H_
#define KILN_IR_REFERENCE_SWEEP_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "ir/expr.h"
#include "ir/reference/row_program.h"
#include "ir/reference/rows.h"

namespace kiln::reference {

// Runs a RowProgram at every point of a box that is not empty. The `row`
// variables, flattened, are the lanes, taken a chunk at a time. The loops are
// those of `outer`, then one over chunks, then those of `inner`.
class Sweep {
 public:
  Sweep(const Tensors& tensors, const std::vector<Expr>& outer,
        std::vector<Expr> row, const std::vector<Expr>& inner);

  RowProgram& program() { return program_; }
  // Makes status() tell whether `e` goes wrong where `active` holds.
  void Watch(Expr e, Expr active = Bool(true));

  // The most lanes in a step, and how many the last one had.
  int64_t capacity() const { return capacity_; }
  int64_t lanes() const { return lanes_; }
  int64_t chunks() const { return loops_[chunk_loop_].extent; }
  int64_t steps() const;

  // Moves to the first point, or the next one, and runs the program.
  void Step();

  // kOutOfRange for a bad index in the data, and kInternal for a read outside a
  // tensor.
  const absl::Status& status() const { return status_; }

 private:
  struct Loop {
    int64_t extent;
    Cell* counter;
  };
  struct Fault {
    RowProgram::Register happens;
    absl::Status status;
  };

  void StartChunk();

  const Tensors& tensors_;
  std::vector<Expr> row_;
  int64_t row_points_;
  int64_t capacity_;
  int64_t lanes_ = 0;
  RowProgram program_;
  std::vector<Cell*> row_values_;
  std::vector<Loop> loops_;
  size_t chunk_loop_;
  Cell chunk_ = {.integer = 0};
  std::vector<Fault> faults_;
  absl::Status status_;
};

// The number of values that `vars`, whose limits are constants, take together.
int64_t Points(const std::vector<Expr>& vars);

}  // namespace kiln::reference

#endif  // KILN_IR_REFERENCE_SWEEP_H_
