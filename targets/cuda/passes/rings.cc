#include "targets/cuda/passes/rings.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/schedule/marks.h"
#include "ir/visit.h"
#include "targets/cuda/machine.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kMostBlocks = 65535;
// Tiles that run together cover this many rows of tiles, and so share both
// their operands in the L2 cache.
constexpr int64_t kBand = 8;

bool IsCopy(const StmtNode& node) { return IsCall(node.value, kBoxMark); }

absl::Status CheckTile(const Grid& grid, const BoxLayout& layout) {
  const std::string& name = layout.buffer().name;
  const auto refuse = [&](std::string_view reason) {
    return absl::InvalidArgumentError(
        absl::StrCat("TMA cannot fill `", name, "`: ", reason));
  };
  if (!grid.Lane() || grid.warps() * kWarpSize != grid.size()) {
    return refuse("thread.x must be a warp, and thread.y count the warps");
  }
  if (Any(grid.body, [&](const StmtNode& node) {
        return node.kind == StmtKind::kStore &&
               node.access.buffer == layout.box().origin.name();
      })) {
    return refuse("the same launch writes what it copies");
  }
  for (const BoxAxis& axis : layout.box().axes) {
    if (grid.AxesIn(axis.start).any()) {
      return refuse("its place differs between threads");
    }
  }
  for (const Access& access : AccessesOf(grid.body, name)) {
    if (access.lanes > 1 &&
        (access.stride != Index(1) || !IsMultiple(access.index, access.lanes) ||
         access.lanes * ByteSize(access.type) > kVectorBytes)) {
      return refuse("a vector is read that is not within 16 aligned bytes");
    }
  }
  return absl::OkStatus();
}

class RingMaker {
 public:
  RingMaker(const BoxLayouts& layouts, Transfers& transfers)
      : layouts_(layouts), rings_(transfers.rings) {}

  // What is acquired once, before the first tile.
  Stmt lasting() const { return Block(lasting_); }

  Stmt Convert(const Stmt& stmt) {
    if (stmt->kind == StmtKind::kAllocate &&
        layouts_.contains(stmt->buffer.name)) {
      return Convert(stmt->body[0]);
    }
    if (stmt->kind != StmtKind::kBlock || !Any(stmt, IsCopy)) {
      return MapBody(stmt, [&](const Stmt& s) { return Convert(s); });
    }
    std::vector<Expr> copies;
    std::vector<Stmt> rest;
    for (const Stmt& inner : stmt->body) {
      if (IsCopy(*inner)) {
        copies.push_back(inner->value);
      } else if (!IsCall(inner->value, kPipelineMark)) {
        rest.push_back(Convert(inner));
      }
    }
    return Bracket(copies, rest);
  }

 private:
  // The statements that use a ring, and its depth; or none, if it lasts.
  using Use = std::tuple<int64_t, int64_t, int64_t>;

  Use UseOf(Expr copy, const std::vector<Stmt>& statements) const {
    if (kiln::Collect(copy, Op::kVar).empty()) return {-1, -1, 1};
    int64_t first = std::ssize(statements) - 1;
    int64_t last = 0;
    for (int64_t i = 0; i < std::ssize(statements); ++i) {
      if (AccessesOf(statements[i], FilledBy(copy)).empty()) continue;
      first = std::min(first, i);
      last = i;
    }
    first = std::min(first, last);
    // A product uses its operands from one pin to the next.
    if (IsCall(statements[first]->value, kWgmma)) {
      while (!IsCall(statements[first]->value, kPin)) --first;
    }
    if (IsCall(statements[last]->value, kWgmma)) {
      while (!IsCall(statements[last]->value, kPin)) ++last;
    }
    return {first, last, copy.integers().back()};
  }

  Stmt Bracket(const std::vector<Expr>& copies,
               const std::vector<Stmt>& statements) {
    std::map<Use, std::vector<BoxLayout>> groups;
    for (const Expr copy : copies) {
      groups[UseOf(copy, statements)].push_back(layouts_.at(FilledBy(copy)));
    }
    std::vector<Stmt> body = statements;
    for (auto& [use, tiles] : groups) {
      const auto [first, last, depth] = use;
      const int64_t id = std::ssize(rings_);
      rings_.push_back(
          {std::move(tiles), depth,
           Var(absl::StrCat("ring", id, ".turn"), Index(2 * depth))});
      if (first < 0) {
        lasting_.push_back(Issue(kAcquireMark, {}, {id}));
        continue;
      }
      body[first] = Block({Issue(kAcquireMark, {}, {id}), body[first]});
      body[last] = Block({body[last], Issue(kReleaseMark, {}, {id})});
    }
    return Block(std::move(body));
  }

