#ifndef KILN_IR_EVALUATOR_MEMORY_H_
#define KILN_IR_EVALUATOR_MEMORY_H_

// The memory that several threads can reach: a kernel's arguments, and a GPU
// block's shared buffers.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/evaluator/bytecode.h"
#include "ir/evaluator/history.h"
#include "ir/evaluator/instruction.h"

namespace kiln::evaluator {

struct Bytes {
  std::span<std::byte> values;
  // A byte for each of `values`, 0 where it is undefined. Null for read-only
  // memory that is all defined.
  std::byte* defined = nullptr;

  Bytes From(int64_t offset) const {
    return {values.subspan(offset),
            defined == nullptr ? nullptr : defined + offset};
  }
  void Mark(bool is_defined) const;
};

// One thread's access to one element.
struct Touch {
  int buffer = 0;
  int64_t element = 0;
  int thread = 0;
  // Which allocation of a shared buffer it means. Those of one buffer in a loop
  // have the same bytes, but do not see each other's values.
  uint32_t allocation = 0;
};

class WatchedMemory {
 public:
  // There is one of `arguments` for each of the kernel's; it may be short.
  WatchedMemory(const Kernel& kernel, const Bytecode& code,
                std::span<const Bytes> arguments);

  // Loops that are not serial. Races are sought only inside one.
  void EnterConcurrentLoop();
  void BeginTurn() { clock_.BeginUnit(); }
  void LeaveConcurrentLoop() { --depth_; }
  // Makes shared memory undefined. `watcher` may be null.
  void BeginBlock(BlockWatcher* watcher);
  // It counts for all warps, so those that skip it must not be sharers().
  void PassBarrier() { clock_.PassBarrier(); }
  // The block's warps that have written, or read shared memory; one bit each.
  uint32_t sharers() const { return sharers_; }

  int64_t elements(int buffer) const { return views_[buffer].elements; }
  // The element must be in range. On false, fault() completes a sentence whose
  // subject is the access.
  bool Read(const Touch& touch, LaneValue& value);
  bool Write(const Touch& touch, LaneValue value);
  const std::string& fault() const { return fault_; }
  // Shared memory by its bytes, unwatched. False if they are out of range.
  bool Peek(int64_t address, DType type, LaneValue& value) const;
  bool Poke(int64_t address, DType type, LaneValue value);

 private:
  struct View {
    DType type = DType::kF32;
    int size = 1;  // of an element
    int64_t elements = 0;
    Bytes bytes = {};
    bool writable = false;
    // `cells` entries for each element, where they are kept.
    int cells = 1;
    History* histories = nullptr;
    uint32_t* allocations = nullptr;
  };

  void PlaceSharedBuffers(const Bytecode& code);
  bool Races(const History& history, const Event* earlier);
  bool Notify(const View& view, const Touch& touch, bool write);

  Clock clock_;
  int depth_ = 0;
  std::vector<View> views_;
  std::vector<std::vector<History>> histories_;
  std::string fault_;

  BlockWatcher* watcher_ = nullptr;
  uint32_t sharers_ = 0;
  int grain_ = 8;  // the bytes of a cell of shared memory
  std::vector<std::byte> shared_values_;
  std::vector<std::byte> shared_defined_;
  std::vector<History> shared_histories_;
  std::vector<uint32_t> shared_allocations_;
};

}  // namespace kiln::evaluator

#endif  // KILN_IR_EVALUATOR_MEMORY_H_
