#include "targets/cuda/passes/wgmma.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/passes/outer_product.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

// An operand that wgmma reads from shared memory.
struct Described {
  const BoxLayout* layout;
  Expr first;
  int64_t stride;  // along the depth

  bool transposed() const { return stride != 1; }
  Expr At(int64_t k) const {
    return layout->Descriptor(first, k * stride, transposed());
  }
};

class Tensorizer {
 public:
  Tensorizer(const Grid& grid, const StmtNode& loop, const BoxLayouts& layouts)
      : grid_(grid),
        loop_(loop),
        layouts_(layouts),
        product_(grid, loop, "wgmma") {}

  absl::StatusOr<Stmt> Tensorize() {
    ABSL_RETURN_IF_ERROR(product_.Match());
    ABSL_RETURN_IF_ERROR(CheckWarpgroups());
    const int64_t step = product_.Step();
    const int64_t depth = RoundUp(Bound(loop_.value), step);
    const std::optional<Described> b = DescribeColumns(depth);
    if (!b) {
      return product_.Refuse(
          "TMA must fill the columns' operand, with neighbouring columns, and "
          "with zeros past the end of the depth");
    }
    Locals fragments("fragment");
    std::vector<Expr> all_sums;
    std::vector<Stmt> products;
    for (size_t row = 0; row < product_.rows().size(); row += 2) {
      const std::optional<Described> a = DescribeRows(row, depth);
      if (!a && Bound(loop_.value) != depth &&
          !layouts_.contains(product_.rows()[row].buffer)) {
        return product_.Refuse(
            absl::StrCat("its turns are not a multiple of ", step));
      }
      std::vector<Expr> operands(2);
      for (size_t i = 0; i < 2 * product_.columns().size(); ++i) {
        operands.push_back(
            Load(product_.sum(row + i / 2 % 2, i / 4 * 2 + i % 2)));
        all_sums.push_back(operands.back());
      }
      for (int64_t k = 0; k < depth; k += step) {
        operands[0] =
            a ? a->At(k)
              : product_.RowFragment(
                    row, k, !ProveLe(Index(k + step), loop_.value), fragments);
        operands[1] = b->At(k);
        products.push_back(
            Issue(kWgmma, operands,
                  {static_cast<int64_t>(product_.formula(0).type()),
                   static_cast<int64_t>(product_.columns()[0].type),
                   a && a->transposed() ? 1 : 0, b->transposed() ? 1 : 0}));
      }
    }
    const Stmt pin = Issue(kPin, all_sums);
    return fragments.Around(
        Block({pin, Issue(kFenceWgmma), Block(std::move(products)),
               Issue(kCommitWgmma), Issue(kWaitForWgmma, {}, {0}), pin}));
  }

 private:
  absl::Status CheckWarpgroups() const {
    if (grid_.warps() % kWarpgroupWarps != 0 ||
        product_.IsInside([&](const StmtNode& node) {
          const bool varies = node.value && (node.value.node().reads_memory ||
                                             grid_.AxesIn(node.value).any());
          return varies && !(node.var && node.var.Is(Op::kLocal));
        })) {
      return product_.Refuse(
          "the warps must be a multiple of 4, and all threads take part");
    }
    const int64_t n = 4 * std::ssize(product_.columns());
    if (!HasWgmma(n, ByteSize(product_.columns()[0].type))) {
      return product_.Refuse(
          absl::StrCat("no instruction has ", n, " columns"));
    }
    return absl::OkStatus();
  }

  // Each of `lines` is an access and the line that it is to, in terms of
  // `parts`. They must be to one matrix, which has `count` lines.
  std::optional<Described> Describe(
      const std::vector<std::pair<Access, Expr>>& lines,
      const std::vector<Expr>& parts, int64_t count, int64_t depth) const {
    const auto found = layouts_.find(lines[0].first.buffer);
    if (found == layouts_.end()) return std::nullopt;
    const BoxLayout& layout = found->second;
    const int64_t row = layout.box().axes[0].length;
    Expr first = Substitute(lines[0].first.index, {{loop_.var, Index(0)}});
    for (const Expr part : parts) first = Substitute(first, {{part, Index(0)}});
    const int64_t stride =
        StrideOf(lines[0].first.index, loop_.var) == Index(1) ? 1 : row;
    for (const auto& [access, line] : lines) {
      if (access.buffer != found->first ||
          access.index != first + loop_.var * stride + line * (row / stride)) {
        return std::nullopt;
      }
    }
    for (int64_t k = 0; k < depth; k += product_.Step()) {
      if (!layout.HasDescriptor(first + k * stride, count, stride != 1)) {
        return std::nullopt;
      }
    }
    const Expr room = layout.Room(first, stride, depth);
    if (!room || !ProveLe(Min(room, depth), loop_.value)) return std::nullopt;
    return Described{&layout, Substitute(first, {{group_, GroupOfWarp()}}),
                     stride};
  }

  Expr GroupOfWarp() const { return FloorDiv(grid_.warp(), kWarpgroupWarps); }

  Access InGroup(Access access) const {
    access.index = Substitute(access.index,
                              {{grid_.warp(), kWarpgroupWarps * group_ + w_}});
    return access;
  }

  std::optional<Described> DescribeRows(size_t row, int64_t depth) const {
    if (!product_.formula(row).Is(Op::kLoad)) return std::nullopt;
    return Describe(
        {{InGroup(product_.rows()[row]), 16 * w_ + product_.g()},
         {InGroup(product_.rows()[row + 1]), 16 * w_ + 8 + product_.g()}},
        {w_, product_.g()}, 64, depth);
  }

  std::optional<Described> DescribeColumns(int64_t depth) const {
    std::vector<std::pair<Access, Expr>> lines;
    for (int64_t c = 0; c < std::ssize(product_.columns()); ++c) {
      lines.emplace_back(InGroup(product_.columns()[c]),
                         c / 2 * 8 + 2 * product_.t() + c % 2);
    }
    return Describe(lines, {w_, product_.t()}, 4 * std::ssize(lines), depth);
  }

  const Grid& grid_;
  const StmtNode& loop_;
  const BoxLayouts& layouts_;
  OuterProduct product_;
  // A warpgroup, and a warp's place in it.
  const Expr group_ =
      Var("mma.group", Index(CeilDiv(grid_.warps(), kWarpgroupWarps)));
  const Expr w_ = Var("mma.w", Index(kWarpgroupWarps));
};

}  // namespace

absl::StatusOr<Stmt> UseWgmma(const Grid& grid, const StmtNode& loop,
                              const BoxLayouts& layouts) {
  return Tensorizer(grid, loop, layouts).Tensorize();
}

}  // namespace kiln::cuda
