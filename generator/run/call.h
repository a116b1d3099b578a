#ifndef KILN_GENERATOR_RUN_CALL_H_
#define KILN_GENERATOR_RUN_CALL_H_

// One call of a compiled function, with memory of its own.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/visit.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/jit.h"

namespace kiln {

// The name of the one entry point in an object that is made to be run here.
inline constexpr char kEntrySymbol[] = "kiln_entry";

struct Arguments {
  // Fails unless `inputs` have the types and shapes that `function` takes at
  // `sizes`. A size that is not given is at its bound.
  static absl::StatusOr<Arguments> Bind(const Function& function,
                                        const std::vector<Array>& inputs,
                                        const Substitution& sizes);

  // The outputs, then the new value of each inout, as EvaluateFunction gives.
  std::vector<Array> Results() const;

  std::vector<Array> buffers;  // inputs, then outputs; they share no bytes
  int inputs = 0;
  std::vector<int> inouts;  // positions in `buffers`
  std::vector<int64_t> sizes;
};

// The error for what an entry point returned; kOutOfRange for a bad index.
absl::Status StatusOfCall(int code);

// Machine code in this process.
struct NativeCode {
  // `object` defines kEntrySymbol. `externs` is as for LoadedObject::Load.
  static absl::StatusOr<NativeCode> Load(
      std::string_view object, bool gpu, int64_t workspace_bytes,
      std::map<std::string, void*> externs = {});

  cpu::LoadedObject object;
  cpu::EntryPoint entry = nullptr;
  bool gpu = false;
  int64_t workspace_bytes = 0;
};

class NativeCall {
 public:
  // With `misalign`, every pointer is one element past a cache line.
  static absl::StatusOr<NativeCall> Create(NativeCode code, Arguments arguments,
                                           bool misalign = false);
  NativeCall(NativeCall&&) = default;
  NativeCall& operator=(NativeCall&&) = default;

  bool gpu() const { return code_.gpu; }

  // Poisons the outputs, the workspace and guards around every buffer, makes
  // one call, and returns Arguments::Results. Writing to a guard or an input is
  // an error. GPU code ignores `context`.
  absl::StatusOr<std::vector<Array>> Run(const kiln_context* context);

  // The seconds that `calls` calls take, back to back.
  absl::StatusOr<double> Time(const kiln_context* context, int64_t calls);

 private:
  struct Region {
    Array memory;
    std::span<std::byte> part;  // what lies between the guards
    std::shared_ptr<std::byte> on_gpu = nullptr;
    void* pointer = nullptr;  // to the part, as the code sees it
  };

  NativeCall(NativeCode code, Arguments arguments)
      : code_(std::move(code)), arguments_(std::move(arguments)) {}
  absl::Status AddRegion(int64_t bytes, int64_t offset);
  absl::Status Reset();
  absl::Status Inspect();

  NativeCode code_;
  Arguments arguments_;
  // The buffers, the workspace, then the GPU's error flag.
  std::vector<Region> regions_;
  std::vector<void*> pointers_;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_RUN_CALL_H_
