#include "ir/lower/tensor_box.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/visit.h"

namespace kiln {
namespace {

constexpr int64_t kAlignedBytes = 16;
constexpr int64_t kLongestSpan = 256;
// The hardware allows 5 and 8, but those forms have not run on a card.
constexpr size_t kMostAxes = 4;
constexpr int64_t kLongestStep = 2;

absl::Status Unfit(std::string_view reason) {
  return absl::InvalidArgumentError(reason);
}

// Strips the guards from `value`, and adds their parts to `conditions`.
Expr Unguarded(Expr value, std::vector<Expr>& conditions) {
  if (!value.Is(Op::kSelect) || value.arg(0).node().reads_memory ||
      value.arg(2) != Like(value, 0)) {
    return value;
  }
  for (std::vector<Expr> open = {value.arg(0)}; !open.empty();) {
    const Expr part = open.back();
    open.pop_back();
    if (part.Is(Op::kAnd)) {
      open.insert(open.end(), part.args().begin(), part.args().end());
    } else {
      conditions.push_back(part);
    }
  }
  return Unguarded(value.arg(1), conditions);
}

bool IsFixed(Expr e) {
  return !e.node().reads_memory && Collect(e, Op::kVar).empty();
}

class BoxFinder {
 public:
  BoxFinder(Expr read, const std::vector<TileAxis>& tile, const Tensor& source,
            absl::FunctionRef<Expr(const std::vector<Expr>&)> offset_of)
      : read_(read), tile_(tile), source_(source), offset_of_(offset_of) {}

  // The array has the map's own axes, which sees through views.
  absl::StatusOr<TensorBox> AlongTile() const {
    Expr offset = offset_of_(read_.args());
    std::vector<BoxAxis> axes;
    for (const TileAxis& axis : std::views::reverse(tile_)) {
      const std::optional<Expr> stride = StrideOf(offset, axis.var);
      if (!stride || !IsFixed(*stride)) return Unfit("its strides are uneven");
      offset = Substitute(offset, {{axis.var, Index(0)}});
      if (*stride == Index(0) && axis.length == 1) continue;
      axes.push_back({axis.var.arg(0), *stride, axis.var, axis.length});
    }
    std::ranges::stable_sort(
        axes, {}, [](const BoxAxis& axis) { return Bound(axis.stride); });
    for (size_t i = 1; i < axes.size(); ++i) {
      if (!ProveLe(axes[i - 1].stride * axes[i - 1].extent, axes[i].stride)) {
        return Unfit("its axes overlap");
      }
    }
    return Finish(offset, std::move(axes));
  }

  // The array is the tensor, so it supplies the zeros of `conditions`.
  absl::StatusOr<TensorBox> AlongTensor(std::vector<Expr> conditions) const {
    std::vector<Expr> place(source_.rank(), Index(0));
    std::vector<BoxAxis> axes;
    for (int i = source_.rank(); i-- > 0;) {
      const Expr index = read_.arg(i);
      const Expr extent = source_.shape[i];
      std::erase(conditions, Le(0, index));
      std::erase(conditions, Lt(index, extent));
      if (extent == Index(1) && index == Index(0)) continue;
      const Expr position = place[i] = Var("position", Max(extent, 2));
      const std::optional<Expr> stride = StrideOf(offset_of_(place), position);
      place[i] = Index(0);
      if (!stride) return Unfit("its strides are uneven");
      BoxAxis& axis = axes.emplace_back(extent, *stride, index);
      for (const TileAxis& moving : tile_) {
        if (moving.length == 1 || !Uses(index, moving.var)) continue;
        const std::optional<Expr> step = StrideOf(index, moving.var);
        if (axis.length > 1 || !step || step->AsInt().value_or(0) < 1) {
          return Unfit("an index does not move evenly with one of its axes");
        }
        axis.length = moving.length;
        axis.step = step->integer();
      }
    }
    if (!conditions.empty()) return Unfit("it is zero inside the tensor");
    return Finish(offset_of_(place), std::move(axes));
  }

 private:
  // The starts of `axes` are still in terms of the tile's variables.
  absl::StatusOr<TensorBox> Finish(Expr offset,
                                   std::vector<BoxAxis> axes) const {
    Substitution firsts;
    std::vector<Expr> moving;
    for (const TileAxis& axis : tile_) {
      firsts.emplace_back(axis.var, axis.first);
      if (axis.length > 1) moving.push_back(axis.var);
    }
    bool in_order = true;
    for (BoxAxis& axis : axes) {
      if (axis.length > 1) {
        in_order &= !moving.empty() && Uses(axis.start, moving.back());
        if (in_order) moving.pop_back();
      }
      axis.start = Substitute(axis.start, firsts);
    }
    if (!in_order || !moving.empty()) {
      return Unfit("its layout does not have the order of the tensor's axes");
    }
    TensorBox box{
        Load({.buffer = source_.name, .type = source_.type, .index = offset}),
        std::move(axes)};
    ABSL_RETURN_IF_ERROR(box.Check());
    return box;
  }

