#include "targets/cuda/sm90_meanings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "targets/cuda/async_watcher.h"
#include "targets/cuda/fragments.h"
#include "targets/cuda/sm90_instructions.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kChunk = AsyncWatcher::kCellBytes;

AsyncWatcher& WatcherOf(Execution& warp) {
  return static_cast<AsyncWatcher&>(warp.watcher());
}

int64_t Immediate(const Execution& warp, size_t i) {
  return warp.call().integers()[i];
}

int64_t Integer(Execution& warp, int operand, int thread) {
  const LaneValue value = warp.Operand(operand, thread, 0);
  if (!value.defined) warp.Fault("depends on undefined memory");
  return static_cast<int64_t>(value.bits);
}

// An operand that all the threads of the warp must agree on.
int64_t Uniform(Execution& warp, int operand) {
  const int64_t value = Integer(warp, operand, 0);
  for (int thread = 1; thread < kWarpSize; ++thread) {
    if (Integer(warp, operand, thread) != value) {
      warp.Fault("has an operand that differs between threads");
    }
  }
  return value;
}

// An instruction that each thread executes on its own.
template <void (*kRun)(Execution&, int thread)>
void EachThread(Execution& warp) {
  for (uint32_t rest = warp.active(); rest != 0; rest &= rest - 1) {
    kRun(warp, std::countr_zero(rest));
  }
}

int64_t Swizzle(int64_t address, int64_t width) {
  return address ^ (address >> 7) % (width / 16) << 4;
}

// A tensor map, and the coordinates that one thread gives with it.
class Transfer {
 public:
  Transfer(Execution& warp, int thread)
      : size_(ByteSize(warp.call().arg(0).type())),
        swizzle_(warp.call().integers().back()) {
    const auto rank = static_cast<int>(Immediate(warp, 0));
    address_ = warp.Address(3 * rank + 1, thread);
    valid_ = rank >= 2 && rank <= 5;
    for (int i = 0; i < rank; ++i) {
      const Axis& axis = axes_.emplace_back(
          Integer(warp, 3 * i + 1, thread), Integer(warp, 3 * i + 2, thread),
          Integer(warp, 3 * i + 3, thread), Immediate(warp, 2 * i + 1),
          Immediate(warp, 2 * i + 2));
      count_ *= axis.length;
      valid_ &= axis.extent >= 1 && axis.length * axis.step <= 256 &&
                axis.step <= 8 &&
                axis.start == static_cast<int32_t>(axis.start) &&
                (axis.start >= 0 || warp.call().name() == kLoadBox) &&
                (i == 0 ? axis.stride == 1 && axis.step == 1
                        : axis.stride > 0 && axis.stride * size_ % 16 == 0);
    }
    valid_ &= (swizzle_ == 32 || swizzle_ == 64 || swizzle_ == 128) &&
              axes_[0].length * size_ == swizzle_ &&
              address_ % (8 * swizzle_) == 0 &&
              axes_[0].start * size_ % 16 == 0 &&
              Integer(warp, 0, thread) * size_ % 16 == 0;
    if (!valid_) warp.Fault("has a tensor map or a place that TMA refuses");
  }

  int64_t count() const { return valid_ ? count_ : 0; }
  int64_t bytes() const { return count() * size_; }
  int64_t address() const { return address_; }
  int64_t AddressOf(int64_t element) const {
    return Swizzle(address_ + element * size_, swizzle_);
  }

  // Where an element of the box is in the array, if it is inside.
  std::optional<int64_t> OffsetOf(int64_t element, bool storing) const {
    int64_t offset = 0;
    for (const Axis& axis : axes_) {
      const int64_t at = axis.start + element % axis.length * axis.step;
      const int64_t unit = storing && &axis == axes_.data() ? 16 / size_ : 1;
      if (at < 0 || at / unit * unit >= axis.extent) return std::nullopt;
      offset += at * axis.stride;
      element /= axis.length;
    }
    return offset;
  }

 private:
  struct Axis {
    int64_t extent;
    int64_t stride;
    int64_t start;
    int64_t length;
    int64_t step;
  };

  int64_t size_;
  int64_t swizzle_;
  int64_t address_ = 0;
  int64_t count_ = 1;
  bool valid_ = true;
  std::vector<Axis> axes_;
};

void LoadBox(Execution& warp, int thread) {
  const Transfer box(warp, thread);
  const auto last = static_cast<int>(warp.call().args().size() - 1);
  WatcherOf(warp).Land(warp, warp.Address(last, thread), box.address(),
                       box.bytes());
  const DType type = warp.call().arg(0).type();
  for (int64_t i = 0; i < box.count(); ++i) {
    const std::optional<int64_t> offset = box.OffsetOf(i, /*storing=*/false);
    warp.Poke(box.AddressOf(i), type,
              offset ? warp.Read(0, thread, *offset) : LaneValue());
  }
}

