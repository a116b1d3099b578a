#include "targets/cuda/rules/box_operands.h"

#include <algorithm>
#include <utility>

#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/occupancy.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

// Where the tiles start along each variable.
std::vector<Expr> Firsts(const Structure& product, const Lengths& tile) {
  std::vector<Expr> firsts;
  for (const Expr var : product.vars) {
    const int64_t length = tile[firsts.size()];
    firsts.push_back(Var(var.name() + ".tile", CeilDiv(var.arg(0), length)) *
                     length);
  }
  return firsts;
}

std::optional<TensorBox> Find(const Plan& plan, Expr value,
                              std::vector<TileAxis> axes) {
  const Tensor source = *plan.FindTensor(CopiedRead(value).name());
  Lengths lengths;
  for (const TileAxis& axis : axes) lengths.push_back(axis.length);
  lengths = PaddedLengths(std::move(lengths), source.type);
  for (size_t i = 0; i < axes.size(); ++i) axes[i].length = lengths[i];
  absl::StatusOr<TensorBox> box =
      FindBox(value, axes, source, [&](const std::vector<Expr>& indices) {
        return Flatten(indices, source.shape);
      });
  return box.ok() ? std::optional(*std::move(box)) : std::nullopt;
}

}  // namespace

std::optional<TensorBox> BoxOfFactor(const Plan& plan, const Structure& product,
                                     Expr value, const std::vector<int>& order,
                                     const Lengths& tile, int depth) {
  const std::vector<Expr> firsts = Firsts(product, tile);
  std::vector<TileAxis> axes;
  axes.reserve(order.size());
  for (const int var : order) {
    axes.push_back({product.vars[var], firsts[var],
                    std::min(tile[var], product.extents[var])});
  }
  // `factors` guards a read that may stray.
  const Expr read = CopiedRead(value);
  const std::vector<Expr> shape = plan.FindTensor(read.name())->shape;
  for (size_t i = 0; i < shape.size(); ++i) {
    value = Select(Lt(read.arg(i), shape[i]), value, Like(value, 0));
  }
  std::optional<TensorBox> box = Find(plan, value, std::move(axes));
  return box && EndsInZeros(plan, product, *box, tile, depth) ? box
                                                              : std::nullopt;
}

// Each limit on the depth must fall between slices, or be the array's edge.
bool EndsInZeros(const Plan& plan, const Structure& product,
                 const TensorBox& box, const Lengths& tile, int depth) {
  const std::vector<Expr> firsts = Firsts(product, tile);
  const auto is_edge = [&](Expr limit) {
    const Expr left =
        Substitute(limit, Zip(product.vars, firsts)) - firsts[depth];
    return Mod(left, tile[depth]) == Index(0) ||
           std::ranges::any_of(box.axes, [&](const BoxAxis& axis) {
             return axis.length > 1 && axis.extent - axis.start == left;
           });
  };
  const Expr extent =
      plan.Producer(product.name)->stage.domain[depth - product.axes].extent;
  return extent.Is(Op::kMin) ? std::ranges::all_of(extent.args(), is_edge)
                             : is_edge(extent);
}

std::optional<TensorBox> BoxOfPatch(const Plan& plan, const Structure& product,
                                    Expr read, const Lengths& tile,
                                    bool is_pad) {
  std::vector<VarSpan> spans;
  for (const Expr first : Firsts(product, tile)) {
    const size_t var = spans.size();
    const int64_t length = std::min(tile[var], product.extents[var]);
    spans.push_back({product.vars[var], {first, first + (length - 1)}});
  }
  const Tensor tensor = *plan.FindTensor(read.name());
  std::vector<Expr> vars;
  std::vector<TileAxis> axes;
  for (int i = 0; i < tensor.rank(); ++i) {
    const Span span = SpanOf(read.arg(i), spans);
    const std::optional<int64_t> last = (span.max - span.min).AsInt();
    if (!last) return std::nullopt;
    vars.push_back(Var("i" + std::to_string(i), tensor.shape[i]));
    axes.push_back(
        {vars.back(), span.min, std::min(*last + 1, Bound(tensor.shape[i]))});
  }
  return Find(plan,
              is_pad ? ValuesAt(plan.Producer(tensor.name)->stage, vars)[0]
                     : tensor.At(vars),
              std::move(axes));
}

int64_t BytesOf(const TensorBox& box) {
  const int64_t row = box.axes[0].length * ByteSize(box.origin.type());
  // Instructions read whole groups of 16 rows.
  return RoundUp(RoundUp(box.rows(), 16) * row, kSwizzleAlignment);
}

void WriteBox(ScheduleWriter& writer, const std::string& copy,
              const std::string& loop) {
  writer.Add("compute_at", {copy, loop});
  writer.Add("store_in", {copy, "shared"});
  writer.Add("tensorize", {writer.LoopsOf(copy)[0], "tma"});
}

int64_t RingRoom(const Machine& machine, int64_t blocks, int64_t warps) {
  constexpr int64_t kBarrierBytes = 512;
  // Two boxes of 16 rows of 128 bytes.
  constexpr int64_t kStagingBytes = 4096;
  return SharedRoom(machine, blocks) - kBarrierBytes - warps * kStagingBytes;
}

}  // namespace kiln::cuda
