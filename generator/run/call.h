#ifndef KILN_GENERATOR_RUN_CALL_H_
#define KILN_GENERATOR_RUN_CALL_H_

// What it takes to call a compiled function.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "generator/worker/harness.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/visit.h"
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
  CallData ToCallData(bool gpu) const;

  std::vector<Array> buffers;  // inputs, then outputs; they share no bytes
  int inputs = 0;
  std::vector<int> inouts;  // positions in `buffers`
  std::vector<int64_t> sizes;
};

// A bad index gives kOutOfRange, and a fault kInternal.
absl::Status StatusOf(const Outcome& outcome);

// Machine code in this process.
struct NativeCode {
  // `object` defines kEntrySymbol. `externs` is as for LoadedObject::Load.
  static absl::StatusOr<NativeCode> Load(std::string_view object,
                                         int64_t workspace_bytes,
                                         std::map<std::string, void*> externs);

  cpu::LoadedObject object;
  Harness::Code code;
};

}  // namespace kiln

#endif  // KILN_GENERATOR_RUN_CALL_H_
