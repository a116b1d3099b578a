#include "targets/cuda/async_watcher.h"

#include <algorithm>
#include <utility>

#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kRacesWithLoad = "races with a write by TMA";
constexpr std::string_view kRacesWithRead = "races with a read by wgmma or TMA";

int NumberOf(const Execution& warp) { return warp.first_thread() / kWarpSize; }

uint32_t At(const std::vector<uint32_t>& known, size_t i) {
  return i < known.size() ? known[i] : 0;
}

void Merge(std::vector<uint32_t>& into, const std::vector<uint32_t>& more) {
  into.resize(std::max(into.size(), more.size()));
  for (size_t i = 0; i < more.size(); ++i) into[i] = std::max(into[i], more[i]);
}

}  // namespace

AsyncWatcher::AsyncWatcher(int warps, int64_t bytes)
    : warps_(warps),
      cells_(bytes / kCellBytes),
      thread_reads_(cells_.size() * warps),
      unit_reads_(cells_.size() * warps) {
  for (Warp& warp : warps_) warp.known.resize(warps);
}

AsyncWatcher::Warp& AsyncWatcher::StateOf(const Execution& warp) {
  return warps_[NumberOf(warp)];
}

bool AsyncWatcher::Knows(int warp, int about, uint32_t time) const {
  return time == 0 || time < warps_[warp].known[about];
}

bool AsyncWatcher::KnowsOfFence(int warp, int about, uint32_t time) const {
  if (time == 0) return true;
  const std::vector<uint32_t>& fences = warps_[about].fences;
  const auto fence = std::ranges::upper_bound(fences, time);
  return fence != fences.end() && Knows(warp, about, *fence);
}

bool AsyncWatcher::HasLanded(int warp, const Cell& cell) const {
  return cell.phases <= At(warps_[warp].known, cell.barrier);
}

bool AsyncWatcher::KnowsOfUnitReads(int warp, int64_t cell) const {
  for (int other = 0; other < std::ssize(warps_); ++other) {
    if (!Knows(warp, other, unit_reads_[cell * warps_.size() + other]))
      return false;
  }
  return true;
}

std::string_view AsyncWatcher::Touch(int thread, int64_t address, bool write) {
  const int warp = thread / kWarpSize;
  const int64_t index = address / kCellBytes;
  Cell& cell = cells_[index];
  if (!HasLanded(warp, cell)) return kRacesWithLoad;
  if (!write) {
    thread_reads_[index * warps_.size() + warp] = now_;
    return {};
  }
  if (cell.readers > 0 || !KnowsOfUnitReads(warp, index)) {
    return kRacesWithRead;
  }
  cell.written = now_;
  cell.writer = warp;
  return {};
}

void AsyncWatcher::PassBarrier(uint32_t warps) {
  ++now_;
  Knowledge all(warps_.size());
  for (size_t i = 0; i < warps_.size(); ++i) {
    if ((warps >> i & 1) == 0) continue;
    warps_[i].known[i] = now_;
    Merge(all, warps_[i].known);
  }
  for (size_t i = 0; i < warps_.size(); ++i) {
    if ((warps >> i & 1) != 0) warps_[i].known = all;
  }
}

std::string_view AsyncWatcher::EndBlock() {
  Knowledge all;
  for (size_t i = 0; i < warps_.size(); ++i) {
    Merge(all, warps_[i].known);
    if (warps_[i].agreed != warps_[i - i % kWarpgroupWarps].agreed) {
      return "the warps of a warpgroup do not execute the same instructions";
    }
    for (const Queue& queue : warps_[i].queues) {
      if (!queue.open.empty() || !queue.committed.empty()) {
        return "a block ends while wgmma or TMA reads its shared memory";
      }
    }
  }
  for (const auto& [address, barrier] : barriers_) {
    if (barrier.last_landing > At(all, barrier.number)) {
      return "a block ends while TMA writes its shared memory";
    }
  }
  return {};
}

void AsyncWatcher::SyncWarp(const Execution& warp) {
  StateOf(warp).known[NumberOf(warp)] = ++now_;
}

void AsyncWatcher::FenceProxy(const Execution& warp) {
  StateOf(warp).fences.push_back(++now_);
}

void AsyncWatcher::SetRegisters(Execution& warp, int64_t count,
                                int64_t at_launch) {
  if (count % 8 != 0 || count < 24 || count > 256 ||
      warps_.size() % kWarpgroupWarps != 0) {
    return warp.Fault("needs whole warpgroups, and 24 to 256 in eights");
  }
  if (count - at_launch > spare_registers_) return warp.Suspend();
  spare_registers_ -= count - at_launch;
  Agree(warp, count);
}

void AsyncWatcher::Init(const Execution& warp, int64_t barrier,
                        int64_t arrivals) {
  const auto number = static_cast<int>(warps_.size() + barriers_.size());
  barriers_[barrier] = {.number = number,
                        .author = NumberOf(warp),
                        .made = now_,
                        .arrivals = arrivals,
                        .missing = arrivals};
}

void AsyncWatcher::FenceInit(const Execution& warp) {
  for (auto& [address, barrier] : barriers_) {
    if (barrier.author == NumberOf(warp)) barrier.fenced = now_;
  }
}