  const BoxLayouts& layouts_;
  std::vector<Ring>& rings_;
  std::vector<Stmt> lasting_;
};

// Renumbers tiles down bands of rows, if `tile` counts along long rows. Any
// order is right, so it does no harm to guess the length of a row wrongly.
Expr InBands(Expr number, Expr tile, const std::vector<Ring>& rings) {
  int64_t row = 0;
  for (const Ring& ring : rings) {
    for (const BoxLayout& layout : ring.tiles) {
      for (const BoxAxis& axis : layout.box().axes) {
        for (const Expr mod : kiln::Collect(axis.start, Op::kMod)) {
          if (mod.arg(0) == tile) row = mod.arg(1).AsInt().value_or(0);
        }
      }
    }
  }
  if (row <= 2 * kBand || !IsMultiple(tile.arg(0), row)) return number;
  const Expr top = FloorDiv(number, kBand * row) * kBand;
  const Expr height = Max(Min(FloorDiv(tile.arg(0), row) - top, kBand), 1);
  const Expr within = Mod(number, kBand * row);
  return (top + Mod(within, height)) * row + FloorDiv(within, height);
}

// Whether some tiles take many more turns than others, as in a triangle.
bool IsUneven(const Stmt& body, Expr tile) {
  return Any(body, [&](const StmtNode& loop) {
    return loop.kind == StmtKind::kFor && kiln::Uses(loop.value, tile) &&
           Bound(loop.value) >
               2 * std::max<int64_t>(loop.value.bounds().min, 1);
  });
}

void Persist(Grid& grid, const Machine& machine, Transfers& transfers) {
  const Expr tile = grid.blocks[0];
  const Expr tiles = tile.arg(0);
  // A block then takes tiles in pairs, one from each end, whose work evens out.
  const int64_t share =
      IsUneven(grid.body, tile) && Bound(tiles) >= 2 * machine.processors ? 2
                                                                          : 1;
  const Expr shares = transfers.tiles = CeilDiv(tiles, share);
  const Expr block =
      Var("resident", Index(std::min(Bound(tiles), kMostBlocks)));
  transfers.last_block = Var("last_block", Index(kMostBlocks));
  const Expr blocks = transfers.last_block + 1;
  const Expr round = Var("round", Index(share * Bound(shares)));
  const Expr number = Var("number", shares);
  const Expr second = Mod(round, share);
  const Expr chosen = share == 1 ? InBands(number, tile, transfers.rings)
                                 : number + second * (tiles - 1 - 2 * number);
  // The middle tile has no partner.
  const Expr exists = share == 1 || IsMultiple(tiles, 2)
                          ? Bool(true)
                          : Lt(2 * number + second, tiles);
  grid.blocks[0] = block;
  grid.body = For(round, share * CeilDiv(Max(shares - block, 0), blocks),
                  LoopKind::kSerial,
                  Let(number, block + FloorDiv(round, share) * blocks,
                      If(exists, Let(tile, chosen, grid.body))));
}

}  // namespace

absl::StatusOr<Grid> MakeRings(Grid grid, const BoxLayouts& layouts,
                               const Machine& machine, Transfers& transfers) {
  if (layouts.empty()) return grid;
  for (const auto& [name, layout] : layouts) {
    ABSL_RETURN_IF_ERROR(CheckTile(grid, layout));
  }
  RingMaker maker(layouts, transfers);
  grid.body = maker.Convert(grid.body);
  for (const Ring& ring : transfers.rings) {
    for (const BoxLayout& layout : ring.tiles) {
      const Buffer& slot = layout.buffer();
      grid.body = MapAccesses(grid.body, slot.name, [&](Access access) {
        access.index = layout.Swizzled(access.index) +
                       Mod(ring.turn, ring.depth) * slot.elements;
        return access;
      });
    }
  }
  if (Bound(grid.blocks[0]) > 0 && grid.blocks[1].arg(0) == Index(1) &&
      grid.blocks[2].arg(0) == Index(1)) {
    Persist(grid, machine, transfers);
  }
  grid.body = Block({maker.lasting(), grid.body});
  return grid;
}

}  // namespace kiln::cuda