void StoreBox(Execution& warp, int thread) {
  const Transfer box(warp, thread);
  for (int64_t at = 0; at < box.bytes(); at += kChunk) {
    WatcherOf(warp).Read(warp, AsyncWatcher::kTma, box.address() + at);
  }
  WatcherOf(warp).Commit(warp, AsyncWatcher::kTma);
  const DType type = warp.call().arg(0).type();
  for (int64_t i = 0; i < box.count(); ++i) {
    if (const auto offset = box.OffsetOf(i, /*storing=*/true)) {
      warp.Write(0, thread, *offset, warp.Peek(box.AddressOf(i), type));
    }
  }
}

// The hardware counts stores for each thread, and the watcher for each warp.
template <void (*kRun)(Execution&, int thread)>
void FirstThread(Execution& warp) {
  if (warp.active() != 1) return warp.Fault("is not for lane 0 alone");
  kRun(warp, 0);
}

void WaitForBoxes(Execution& warp, int /*thread*/) {
  WatcherOf(warp).WaitForGroups(warp, AsyncWatcher::kTma, Immediate(warp, 0));
}

void StoreMatrices(Execution& warp) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (warp.Address(0, lane) % 16 != 0) return warp.Fault("is misaligned");
    for (int e = 0; e < 8; ++e) {
      warp.Write(0, e / 2 * 8 + lane / 4, 2 * (lane % 4) + e % 2,
                 warp.Operand(1, lane, e));
    }
  }
}

// Lines `first` onwards of the matrix that a descriptor operand describes.
std::vector<Line> Described(Execution& warp, int operand, int first,
                            int count) {
  const auto bits = static_cast<uint64_t>(Uniform(warp, operand));
  WatcherOf(warp).Agree(warp, bits);
  const auto field = [&](int at) {
    return static_cast<int64_t>(bits >> at & 0x3fff) << 4;
  };
  const int64_t start = field(0);
  const int64_t leading = field(16);
  const int64_t stride = field(32);
  const int64_t width = 256 >> (bits >> 62);
  const auto type = static_cast<DType>(Immediate(warp, operand));
  const int size = ByteSize(type);
  const bool transposed = Immediate(warp, 2 + operand) != 0;
  std::vector<Line> lines(count);
  if (width == 256 || (bits & 0x3fffc000c000c000) != 0 ||
      start % (8 * width) > (transposed ? 0 : width - 32) ||
      (transposed && size == 1)) {
    warp.Fault("has a descriptor of a form that is not known to work");
    return lines;
  }
  for (int i = 0; i < count; ++i) {
    const int64_t line = first + i;
    for (int k = 0; k < 32 / size; ++k) {
      const int64_t address = Swizzle(
          start +
              (transposed
                   ? line * size / width * leading + line * size % width +
                         k / 8 * stride + k % 8 * width
                   : line / 8 * stride + line % 8 * width + int64_t{k} * size),
          width);
      if (address % kChunk == 0) {
        WatcherOf(warp).Read(warp, AsyncWatcher::kTensorCores, address);
      }
      lines[i].Set(k, type, warp.Peek(address, type));
    }
  }
  return lines;
}

// While a group is unfinished its sums are undefined to all but the next wgmma.
// Their spare bits say so, and hold the group's number.
struct Unfinished {
  static constexpr uint64_t kTag = 0xa5;

  static LaneValue Wrap(LaneValue sum, int64_t group) {
    return {kTag << 56 | static_cast<uint64_t>(group) << 33 |
                uint64_t{sum.defined ? 1U : 0U} << 32 | (sum.bits & 0xffffffff),
            false};
  }
  static bool Is(LaneValue sum) {
    return !sum.defined && sum.bits >> 56 == kTag;
  }
  static int64_t GroupOf(LaneValue sum) {
    return static_cast<int64_t>(sum.bits << 8 >> 41);
  }
  static LaneValue Unwrap(LaneValue sum, DType type) {
    if (!Is(sum)) return sum;
    const auto low = static_cast<int64_t>(sum.bits & 0xffffffff);
    return {static_cast<uint64_t>(IsFloat(type) ? low : WrapToType(type, low)),
            (sum.bits >> 32 & 1) != 0};
  }
};

void Wgmma(Execution& warp) {
  AsyncWatcher& watcher = WatcherOf(warp);
  if (!watcher.fenced(warp)) {
    return warp.Fault("races with its registers, with no wgmma.fence");
  }
  const Expr call = warp.call();
  const auto sums = static_cast<int>(call.args().size() - 2);
  std::array<Line, 16> rows;
  if (call.arg(0).lanes() > 1) {
    rows = RowsOf(warp, 0);
  } else {
    const int w = warp.first_thread() / kWarpSize % kWarpgroupWarps;
    std::ranges::copy(Described(warp, 0, 16 * w, 16), rows.begin());
  }
  const std::vector<Line> columns = Described(warp, 1, 0, 2 * sums);
  const DType type = call.arg(2).type();
  const int64_t group = watcher.open_group(warp);
  for (int i = 0; i < sums; ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const LaneValue sum = AddProducts(
          type, Unfinished::Unwrap(warp.Operand(2 + i, lane, 0), type),
          rows[lane / 4 + 8 * (i / 2 % 2)],
          columns[8 * (i / 4) + 2 * (lane % 4) + i % 2]);
      warp.SetOperand(2 + i, lane, Unfinished::Wrap(sum, group));
    }
  }
}

