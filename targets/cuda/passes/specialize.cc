#include "targets/cuda/passes/specialize.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/evaluator/instruction.h"
#include "ir/index.h"
#include "ir/visit.h"
#include "targets/cuda/occupancy.h"
#include "targets/cuda/passes/accesses.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kLoaderRegisters = 40;
constexpr int64_t kRegisterUnit = 8;

int64_t IdOf(const Stmt& mark) { return mark->value.integers()[0]; }

// The code for each ring's marks.
class RingCode {
 public:
  explicit RingCode(const std::vector<Ring>& rings) : rings_(rings) {
    turns_.elements = std::ssize(rings);
    for (const Ring& ring : rings) {
      firsts_.push_back(barriers_.elements);
      barriers_.elements += 2 * ring.depth;
    }
  }

  const Buffer& barriers() const { return barriers_; }
  int64_t depth(int64_t id) const { return rings_[id].depth; }

  // `body`, after the barriers and each thread's counts are set up.
  Stmt Start(Expr first_thread, int64_t warps, const Stmt& body) const {
    std::vector<Stmt> inits;
    std::vector<Stmt> counts;
    for (int64_t id = 0; id < std::ssize(rings_); ++id) {
      for (int64_t slot = 0; slot < depth(id); ++slot) {
        inits.push_back(Issue(kInitBarrier, {Full(id, Index(slot))}, {1}));
        inits.push_back(Issue(kInitBarrier, {Empty(id, Index(slot))}, {warps}));
      }
      counts.push_back(Store(Count(id), IntConstant(DType::kI32, 0)));
    }
    inits.push_back(Issue(kFenceInit));
    return Allocate(turns_, Block({If(first_thread, Block(inits)), Barrier(),
                                   Block(counts), body}));
  }

  // Binds the ring's turn for `body`, and advances its count.
  Stmt InTurn(int64_t id, const Stmt& body) const {
    const Expr turn = rings_[id].turn;
    const Expr next = Cast(DType::kI32, Mod(turn + 1, turn.arg(0)));
    return WithTurn(id, Block({Store(Count(id), next), body}));
  }
  Stmt WithTurn(int64_t id, const Stmt& body) const {
    return Let(rings_[id].turn, Cast(DType::kIndex, Load(Count(id))), body);
  }

  // A fresh barrier is in phase 0, so the first wait for each slot passes.
  Stmt Fill(int64_t id) const {
    const Ring& ring = rings_[id];
    const Expr full = Full(id, ring.turn);
    int64_t bytes = 0;
    std::vector<Stmt> loads;
    for (const BoxLayout& tile : ring.tiles) {
      bytes += tile.bytes_moved();
      loads.push_back(tile.Move(
          kLoadBox, Mod(ring.turn, ring.depth) * tile.buffer().elements,
          {full}));
    }
    return Block({Issue(kWaitForPhase, {Empty(id, ring.turn),
                                        1 - FloorDiv(ring.turn, ring.depth)}),
                  Issue(kArriveAndExpect, {full}, {bytes}), Block(loads)});
  }
  Stmt Acquire(int64_t id) const {
    const Expr turn = rings_[id].turn;
    return Issue(kWaitForPhase, {Full(id, turn), FloorDiv(turn, depth(id))});
  }
  // For the slot of the turn that is `back` before this one.
  Stmt Release(int64_t id, int64_t back) const {
    return Issue(kArrive, {Empty(id, rings_[id].turn + depth(id) - back)});
  }

 private:
  Expr Full(int64_t id, Expr turn) const { return At(id, turn, 0); }
  Expr Empty(int64_t id, Expr turn) const { return At(id, turn, depth(id)); }
  Expr At(int64_t id, Expr turn, int64_t offset) const {
    return Load({.buffer = barriers_.name,
                 .type = barriers_.type,
                 .index = Mod(turn, depth(id)) + firsts_[id] + offset});
  }
  Access Count(int64_t id) const {
    return {.buffer = turns_.name, .type = turns_.type, .index = Index(id)};
  }

  const std::vector<Ring>& rings_;
  std::vector<int64_t> firsts_;
  Buffer barriers_{"ring.barriers", DType::kU64, 0, Memory::kShared};
  Buffer turns_{"ring.turns", DType::kI32, 0, Memory::kRegister};
};

