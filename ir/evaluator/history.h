#ifndef KILN_IR_EVALUATOR_HISTORY_H_
#define KILN_IR_EVALUATOR_HISTORY_H_

// Finds races. A region is a parallel loop or a GPU launch; its units are the
// turns or the blocks, and run one after another here. Two accesses in a region
// are ordered only if they are in one unit, and are by one thread or have a
// barrier between them.

#include <cstdint>
#include <string>

namespace kiln::evaluator {

// An access. Time 0 is before every region.
struct Event {
  uint32_t time = 0;
  int32_t thread = 0;
};

// The accesses to one piece of memory that a later one could race with.
struct History {
  Event write;
  Event read;
};

class Clock {
 public:
  void BeginRegion() { region_ = unit_ = ++now_; }
  void BeginUnit() { unit_ = ++now_; }
  void PassBarrier() { ++now_; }

  // Each records an access, and returns an earlier one that it races with, or
  // null.
  const Event* Read(History& history, int thread) const {
    if (Unordered(history.write, thread)) return &history.write;
    if (!Unordered(history.read, thread)) {
      history.read = {now_, thread};
    } else if (history.read.time == now_) {
      history.read.thread = kSeveralThreads;
    }
    return nullptr;
  }
  const Event* Write(History& history, int thread) const {
    if (Unordered(history.write, thread)) return &history.write;
    if (Unordered(history.read, thread)) return &history.read;
    history.write = {now_, thread};
    return nullptr;
  }

  // Who made an access that Read or Write returned.
  std::string Author(const Event& event) const {
    if (event.time < unit_) return "an earlier turn or block";
    return event.thread == kSeveralThreads
               ? "other threads"
               : "thread " + std::to_string(event.thread);
  }

 private:
  static constexpr int32_t kSeveralThreads = -1;

  bool Unordered(const Event& event, int thread) const {
    return event.time >= region_ &&
           (event.time < unit_ ||
            (event.time == now_ && event.thread != thread));
  }

  uint32_t region_ = 1;
  uint32_t unit_ = 1;
  uint32_t now_ = 1;
};

}  // namespace kiln::evaluator

#endif  // KILN_IR_EVALUATOR_HISTORY_H_
