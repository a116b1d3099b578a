#ifndef KILN_IR_REFERENCE_ROWS_H_
#define KILN_IR_REFERENCE_ROWS_H_

// Operations on rows of `n` elements. Outputs do not overlap operands.

#include <cstdint>

#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"

namespace kiln::reference {

// An element of any type, widened: `real` for floats, `integer` for the rest.
union Cell {
  double real;
  int64_t integer;
};

// Applies an elementwise op of one or two operands, which have `type`. The
// result is not yet narrowed to that type.
void ApplyRow(Op op, DType type, const Cell* a, const Cell* b, Cell* out,
              int64_t n);
// Rounds or wraps each element into `type`.
void NarrowRow(DType type, Cell* row, int64_t n);
void CastRow(DType from, DType to, const Cell* in, Cell* out, int64_t n);
void BitcastRow(DType from, DType to, const Cell* in, Cell* out, int64_t n);

// sums[i] += a[i] * b[i], and sums[i] += a[i] * b.
void AddProducts(DType type, const Cell* a, const Cell* b, Cell* sums,
                 int64_t n);
void AddScaled(DType type, const Cell* a, Cell b, Cell* sums, int64_t n);

// Element i of the row is element base + offsets[i] of the array.
void LoadRow(const Array& array, int64_t base, const Cell* offsets, Cell* out,
             int64_t n);
void StoreRow(const Array& array, int64_t base, const Cell* offsets,
              const Cell* in, int64_t n);

}  // namespace kiln::reference

#endif  // KILN_IR_REFERENCE_ROWS_H_