// The loops and branches around the kAcquireMarks, and nothing else.
Stmt Loader(const Grid& grid, const RingCode& code, const Stmt& stmt,
            absl::Status& status) {
  if (IsCall(stmt->value, kAcquireMark)) {
    return code.InTurn(IdOf(stmt), code.Fill(IdOf(stmt)));
  }
  if (stmt->body.empty()) return Block({});
  Stmt kept = MapBody(
      stmt, [&](const Stmt& s) { return Loader(grid, code, s, status); });
  if (IsEmpty(kept) || stmt->kind == StmtKind::kBlock) return kept;
  if (stmt->kind == StmtKind::kAllocate ||
      (stmt->kind == StmtKind::kLet &&
       (stmt->var.Is(Op::kLocal) || !Uses(kept->body[0], stmt->var)))) {
    return kept->body[0];
  }
  if (stmt->value.node().reads_memory || grid.AxesIn(stmt->value).any()) {
    status.Update(absl::InvalidArgumentError(
        "TMA cannot be used where data or a thread's index decides the place"));
  }
  return kept;
}

// The code of the warps that compute.
class Workers {
 public:
  Workers(const Grid& grid, const Transfers& transfers, const RingCode& code)
      : grid_(grid),
        transfers_(transfers),
        code_(code),
        first_lane_(Eq(grid.Lane(), 0)) {}

  Stmt Convert(const Stmt& stmt) const {
    if (stmt->kind == StmtKind::kBlock) return ConvertAll(stmt->body);
    if (stmt->kind == StmtKind::kBarrier) {
      return Issue(kSyncThreads, {}, {grid_.size()});
    }
    if (IsCall(stmt->value, kAsideMark)) return transfers_.asides[IdOf(stmt)];
    if (stmt->kind == StmtKind::kFor) {
      if (Stmt overlapped = Overlap(*stmt)) return overlapped;
    }
    return MapBody(stmt, [&](const Stmt& s) { return Convert(s); });
  }

 private:
  // As opposed to only by wgmma, through descriptors.
  bool IsReadByThreads(const Ring& ring) const {
    const Stmt body = MapExprs(grid_.body, [](Expr root) {
      return Rewrite(root, [](Expr e) {
        return IsCall(e, kSharedAddress) ? Like(e, 0) : e;
      });
    });
    return std::ranges::any_of(ring.tiles, [&](const BoxLayout& tile) {
      return !AccessesOf(body, tile.buffer().name).empty();
    });
  }

  Stmt ConvertAll(std::span<const Stmt> statements) const {
    std::vector<Stmt> body;
    bool synchronized = false;  // the warp, since it last read anything
    for (size_t i = 0; i < statements.size(); ++i) {
      const Stmt& stmt = statements[i];
      if (IsCall(stmt->value, kAcquireMark)) {
        const Stmt rest = ConvertAll(statements.subspan(i + 1));
        body.push_back(
            code_.InTurn(IdOf(stmt), Block({code_.Acquire(IdOf(stmt)), rest})));
        break;
      }
      if (!IsCall(stmt->value, kReleaseMark)) {
        synchronized = IsCall(stmt->value, kWaitForWgmma) ||
                       (synchronized && IsCall(stmt->value, kPin));
        body.push_back(Convert(stmt));
        continue;
      }
      // Loads may still be under way, and TMA is not ordered with them.
      if (IsReadByThreads(transfers_.rings[IdOf(stmt)])) {
        body.push_back(Issue(kFenceProxy));
        synchronized = false;
      }
      // One lane speaks for the warp.
      if (!std::exchange(synchronized, true)) body.push_back(Issue(kSyncWarp));
      body.push_back(If(first_lane_, code_.Release(IdOf(stmt), 0)));
    }
    return Block(std::move(body));
  }

  // If a turn only multiplies what it acquires, its product stays in flight
  // while the next one starts, which releases its slots for it. Null if not.
  Stmt Overlap(const StmtNode& loop) const {
    if (loop.body[0]->kind != StmtKind::kBlock) return nullptr;
    std::vector<int64_t> rings;
    std::vector<Stmt> pins;
    std::vector<Stmt> turn;
    for (const Stmt& stmt : loop.body[0]->body) {
      const auto is = [&](std::string_view name) {
        return IsCall(stmt->value, name);
      };
      if (is(kAcquireMark) && turn.empty() && code_.depth(IdOf(stmt)) > 1) {
        rings.push_back(IdOf(stmt));
      } else if (is(kPin)) {
        pins.push_back(stmt);
      } else if (is(kFenceWgmma) || is(kWgmma) || is(kCommitWgmma)) {
        turn.push_back(stmt);
      } else if (!is(kWaitForWgmma) && !is(kReleaseMark)) {
        return nullptr;
      }
    }
    // A product has a pin at each end.
    if (rings.empty() || pins.size() != 2) return nullptr;
    turn.push_back(Issue(kWaitForWgmma, {}, {1}));
    std::vector<Stmt> after = {Issue(kWaitForWgmma, {}, {0}), pins[1]};
    for (const int64_t id : rings) {
      const Stmt release = code_.Release(id, 1);
      turn.push_back(If(And(first_lane_, Lt(0, loop.var)), release));
      after.push_back(
          code_.WithTurn(id, If(And(first_lane_, Lt(0, loop.value)), release)));
    }
    Stmt body = Block(std::move(turn));
    for (size_t i = rings.size(); i-- > 0;) {
      body = code_.InTurn(rings[i], Block({code_.Acquire(rings[i]), body}));
    }
    return Block({pins[0], For(loop.var, loop.value, loop.loop, body),
                  Block(std::move(after))});
  }

