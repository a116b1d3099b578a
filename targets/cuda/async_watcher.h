#ifndef KILN_TARGETS_CUDA_ASYNC_WATCHER_H_
#define KILN_TARGETS_CUDA_ASYNC_WATCHER_H_

// Finds races between a block's threads and the units that work on its shared
// memory beside them: TMA and the tensor cores. Each warp knows how far every
// warp and every mbarrier has got, and learns more only by synchronising. An
// access races with any that it does not know to be over, so what is found does
// not depend on the order in which the evaluator runs the warps.

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string_view>
#include <vector>

#include "ir/evaluator/instruction.h"

namespace kiln::cuda {

// The functions that take a warp's Execution report faults to it.
class AsyncWatcher final : public BlockWatcher {
 public:
  // Races are sought in aligned cells of this many bytes.
  static constexpr int64_t kCellBytes = 16;

  enum Unit : uint8_t { kTensorCores, kTma };

  AsyncWatcher(int warps, int64_t bytes);

  std::string_view Touch(int thread, int64_t address, bool write) override;
  void PassBarrier(uint32_t warps) override;
  std::string_view EndBlock() override;

  void SyncWarp(const Execution& warp);
  void FenceProxy(const Execution& warp);
  void SetRegisters(Execution& warp, int64_t count, int64_t at_launch);

  // mbarriers go by their addresses.
  void Init(const Execution& warp, int64_t barrier, int64_t arrivals);
  void FenceInit(const Execution& warp);
  void Arrive(Execution& warp, int64_t barrier, int64_t bytes);
  void Wait(Execution& warp, int64_t barrier, int64_t parity);
  // TMA writes these bytes, at some time before the barrier's phase ends.
  void Land(Execution& warp, int64_t barrier, int64_t address, int64_t bytes);

  // The unit reads this cell, at some time before its group is waited for.
  void Read(Execution& warp, Unit unit, int64_t address);
  void Commit(const Execution& warp, Unit unit);
  void WaitForGroups(const Execution& warp, Unit unit, int64_t pending);
  // The number of the open group, and of the first that may be unfinished.
  int64_t open_group(const Execution& warp) const;
  int64_t finished_groups(const Execution& warp) const;

  // Whether a wgmma.fence has come since the warp's last group or pin.
  bool& fenced(const Execution& warp);
  // All the warps of a warpgroup must give the same sequence of these.
  void Agree(const Execution& warp, uint64_t value);

 private:
  // A time for each warp, before which its accesses are over, and then for each
  // mbarrier a number of phases that have ended.
  using Knowledge = std::vector<uint32_t>;

  struct Queue {
    std::vector<int64_t> open;  // cells
    std::deque<std::vector<int64_t>> committed;
    int64_t finished = 0;
  };
  struct Warp {
    Knowledge known;
    std::vector<uint32_t> fences;  // times
    std::array<Queue, 2> queues;   // by Unit
    bool fenced = false;
    std::vector<uint64_t> agreed;
  };
  struct Barrier {
    int number = 0;  // its place in a Knowledge
    int author = 0;
    uint32_t made = 0;
    uint32_t fenced = 0;
    int64_t arrivals = 0;
    int64_t missing = 0;
    int64_t bytes = 0;
    uint32_t phase = 0;
    uint32_t last_landing = 0;  // the phases that TMA needs to end
    Knowledge gathered = {};
    Knowledge released = {};
  };
  // Time 0 is never.
  struct Cell {
    uint32_t written = 0;  // by a thread
    int writer = 0;
    int barrier = 0;  // whose `phases` end TMA's write
    uint32_t phases = 0;
    int readers = 0;  // unfinished ones
  };

  Warp& StateOf(const Execution& warp);
  bool Knows(int warp, int about, uint32_t time) const;
  bool HasLanded(int warp, const Cell& cell) const;
  // Whether it knows of a proxy fence that the other warp made after `time`.
  bool KnowsOfFence(int warp, int about, uint32_t time) const;
  bool KnowsOfUnitReads(int warp, int64_t cell) const;
  Cell* CellAt(Execution& warp, int64_t address);
  Barrier* BarrierAt(Execution& warp, int64_t address);
  static void Advance(Barrier& barrier);

  uint32_t now_ = 1;
  std::vector<Warp> warps_;
  std::map<int64_t, Barrier> barriers_;
  std::vector<Cell> cells_;
  // For each cell and warp: when its threads last read it, and its units.
  std::vector<uint32_t> thread_reads_;
  std::vector<uint32_t> unit_reads_;
  int64_t spare_registers_ = 0;
};

}  // namespace kiln::cuda

#endif  // KILN_TARGETS_CUDA_ASYNC_WATCHER_H_