  const Expr read_;
  const std::vector<TileAxis>& tile_;
  const Tensor& source_;
  const absl::FunctionRef<Expr(const std::vector<Expr>&)> offset_of_;
};

}  // namespace

int64_t TensorBox::rows() const {
  int64_t count = 1;
  for (size_t i = 1; i < axes.size(); ++i) count *= axes[i].length;
  return count;
}

absl::Status TensorBox::Check() const {
  if (axes.size() < 2 || axes.size() > kMostAxes) {
    return Unfit(
        absl::StrCat("it has ", axes.size(), " axes, not 2 to ", kMostAxes));
  }
  if (axes[0].stride != Index(1) || axes[0].step != 1 || axes[0].length == 1) {
    return Unfit("its rows are not contiguous");
  }
  const auto is_aligned = [&](Expr elements) {
    return Mod(elements * ByteSize(origin.type()), kAlignedBytes) == Index(0);
  };
  bool aligned = is_aligned(origin.arg(0)) && is_aligned(axes[0].start);
  for (const BoxAxis& axis : axes) {
    if (axis.start.node().reads_memory) return Unfit("data gives its place");
    // Coordinates have 32 bits.
    if (Bound(axis.extent) > INT32_MAX / 2 ||
        Bound(axis.stride) > int64_t{INT32_MAX} * 32) {
      return Unfit("the tensor is too large");
    }
    if (&axis == axes.data()) continue;
    aligned &= is_aligned(axis.stride);
    if (axis.step > kLongestStep || axis.length * axis.step > kLongestSpan) {
      return Unfit(absl::StrCat("an axis has a step over ", kLongestStep,
                                " or a span over ", kLongestSpan));
    }
  }
  return aligned ? absl::OkStatus()
                 : Unfit("its rows do not start at multiples of 16 bytes");
}

Expr TensorBox::ToCall(std::string_view name, DType type,
                       const std::vector<Expr>& more,
                       const std::vector<int64_t>& numbers) const {
  std::vector<Expr> operands = {origin};
  std::vector<int64_t> immediates = {std::ssize(axes)};
  for (const BoxAxis& axis : axes) {
    operands.insert(operands.end(), {axis.extent, axis.stride, axis.start});
    immediates.insert(immediates.end(), {axis.length, axis.step});
  }
  operands.insert(operands.end(), more.begin(), more.end());
  immediates.insert(immediates.end(), numbers.begin(), numbers.end());
  return Call(std::string(name), type, 1, std::move(operands),
              std::move(immediates));
}

TensorBox TensorBox::Of(Expr call) {
  TensorBox box{call.arg(0), {}};
  const std::vector<int64_t>& numbers = call.integers();
  for (int64_t i = 0; i < numbers[0]; ++i) {
    box.axes.push_back({call.arg(3 * i + 1), call.arg(3 * i + 2),
                        call.arg(3 * i + 3), numbers[2 * i + 1],
                        numbers[2 * i + 2]});
  }
  return box;
}

Expr CopiedRead(Expr value) {
  std::vector<Expr> conditions;
  const Expr read = Unguarded(value, conditions);
  return read.Is(Op::kRead) ? read : Expr();
}

absl::StatusOr<TensorBox> FindBox(
    Expr value, const std::vector<TileAxis>& tile, const Tensor& source,
    absl::FunctionRef<Expr(const std::vector<Expr>&)> offset_of) {
  std::vector<Expr> conditions;
  const BoxFinder finder(Unguarded(value, conditions), tile, source, offset_of);
  if (conditions.empty()) {
    absl::StatusOr<TensorBox> box = finder.AlongTile();
    if (box.ok()) return box;
  }
  return finder.AlongTensor(std::move(conditions));
}

std::vector<int64_t> PaddedLengths(std::vector<int64_t> lengths, DType type) {
  std::vector<int64_t*> moving;
  for (int64_t& length : lengths) {
    if (length > 1) moving.push_back(&length);
  }
  if (moving.empty()) return lengths;
  const int64_t bytes = *moving.back() * ByteSize(type);
  const auto width =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  *moving.back() =
      RoundUp(bytes, std::clamp<int64_t>(width, 32, 128)) / ByteSize(type);
  if (moving.size() == 2) *moving[0] = RoundUp(*moving[0], 16);
  return lengths;
}

}  // namespace kiln
