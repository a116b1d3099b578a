// What generated headers include, and what their C++ wrappers are made of.
#ifndef KILN_RUNTIME_KILN_CALL_H_
#define KILN_RUNTIME_KILN_CALL_H_

#if __cplusplus < 201703L
#error "kiln's headers need C++17; with Bazel, add --cxxopt=-std=c++17"
#endif

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "runtime/kiln_abi.h"
#include "runtime/kiln_float.h"    // IWYU pragma: export
#include "runtime/kiln_options.h"  // IWYU pragma: export
#include "runtime/kiln_status.h"   // IWYU pragma: export
#include "runtime/kiln_view.h"     // IWYU pragma: export

namespace kiln::internal {

using CpuEntry = int (*)(void* const*, void*, const kiln_context*);
using CudaEntry = int (*)(void* const*, void*, const kiln_cuda_context*);

// Calls `entry` with a workspace that this thread reuses. Calls may nest.
int CallWithThreadWorkspace(CpuEntry entry, void* const* buffers,
                            std::size_t bytes, const kiln_context* context);

// Returns the first candidate that is not kDynamic, else kDynamic.
constexpr std::int64_t FirstKnown(
    std::initializer_list<std::int64_t> candidates) {
  for (const std::int64_t candidate : candidates) {
    if (candidate != kDynamic) return candidate;
  }
  return kDynamic;
}

// Arithmetic on extents. As in kernels, dividing by zero gives 0.
constexpr std::int64_t Min(std::int64_t a, std::int64_t b) {
  return a < b ? a : b;
}
constexpr std::int64_t Max(std::int64_t a, std::int64_t b) {
  return a < b ? b : a;
}
constexpr std::int64_t FloorDiv(std::int64_t a, std::int64_t b) {
  if (b == 0) return 0;
  return a % b != 0 && (a < 0) != (b < 0) ? a / b - 1 : a / b;
}
constexpr std::int64_t Mod(std::int64_t a, std::int64_t b) {
  return b == 0 ? 0 : a - FloorDiv(a, b) * b;
}

// The status of a view that does not fit its argument. If it fits its own
// shape, then that shape disagrees with the other arguments'.
template <class V>
Status Misfit(const V& view, const char* message) {
  return Status(
      view.Fits(view.shape()) ? KILN_BAD_RUNTIME_SIZE : KILN_WRONG_SIZE,
      message);
}

// The addresses that an argument occupies.
struct Span {
  template <class V>
  explicit Span(const V& view)
      : Span(view.data(),
             static_cast<std::size_t>(view.size()) * sizeof(*view.data()),
             !std::is_const_v<typename V::element_type>) {}
  Span(const void* data, std::size_t bytes, bool is_written)
      : begin(reinterpret_cast<std::uintptr_t>(data)),
        end(begin + bytes),
        written(is_written) {}

  bool Clashes(const Span& other) const {
    return (written || other.written) && begin < other.end &&
           other.begin < end && begin != end && other.begin != other.end;
  }

  std::uintptr_t begin;
  std::uintptr_t end;
  bool written;
};

// Whether any span that is written overlaps another.
constexpr bool AnyClash() { return false; }
template <class... Spans>
bool AnyClash([[maybe_unused]] const Span& first, const Spans&... rest) {
  if constexpr (sizeof...(Spans) < 8) {
    return (first.Clashes(rest) || ...) || AnyClash(rest...);
  } else {
    // Unrolled, the code would grow with the square of the argument count.
    const Span all[] = {first, rest...};
    for (const Span& a : all) {
      for (const Span* b = all; b != &a; ++b) {
        if (a.Clashes(*b)) return true;
      }
    }
    return false;
  }
}

// Checks the memory of a call that needs `bytes` of workspace.
template <class... Views>
[[gnu::always_inline]] inline Status CheckMemory(const Workspace& workspace,
                                                 std::size_t bytes,
                                                 const Views&... views) {
  if (AnyClash(Span(views)...)) return Status(KILN_OVERLAP);
  if (workspace.data() == nullptr) return Status();
  if (workspace.bytes() < bytes) {
    return Status(KILN_WRONG_SIZE, "the workspace is too small");
  }
  [[maybe_unused]] const Span scratch(workspace.data(), bytes, true);
  if ((scratch.Clashes(Span(views)) || ...)) {
    return Status(KILN_OVERLAP, "the workspace overlaps an argument");
  }
  return Status();
}

// An entry of `buffers`.
inline void* Buffer(const void* data) { return const_cast<void*>(data); }

// Runs a CPU function whose arguments, `views`, have the right shapes.
// `parallel` is false if it never uses its context.
template <class... Views>
[[gnu::always_inline]] inline Status Call(CpuEntry entry, void* const* buffers,
                                          std::size_t workspace_bytes,
                                          bool parallel, const Options& options,
                                          const Views&... views) {
  const Status status =
      CheckMemory(options.workspace, workspace_bytes, views...);
  if (!status.ok()) return status;

  const kiln_context* context = nullptr;
  kiln_context narrowed;
  if (parallel) {
    context = options.context ? *options.context : kiln_default_context();
    if (options.threads > 0 && context != nullptr &&
        options.threads < context->threads) {
      narrowed = {options.threads, context->parallel_for, context->user};
      context = &narrowed;
    }
  }
  if (workspace_bytes != 0 && options.workspace.data() == nullptr) {
    return Status(
        CallWithThreadWorkspace(entry, buffers, workspace_bytes, context));
  }
  return Status(entry(buffers, options.workspace.data(), context));
}

// Launches a CUDA function whose arguments, `views`, have the right shapes.
template <class... Views>
Status Launch(CudaEntry entry, void* const* buffers,
              std::size_t workspace_bytes, void* stream,
              const CudaOptions& options, const Views&... views) {
  const Status status =
      CheckMemory(options.workspace, workspace_bytes, views...);
  if (!status.ok()) return status;
  const kiln_cuda_context context = {stream, options.error_flag};
  return Status(entry(buffers, options.workspace.data(), &context));
}

}  // namespace kiln::internal

#endif  // KILN_RUNTIME_KILN_CALL_H_