  const Grid& grid_;
  const Transfers& transfers_;
  const RingCode& code_;
  const Expr first_lane_;
};

// Each of these is a whole number of kSwizzleAlignment, but the last. Outermost
// buffers lie first, so all are aligned.
Stmt AllocateAll(const Transfers& transfers, const Buffer& barriers,
                 Stmt body) {
  body = Allocate(barriers, body);
  for (const Buffer& buffer : transfers.staging) body = Allocate(buffer, body);
  for (const Ring& ring : transfers.rings) {
    for (const BoxLayout& tile : ring.tiles) {
      Buffer buffer = tile.buffer();
      buffer.elements *= ring.depth;
      body = Allocate(buffer, body);
    }
  }
  return body;
}

// A lone warpgroup leaves the tensor cores idle while it stores its results.
int BlocksOnAProcessor(const Machine& machine, int64_t warps,
                       int64_t shared_bytes) {
  return warps == kWarpgroupWarps && shared_bytes <= SharedRoom(machine, 2) ? 2
                                                                            : 1;
}

// Has the loader's warpgroup hand the registers that it does not need to the
// `warps` that compute. Those are waited for, so the block must not ask for
// more than it was launched with.
void TradeRegisters(int64_t warps, int resident, Stmt& workers, Stmt& loader) {
  const int64_t all = warps + kWarpgroupWarps;
  const int64_t each = kProcessorRegisters / (resident * all * kWarpSize) /
                       kRegisterUnit * kRegisterUnit;
  const int64_t more = (each * all - kLoaderRegisters * kWarpgroupWarps) /
                       warps / kRegisterUnit * kRegisterUnit;
  loader = Block({Issue(kSetRegisters, {}, {kLoaderRegisters, each}), loader});
  workers = Block({Issue(kSetRegisters, {}, {more, each}), workers});
}

}  // namespace

absl::StatusOr<Stmt> Specialize(Grid grid, const Transfers& transfers,
                                const Machine& machine) {
  const RingCode code(transfers.rings);
  absl::Status status;
  Stmt loader = Loader(grid, code, grid.body, status);
  if (!status.ok()) return status;
  Stmt workers = Workers(grid, transfers, code).Convert(grid.body);
  const Expr lane = grid.Lane();
  if (!transfers.staging.empty()) {
    // Shared memory must outlive its readers.
    workers = Block({workers, If(Eq(lane, 0), Issue(kWaitForBoxes, {}, {0}))});
  }

  const int64_t warps = grid.warps();
  const int resident = BlocksOnAProcessor(
      machine, warps,
      PlanScratch(AllocateAll(transfers, code.barriers(), workers),
                  Memory::kShared)
          .bytes);
  // Registers pass only between whole warpgroups. One that is alone on its
  // processor has all that it can name.
  const bool trades =
      warps % kWarpgroupWarps == 0 && warps * resident > kWarpgroupWarps;
  const int64_t all = warps + (trades ? kWarpgroupWarps : 1);
  const Expr warp = Var("warp", Index(all));
  loader = If(And(Eq(warp, warps), Eq(lane, 0)), loader);
  if (trades) TradeRegisters(warps, resident, workers, loader);
  const Expr uniform =
      Call(std::string(kUniform), DType::kI32, 1, {Cast(DType::kI32, warp)});
  workers = Let(grid.warp(), Cast(DType::kIndex, uniform), workers);
  grid.threads[grid.warp_axis()] = warp;
  grid.body = AllocateAll(transfers, code.barriers(),
                          code.Start(And(Eq(warp, 0), Eq(lane, 0)), warps,
                                     If(Lt(warp, warps), workers, loader)));
  if (!transfers.tiles) return ToLaunch(grid);

  const Expr blocks =
      Cast(DType::kIndex, Call(std::string(kResidentBlocks), DType::kU16, 1, {},
                               {resident, machine.processors}));
  grid.body = Let(transfers.last_block, blocks - 1, grid.body);
  const Stmt launch = ToLaunch(grid);
  return For(launch->var, Min(transfers.tiles, blocks), launch->loop,
             launch->body[0]);
}

}  // namespace kiln::cuda
