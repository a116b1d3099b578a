// The optional last argument of a kernel.
#ifndef KILN_RUNTIME_KILN_OPTIONS_H_
#define KILN_RUNTIME_KILN_OPTIONS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "runtime/kiln_abi.h"

namespace kiln {

// Scratch memory that the caller owns. It may be dirty and unaligned, and
// serves one call at a time.
class Workspace {
 public:
  constexpr Workspace() = default;
  constexpr Workspace(void* data, std::size_t bytes)
      : data_(data), bytes_(bytes) {}
  // From a vector, array or span.
  template <class C, class = decltype(std::size(std::declval<C&>()))>
  Workspace(C& container)
      : Workspace(std::data(container),
                  std::size(container) * sizeof(*std::data(container))) {}

  constexpr void* data() const { return data_; }
  constexpr std::size_t bytes() const { return bytes_; }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

// With a workspace and `context = nullptr`, a call does not allocate, lock or
// enter the operating system.
struct Options {
  // Unset: the shared pool. nullptr: the calling thread only.
  std::optional<const kiln_context*> context = std::nullopt;
  // If positive, the call uses at most this many of the context's threads.
  std::int32_t threads = 0;
  // At least `<function>_workspace_bytes`. Unset: memory that the calling
  // thread keeps for later calls.
  Workspace workspace = {};
};

struct CudaOptions {
  // Device memory of at least `cuda::<function>_workspace_bytes`. Unset: the
  // launcher provides it.
  Workspace workspace = {};
  // See kiln_cuda_context.
  std::int32_t* error_flag = nullptr;
};

}  // namespace kiln

#endif  // KILN_RUNTIME_KILN_OPTIONS_H_
