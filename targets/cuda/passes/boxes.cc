#include "targets/cuda/passes/boxes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/schedule/marks.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kWidestPanelBytes = 128;
constexpr int64_t kDepthBytes = 32;
// The swizzle repeats after this many rows.
constexpr int64_t kPeriod = 8;

}  // namespace

BoxLayout::BoxLayout(TensorBox box, const Buffer& buffer)
    : box_(std::move(box)),
      buffer_(buffer),
      size_(ByteSize(buffer.type)),
      row_(box_.axes[0].length),
      width_(std::min(row_, kWidestPanelBytes / size_)),
      panel_(RoundUp(CeilDiv(buffer.elements, row_) * width_,
                     kSwizzleAlignment / size_)) {
  buffer_.elements = row_ / width_ * panel_;
}

int64_t BoxLayout::bytes_moved() const { return box_.rows() * row_ * size_; }

Expr BoxLayout::Element(Expr offset) const {
  return Load({.buffer = buffer_.name, .type = buffer_.type, .index = offset});
}

Expr BoxLayout::Unswizzled(Expr index) const {
  return FloorDiv(Mod(index, row_), width_) * panel_ +
         FloorDiv(index, row_) * width_ + Mod(index, width_);
}

Expr BoxLayout::Swizzled(Expr index) const {
  const int64_t chunk = kVectorBytes / size_;
  const Expr place = FloorDiv(Mod(index, width_), chunk);
  const Expr phase =
      Mod(FloorDiv(index, row_ * (kWidestPanelBytes / size_ / width_)),
          width_ / chunk);
  return Unswizzled(index) + (Apply(Op::kXor, {place, phase}) - place) * chunk;
}

Stmt BoxLayout::Move(std::string_view instruction, Expr offset,
                     const std::vector<Expr>& more) const {
  TensorBox part = box_;
  part.axes[0].length = width_;
  for (BoxAxis& axis : part.axes) {
    // A tensor map cannot be empty, but the box can miss its one element.
    axis.start = Select(Lt(0, axis.extent), axis.start, Index(kVectorBytes));
    axis.extent = Max(axis.extent, 1);
    if (&axis != part.axes.data()) {
      axis.stride = Max(axis.stride, kVectorBytes / size_);
    }
  }
  std::vector<Stmt> moves;
  for (int64_t i = 0; i < row_ / width_; ++i) {
    std::vector<Expr> operands = {Element(offset + i * panel_)};
    operands.insert(operands.end(), more.begin(), more.end());
    moves.push_back(Evaluate(
        part.ToCall(instruction, DType::kBool, operands, {width_ * size_})));
    part.axes[0].start = part.axes[0].start + width_;
  }
  return Block(std::move(moves));
}

bool BoxLayout::HasDescriptor(Expr first, int64_t lines,
                              bool transposed) const {
  const int64_t depth = kDepthBytes / size_;
  const Expr row = FloorDiv(first, row_);
  const Expr column = Mod(first, row_);
  return (!transposed || size_ == 2) && IsMultiple(row, kPeriod) &&
         IsMultiple(column, transposed ? width_ : depth) &&
         Bound(column) + (transposed ? lines : depth) <= row_ &&
         Bound(row) + (transposed ? depth : lines) <= panel_ / width_;
}

// Bits 0 to 13 are the address, 16 to 29 the distance between panels, and 32 to
// 45 that between groups of 8 rows, all in units of 16 bytes. Bits 62 and 63
// are 1, 2 or 3 for rows of 128, 64 or 32 bytes.
Expr BoxLayout::Descriptor(Expr first, int64_t ahead, bool transposed) const {
  const auto width = static_cast<uint64_t>(width_ * size_);
  const auto panel = static_cast<uint64_t>(transposed ? panel_ * size_ : 0);
  const uint64_t mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  const uint64_t fields =
      panel / 16 << 16 | kPeriod * width / 16 << 32 | mode << 62;
  const Expr address =
      Call(std::string(kSharedAddress), DType::kU32, 1, {Element(Index(0))}) +
      Cast(DType::kU32, Unswizzled(first) * size_);
  const Expr units = Apply(
      Op::kShr,
      {Apply(Op::kAnd, {address, Like(address, 0x3ffff)}), Like(address, 4)});
  const Expr further = Unswizzled(first + ahead) - Unswizzled(first);
  return Apply(Op::kOr,
               {Cast(DType::kU64, units),
                IntConstant(DType::kU64, static_cast<int64_t>(fields))}) +
         Cast(DType::kU64, FloorDiv(further * size_, 16));
}

Expr BoxLayout::Room(Expr first, int64_t stride, int64_t count) const {
  int64_t inside = 1;
  for (const BoxAxis& axis : box_.axes) {
    const Expr position = Mod(FloorDiv(first, stride), axis.length);
    if (inside == stride && Bound(position) + count <= axis.length) {
      return CeilDiv(axis.extent - axis.start, axis.step) - position;
    }
    inside *= axis.length;
  }
  return {};
}

const std::string& FilledBy(Expr mark) { return mark.args().back().name(); }

absl::StatusOr<BoxLayouts> FindBoxLayouts(const Stmt& stmt) {
  std::map<std::string, Buffer> buffers;
  BoxLayouts layouts;
  absl::Status status;
  Visit(stmt, [&](const StmtNode& node) {
    if (node.kind == StmtKind::kAllocate) {
      buffers[node.buffer.name] = node.buffer;
    }
    if (!IsCall(node.value, kBoxMark)) return;
    const std::string& name = FilledBy(node.value);
    if (!layouts.try_emplace(name, TensorBox::Of(node.value), buffers.at(name))
             .second) {
      status.Update(absl::InvalidArgumentError(absl::StrCat(
          "TMA cannot fill `", name, "`: it is inside an unrolled loop")));
    }
  });
  if (!status.ok()) return status;
  return layouts;
}

}  // namespace kiln::cuda
