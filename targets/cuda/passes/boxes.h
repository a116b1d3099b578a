#ifndef KILN_TARGETS_CUDA_PASSES_BOXES_H_
#define KILN_TARGETS_CUDA_PASSES_BOXES_H_

// How the tiles that TMA moves lie in shared memory.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/loops.h"
#include "ir/lower/tensor_box.h"

namespace kiln::cuda {

// Lowering sees a dense buffer of rows. In memory it is cut lengthwise into
// panels of at most 128 bytes a row, each moved by one instruction, and the
// 16-byte chunks of each row are permuted so that columns span all the banks.
class BoxLayout {
 public:
  // `buffer` may be longer than `box`, where reads overrun it.
  BoxLayout(TensorBox box, const Buffer& buffer);

  const TensorBox& box() const { return box_; }
  // With the panels' size. It must start at a multiple of kSwizzleAlignment.
  const Buffer& buffer() const { return buffer_; }
  int64_t bytes_moved() const;

  // Where the element at `index` is.
  Expr Swizzled(Expr index) const;
  // A kLoadBox or kStoreBox for each panel, for a tile that starts at `offset`.
  Stmt Move(std::string_view instruction, Expr offset,
            const std::vector<Expr>& more = {}) const;

  // An operand of wgmma: `lines` rows or columns by 32 bytes of depth, from the
  // element at `first`. It is `transposed` if rows of the buffer are depths.
  bool HasDescriptor(Expr first, int64_t lines, bool transposed) const;
  // `first` as in that, and the descriptor for the element at `first + ahead`.
  Expr Descriptor(Expr first, int64_t ahead, bool transposed) const;
  // How many elements, from `first` on and `stride` apart, come before the
  // zeros that lie past the array's edge. Null unless `count` are in the box.
  Expr Room(Expr first, int64_t stride, int64_t count) const;

 private:
  Expr Unswizzled(Expr index) const;
  Expr Element(Expr offset) const;

  TensorBox box_;
  Buffer buffer_;
  int size_;       // of an element, in bytes
  int64_t row_;    // the rest are in elements
  int64_t width_;  // of a panel
  int64_t panel_;
};

using BoxLayouts = std::map<std::string, BoxLayout>;

// The shared buffer that a kBoxMark fills.
const std::string& FilledBy(Expr mark);

// The layout of each such buffer. One that is filled in several places is an
// InvalidArgument error.
absl::StatusOr<BoxLayouts> FindBoxLayouts(const Stmt& stmt);

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_PASSES_BOXES_H_
