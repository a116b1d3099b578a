#ifndef KILN_IR_LOWER_TENSOR_BOX_H_
#define KILN_IR_LOWER_TENSOR_BOX_H_

// A tile of a global tensor, in the form that a GPU's tensor memory accelerator
// (TMA) takes: a box in a strided array, which is zero outside its extents.

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ir/expr.h"
#include "ir/stage.h"

namespace kiln {

// The positions start, start + step, ... of an axis: `length` of them.
struct BoxAxis {
  Expr extent;  // these two use run-time sizes only
  Expr stride;  // in elements
  Expr start;
  int64_t length = 1;
  int64_t step = 1;
};

struct TensorBox {
  Expr origin;                // a load of the array's first element
  std::vector<BoxAxis> axes;  // the contiguous one first

  // The product of the lengths of all axes but the first.
  int64_t rows() const;
  // An InvalidArgument error, saying why, unless TMA can move it.
  absl::Status Check() const;

  // A kCall. Operands: the origin, the extent, stride and start of each axis,
  // and `more`. Immediates: the rank, each length and step, and `numbers`.
  Expr ToCall(std::string_view name, DType type, const std::vector<Expr>& more,
              const std::vector<int64_t>& numbers) const;
  static TensorBox Of(Expr call);
};

// Some positions of one axis of a map.
struct TileAxis {
  Expr var;
  Expr first;
  int64_t length = 1;
};

// The one read of `value`, if `value` is that read or, where a guard says so,
// zero. Null otherwise.
Expr CopiedRead(Expr value);

// The box that holds `value` for each point of `tile`, whose axes are given
// outermost first, in the same order. `value` must have a CopiedRead of
// `source`, and `offset_of` places the elements of that tensor. If there is no
// such box that TMA can move, an InvalidArgument error says why.
absl::StatusOr<TensorBox> FindBox(
    Expr value, const std::vector<TileAxis>& tile, const Tensor& source,
    absl::FunctionRef<Expr(const std::vector<Expr>&)> offset_of);

// The lengths to which a tile's buffer is padded: rows to whole swizzled rows,
// and a matrix to whole instructions' worth of them.
std::vector<int64_t> PaddedLengths(std::vector<int64_t> lengths, DType type);

}  // namespace kiln

#endif  // KILN_IR_LOWER_TENSOR_BOX_H_