void Pin(Execution& warp) {
  WatcherOf(warp).fenced(warp) = false;
  const int64_t finished = WatcherOf(warp).finished_groups(warp);
  for (int i = 0; i < std::ssize(warp.call().args()); ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const LaneValue sum = warp.Operand(i, lane, 0);
      if (Unfinished::Is(sum) && Unfinished::GroupOf(sum) >= finished) {
        return warp.Fault("races with a wgmma that was not waited for");
      }
      warp.SetOperand(i, lane,
                      Unfinished::Unwrap(sum, warp.call().arg(i).type()));
    }
  }
}

void CommitWgmma(Execution& warp) {
  WatcherOf(warp).fenced(warp) = false;
  WatcherOf(warp).Commit(warp, AsyncWatcher::kTensorCores);
}

void WaitForWgmma(Execution& warp) {
  WatcherOf(warp).WaitForGroups(warp, AsyncWatcher::kTensorCores,
                                Immediate(warp, 0));
  WatcherOf(warp).SyncWarp(warp);
}

void SetAll(Execution& warp, int64_t value) {
  for (int thread = 0; thread < warp.threads(); ++thread) {
    warp.SetResult(thread, 0, {static_cast<uint64_t>(value)});
  }
}

void SharedAddress(Execution& warp, int thread) {
  warp.SetResult(thread, 0, {static_cast<uint64_t>(warp.Address(0, thread))});
}

void InitBarrier(Execution& warp, int thread) {
  WatcherOf(warp).Init(warp, warp.Address(0, thread), Immediate(warp, 0));
}

void Arrive(Execution& warp, int thread) {
  WatcherOf(warp).Arrive(
      warp, warp.Address(0, thread),
      warp.call().integers().empty() ? 0 : Immediate(warp, 0));
}

void WaitForPhase(Execution& warp, int thread) {
  WatcherOf(warp).Wait(warp, warp.Address(0, thread), Integer(warp, 1, thread));
}

std::unique_ptr<BlockWatcher> Watch(int warps, int64_t bytes) {
  return std::make_unique<AsyncWatcher>(warps, bytes);
}

}  // namespace

InstructionSet Sm90Instructions() {
  InstructionSet set;
  const auto add = [&](std::string_view name, bool warp_wide,
                       void (*run)(Execution&)) {
    set[std::string(name)] = {.run = run,
                              .warp_wide = warp_wide,
                              .takes_places = true,
                              .watch = Watch};
  };
  add(kSharedAddress, false, EachThread<SharedAddress>);
  add(kUniform, true, [](Execution& w) { SetAll(w, Uniform(w, 0)); });
  add(kResidentBlocks, false,
      [](Execution& w) { SetAll(w, Immediate(w, 0) * Immediate(w, 1)); });
  add(kSetRegisters, true, [](Execution& w) {
    WatcherOf(w).SetRegisters(w, Immediate(w, 0), Immediate(w, 1));
  });
  add(kSyncWarp, true, [](Execution& w) { WatcherOf(w).SyncWarp(w); });
  add(kSyncThreads, true,
      [](Execution& w) { w.JoinBarrier(static_cast<int>(Immediate(w, 0))); });
  add(kInitBarrier, false, EachThread<InitBarrier>);
  add(kFenceInit, false, [](Execution& w) { WatcherOf(w).FenceInit(w); });
  add(kArrive, false, EachThread<Arrive>);
  add(kArriveAndExpect, false, EachThread<Arrive>);
  add(kWaitForPhase, false, EachThread<WaitForPhase>);
  add(kLoadBox, false, EachThread<LoadBox>);
  add(kStoreBox, false, FirstThread<StoreBox>);
  add(kWaitForBoxes, false, FirstThread<WaitForBoxes>);
  add(kFenceProxy, true, [](Execution& w) { WatcherOf(w).FenceProxy(w); });
  add(kStoreMatrices, true, StoreMatrices);
  add(kWgmma, true, Wgmma);
  add(kFenceWgmma, true, [](Execution& w) { WatcherOf(w).fenced(w) = true; });
  add(kCommitWgmma, true, CommitWgmma);
  add(kWaitForWgmma, true, WaitForWgmma);
  add(kPin, true, Pin);
  return set;
}

}  // namespace kiln::cuda
