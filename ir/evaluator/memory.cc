#include "ir/evaluator/memory.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace kiln::evaluator {
namespace {

template <typename T>
uint64_t Get(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return static_cast<uint64_t>(value);
}

template <typename T>
void Put(std::byte* to, uint64_t bits) {
  const auto value = static_cast<T>(bits);
  std::memcpy(to, &value, sizeof value);
}

uint64_t Get(const std::byte* from, int size, bool is_signed) {
  switch (size) {
    case 1:
      return is_signed ? Get<int8_t>(from) : Get<uint8_t>(from);
    case 2:
      return is_signed ? Get<int16_t>(from) : Get<uint16_t>(from);
    case 4:
      return is_signed ? Get<int32_t>(from) : Get<uint32_t>(from);
    default:
      return Get<uint64_t>(from);
  }
}

void Put(std::byte* to, int size, uint64_t bits) {
  switch (size) {
    case 1:
      return Put<uint8_t>(to, bits);
    case 2:
      return Put<uint16_t>(to, bits);
    case 4:
      return Put<uint32_t>(to, bits);
    default:
      return Put<uint64_t>(to, bits);
  }
}

constexpr uint64_t kAllDefined = ~uint64_t{0};
// Stands for the Touch::allocation of what Poke wrote.
constexpr uint32_t kAnyAllocation = ~uint32_t{0};

}  // namespace

void Bytes::Mark(bool is_defined) const {
  if (defined == nullptr) return;
  std::fill_n(defined, values.size(),
              is_defined ? std::byte{0xff} : std::byte{0});
}

WatchedMemory::WatchedMemory(const Kernel& kernel, const Bytecode& code,
                             std::span<const Bytes> arguments) {
  for (const PlacedBuffer& placed : code.buffers) {
    const Buffer& buffer = placed.buffer;
    views_.push_back({buffer.type, ByteSize(buffer.type), buffer.elements});
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    using Role = KernelArgument::Role;
    const Role role = kernel.arguments[i].role;
    View& view = views_[i];
    view.bytes = arguments[i];
    view.elements =
        std::min(view.elements, std::ssize(view.bytes.values) / view.size);
    view.writable = view.bytes.defined != nullptr &&
                    (role == Role::kOutput || role == Role::kTemporary);
    if (view.writable && code.concurrent) {
      view.histories = histories_.emplace_back(view.elements).data();
    }
  }
  PlaceSharedBuffers(code);
}

void WatchedMemory::PlaceSharedBuffers(const Bytecode& code) {
  // Buffers of several types share bytes, so the smallest sets the grain.
  for (const PlacedBuffer& placed : code.buffers) {
    if (placed.buffer.memory != Memory::kShared) continue;
    grain_ = std::min(grain_, ByteSize(placed.buffer.type));
  }
  shared_values_.resize(code.shared_bytes);
  shared_defined_.resize(code.shared_bytes);
  shared_histories_.resize(code.shared_bytes / grain_);
  shared_allocations_.resize(code.shared_bytes / grain_);
  const Bytes all{shared_values_, shared_defined_.data()};
  for (size_t i = 0; i < views_.size(); ++i) {
    const PlacedBuffer& placed = code.buffers[i];
    if (placed.buffer.memory != Memory::kShared) continue;
    View& view = views_[i];
    view.bytes = all.From(placed.position);
    view.writable = true;
    view.cells = view.size / grain_;
    view.histories = shared_histories_.data() + placed.position / grain_;
    view.allocations = shared_allocations_.data() + placed.position / grain_;
  }
}

void WatchedMemory::EnterConcurrentLoop() {
  if (depth_++ == 0) clock_.BeginRegion();
}

void WatchedMemory::BeginBlock(BlockWatcher* watcher) {
  watcher_ = watcher;
  sharers_ = 0;
  std::ranges::fill(shared_defined_, std::byte{0});
  std::ranges::fill(shared_histories_, History{});
}

bool WatchedMemory::Races(const History& history, const Event* earlier) {
  if (earlier == nullptr) return false;
  fault_ = absl::StrCat("races with a ",
                        earlier == &history.write ? "write" : "read", " by ",
                        clock_.Author(*earlier));
  return true;
}

bool WatchedMemory::Notify(const View& view, const Touch& touch, bool write) {
  const bool shared = view.allocations != nullptr;
  if (shared || write) sharers_ |= 1U << touch.thread / kWarpSize;
  if (!shared || watcher_ == nullptr) return true;
  const int64_t start = view.bytes.values.data() - shared_values_.data();
  fault_ =
      watcher_->Touch(touch.thread, start + touch.element * view.size, write);
  return fault_.empty();
}

bool WatchedMemory::Peek(int64_t address, DType type, LaneValue& value) const {
  const int size = ByteSize(type);
  if (address < 0 || address + size > std::ssize(shared_values_)) return false;
  value = {Get(&shared_values_[address], size, IsSigned(type)),
           Get(&shared_defined_[address], size, true) == kAllDefined};
  return true;
}

bool WatchedMemory::Poke(int64_t address, DType type, LaneValue value) {
  const int size = ByteSize(type);
  if (address < 0 || address + size > std::ssize(shared_values_)) return false;
  Put(&shared_values_[address], size, value.bits);
  Put(&shared_defined_[address], size, value.defined ? kAllDefined : 0);
  shared_allocations_[address / grain_] = kAnyAllocation;
  return true;
}

bool WatchedMemory::Read(const Touch& touch, LaneValue& value) {
  const View& view = views_[touch.buffer];
  const int64_t offset = touch.element * view.size;
  value.bits = Get(&view.bytes.values[offset], view.size, IsSigned(view.type));
  value.defined =
      view.bytes.defined == nullptr ||
      Get(view.bytes.defined + offset, view.size, true) == kAllDefined;
  if (view.histories == nullptr || depth_ == 0) return true;
  const int64_t first = touch.element * view.cells;
  if (view.allocations != nullptr &&
      view.allocations[first] != touch.allocation &&
      view.allocations[first] != kAnyAllocation) {
    value.defined = false;
  }
  if (!Notify(view, touch, /*write=*/false)) return false;
  for (History& history : std::span(view.histories + first, view.cells)) {
    if (Races(history, clock_.Read(history, touch.thread))) return false;
  }
  return true;
}

bool WatchedMemory::Write(const Touch& touch, LaneValue value) {
  const View& view = views_[touch.buffer];
  if (!view.writable) {
    fault_ = "changes read-only memory";
    return false;
  }
  const int64_t offset = touch.element * view.size;
  Put(&view.bytes.values[offset], view.size, value.bits);
  Put(view.bytes.defined + offset, view.size, value.defined ? kAllDefined : 0);
  if (view.histories == nullptr || depth_ == 0) return true;
  const int64_t first = touch.element * view.cells;
  if (view.allocations != nullptr) {
    std::fill_n(view.allocations + first, view.cells, touch.allocation);
  }
  if (!Notify(view, touch, /*write=*/true)) return false;
  for (History& history : std::span(view.histories + first, view.cells)) {
    if (Races(history, clock_.Write(history, touch.thread))) return false;
  }
  return true;
}

}  // namespace kiln::evaluator
