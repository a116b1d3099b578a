#ifndef KILN_GENERATOR_WORKER_HARNESS_H_
#define KILN_GENERATOR_WORKER_HARNESS_H_

// Calls and times machine code. Like everything in this folder it links only
// the standard library and the runtime, so it builds for any board.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/kiln_abi.h"

namespace kiln {

// The arguments of a call.
struct CallData {
  enum class Role : uint8_t { kInput, kInout, kOutput };
  struct Buffer {
    Role role = Role::kInput;
    int64_t element_bytes = 1;
    std::string bytes;  // of an output, only the length matters
  };

  bool gpu = false;
  std::vector<Buffer> buffers;
  std::vector<int64_t> sizes;
};

struct Outcome {
  int code = KILN_OK;      // a kiln_status_code
  std::string fault = {};  // what the code did that it must not
  double seconds = 0;      // for one call

  bool ok() const { return code == KILN_OK && fault.empty(); }
};

// The shared pool, with `threads` threads unless that is 0 or an earlier call
// gave it fewer.
kiln_context SharedPool(int threads);

// Memory for one call's arguments, with guards around each.
class Harness {
 public:
  struct Code {
    int (*entry)(void* const*, void*, const kiln_context*) = nullptr;
    int64_t workspace_bytes = 0;
  };

  // With `misalign`, every pointer is one element past a cache line.
  explicit Harness(CallData data, bool misalign = false);

  // Poisons the outputs, the workspace and the guards, and makes one call.
  // Writing to a guard or an input is a fault. GPU code ignores `context`.
  Outcome Run(const Code& code, const kiln_context* context);
  // What a buffer held after Run.
  std::span<const std::byte> buffer(size_t i) const { return buffers_[i].part; }

  // Times `calls` calls, back to back.
  Outcome Time(const Code& code, const kiln_context* context, int64_t calls);
  // The least time seen in about `budget` seconds, and in one call at least.
  // Before each call on a CPU it reads `other_bytes` of other memory and then
  // the inputs, as the rest of a function would.
  Outcome Fastest(const Code& code, const kiln_context* context, double budget,
                  int64_t other_bytes = 0);

 private:
  struct Region {
    std::vector<std::byte> memory;
    std::span<std::byte> part;  // what lies between the guards
    std::shared_ptr<std::byte> on_gpu;
    void* pointer = nullptr;  // to the part, as the code sees it
  };

  Region NewRegion(size_t bytes, size_t offset);
  void Fill(Region& region, std::span<const std::byte> values);
  void FillBuffers();
  bool GuardsHold(Region& region);
  void Disturb(const kiln_context* context, int64_t other_bytes);

  CallData data_;
  bool misalign_;
  int failure_ = KILN_OK;  // the first of the GPU's driver
  std::vector<Region> buffers_;
  Region workspace_;
  Region flag_;
  std::vector<void*> pointers_;
  std::vector<std::byte> other_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_WORKER_HARNESS_H_