AsyncWatcher::Barrier* AsyncWatcher::BarrierAt(Execution& warp,
                                               int64_t address) {
  const auto found = barriers_.find(address);
  if (found != barriers_.end() &&
      Knows(NumberOf(warp), found->second.author, found->second.made)) {
    return &found->second;
  }
  warp.Fault("races with the start of its mbarrier");
  return nullptr;
}

void AsyncWatcher::Advance(Barrier& barrier) {
  if (barrier.missing != 0 || barrier.bytes != 0) return;
  barrier.missing = barrier.arrivals;
  barrier.released = barrier.gathered;
  barrier.released.resize(
      std::max<size_t>(barrier.released.size(), barrier.number + 1));
  barrier.released[barrier.number] = ++barrier.phase;
}

void AsyncWatcher::Arrive(Execution& warp, int64_t address, int64_t bytes) {
  Barrier* barrier = BarrierAt(warp, address);
  if (barrier == nullptr) return;
  // Unless the arrival must follow the end of the last phase, it could be
  // counted for that one.
  const Knowledge& known = StateOf(warp).known;
  if (barrier->missing == 0 || At(known, barrier->number) < barrier->phase) {
    return warp.Fault("races with the phase before");
  }
  --barrier->missing;
  barrier->bytes += bytes;
  Merge(barrier->gathered, known);
  Advance(*barrier);
}

void AsyncWatcher::Wait(Execution& warp, int64_t address, int64_t parity) {
  const Barrier* barrier = BarrierAt(warp, address);
  if (barrier == nullptr) return;
  if (barrier->phase % 2 == parity) return warp.Suspend();
  Knowledge& known = StateOf(warp).known;
  if (At(known, barrier->number) + 1 < barrier->phase) {
    return warp.Fault("races: it could pass two phases earlier");
  }
  Merge(known, barrier->released);
}

AsyncWatcher::Cell* AsyncWatcher::CellAt(Execution& warp, int64_t address) {
  if (address < 0 || address / kCellBytes >= std::ssize(cells_)) {
    warp.Fault("reaches outside shared memory");
    return nullptr;
  }
  Cell& cell = cells_[address / kCellBytes];
  const int own = NumberOf(warp);
  if (!HasLanded(own, cell)) warp.Fault(kRacesWithLoad);
  if (!KnowsOfFence(own, cell.writer, cell.written)) {
    warp.Fault("races with a write, which needs a proxy fence and a barrier");
  }
  return &cell;
}

void AsyncWatcher::Land(Execution& warp, int64_t address_of_barrier,
                        int64_t address, int64_t bytes) {
  Barrier* barrier = BarrierAt(warp, address_of_barrier);
  if (barrier == nullptr) return;
  const int own = NumberOf(warp);
  if (barrier->fenced == 0 || !Knows(own, barrier->author, barrier->fenced)) {
    return warp.Fault("races with the start of its mbarrier, with no fence");
  }
  barrier->last_landing = barrier->phase + 1;
  for (int64_t at = address; at < address + bytes; at += kCellBytes) {
    Cell* cell = CellAt(warp, at);
    if (cell == nullptr) return;
    if (cell->readers > 0 || !KnowsOfUnitReads(own, at / kCellBytes)) {
      return warp.Fault(kRacesWithRead);
    }
    for (int other = 0; other < std::ssize(warps_); ++other) {
      if (!KnowsOfFence(
              own, other,
              thread_reads_[at / kCellBytes * warps_.size() + other])) {
        return warp.Fault("races with a read, which needs a proxy fence");
      }
    }
    *cell = {.barrier = barrier->number, .phases = barrier->last_landing};
  }
  barrier->bytes -= bytes;
  Advance(*barrier);
}

void AsyncWatcher::Read(Execution& warp, Unit unit, int64_t address) {
  Cell* cell = CellAt(warp, address);
  if (cell == nullptr) return;
  ++cell->readers;
  StateOf(warp).queues[unit].open.push_back(address / kCellBytes);
}

void AsyncWatcher::Commit(const Execution& warp, Unit unit) {
  Queue& queue = StateOf(warp).queues[unit];
  queue.committed.push_back(std::exchange(queue.open, {}));
}

void AsyncWatcher::WaitForGroups(const Execution& warp, Unit unit,
                                 int64_t pending) {
  Queue& queue = StateOf(warp).queues[unit];
  for (; std::ssize(queue.committed) > pending; queue.committed.pop_front()) {
    ++queue.finished;
    for (const int64_t cell : queue.committed.front()) {
      --cells_[cell].readers;
      unit_reads_[cell * warps_.size() + NumberOf(warp)] = now_;
    }
  }
}

int64_t AsyncWatcher::open_group(const Execution& warp) const {
  const Queue& queue = warps_[NumberOf(warp)].queues[kTensorCores];
  return queue.finished + std::ssize(queue.committed);
}

int64_t AsyncWatcher::finished_groups(const Execution& warp) const {
  return warps_[NumberOf(warp)].queues[kTensorCores].finished;
}

bool& AsyncWatcher::fenced(const Execution& warp) {
  return StateOf(warp).fenced;
}

void AsyncWatcher::Agree(const Execution& warp, uint64_t value) {
  StateOf(warp).agreed.push_back(value);
}

}  // namespace kiln::cuda
