#ifndef KILN_TARGETS_CPU_JIT_H_
#define KILN_TARGETS_CPU_JIT_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/kiln_abi.h"

namespace kiln::cpu {

using EntryPoint = int (*)(void* const* buffers, void* workspace,
                           const kiln_context* context);

// An object from GenerateCode, linked into this process. Its entry points are
// valid while it, or a copy of it, lives.
class LoadedObject {
 public:
  // `externs` gives the addresses of functions that the object calls, by name.
  // Others are sought among the process's own dynamic symbols.
  static absl::StatusOr<LoadedObject> Load(
      std::string_view object,
      const std::map<std::string, void*>& externs = {});

  // Fails if there is no such symbol, or if the object needs a missing one.
  absl::StatusOr<EntryPoint> Find(const std::string& symbol) const;

 private:
  struct State;
  explicit LoadedObject(std::shared_ptr<State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace kiln::cpu

#endif  // KILN_TARGETS_CPU_JIT_H_
